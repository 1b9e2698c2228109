"""The libtorch backend. A handle is a PyTorch tensor that nothing else writes to."""

from __future__ import annotations

import os
from typing import Any

import torch

from ingle.backends.libtorch import elementwise, layout, reductions, storage
from ingle.backends.libtorch.precision import at_precision
from ingle.backends.libtorch.storage import Handle
from ingle.core import dtypes
from ingle.core.dtypes import Array, DType
from ingle.core.errors import (
    DeviceError,
    ExtensionError,
    IngleError,
    UnsupportedError,
)
from ingle.core.signals import reraise_if_signalled
from ingle.device.backend import Backend, Kernel, checked_results
from ingle.device.eager import EagerBackend, Function
from ingle.device.host_memory import array_of, host_hardware, memory_of
from ingle.device.ledger import SMALLEST_COUNTED
from ingle.device.records import Hardware, Memory
from ingle.device.selector import Selector
from ingle.device.settings import Settings
from ingle.ir import ops
from ingle.ir.op import Call, Spec

_BUILDERS = elementwise.BUILDERS | layout.BUILDERS | reductions.BUILDERS
_NO_ROOM = ("out of memory", "can't allocate memory", "not enough memory", "calculation overflowed")

if hasattr(os, "register_at_fork"):
    # A forked child has none of OpenMP's threads, and would wait for them for ever.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


