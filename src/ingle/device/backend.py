"""The `Backend` protocol."""

from __future__ import annotations

import contextlib
import copy
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ingle.core import dtypes
from ingle.core.dtypes import Array, DType
from ingle.core.errors import ExtensionError, UnsupportedError
from ingle.core.shapes import Shape
from ingle.core.signals import WeakValues
from ingle.core.system import HAS_THREADS
from ingle.device import host_ops, implementations  # noqa: F401  The first registers fall-backs.
from ingle.device.generator import Generator
from ingle.device.host_memory import array_of, host_hardware
from ingle.device.kernel_log import KernelLog, KernelRecord, OpenWindow, TimingMethod
from ingle.device.records import HOST, DTypeUsage, Hardware, Memory, MemoryUsage, Place, Stats
from ingle.device.rows import Rows
from ingle.device.selector import Selector
from ingle.device.settings import Settings
from ingle.device.shared_memory import SharedMemory
from ingle.ir.graph import Graph
from ingle.ir.op import Call, Sizes, Spec
from ingle.ir.resizing import ResizableGraph

Handle: TypeAlias = Any
"""A backend's own object for one value. The value never changes, and is freed with the handle."""

Kernel: TypeAlias = Callable[..., Handle]
"""Takes a handle for each operand, or a Python number for a scalar one. Returns the result's
handle, or a sequence of them if there are several results."""

Resizable: TypeAlias = Callable[[Sizes], Kernel]
"""From a call's `sizes` to its kernel, which takes operands of any shape."""


