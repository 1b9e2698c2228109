"""Exchange with other libraries: DLPack both ways, and NumPy's functions."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from ingle.core import host_state, trees
from ingle.core.errors import ArgumentError, DeviceError, DLPackError
from ingle.core.shapes import check_shape, contiguous_strides
from ingle.core.upcalls import Upcalls
from ingle.device import capsules
from ingle.device.device import Device
from ingle.device.host_memory import array_of, memory_of
from ingle.device.records import CUDA, HOST, ROCM, Memory, Place
from ingle.tensor import aliases, views
from ingle.tensor.host import as_tensor, check_readable, download
from ingle.tensor.tensor import Tensor, make
from ingle.tensor.types import tensor_type

_PINNED_HOST = (3, 11)
"""The DLPack device types of host memory that CUDA or ROCm has pinned."""
_NEED_NO_VALUES = frozenset({"shape", "ndim", "size", "result_type", "iscomplexobj", "isrealobj"})


def array_function(_: Tensor, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    """NumPy's functions get the values. Without this, `np.mean` would call `Tensor.mean`."""

    def on_host(x: Tensor) -> Any:
        if function.__name__ in _NEED_NO_VALUES:
            return np.broadcast_to(np.zeros((), x.dtype.numpy), x.shape)
        array = download(x)
        array.flags.writeable = False  # A write to this copy would be lost.
        return array

    leaves, structure = trees.flatten((args, kwargs))
    if not any(isinstance(each, Tensor) for each in leaves):
        return NotImplemented
    args, kwargs = structure.build(on_host(x) if isinstance(x, Tensor) else x for x in leaves)
    result = function(*args, **kwargs)
    is_locked = isinstance(result, np.ndarray) and not result.flags.writeable
    return result.copy() if is_locked and all(result.strides) else result


def export(
    x: Tensor,
    /,
    *,
    stream: int | None = None,
    max_version: tuple[int, int] | None = None,
    dl_device: Place | None = None,
    copy: bool | None = None,
) -> Any:
    check_readable(x)
    own = x.device._backend.place
    place = own if dl_device is None else _as_place(dl_device)
    if place not in (own, HOST):
        raise DLPackError(f"__dlpack__: {x.device} exports to {own} or {HOST}, not to {place}")
    if place == HOST and stream not in (None, -1):
        raise ArgumentError(f"__dlpack__: host memory has no streams, got stream={stream}")
    versioned = max_version is not None and max_version[0] >= 1
    if place == own and not copy:
        if copy is None:
            separate(x)
        memory = _exported(x, x._handle, stream)
        if memory is not None and _any_consumer_reads(memory, versioned):
            return capsules.to_capsule(memory, versioned, copied=False)
    if copy is False:
        raise DLPackError(f"__dlpack__: this tensor on {x.device} needs a copy, but copy=False")
    return capsules.to_capsule(_copied(x, place, stream), versioned, copied=True)


def separate(x: Tensor) -> None:
    """Before an export: let the other library's writes reach only `x`, its base and their views."""
    base = views.base_of(x)
    if (handle := aliases.separated(base)) is not None:
        if base._views and not base._steps:
            views.expire(views.settled(base), base)
        base._handle = handle


def _exported(x: Tensor, handle: Any, stream: int | None) -> Memory | None:
    memory = x.device._backend.export_memory(handle, x._type.spec, stream)
    # While the handle has another holder, no update reuses its bytes.
    return memory and memory._replace(owner=(memory.owner, handle))


def _any_consumer_reads(memory: Memory, versioned: bool) -> bool:
    """PyTorch aborts on a negative stride, and only DLPack 1 can say that memory is read-only."""
    return min(memory.strides, default=0) >= 0 and (versioned or not memory.read_only)


def _copied(x: Tensor, place: Place, stream: int | None) -> Memory:
    if place == HOST:
        return memory_of(np.require(download(x), requirements=["C", "W"]))
    return _copied_on_device(x.inner(), stream)


