"""The cpu's short path for ops: NumPy runs those whose operands are small and already computed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ingle.backends.cube.cpu import functions
from ingle.backends.cube.cpu.arrays import TINY, ArrayBuffer, array_of, owner_of
from ingle.backends.cube.cpu.short_routes import (
    REFUSALS,
    ShortRoute,
    short_route,
)
from ingle.core.dtypes import Array
from ingle.core.errors import ShapeError
from ingle.core.host_data import QUIET_NUMPY
from ingle.core.host_state import OBSERVERS
from ingle.core.modes import DETOURS
from ingle.core.shapes import MAX_RANK, Shape
from ingle.core.signals import reraise_if_signalled
from ingle.core.small_work import MOST, broadcast_size
from ingle.device.eager import Function
from ingle.device.ledger import Ledger
from ingle.engine.engine import Engine
from ingle.engine.lazy_buffer import LazyBuffer
from ingle.ir import ops
from ingle.ir.op import SIZE_ATTRIBUTES, Call, Op
from ingle.tensor.recording import takes_detour
from ingle.tensor.short_path import SHORT_ROUTES
from ingle.tensor.tensor import Tensor
from ingle.tensor.types import TensorType, TypeFamily
from ingle.tensor.views import Stale, refresh

_MOST_ROUTES = 4096
_MOST_TYPES = 1024
"""Keeping many more would set off full runs of the garbage collector."""
_find, _quiet = SHORT_ROUTES.get, QUIET_NUMPY.copy
_new, _ndarray, _as_array = object.__new__, np.ndarray, np.asarray


class ShortOps:
    """A loop over tiny slices spends its time here, so the common cases are written out."""

    def __init__(self, engine: Engine, family: TypeFamily, ledger: Ledger) -> None:
        self.family, self._engine, self._stats = family, engine, engine.stats
        self._open, self._inspectors = engine.queue.open, engine.queue.inspectors
        self._optimizers, self._due = engine.optimizers.references, engine.errors.due
        self.busy = self._inspectors, self._open, self._optimizers
        self._ledger = ledger
        self._types: dict[Shape, TensorType] = {}
        """Dispatch only keeps the types that a tensor or a route has."""
        self._counted_types: dict[Shape, TensorType] = {}
        """Kept apart, so that tiny results pay for no test of their size."""

    def _type_of(self, array: Array) -> TensorType:
        """For a shape that `_types` lacks."""
        shape, types = array.shape, self._types
        if array.nbytes > TINY:
            types = self._counted_types
            if array.base is None:
                self._ledger.add(array, array.nbytes)
            if found := types.get(shape):
                return found
        if len(shape) > MAX_RANK:
            raise ShapeError(f"a tensor has at most {MAX_RANK} axes, not {len(shape)}")
        if len(types) >= _MOST_TYPES:
            types.clear()
        found = types[shape] = self.family.of(shape)
        return found

    def tensor(self, array: Any, owner: Any = None) -> Tensor:
        """If the array is a view, `owner` keeps its memory alive."""
        handle = _new(ArrayBuffer)
        handle.array = array if type(array) is _ndarray else _as_array(array)
        handle.base = owner
        out = _new(Tensor)
        out._type = self._types.get(array.shape) or self._type_of(array)
        out._handle = handle
        out._node = out._views = None
        return out

    def number(self, x: Tensor) -> Any:
        handle = x._handle
        if type(handle) is not ArrayBuffer or x._type.shape or self._due or OBSERVERS or DETOURS:
            return None
        return handle.array[()]

    def array(self, x: Tensor) -> Array | None:
        if self._due:
            return None
        return array_of(x._handle)

    def copy(self, x: Tensor) -> Tensor | None:
        if self._inspectors or (DETOURS and takes_detour()):
            return None
        array = array_of(x._handle)
        return None if array is None or array.size > MOST else self.tensor(array.copy())

    def function(self, call: Call) -> Function | None:
        engine = self._engine
        if engine.implementation("extension", call) or engine.implementation("dispatch", call):
            return None
        return functions.for_any_size(engine, call)

    def _route(
        self, key: tuple[Any, ...], operands: Sequence[Any], attrs: Mapping[str, Any]
    ) -> ShortRoute | None:
        if not SIZE_ATTRIBUTES.isdisjoint(attrs) or any(type(x) is Stale for x in operands):
            return None
        try:
            found = short_route(key[0], operands, attrs)
        except REFUSALS as error:
            reraise_if_signalled(error)
            return None
        if len(SHORT_ROUTES) >= _MOST_ROUTES:
            SHORT_ROUTES.clear()
        SHORT_ROUTES[key] = found
        return found

    def pair(self, op: Op, x: Any, y: Any) -> Tensor | None:
        first, second = type(x), type(y)
        if first is Tensor and type(x._handle) is LazyBuffer and x._handle.storage is None:
            return None
        if self._inspectors or (DETOURS and takes_detour()):
            return None
        key = (
            op,
            x._type.family if first is Tensor else first,
            y._type.family if second is Tensor else second,
        )
        if (route := _find(key)) is None:
            if Stale in key:
                return self.pair(op, refresh(x), refresh(y))
            if key in SHORT_ROUTES or (route := self._route(key, (x, y), {})) is None:
                return None
        left, right = x, y
        if first is Tensor and (left := x._handle.array) is None:  # noqa: SIM102
            if (left := array_of(x._handle)) is None:
                return None
        if second is Tensor and (right := y._handle.array) is None:  # noqa: SIM102
            if (right := array_of(y._handle)) is None:
                return None
        if route.fits is not None:
            if self._optimizers or not route.fits(left, right):
                return None
        elif first is not Tensor:
            if right.size > MOST:
                return None
        elif second is not Tensor or x._type is y._type:
            if left.size > MOST:
                return None
        elif left.size * right.size > MOST < broadcast_size(left.shape, right.shape):
            return None
        try:
            array = _quiet().run(route.function, left, right)
        except REFUSALS as error:
            reraise_if_signalled(error)
            return None
        self._stats.kernels_launched += 1
        result, handle, out = route.result, _new(ArrayBuffer), _new(Tensor)
        handle.array = array if type(array) is _ndarray else _as_array(array)
        out._type = result._types.get(array.shape) or result._type_of(array)
        out._handle = handle
        handle.base = out._node = out._views = None
        return out

    def single(self, op: Op, x: Tensor, attrs: Mapping[str, Any]) -> Tensor | None:
        handle = x._handle
        if (array := handle.array) is None:
            is_queued = type(handle) is LazyBuffer and handle.storage is None
            if is_queued or (array := array_of(handle)) is None:
                return None
        if self._inspectors or (DETOURS and takes_detour()):
            return None
        if op.layout:
            return self._rearranged(op, x, array, attrs)
        key = (op, self, array.ndim, *attrs.items()) if attrs else (op, self)
        route = _find(key) or (None if key in SHORT_ROUTES else self._route(key, (x,), attrs))
        if route is None or (route.reorders and self._optimizers):
            return None
        try:
            array = _quiet().run(route.function, array)
        except REFUSALS as error:
            reraise_if_signalled(error)
            return None
        self._stats.kernels_launched += 1
        result, handle, out = route.result, _new(ArrayBuffer), _new(Tensor)
        handle.array = array = array if type(array) is _ndarray else _as_array(array)
        out._type = result._types.get(array.shape) or result._type_of(array)
        out._handle = handle
        handle.base = out._node = out._views = None
        return out

    def apply(self, op: Op, operands: Sequence[Any], attrs: Mapping[str, Any]) -> Tensor | None:
        if self._inspectors or (DETOURS and takes_detour()):
            return None
        parts: list[Any] = [op, *attrs.items()]
        arrays = []
        for x in operands:
            if type(x) is not Tensor:
                parts += type(x), None
                arrays.append(x)
            elif x._type.short is None or (array := array_of(x._handle)) is None:
                return None
            else:
                parts += x._type.family, array.ndim
                arrays.append(array)
        key = tuple(parts)
        route = _find(key) or (None if key in SHORT_ROUTES else self._route(key, operands, attrs))
        if route is None or (route.reorders and self._optimizers):
            return None
        if route.fits is not None:
            if not route.fits(*arrays):
                return None
        elif broadcast_size(*[getattr(each, "shape", ()) for each in arrays]) > MOST:
            return None
        try:
            array = _quiet().run(route.function, *arrays)
        except REFUSALS as error:
            reraise_if_signalled(error)
            return None
        self._stats.kernels_launched += 1
        return route.result.tensor(array)  # type: ignore[no-any-return]

    def _rearranged(
        self, op: Op, x: Tensor, array: Array, attrs: Mapping[str, Any]
    ) -> Tensor | None:
        if not array.size:
            return None
        try:
            if op is ops.permute:
                return self.tensor(array.transpose(attrs["axes"]), owner_of(x._handle))
            if op is ops.reshape and min(attrs["shape"], default=0) >= 0:
                part = array.reshape(attrs["shape"])
                is_a_copy = not array.flags.c_contiguous and not np.may_share_memory(part, array)
                return self.tensor(part, None if is_a_copy else owner_of(x._handle))
        except REFUSALS as error:
            reraise_if_signalled(error)
        return None