class TorchBackend(EagerBackend):
    def __init__(self, selector: Selector) -> None:
        super().__init__(selector, Settings(int_dtype=dtypes.int64))
        self.device = _working_device(selector)

    def prepare(self, call: Call) -> Kernel | None:
        is_elementwise = call.op.elementwise and call.op.expand is None
        build = _BUILDERS.get(call.op.name, elementwise.build if is_elementwise else None)
        function = build and build(call, self.device)
        if function is None:
            return None
        if call.op is ops.matmul:
            function = at_precision(function, call, self.device, self.settings)
        return self.launcher(self._taking_numbers(function, call), call)

    def _taking_numbers(self, function: Function, call: Call) -> Function:
        """Numbers become tensors: PyTorch wouldn't round them, and takes shortcuts for some."""
        if call.op is ops.full or not any(spec.scalar for spec in call.inputs):
            return function
        is_exact = call.op in (ops.add, ops.subtract, ops.multiply)
        if is_exact and call.output.dtype in (dtypes.float32, dtypes.float64):
            return function
        fills = [spec.scalar and layout.filler((), spec.dtype, self.device) for spec in call.inputs]
        return lambda *operands: function(
            *[fill(x) if fill else x for fill, x in zip(fills, operands, strict=True)]
        )

    def prepare_in_place(self, call: Call) -> Kernel | None:
        writer = layout.WRITERS.get(call.op)
        return writer and self._in_place(writer(call), call, _owns_its_memory)

    def prepare_extension(self, call: Call, implementation: Any) -> Kernel:
        def describe(x: Handle) -> tuple[Any, str]:
            if not isinstance(x, torch.Tensor) or x.device != self.device:
                return (), f"no tensor on {self.device}"
            return tuple(x.shape), str(x.dtype).removeprefix("torch.")

        def run(*handles: Handle) -> Any:
            given = zip(handles, call.inputs, strict=True)
            operands = [x if s.scalar else storage.as_own_dtype(x, s.dtype) for x, s in given]
            before = _versions(operands)
            results = implementation(*operands, **call.attrs)
            if _versions(operands) != before:
                raise ExtensionError(
                    f"{call.op.name}: its libtorch implementation wrote to an operand, which other "
                    "tensors may share; clone it first"
                )
            checked_results(call, results, describe)
            held = [  # Copies, since the implementation may fill the same tensors on its next call.
                x.detach().clone().resolve_conj().resolve_neg().view(storage.stored(spec.dtype))
                for x, spec in zip(results, call.outputs, strict=True)
            ]
            return held[0] if len(held) == 1 else held

        return self.launcher(run, call)

    def launcher(self, function: Function, call: Call) -> Kernel:
        stats, windows, kind = self.stats, self.kernel_log.windows, self.device.type
        count, name = int(not call.op.layout), call.op.name
        function = self._counting_memory(function, call)

        def launch(*handles: Any) -> Any:
            return (
                self._timed(name, function, *handles) if windows and count else function(*handles)
            )

        def run(*handles: Any) -> Any:
            stats.kernels_launched += count
            try:
                if torch.is_autocast_enabled(kind):
                    with torch.autocast(kind, enabled=False):
                        return launch(*handles)
                return launch(*handles)
            except RuntimeError as error:
                raise self._translated(error, name, call.output) from error.__cause__ or error

        return run

    def _timed(self, name: str, function: Function, *handles: Any) -> Any:
        def finish(*operands: Any) -> Any:
            result = function(*operands)
            self.sync()
            return result

        return self.kernel_log.timed(name, finish, *handles)

    def _counted(self, x: Handle) -> Handle:
        memory = x.untyped_storage()
        if memory.nbytes() >= SMALLEST_COUNTED and memory.resizable():
            self._ledger.add(memory, memory.nbytes())
        return x

    def _translated(self, error: RuntimeError, op: str, spec: Spec) -> Exception:
        reraise_if_signalled(error)
        if isinstance(error, IngleError):
            return error
        if any(words in str(error) for words in _NO_ROOM):
            return self._out_of_memory(op, spec)
        kind = UnsupportedError if isinstance(error, NotImplementedError) else DeviceError
        return kind(f"{op}: PyTorch failed on {self.selector}: {error}")

    def _moved(self, op: str, x: Handle, device: Any, spec: Spec) -> Handle:
        try:
            return x.to(device, copy=True, memory_format=torch.contiguous_format)
        except RuntimeError as error:
            raise self._translated(error, op, spec) from error

    def upload(self, array: Array) -> Handle:
        spec = Spec(array.shape, dtypes.as_dtype(array.dtype))
        source = _on_host_memory(array)
        if source is None:
            source = storage.on_array(array.copy())
        return self._counted(self._moved("asarray", source, self.device, spec))

    def download(self, handle: Handle, spec: Spec) -> Array:
        return storage.as_array(self._moved("read", handle, "cpu", spec), spec.dtype)

    def copy(self, handle: Handle, spec: Spec) -> Handle:
        return self._counted(self._moved("copy", handle, self.device, spec))

    def receive(self, source: Backend, handle: Handle, spec: Spec) -> Handle:
        if isinstance(source, TorchBackend):
            return self.copy(handle, spec)
        return super().receive(source, handle, spec)

    def share(self, array: Array) -> Handle | None:
        return self._imported(_on_host_memory(array)) if self.device.type == "cpu" else None

    def _imported(self, handle: Handle | None) -> Handle | None:
        if handle is not None:
            self.shared.add(self.allocation(handle), handle.untyped_storage())
        return handle

    def allocation(self, handle: Handle) -> int:
        return int(handle.untyped_storage()._cdata)

    def export_memory(self, handle: Handle, spec: Spec, stream: int | None) -> Memory | None:
        if self.device.type != "cpu":
            return None
        # A storage that can't be resized is another library's, and may be read-only.
        read_only = not handle.untyped_storage().resizable()
        owner = self.shared.lend(self.allocation(handle)), handle
        return Memory(handle.data_ptr(), spec, handle.stride(), self.place, owner, read_only)

    def supports_dtype(self, dtype: DType) -> bool:
        return self.device.type != "mps" or dtype not in (dtypes.float64, dtypes.complex128)

    def sync(self) -> None:
        if self.device.type != "cpu":
            torch.accelerator.synchronize(self.device)

    def hardware(self) -> Hardware:
        driver = f"PyTorch {torch.__version__}"
        is_cpu = self.device.type == "cpu"
        return host_hardware(driver) if is_cpu else Hardware(str(self.device), "gpu", None, driver)


def _working_device(selector: Selector) -> Any:
    kind = selector.variant or "cpu"
    try:
        probe = torch.zeros(1, device=torch.device(kind, selector.ordinal))
        probe.tolist()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        raise DeviceError(
            f"{selector}: PyTorch {torch.__version__} can't use it: {reason}"
        ) from error
    return probe.device


def _on_host_memory(array: Array) -> Handle | None:
    """A tensor on the array's own memory, if PyTorch can describe that."""
    if not (array.dtype.isnative and array.flags.aligned):
        return None
    if any(stride < 0 or stride % array.itemsize for stride in array.strides):
        return None
    if not array.flags.writeable:  # PyTorch would warn, but nothing will write to it.
        array = array_of(memory_of(array)._replace(read_only=False))
    return storage.on_array(array)


def _owns_its_memory(x: Handle) -> bool:
    memory = x.untyped_storage()
    alone = torch._C._storage_Use_Count(memory._cdata) == 2  # The tensor's use, and `memory`'s.
    return bool(alone and memory.resizable() and x.is_contiguous() and not x.is_inference())


def _versions(operands: list[Any]) -> list[int]:
    """PyTorch counts the writes to each tensor, except those made in inference mode."""
    return [x._version for x in operands if isinstance(x, torch.Tensor) and not x.is_inference()]
