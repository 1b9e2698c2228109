"""The CUDA driver on host memory, with the cpu runtime's kernels.

A stream runs its work only when something waits for it, so a missing wait always shows.
"""

# ruff: noqa: E731, N802

import collections
import ctypes
import functools
import threading
from types import SimpleNamespace

from cuda.bindings import driver as real

from ingle.device.records import CUDA
from ingle.engine.memory import Storage
from ingle.runtimes.blocks import RawBlock
from ingle.runtimes.cpu.runtime import CpuRuntime
from ingle.runtimes.streamed import StreamedRuntime

OK = real.CUresult.CUDA_SUCCESS
MEMORY = 1 << 30


class Stream:
    def __init__(self):
        self.pending, self.done = collections.deque(), 0

    def mark(self):
        return self, self.done + len(self.pending)

    def run(self, until=None):
        until = self.mark()[1] if until is None else until
        while self.done < until:
            self.pending[0]()
            self.pending.popleft()
            self.done += 1

    def wait(self, marks):
        self.pending.extend(functools.partial(stream.run, until) for stream, until in marks)


class Thread(threading.local):
    def __init__(self):
        self.contexts = []


class MockCuda:
    """Stands in for `cuda.bindings.driver`. A GPU's context is its ordinal."""

    CUresult, CUstream = real.CUresult, int
    CUstream_flags, CUevent_flags = real.CUstream_flags, real.CUevent_flags
    CUdevice_attribute = real.CUdevice_attribute
    CU_MEMHOSTALLOC_PORTABLE = real.CU_MEMHOSTALLOC_PORTABLE

    def __init__(self, capabilities=(90, 90), version=13000):
        self.capabilities, self.version = capabilities, version
        self.thread, self.calls = Thread(), collections.Counter()
        self.streams, self.owners, self.memory = {}, {}, {}

    @property
    def context(self):
        return self.thread.contexts[-1]

    def new_stream(self, ordinal):
        number = 100 + len(self.streams)
        self.streams[number], self.owners[number] = Stream(), ordinal
        return number

    def own(self, number):
        assert self.owners[number] == self.context, "another context is current"
        return self.streams[number]

    def all_of(self, context):
        return [stream for number, stream in self.streams.items() if self.owners[number] == context]

    def __getattr__(self, name):
        """Each call is counted, and returns a status before its result."""
        function = object.__getattribute__(self, "_" + name.removeprefix("cu"))

        def call(*arguments):
            self.calls[name] += 1
            if name == "cuMemAlloc" and arguments[0] > MEMORY:
                return real.CUresult.CUDA_ERROR_OUT_OF_MEMORY, None
            return OK, function(*arguments)

        return (lambda flags: (OK,)) if name == "cuInit" else call

    _Init = _EventDestroy = _CtxEnablePeerAccess = lambda self, *arguments: None
    _DeviceGet = _DevicePrimaryCtxRetain = lambda self, ordinal: ordinal
    _DeviceCanAccessPeer = lambda self, device, peer: 1
    _DriverGetVersion = lambda self: self.version
    _DeviceGetCount = lambda self: len(self.capabilities)
    _DeviceGetName = lambda self, size, device: b"Mock GPU\0"
    _DeviceTotalMem = lambda self, device: MEMORY
    _CtxPushCurrent = lambda self, context: self.thread.contexts.append(context)
    _CtxPopCurrent = lambda self: self.thread.contexts.pop()
    _StreamCreate = lambda self, flags: self.new_stream(self.context)
    _StreamSynchronize = lambda self, stream: self.own(stream).run()
    _EventCreate = lambda self, flags: SimpleNamespace(context=self.context, marks=[])
    _StreamWaitEvent = lambda self, stream, event, flags: self.own(stream).wait(event.marks)
    _MemFree = _MemFreeHost = lambda self, address: self.memory.pop(address)

    def _DeviceGetAttribute(self, attribute, device):
        return divmod(self.capabilities[device], 10)[attribute.name.endswith("MINOR")]

    def _MemAlloc(self, nbytes, flags=None):
        room = ctypes.create_string_buffer(nbytes + 256)
        address = ctypes.addressof(room) + 255 & -256
        self.memory[address] = room, self.context
        return address

    _MemHostAlloc = _MemAlloc

    def _MemcpyAsync(self, target, source, nbytes, stream):
        """Ordinary memory is read, or written, before the call returns."""
        is_known = [self.is_known(address) for address in (target, source)]
        source = source if is_known[1] else ctypes.string_at(source, nbytes)
        self.own(stream).pending.append(lambda: ctypes.memmove(target, source, nbytes))
        if not is_known[0]:
            self.streams[stream].run()

    def is_known(self, address):
        return any(
            0 <= address - start < len(room) - 255 for start, (room, _) in self.memory.items()
        )

    def _MemcpyPeerAsync(self, target, target_context, source, source_context, nbytes, stream):
        assert (self.memory[target][1], source_context) == (target_context, self.context)
        self._MemcpyAsync(target, source, nbytes, stream)

    def _EventRecord(self, event, stream):
        assert event.context == self.context
        event.marks = [self.own(stream).mark()]

    def _EventSynchronize(self, event):
        for stream, until in event.marks:
            stream.run(until)

    def _CtxRecordEvent(self, context, event):
        event.marks = [stream.mark() for stream in self.all_of(context)]

    def _CtxWaitEvent(self, context, event):
        for stream in self.all_of(context):
            stream.wait(event.marks)


class MockRuntime(StreamedRuntime):
    name = "cuda"

    def __init__(self, driver, cu):
        super().__init__(driver)
        self._cu, self._cpu, self.place = cu, _cpu(), (CUDA, driver.ordinal)
        self.target, self.toolchain = self._cpu.target, self._cpu.toolchain
        self.render, self.compile, self.load = self._cpu.render, self._cpu.compile, self._cpu.load
        self.compiles_in_parallel = False

    render = compile = None

    def launcher(self, loaded, geometry, numbers):
        run = self._cpu.launcher(loaded, geometry, numbers)

        def launch(buffers, scalars):
            addresses = [Storage(RawBlock(buffer.address), 0, None) for buffer in buffers]
            self._cu.own(self.stream).pending.append(functools.partial(run, addresses, scalars))

        return launch

    def record(self, work):
        """As a graph does, it keeps the arguments that the work had when it was captured."""
        stream = self._cu.streams[self.stream]
        pending, stream.pending = stream.pending, (captured := collections.deque())
        for start in work:
            start()
        stream.pending = pending
        return lambda: pending.extend(captured)


_cpu = functools.cache(CpuRuntime)
