"""The cpu's short path for `x[key]`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ingle.backends.cube.complex import Pair
from ingle.backends.cube.cpu.arrays import ArrayBuffer, array_of, owner_of, parts_of
from ingle.backends.cube.cpu.short_ops import ShortOps
from ingle.backends.cube.cpu.short_routes import REFUSALS
from ingle.core.dtypes import Array
from ingle.core.host_state import OBSERVERS
from ingle.core.modes import DETOURS
from ingle.core.signals import reraise_if_signalled
from ingle.core.small_work import MOST
from ingle.engine.lazy_buffer import LazyBuffer
from ingle.tensor.index_keys import INTEGERS, is_basic
from ingle.tensor.recording import takes_detour
from ingle.tensor.tensor import Tensor
from ingle.tensor.views import link
from ingle.tensor.windows import PERMUTE, RESHAPE, WINDOW, Step, Window

_LOOKUPS_IN_A_LOOP = 8
_LONGEST_MASK = 1 << 20
"""Up to here, NumPy is quicker than a plan for a count that has never been seen."""
_new, _ndarray = object.__new__, np.ndarray


def _is_plain(window: Window) -> bool:
    return window.part is None and not window.is_read_only and window.size > 0


class ShortReads(ShortOps):
    def read(self, x: Tensor, key: Any) -> Any:
        if DETOURS and takes_detour():
            return None
        if type(key) is not int and not is_basic(key):
            return self._gathered(x, key)
        handle = x._handle
        if (array := handle.array) is None:
            if (array := self._array_to_index(x, key)) is None:
                return None
            handle = x._handle
        try:
            part = array[key]
            if type(part) is not _ndarray:
                return None if self._due else part  # A read must raise those errors.
            if not part.size:
                return link(self.tensor(part.copy()), x, key)
            own, out = _new(ArrayBuffer), _new(Tensor)
            own.array, out._handle, out._node = part, own, None
            own.base = (handle.base or handle) if type(handle) is ArrayBuffer else handle.storage
            out._type = self._types.get(part.shape) or self._type_of(part)
            return link(out, x, key)
        except REFUSALS as error:
            reraise_if_signalled(error)
            return None

    def _array_to_index(self, x: Tensor, key: Any) -> Array | None:
        """A loop over the elements of a queued value goes faster once that is computed."""
        handle = x._handle.real if type(x._handle) is Pair else x._handle
        if type(handle) is LazyBuffer and handle.storage is None:
            segment = handle.segment
            if segment not in self._open:
                return None
            for part in key if type(key) is tuple else (key,):
                if type(part) in INTEGERS:
                    segment.lookups += 1
                    break
            if segment.lookups != _LOOKUPS_IN_A_LOOP or segment.may_fail:
                return None
            self._launch(x)
        return self._array_in_place(x)

    def _array_in_place(self, x: Tensor) -> Array | None:
        """An array on the tensor's own memory, which for complex numbers must be one block."""
        array = array_of(x._handle)
        if array is not None and x._handle.array is None:
            if x._views is not None and x._steps:
                return None
            x._handle = ArrayBuffer(array)
        return array

    def _launch(self, x: Tensor) -> None:
        with self._engine.queue.lock:
            for handle in parts_of(x._handle):
                self._engine.queue.launch(handle)

    def _key_of_arrays(self, x: Tensor, key: Any, waits: bool) -> tuple[Any, ...] | None:
        """NumPy's key, if it is of integers, slices and arrays, and picks few enough elements.

        If the usual way `waits` for a mask's count, this may wait for the mask.
        """
        if self._inspectors or OBSERVERS:
            return None
        found = []
        for part in key if type(key) is tuple else (key,):
            if isinstance(part, Tensor) and part._type.short and part.device == x.device:
                if waits and part._type.dtype.kind == "bool" and x.size <= _LONGEST_MASK:
                    self._launch(part)
                    self._launch(x)
                part = array_of(part._handle)
            elif type(part) is list and part and INTEGERS.issuperset(map(type, part)):
                part = np.array(part)
            if type(part) is _ndarray:
                if part.dtype.kind not in "biu" or part.dtype == np.uint64:
                    return None
            elif part is None or part is ... or not is_basic(part) or type(part) is tuple:
                return None
            found.append(part)
        return tuple(found) if self._picks_few(x, found, waits) else None

    def _picks_few(self, x: Tensor, key: Sequence[Any], waits: bool) -> bool:
        arrays = [each for each in key if type(each) is _ndarray]
        if any(each.dtype.kind == "b" for each in arrays):
            is_a_mask = len(key) == 1 and arrays[0].ndim > 0 and arrays[0].size > 0
            return is_a_mask and x.size <= (_LONGEST_MASK if waits else MOST)
        sizes = [*{each.shape: each.size for each in arrays}.values(), *x.shape[len(key) :]]
        sizes += [size for size, part in zip(x.shape, key, strict=False) if type(part) is slice]
        return math.prod(sizes) <= MOST

    def _gathered(self, x: Tensor, key: Any) -> Tensor | None:
        key = self._key_of_arrays(x, key, True)
        if key is None or (array := array_of(x._handle)) is None:
            return None
        if key and type(key[0]) is _ndarray and key[0].dtype.kind == "b":
            self._engine.errors.raise_cancelled()
        try:
            result = self.tensor(array[key])
        except REFUSALS as error:
            reraise_if_signalled(error)
            return None
        self._stats.kernels_launched += 1
        return result

    def after_steps(self, base: Tensor, steps: Sequence[Any]) -> Tensor | None:
        handle = base._handle
        if (array := array_of(handle)) is None or handle.array is None:
            return None
        for step in steps:
            if type(step) is not Step:
                array = array[step]
            elif step.kind == PERMUTE:
                array = array.transpose(step.argument)
            elif step.kind == RESHAPE and array.flags.c_contiguous:
                array = array.reshape(step.argument)
            elif step.kind == WINDOW and array.flags.c_contiguous and _is_plain(step.argument):
                offset, shape, strides = step.argument[:3]
                unit = array.itemsize
                array = _ndarray(
                    shape, array.dtype, array, offset * unit, [n * unit for n in strides]
                )
            elif (key := step.key) is not None:
                array = array[key]
            else:
                return None
        return self.tensor(array, owner_of(handle)) if array.size else None
