"""The cpu's short path for writes. They go straight to memory, so a base's views stay fresh."""

from __future__ import annotations

from sys import getrefcount
from typing import Any

import numpy as np

from ingle.backends.cube.complex import Pair
from ingle.backends.cube.cpu.arrays import ArrayBuffer, array_of, slices_of
from ingle.backends.cube.cpu.short_reads import ShortReads
from ingle.backends.cube.cpu.short_routes import REFUSALS
from ingle.core.dtypes import Array
from ingle.core.host_data import QUIET_NUMPY
from ingle.core.modes import DETOURS
from ingle.core.ownership import ONE_HOLDER
from ingle.core.shapes import Shape
from ingle.core.signals import reraise_if_signalled
from ingle.core.small_work import MOST
from ingle.device.ledger import Ledger
from ingle.engine.engine import Engine
from ingle.engine.memory import Allocation
from ingle.ir.op import Op
from ingle.tensor import views
from ingle.tensor.index_keys import is_basic
from ingle.tensor.recording import takes_detour
from ingle.tensor.short_path import SHORT_ROUTES
from ingle.tensor.tensor import Tensor
from ingle.tensor.types import TypeFamily
from ingle.tensor.updates import owner_of
from ingle.tensor.views import Stale
from ingle.tensor.windows import BROADCAST, WINDOW, Step

_MOST_FRESH_VIEWS = 8
"""Each write checks those that stay fresh. More are made stale, which costs them once."""
_SURELY_FINITE = 1e38
_NUMBERS = {
    "bool": (bool,),
    "signed": (bool, int),
    "unsigned": (bool, int),
    "float": (bool, int, float),
    "complex": (bool, int, float, complex),
}
_quiet, _ufunc = QUIET_NUMPY.copy, np.ufunc


def _is_exclusive(base: Tensor, group: Any) -> bool:
    """Whether only a base and its views see its memory, and a write there would reach them all."""
    holders = getrefcount(base._handle) - ONE_HOLDER
    handle = base._handle
    owner: Any
    if type(handle) is ArrayBuffer and handle.base is None:
        owner = handle
    elif holders or handle.array is None:
        return False
    elif type(handle) is ArrayBuffer:
        handle.forget_storage()
        holders, owner = getrefcount(handle.base) - ONE_HOLDER, handle.base
    else:
        holders, owner = getrefcount(handle.storage) - ONE_HOLDER, handle.storage
    if group:
        if len(group) > _MOST_FRESH_VIEWS:
            return False
        for entry in tuple(group):
            if (view := entry()) is None or getrefcount(view._handle) != ONE_HOLDER:
                return False
            part = view._handle
            if type(part) is not ArrayBuffer or part.base is not owner or part.has_storage:
                return False
            holders -= 1
    if type(owner) is ArrayBuffer:
        if owner.has_storage and getrefcount(owner.storage) != ONE_HOLDER:
            return False
    elif type(owner) is not Allocation:
        return False
    return not holders and handle.array.flags.c_contiguous