class Backend(ABC):
    """One opened device. A subclass provides `prepare`, `upload` and `download`.

    The constructor acquires the hardware, and raises `DeviceError` if there is none.
    """

    timing_method = TimingMethod.SYSTEM
    bool_stores: tuple[DType, ...] = (dtypes.bool_, dtypes.uint8)
    """The values of `Settings.bool_store` that the backend can honour."""
    place: Place = HOST
    """Where DLPack finds the values. Those that can't be shared are copied to the host."""
    runs_unused_ops = False
    """A replay must run even the ops whose results are dropped, since other processes take part."""
    overlaps_collectives = False
    """It is a group that adds up a partial sum in the background, when that is resharded."""
    rows: Rows | None = None
    """Only a group has this."""
    resizes = False
    """It has `prepare_resizable`."""
    defers_errors = False
    """An op may fail after its kernel has returned. Dispatch then passes each update of a tensor
    through `ir.commit`, which must give the old value if an earlier op has failed. So must the ops
    that have `replaces`, and the kernels of `prepare_in_place`."""

    @property
    def failures(self) -> int | None:
        """How many ops are known to have failed late, or `None` if it doesn't count them."""
        return None if self.defers_errors else 0

    def __init__(self, selector: Selector, settings: Settings | None = None) -> None:
        self.selector = selector
        self.settings = settings or Settings()
        self.settings_locked = False
        self.stats = Stats()
        self.generator = Generator()
        self.kernel_log = KernelLog()
        self.shared = SharedMemory()
        self.optimizers: WeakValues[int, Any] = WeakValues()
        """Those that train on it. A resumed run must give the same bits, so while there are any,
        a sum's order mustn't depend on whether the step has run before."""
        self.families: tuple[str, ...] = (selector.name,)
        """The names whose extension kernels it runs, best first: ("cuda", "cube"), say."""

    @abstractmethod
    def prepare(self, call: Call) -> Kernel | None:
        """The kernel for a checked call, or `None` to have the op's decomposition run instead.

        Dispatch keeps the kernel for each signature, so this is the place for every decision
        that doesn't need the operands' values.
        """

    @abstractmethod
    def upload(self, array: Array) -> Handle:
        """Put a contiguous array on the device. The caller may change it afterwards."""

    @abstractmethod
    def download(self, handle: Handle, spec: Spec) -> Array:
        """Wait for a value, and return it as an array that the caller owns."""

    def download_all(self, values: Sequence[tuple[Handle, Spec]]) -> list[Array]:
        """Like `download`, for several values with one wait."""
        return [self.download(handle, spec) for handle, spec in values]

    def download_async(self, values: Sequence[tuple[Handle, Spec]]) -> Awaitable[list[Array]]:
        """`download_all` where there are no threads. The read starts now, and is awaited later."""
        arrays = self.download_all(values)

        async def finish() -> list[Array]:
            return arrays

        return finish()

    def share(self, array: Array) -> Handle | None:
        """A handle on the array's own memory, if the device can compute from there."""
        return None

    def adopt(self, array: Array) -> Handle | None:
        """`share`, for an array that nothing will change."""
        handle = self.share(array)
        if handle is not None:
            self.shared.pop(self.allocation(handle), None)
        return handle

    def allocation(self, handle: Handle) -> int | None:
        """A number that the handles on one allocation have in common, for `shared`."""
        return None

    def unshared(self, handle: Handle, spec: Spec) -> Handle:
        """The handle, or a copy if another library can write to its memory."""
        is_shared = self.shared and self.allocation(handle) in self.shared
        return self.copy(handle, spec) if is_shared else handle

    def copy(self, handle: Handle, spec: Spec) -> Handle:
        """The same value, in contiguous memory that no other library has been given.

        Only a backend that shares, imports or exports memory has anything to do.
        """
        return handle

    def copy_lazily(self, handle: Handle, spec: Spec) -> Handle:
        """`copy`, except that it may wait in a queue, as an op does."""
        return self.copy(handle, spec)

    def receive(self, source: Backend, handle: Handle, spec: Spec) -> Handle:
        """Bring a value here from another device."""
        return self.upload(np.asarray(source.download(handle, spec), order="C"))

    def prepare_in_place(self, call: Call) -> Kernel | None:
        """A kernel for when the first operand's handle has no other holder, and may be reused."""
        return None

    def prepare_resizable(self, call: Call, in_place: bool = False) -> Resizable | None:
        """`kernel_for` or `prepare_in_place`, for a call whose sizes are symbolic."""
        return None

    def slice_at_once(self, handle: Handle, key: Any) -> tuple[Handle, Shape] | None:
        """`x[key]` and its shape, if there is a quicker way than ops.

        The key has only integers, slices, `None` and `...`, but they may be at fault.
        """
        return None

    def short_path(self, family: Any) -> Any:
        """A `tensor.short_path.ShortPath` for one dtype's untracked tensors, if it has one."""
        return None

    def prepare_graph(self, graph: Graph) -> Kernel:
        """A kernel that runs a whole graph. By default it runs one node at a time."""
        run = self.prepare_steps(graph)
        return lambda *inputs: run([*inputs])

    def prepare_steps(self, graph: Graph) -> Callable[[list[Handle]], Handle]:
        """Runs a graph node by node. It takes over the list of inputs, to let each go once used."""
        constants = [c.value if c.spec.scalar else self.upload(c.value) for c in graph.constants]  # type: ignore[arg-type]
        steps = [
            (self.kernel_for(call), operands, len(call.outputs) == 1, finished)
            for (call, operands), finished in zip(graph.nodes, graph.last_uses, strict=True)
        ]
        outputs = graph.outputs

        def run(values: list[Handle]) -> Handle:
            values += constants
            for kernel, operands, single, finished in steps:
                if single:
                    values.append(kernel(*[values[number] for number in operands]))
                else:
                    values += kernel(*[values[number] for number in operands])
                for number in finished:
                    values[number] = None
            return values[outputs[0]] if len(outputs) == 1 else [values[n] for n in outputs]

        return run

    def prepare_replay(self, graph: Graph) -> Kernel:
        """Like `prepare_graph`, for a graph that `jit` will run many times.

        Each result has memory of its own, since another library may be given it to write to.
        """
        run, borrowed = self.prepare_graph(graph), graph.borrowed_outputs
        if not borrowed:
            return run
        specs = [graph.specs[number] for number in graph.outputs]

        def run_apart(*inputs: Handle) -> Handle:
            results = [run(*inputs)] if len(specs) == 1 else list(run(*inputs))
            for position in borrowed:
                results[position] = self.copy(results[position], specs[position])
            return results[0] if len(specs) == 1 else results

        return run_apart

    def prepare_resizable_replay(self, graph: ResizableGraph) -> Resizable | None:
        """`prepare_replay` for all sizes at once, if new sizes would then cost little."""
        return None

    def record_replay(self, replay: Kernel, updated: Sequence[int]) -> Kernel:
        """A faster form of a `prepare_replay` kernel, such as a CUDA graph.

        The graph's first outputs replace the inputs at `updated`, whose handles have no other
        holder, so their memory may be reused.
        """
        raise UnsupportedError(f"{self.selector} can't record launches")

    def prepare_extension(self, call: Call, implementation: Any) -> Kernel:
        """A kernel from an extension's function of the operands and attributes.

        That function returns a list of results. By default, operands and results are handles.
        """
        attrs, pick = call.attrs, 0 if len(call.outputs) == 1 else slice(None)
        return lambda *handles: implementation(*handles, **attrs)[pick]

    def implementation(self, stage: implementations.Stage, call: Call) -> Any:
        """What the registry has for a call on this backend, or `None`."""
        return implementations.find(stage, self.families, self, call)

    def kernel_for(self, call: Call) -> Kernel:
        """An extension's kernel, a registered one, the backend's own, or else the decomposition."""
        if function := self.implementation("extension", call):
            return self.prepare_extension(call, function)
        kernel: Kernel | None = (
            self.implementation("dispatch", call)
            or self.prepare(call)
            or implementations.find("fallback", ("any",), self, call)
        )
        if kernel is not None:
            return kernel
        if call.op.expand is None:
            operands = ", ".join(str(spec.dtype) for spec in call.inputs)
            raise UnsupportedError(f"{call.op}: not available on {self.selector} for {operands}")
        return self.prepare_graph(call.op.expand(call))

    def supports_dtype(self, dtype: DType) -> bool:
        return dtype in dtypes.REAL

    def dtype_usage(self, dtype: DType) -> DTypeUsage:
        supported = self.supports_dtype(dtype)
        return DTypeUsage(storage=supported, arithmetic=supported)

    def hardware(self) -> Hardware:
        return host_hardware()

    def configure(self, settings: Settings) -> None:
        """Take checked settings. No tensor exists yet."""
        self.settings = settings

    def read_stats(self) -> Stats:
        """A snapshot of the counters."""
        return copy.copy(self.stats)

    def flush(self) -> None:  # noqa: B027
        """Launch every queued op whose result is still held."""

    def finish_step(self, undo: Callable[[], None]) -> None:
        """Flush, at the end of an optimizer step or a replay that updates tensors.

        If the last update kept its old value, call `undo` as soon as that is known, to take back
        what the host has counted. If it is known already, raise the error too.
        """
        self.flush()

    def settle_steps(self) -> None:  # noqa: B027
        """Wait until the `undo` of each step that has failed has been called. It may raise."""

    def sync(self) -> None:
        """Flush, wait for the device, and raise what failed."""
        self.flush()

    async def sync_async(self) -> None:
        import asyncio  # Slow to import, and the caller has it already.

        if HAS_THREADS:
            await asyncio.to_thread(self.sync)
        else:
            self.sync()

    def check(self, handles: Sequence[Handle]) -> None:  # noqa: B027
        """Raise what `sync` would, or else the failure of one of these values.

        It waits for the device only if there is no other way to know.
        """

    def memory_usage(self) -> MemoryUsage:
        raise UnsupportedError(f"{self.selector} doesn't report its memory")

    def memory_cleanup(self) -> None:  # noqa: B027
        """Give spare memory back to the system, and start a new peak."""

    def persistent_allocations(self) -> contextlib.AbstractContextManager[None]:
        """A context in which the calling thread's new tensors are expected to live long."""
        return contextlib.nullcontext()

    def staging(self, nbytes: int) -> Array | None:
        """Pinned host memory, as an array of bytes that frees it, if the device has such."""
        return None

    def profile_start(self) -> Any:
        """Open a window, which may overlap others. Queued ops have been flushed."""
        window = OpenWindow(self.read_stats().kernels_launched)
        self.kernel_log.windows.append(window)
        return window

    def profile_end(self, window: Any) -> Callable[[], Sequence[KernelRecord]]:
        """Close a window without flushing. The result is called once at most, and may wait.

        If kernels were counted and none was logged, one record covers the whole window.
        """
        self.kernel_log.windows.remove(window)
        if window.entries or self.read_stats().kernels_launched == window.launches_before:
            return lambda: self.read_profile(window.entries)
        elapsed = time.perf_counter() - window.opened_at
        return lambda: [KernelRecord("all kernels", window.opened_at, elapsed)]

    def read_profile(self, entries: list[Any]) -> Sequence[KernelRecord]:
        """Turn what went to `kernel_log.add`, such as pairs of device events, into records."""
        return entries

    def export_memory(self, handle: Handle, spec: Spec, stream: int | None) -> Memory | None:
        """A value's own bytes at `place`, or `None` if only a copy on the host can be had.

        The value must be ready for work queued on the consumer's `stream`, which is numbered as in
        `__dlpack__`. The caller holds the handle too, and copies if a stride is negative.
        """
        return None

    def as_current(self) -> contextlib.AbstractContextManager[Any]:
        """A context in which other libraries take this for the calling thread's GPU."""
        return contextlib.nullcontext()

    def import_stream(self) -> int | None:
        """The stream that a DLPack producer must make its values ready on."""
        return None

    def import_memory(self, memory: Memory) -> Handle | None:
        """A handle on another library's bytes, or `None` if it can't compute from them.

        The handle holds `memory.owner` until its last use has finished, and is never written to.
        """
        return self.share(array_of(memory)) if memory.place == HOST else None


def checked_results(
    call: Call, results: Sequence[Handle], describe: Callable[[Handle], tuple[Any, str]]
) -> Handle:
    """An extension's results as a kernel returns them. `describe` gives a shape and dtype name."""
    given = [describe(result) for result in results]
    if given != (wanted := [(spec.shape, spec.dtype.name) for spec in call.outputs]):
        raise ExtensionError(
            f"{call.op}: its implementation gives {given}, but its rule says {wanted}"
        )
    return results[0] if len(results) == 1 else results
