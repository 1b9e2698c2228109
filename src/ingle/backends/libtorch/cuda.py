"""What PyTorch offers on CUDA beyond its kernels: events, its allocator, pinned memory, streams."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import torch

from ingle.backends.libtorch.backend import TorchBackend
from ingle.backends.libtorch.storage import Handle, held_as
from ingle.core import dtypes
from ingle.core.dtypes import Array, DType
from ingle.device import capsules
from ingle.device.backend import Backend, Kernel
from ingle.device.eager import Function
from ingle.device.kernel_log import KernelRecord, TimingMethod
from ingle.device.records import CUDA, ROCM, DTypeUsage, Hardware, Memory, MemoryUsage, PoolUsage
from ingle.device.selector import Selector
from ingle.device.streams import StreamId
from ingle.ir.op import Call, Spec

_NO_WAIT, _LEGACY_STREAM, _PER_THREAD_STREAM = -1, 1, 2


class CudaBackend(TorchBackend):
    timing_method = TimingMethod.DEVICE

    def __init__(self, selector: Selector) -> None:
        super().__init__(selector)
        self.place = (ROCM if torch.version.hip else CUDA, selector.ordinal)
        self._returned: list[Handle] = []
        """Exports that their consumers have dropped, perhaps with work on them still queued."""

    def launcher(self, function: Function, call: Call) -> Kernel:
        run, shared, returned = super().launcher(function, call), self.shared, self._returned
        if call.op.layout and call.op.name != "reshape":
            return run
        return lambda *handles: (
            self._in_order(run, handles) if shared or returned else run(*handles)
        )

    # PyTorch's CUDA allocator keeps its own accounts, so the ledger isn't needed.

    def _counted(self, handle: Handle) -> Handle:
        return handle

    def _counting_memory(self, function: Function, call: Call) -> Function:
        return function

    def _moved(self, op: str, x: Handle, device: Any, spec: Spec) -> Handle:
        move = functools.partial(super()._moved, op, device=device, spec=spec)
        return self._in_order(move, [x])

    def receive(self, source: Backend, handle: Handle, spec: Spec) -> Handle:
        if isinstance(source, CudaBackend):
            return source._in_order(lambda x: self.copy(x, spec), [handle])
        return super().receive(source, handle, spec)

    def _in_order(self, run: Function, handles: Sequence[Any]) -> Any:
        """An op on shared memory runs between other streams' earlier and later work.

        PyTorch has no event for a whole device, so the host waits.
        """
        tensors = (each for each in handles if isinstance(each, torch.Tensor))
        is_shared = self.shared and any(self.allocation(each) in self.shared for each in tensors)
        if is_shared or self._returned:
            self.sync()
        result = run(*handles)
        if is_shared:
            self._stream().synchronize()
        return result

    def sync(self) -> None:
        count = len(self._returned)
        super().sync()
        del self._returned[:count]

    def as_current(self) -> contextlib.AbstractContextManager[Any]:
        return torch.cuda.device(self.device)  # type: ignore[no-any-return,unused-ignore]

    def _stream(self) -> Any:
        return torch.cuda.current_stream(self.device)

    def _timed(self, name: str, function: Function, *handles: Any) -> Any:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record(self._stream())
        result = function(*handles)
        end.record(self._stream())
        self.kernel_log.add((name, start, end, StreamId.current().value))
        return result

    def read_profile(self, entries: list[Any]) -> Sequence[KernelRecord]:
        for _, _, end, _ in entries:
            end.synchronize()
        return [
            KernelRecord(
                name, entries[0][1].elapsed_time(start) / 1e3, start.elapsed_time(end) / 1e3, stream
            )
            for name, start, end, stream in entries
        ]

    def hardware(self) -> Hardware:
        gpu = torch.cuda.get_device_properties(self.device)
        return Hardware(gpu.name, "gpu", gpu.total_memory, f"PyTorch {torch.__version__}")

    def dtype_usage(self, dtype: DType) -> DTypeUsage:
        first_generation = {dtypes.float16: 7, dtypes.bfloat16: 8}.get(dtype)
        major, _ = torch.cuda.get_device_capability(self.device)
        return DTypeUsage(True, True, first_generation is not None and major >= first_generation)

    def memory_usage(self) -> MemoryUsage:
        """PyTorch's allocator, which the application's own PyTorch tensors share."""
        stats = torch.cuda.memory_stats(self.device)

        def pool(name: str) -> PoolUsage:
            count, requested, allocated, reserved = (
                stats[f"{key}.{name}_pool.current"]
                for key in ("allocation", "requested_bytes", "allocated_bytes", "reserved_bytes")
            )
            return PoolUsage(name, count, requested, max(allocated - requested, 0), reserved)

        return MemoryUsage((pool("small"), pool("large")), stats["requested_bytes.all.peak"])

    def memory_cleanup(self) -> None:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(self.device)

    def staging(self, nbytes: int) -> Array:
        pinned: Array = torch.empty(
            nbytes, dtype=torch.uint8, device="cpu", pin_memory=True
        ).numpy()
        return pinned

    def export_memory(self, handle: Handle, spec: Spec, stream: int | None) -> Memory:
        ours, allocation = self._stream(), self.allocation(handle)
        is_shared = allocation in self.shared
        if is_shared or self._returned:
            self.sync()
        loan = self.shared.lend(allocation)
        if not is_shared:
            loan.when_returned(self._returned, handle)
        if stream is not None and stream > _PER_THREAD_STREAM:
            torch.cuda.ExternalStream(stream, self.device).wait_stream(ours)
        elif stream != _NO_WAIT and ours.cuda_stream:
            ours.synchronize()  # The default streams wait for each other anyway.
        return Memory(handle.data_ptr(), spec, handle.stride(), self.place, (loan, handle))

    def import_stream(self) -> int:
        default = 0 if torch.version.hip else _LEGACY_STREAM
        return int(self._stream().cuda_stream) or default

    def import_memory(self, memory: Memory) -> Handle | None:
        if memory.place != self.place or min(memory.strides, default=0) < 0:
            return None
        held = memory._replace(spec=Spec(memory.spec.shape, held_as(memory.spec.dtype)))
        writable = held._replace(read_only=False)
        capsule = capsules.to_capsule(writable, versioned=False, copied=False)
        return self._imported(torch.from_dlpack(capsule))