def _copied_on_device(x: Tensor, stream: int | None) -> Memory:
    if x.dtype.kind == "complex":  # A backend may hold the parts apart; DLPack interleaves them.
        pairs = Upcalls.stack([x.real, x.imag], axis=-1)
        memory = _copied_on_device(pairs, stream)
        return memory._replace(spec=x._type.spec, strides=contiguous_strides(x.shape))
    found = _exported(x, x.device._backend.copy(x._handle, x._type.spec), stream)
    if found is None:
        raise DLPackError(f"__dlpack__: {x.device} can export this only with dl_device={HOST}")
    return found


def imported(source: Any, device: Device | None, copy: bool | None) -> Tensor:
    """A tensor with the values of another library's array, on its memory where that can be."""
    place = _as_place(source.__dlpack_device__())
    if place == HOST:
        return _from_host(_request(source)._replace(place=HOST), device, copy)
    is_another_gpu = device is not None and _is_another_gpu(device._backend.place, place)
    for candidate in _devices_at(place, None if is_another_gpu and copy is not False else device):
        backend = candidate._backend
        with backend.as_current():  # A producer orders the current GPU's stream, or refuses.
            memory = _request(source, stream=backend.import_stream())
        if (x := _on(memory, candidate)) is not None:
            if device is not None and is_another_gpu:
                moved = device._backend.receive(backend, x._handle, memory.spec)
                return make(tensor_type(memory.spec, device), moved)
            return make(x._type, backend.copy(x._handle, memory.spec)) if copy else x
    if copy is False:
        raise DLPackError(_needs_a_copy(place, device))
    if device is None:
        raise DLPackError(f"from_dlpack: no device here reads memory at {place}; pass device=")
    memory = _request(source, dl_device=HOST, copy=True)
    if _as_place(memory.place) != HOST:
        raise DLPackError(f"from_dlpack: {type(source).__name__} didn't copy itself to the host")
    return _from_host(memory._replace(place=HOST), device, None)


def _is_another_gpu(ours: Place, theirs: Place) -> bool:
    return ours[0] == theirs[0] and ours != theirs


def _from_host(memory: Memory, device: Device | None, copy: bool | None) -> Tensor:
    for candidate in _devices_at(HOST, device) if not copy else ():
        if (x := _on(memory, candidate)) is not None:
            return x
    if copy is False:
        raise DLPackError(_needs_a_copy(HOST, device))
    device = device or next(_devices_at(HOST, None), None) or Device.default()
    return as_tensor(array_of(memory), None, device)


def _needs_a_copy(place: Place, device: Device | None) -> str:
    where = device or "every device here"
    return f"from_dlpack: {where} needs a copy of this memory at {place}, but copy=False"


def _on(memory: Memory, device: Device) -> Tensor | None:
    check_shape("from_dlpack", memory.spec.shape)
    type_ = tensor_type(memory.spec, device)
    host_state.unrepeatable("shares memory with another library")
    handle = device._backend.import_memory(memory)
    return None if handle is None else make(type_, handle)


def _request(source: Any, **options: Any) -> Memory:
    try:
        capsule = source.__dlpack__(max_version=capsules.VERSION, **options)
    except TypeError:  # A producer from before DLPack 1 takes the stream alone.
        capsule = source.__dlpack__(stream=options.get("stream"))
    return capsules.from_capsule(capsule)


def _as_place(given: Any) -> Place:
    kind, index = int(given[0]), int(given[1])
    return HOST if kind in (HOST[0], *_PINNED_HOST) else (kind, index)


def _devices_at(place: Place, wanted: Device | None) -> Iterator[Device]:
    """The devices to try for memory at `place`: the wanted one, or else the default one first."""
    if wanted is not None:
        yield from [wanted] if wanted._backend.place == place else []
        return
    kind, index = place
    names = {
        HOST[0]: ("flex", "cpu", "libtorch", "ndarray"),
        CUDA: (f"cuda:{index}", f"libtorch:cuda:{index}"),
        ROCM: (f"rocm:{index}", f"libtorch:cuda:{index}"),
    }
    default = Device.default()
    if default._backend.place == place:
        yield default
    for name in names.get(kind, ()):
        with contextlib.suppress(DeviceError):
            if (device := Device(name))._backend.place == place:
                yield device
