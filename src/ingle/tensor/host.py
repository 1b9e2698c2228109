"""Values on their way between the host and a device."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Coroutine, Sequence
from typing import Any

import numpy as np

from ingle.core import host_state
from ingle.core.cache import cached
from ingle.core.dtypes import Array, DType, as_dtype
from ingle.core.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from ingle.core.host_data import nesting_depth, to_array
from ingle.core.host_state import OBSERVERS
from ingle.core.shapes import Shape, check_shape
from ingle.core.symbolic import Symbolic
from ingle.core.upcalls import Upcalls
from ingle.device.backend import Backend
from ingle.device.device import Device
from ingle.ir.graph import Symbol
from ingle.ir.op import Spec
from ingle.tensor import recording
from ingle.tensor.tensor import Tensor, make
from ingle.tensor.tracer import TRACER
from ingle.tensor.types import TensorType, tensor_type

_NUMBER_TYPES = (bool, int, float, complex)


def number_type(value: Any) -> type | None:
    """`bool`, `int`, `float` or `complex`, if `value` is a Python or NumPy number."""
    if type(value) in _NUMBER_TYPES:
        return type(value)
    value = value.value if type(value) is Symbolic else value
    value = value.item() if isinstance(value, np.generic) else value
    return next((each for each in _NUMBER_TYPES if isinstance(value, each)), None)


def check_tensor(op: str, x: Any) -> Tensor:
    if not isinstance(x, Tensor):
        raise ArgumentTypeError(
            f"{op}: needs a tensor, got {type(x).__name__}; make one with asarray"
        )
    return x


def _type_of(array: Array, device: Device) -> TensorType:
    return tensor_type(_spec_of(array.shape, array.dtype), device)


@cached
def _spec_of(shape: Shape, dtype: np.dtype[Any]) -> Spec:
    return Spec(check_shape("asarray", shape), as_dtype(dtype))


def items_beside_tensors(data: Any) -> list[Any]:
    """All that nested lists hold, or nothing if there is no tensor among it."""
    if not isinstance(data, list | tuple):
        return []
    rows, items, has_tensors = [data], [], False
    for _ in range(nesting_depth(data)):
        kinds = set(map(type, itertools.chain.from_iterable(rows)))
        has_tensors |= any(issubclass(kind, Tensor) for kind in kinds)
        if not has_tensors and not any(issubclass(kind, list | tuple) for kind in kinds):
            return []
        level = list(itertools.chain.from_iterable(rows))
        rows = [each for each in level if isinstance(each, list | tuple)]
        items += [each for each in level if not isinstance(each, list | tuple)]
    return items + rows if has_tensors else []


def as_tensor(data: Any, dtype: DType | None, device: Device) -> Tensor:
    """Host data on a device. Tensors in its lists keep their history."""
    if items_beside_tensors(data):
        return Upcalls.asarray(data, dtype=dtype, device=device)
    return uploaded(data, dtype, device)


def uploaded(data: Any, dtype: DType | None, device: Device) -> Tensor:
    """A copy of host data on a device."""
    return from_array(to_array(data, dtype, device.settings.defaults), device)


def from_array(array: Array, device: Device) -> Tensor:
    """`uploaded`, for an array that is contiguous and has the dtype that is wanted."""
    backend = TRACER if recording.current() else device._backend
    return make(_type_of(array, device), backend.upload(array))


def shared_tensor(array: Array, device: Device) -> Tensor:
    """A tensor on the array's own memory."""
    host_state.unrepeatable("shares memory with an array")
    type_ = _type_of(array, device)
    handle = device._backend.share(array)
    if handle is None:
        raise ArgumentError(f"asarray: {device} can't use this array's memory without a copy")
    return make(type_, handle)


def check_readable(x: Tensor) -> None:
    if OBSERVERS and (observer := host_state.current()):
        observer.reading()
    if isinstance(x._handle, Symbol) and x._type.device._backend is not TRACER:
        raise UnsupportedError(
            "this tensor was made while a jitted function was recorded, or inside a transform such "
            "as vmap, and has no value. Return it from the function, or store it with assign or +="
        )


def download(x: Tensor) -> Array:
    """A copy of the values, once they are computed."""
    if recording.RECORDERS and (transform := recording.nested()):
        return transform.outside(download, x)
    check_readable(x)
    return x._type.device._backend.download(x._handle, x._type.spec)


def _by_backend(tensors: Sequence[Tensor]) -> dict[Backend, list[int]]:
    """The tensors' positions. Every device starts work here, before any is waited for."""
    positions: defaultdict[Backend, list[int]] = defaultdict(list)
    for position, x in enumerate(tensors):
        check_readable(check_tensor("read", x))
        positions[x._type.device._backend].append(position)
    for backend in positions:
        backend.flush()
    return positions


def download_all(tensors: Sequence[Tensor]) -> list[Array]:
    """The tensors' values, with one wait for each device."""
    if recording.nested():
        return [download(check_tensor("read", x)) for x in tensors]
    arrays: dict[int, Array] = {}
    for backend, mine in _by_backend(tensors).items():
        values = [(tensors[i]._handle, tensors[i]._type.spec) for i in mine]
        arrays.update(zip(mine, backend.download_all(values), strict=True))
    return [arrays[position] for position in range(len(tensors))]


def download_async(tensors: Sequence[Tensor]) -> Coroutine[Any, Any, tuple[Array, ...]]:
    """`download_all` with no thread. Each device starts its read now."""
    started = [
        (mine, backend.download_async([(tensors[i]._handle, tensors[i]._type.spec) for i in mine]))
        for backend, mine in _by_backend(tensors).items()
    ]

    async def finish() -> tuple[Array, ...]:
        arrays: dict[int, Array] = {}
        for mine, read in started:
            arrays.update(zip(mine, await read, strict=True))
        return tuple(arrays[position] for position in range(len(arrays)))

    return finish()
