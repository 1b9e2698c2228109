"""Share a GPU, and tensors' memory on it, with a web page or an application on wgpu-py."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from ingle.core.public import publish_all
from ingle.device import registry
from ingle.runtimes.wgpu.selection import WgpuSetup

registry.check_available("wgpu")

from ingle.backends.cube.wgpu.backend import WgpuBackend  # noqa: E402
from ingle.backends.cube.wgpu.initialisation import WgpuOptions  # noqa: E402
from ingle.core import dtypes, errors, host_state, shapes  # noqa: E402
from ingle.device.device import Device, DeviceLike, as_device  # noqa: E402
from ingle.ir.op import Spec  # noqa: E402
from ingle.runtimes.wgpu.binding import api  # noqa: E402
from ingle.tensor import host, interop, types  # noqa: E402
from ingle.tensor.tensor import Tensor, make  # noqa: E402

__all__ = ["SharedBuffer", "WgpuOptions", "WgpuSetup", "as_buffer", "from_buffer"]

_NEEDED_USAGE = api.BufferUsage.STORAGE | api.BufferUsage.COPY_SRC


@dataclasses.dataclass(kw_only=True, repr=False, eq=False)
class SharedBuffer(api.BufferBinding):  # type: ignore[misc]
    """A tensor's bytes: `size` of them in `buffer`, from `offset`. It is a bind group resource.

    While it is held, Ingle neither changes those bytes nor uses them for another tensor.
    """

    _held: Any = None

    def __repr__(self) -> str:
        return f"SharedBuffer(buffer={self.buffer!r}, offset={self.offset}, size={self.size})"


def _backend(function: str, device: Device, dtype: dtypes.DType) -> WgpuBackend:
    backend = device._backend
    if not isinstance(backend, WgpuBackend):
        raise errors.DeviceError(f"{function}: needs a wgpu device, not {device}")
    if dtype.kind == "complex":
        raise errors.DTypeError(f"{function}: {dtype} has no one buffer; share its two parts")
    host_state.unrepeatable("shares memory with wgpu")
    return backend


def as_buffer(x: Tensor) -> SharedBuffer:
    """The memory of `x` in row-major order, ready for work that is submitted after this call.

    Nothing is copied, unless `x` is a view that a shader couldn't bind as a plain array.
    """
    if not isinstance(x, Tensor):
        raise errors.ArgumentTypeError(f"as_buffer: needs a tensor, not {type(x).__name__}")
    backend = _backend("as_buffer", x.device, x.dtype)
    host.check_readable(x)
    interop.separate(x)
    storage, loan = backend.export_storage(x._handle, x._type.spec)
    size = (x._type.spec.nbytes + 3) & ~3
    buffer = api.handle_of(storage.block.buffer)
    return SharedBuffer(buffer=buffer, offset=storage.offset, size=size, _held=(storage, loan))


def from_buffer(
    buffer: Any,
    shape: int | Sequence[int],
    dtype: dtypes.DType = dtypes.float32,
    *,
    device: DeviceLike,
    offset: int = 0,
) -> Tensor:
    """A tensor on the row-major values in a `GPUBuffer`, from `offset` bytes on. Nothing is copied.

    Ingle never writes to the buffer. Each op reads what it holds when the op is called.
    """
    if not api.is_a("GPUBuffer", buffer):
        raise errors.ArgumentTypeError(f"from_buffer: needs a GPUBuffer, not {buffer!r}")
    sizes = shapes.as_integers("from_buffer", "the shape", shape)
    shapes.check_shape("from_buffer", sizes)
    spec, target = Spec(sizes, dtypes.as_dtype(dtype)), as_device(device)
    backend = _backend("from_buffer", target, spec.dtype)
    type_ = types.tensor_type(spec, target)
    offset = shapes.as_integer("from_buffer", "the offset", offset)
    buffer = api.adopted_buffer(backend.runtime.device, buffer)
    if problem := _problem(buffer, offset, spec, backend):
        raise errors.ArgumentError(f"from_buffer: {problem}")
    return make(type_, backend.import_buffer(buffer, offset, spec))


def _problem(buffer: Any, offset: int, spec: Spec, backend: WgpuBackend) -> str:
    if buffer is None:
        return f"the buffer belongs to another GPUDevice than {backend.selector}'s"
    usable, limit = buffer.size & ~3, backend.runtime.capabilities.largest_buffer
    if buffer.usage & _NEEDED_USAGE != _NEEDED_USAGE:
        return "the buffer's usage must include STORAGE and COPY_SRC"
    if buffer.map_state != "unmapped":
        return "the buffer is mapped; unmap it first"
    if offset < 0 or offset % spec.dtype.itemsize:
        return f"the offset must be a multiple of {spec.dtype.itemsize} from 0 up, not {offset}"
    if offset + spec.nbytes > usable:
        return (
            f"{spec.dtype} of shape {spec.shape} at offset {offset} ends at byte "
            f"{offset + spec.nbytes:,}, but the buffer's whole words end at {usable:,}"
        )
    return f"the buffer's {usable:,} bytes pass the limit of {limit:,}" if usable > limit else ""


publish_all(globals())