class CpuShortPath(ShortReads):
    """A write needs an empty queue, since an earlier op that fails must cancel it."""

    def __init__(self, engine: Engine, family: TypeFamily, ledger: Ledger) -> None:
        super().__init__(engine, family, ledger)
        self._numbers = frozenset([*_NUMBERS[family.dtype.kind], family.dtype.numpy.type])

    def _writable(self, x: Tensor) -> Array | None:
        """The array to write to. The caller holds the lock of `x`'s views, if it has any."""
        group, base = x._views, x
        if group is not None and x._steps:
            for step in x._steps:
                if type(step) is Step and step.kind in (BROADCAST, WINDOW):  # noqa: SIM102
                    if views.window_of(x).is_read_only:
                        return None
            base = group.base()
            if base is None or base._type.short is not self:
                return None
        if _is_exclusive(base, group):
            return x._handle.array  # type: ignore[no-any-return]
        with views.settled(x).lock:
            if group is not None and x._views is not group:
                return None
            if (array := array_of(base._handle)) is None:
                return None
            views.expire(x._views, base)
            if not _is_exclusive(base, None):
                if array.size > MOST:
                    return None
                base._handle = ArrayBuffer(array.copy())
            is_in_its_memory = _is_exclusive(base, views.refresh(x)._views)
            return x._handle.array if is_in_its_memory else None

    def lend(self, x: Tensor, may_move: bool) -> Array | None:
        is_joined = type(x._handle) is not Pair or x.size <= MOST
        if self._due or not is_joined or array_of(x._handle) is None:
            return None
        if (group := x._views) is not None and (group or x._steps):
            if not x._steps or len(group) > 1 or group.base() is not None:
                return None
            with views.settled(x).lock:  # A view that has outlived its base may become one.
                if views.window_of(x).is_read_only or owner_of(x)[0]._steps:
                    return None
        if not _is_exclusive(x, None):
            if not may_move or x.size > MOST:
                return None
            x._handle = ArrayBuffer(array_of(x._handle).copy())  # type: ignore[union-attr]
        return x._handle.array  # type: ignore[no-any-return]

    def write(self, x: Tensor, key: Any, value: Any) -> bool:
        if DETOURS and takes_detour():
            return False
        kind, group = type(value), x._views
        if kind is Tensor or kind is Stale:
            if value._views is group and group is not None and (steps := value._steps):  # noqa: SIM102
                if steps[-1] is key and steps[:-1] == x._steps:
                    return True  # The last step of `x[key] += y`, whose view has done the write.
            if value._type.family is not self.family:
                return False
        elif kind not in self._numbers:
            return False
        if type(key) is not int and not is_basic(key):
            has_many = kind is Tensor and value.size != 1
            if (key := self._key_of_arrays(x, key, has_many)) is None:
                return False
            key = tuple([each.copy() if type(each) is np.ndarray else each for each in key])
            if has_many and key[0].__class__ is np.ndarray and key[0].dtype.kind == "b":
                self._engine.flush()
        elif x._handle.array is None and self._array_to_index(x, key) is None:
            return False
        if self._open or self._inspectors:
            return False
        if group is None:  # If that changes, another thread may have copied the old value.
            if not self._store(x, key, value):
                return False
            if (group := x._views) is None:
                return True
        with group._lock or group.lock:
            return self._store(x, key, value)

    def _store(self, x: Tensor, key: Any, value: Any) -> bool:
        if (array := self._writable(x)) is None:
            return False
        try:
            if type(value) in self._numbers:
                if -_SURELY_FINITE < value.real < _SURELY_FINITE and not value.imag:
                    array[key] = value
                else:
                    _quiet().run(array.__setitem__, key, value)
            else:
                source = value._handle.array
                if source is None and (source := array_of(value._handle)) is None:
                    return False
                if source.size > MOST:
                    return False
                if value is x or (value._views is x._views and x._views is not None):
                    source = source.copy()  # NumPy gets `a[::2] = a[1:5]` wrong.
                array[key] = source.reshape(()) if source.size == 1 else source
        except REFUSALS as error:
            reraise_if_signalled(error)
            return False
        self._stats.kernels_launched += 1
        return True

    def update(self, op: Op, x: Tensor, y: Any) -> bool:
        if self._open or self._inspectors or (DETOURS and takes_detour()):
            return False
        kind = type(y)
        key = op, self.family, y._type.family if kind is Tensor or kind is Stale else kind
        route: Any = SHORT_ROUTES.get(key) or (
            key not in SHORT_ROUTES and self._route(key, (x, y), {})
        )
        if not route or route.result.family is not self.family or route.fits is not None:
            return False
        if (array := array_of(x._handle)) is None or array.size > MOST:
            return False
        if (group := x._views) is None:
            return self._combine(route.function, x, y)
        with group._lock or group.lock:
            return self._combine(route.function, x, y)

    def add_at(self, x: Tensor, y: Tensor, starts: Shape, steps: Shape) -> bool:
        if self._inspectors or (DETOURS and takes_detour()) or y._type.small is not self:
            return False
        # Only a loop that NumPy runs gives such parts, so waiting for `x` cuts no large plan short.
        if type(y._handle) is not ArrayBuffer or min(steps, default=0) <= 0:
            return False
        if x._handle.array is None:
            self._launch(x)
        if (array := array_of(x._handle)) is None:
            return False
        if not _is_exclusive(x, None):
            x._handle = self.tensor(array := array.copy())._handle
        part = array[slices_of(starts, y.shape, steps)]
        _quiet().run(np.add, part, y._handle.array, part)
        self._stats.kernels_launched += 1
        return True

    def _combine(self, function: Any, x: Tensor, y: Any) -> bool:
        if (array := self._writable(x)) is None:
            return False
        if isinstance(y, Tensor) and (y := array_of(y._handle)) is None:
            return False
        try:
            if type(function) is _ufunc:
                _quiet().run(function, array, y, array)
            elif getattr(y, "ndim", 0) <= array.ndim and getattr(y, "size", 0) <= array.size:
                array[...] = _quiet().run(function, array, y)
            else:
                return False
        except REFUSALS as error:
            reraise_if_signalled(error)
            return False
        self._stats.kernels_launched += 1
        return True
