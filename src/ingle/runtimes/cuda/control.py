"""Loops and branches as a CUDA graph's conditional nodes, which a small kernel steers."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any

from cuda.bindings import driver as cu

from ingle.engine.memory import Storage
from ingle.engine.runtime import ControlFlow
from ingle.runtimes.cuda.driver import CudaDriver, api
from ingle.runtimes.streamed import StreamedRuntime

SOURCE = """
extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(
    unsigned long long handle, unsigned int value);

struct Arguments { unsigned long long handle; void *word; int count, action, steers; };

extern "C" __global__ void kernel(Arguments a) {
  bool holds;
  if (a.action == 0) {
    holds = *(bool *)a.word;
  } else {
    int i = a.action == 1 ? 0 : *(int *)a.word + 1;
    *(int *)a.word = i;
    holds = i < a.count;
  }
  if (a.steers) cudaGraphSetConditional(a.handle, holds);
}
"""

_TEST, _RESET, _ADVANCE = range(3)
_ARGUMENTS = struct.Struct("2Q3i4x")
_LAUNCHES_IN_A_ROUND = 64
"""A short body is repeated inside its node up to about here, since each round has a cost."""

_WHILE = cu.CUgraphConditionalNodeType.CU_GRAPH_COND_TYPE_WHILE
_IF = cu.CUgraphConditionalNodeType.CU_GRAPH_COND_TYPE_IF
_RELAXED = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
_REPLACE = cu.CUstreamUpdateCaptureDependencies_flags.CU_STREAM_SET_CAPTURE_DEPENDENCIES
_Work = Sequence[Callable[[], None]]


class CudaControlFlow(ControlFlow):
    def __init__(self, runtime: StreamedRuntime, driver: CudaDriver) -> None:
        self._runtime, self._driver = runtime, driver
        module, self._function = self._driver.load(runtime.compile(SOURCE))
        self._module = runtime.hold(module, self._driver.unload)
        self._arguments = ctypes.create_string_buffer(_ARGUMENTS.size)
        self._pointer = ctypes.c_void_p(ctypes.addressof(self._arguments))
        self._nodes = 0
        """How many conditional nodes it has added."""

    def _steer(self, action: int, word: Storage, handle: Any = None, count: int = 0) -> None:
        steers = handle is not None
        _ARGUMENTS.pack_into(
            self._arguments, 0, int(handle) if steers else 0, word.address, count, action, steers
        )
        stream, parameters = self._driver.stream, ctypes.addressof(self._pointer)
        api.LaunchKernel(self._function, 1, 1, 1, 1, 1, 1, 0, stream, parameters, 0)

    def repeat(self, work: _Work, counter: Storage, count: int) -> None:
        if not self._is_capturing():
            return self._runtime.record([lambda: self.repeat(work, counter, count)])()
        handle, nodes, left_over = self._new_handle(), self._nodes, 0
        advance = functools.partial(self._steer, _ADVANCE, counter)

        def one_round() -> None:
            nonlocal left_over
            _call_all(work)
            has_nodes = self._nodes > nodes + 1  # Then it is long already.
            steps = 1 if has_nodes else min(_LAUNCHES_IN_A_ROUND // (len(work) + 1) or 1, count)
            left_over = count % steps
            _call_all([advance, *work] * (steps - 1))
            advance(handle, count - left_over)

        self._steer(_RESET, counter, handle, count)
        self._add_node(_WHILE, handle, [one_round])
        return _call_all([*work, advance] * left_over)

    def repeat_while(self, work: _Work, flag: Storage) -> None:
        if not self._is_capturing():
            return self._runtime.record([lambda: self.repeat_while(work, flag)])()
        test = functools.partial(self._steer, _TEST, flag, handle := self._new_handle())
        test()
        return self._add_node(_WHILE, handle, [*work, test])

    def branch(self, flag: Storage, true: _Work, false: _Work) -> None:
        if not self._is_capturing():
            return self._runtime.record([lambda: self.branch(flag, true, false)])()
        self._steer(_TEST, flag, handle := self._new_handle())
        return self._add_node(_IF, handle, true, false)

    def _is_capturing(self) -> bool:
        status = api.StreamIsCapturing(self._driver.stream)
        return bool(status != cu.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE)

    def _graph(self) -> Any:
        """The one that is being captured."""
        returned = cu.cuStreamGetCaptureInfo(self._driver.stream)
        api.checked(returned)
        return returned[3]

    def _new_handle(self) -> Any:
        return api.GraphConditionalHandleCreate(self._graph(), api.CtxGetCurrent(), 0, 0)

    def _add_node(self, kind: Any, handle: Any, *bodies: _Work) -> None:
        """Libraries launch on the one stream, so its capture is paused while the bodies take it."""
        stream, graph, last = self._driver.stream, self._graph(), self._driver.last_captured_node()
        settings = cu.CUgraphNodeParams()
        settings.type = cu.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
        conditional = settings.conditional
        conditional.handle, conditional.type, conditional.size = handle, kind, len(bodies)
        conditional.ctx = api.CtxGetCurrent()
        node = api.GraphAddNode(graph, [last], None, 1, settings)
        self._nodes += 1
        api.StreamUpdateCaptureDependencies(stream, [node], None, 1, _REPLACE)
        api.StreamEndCapture(stream)
        try:
            for body, work in zip(conditional.phGraph_out, bodies, strict=True):
                api.StreamBeginCaptureToGraph(stream, body, None, None, 0, _RELAXED)
                try:
                    _call_all(work)
                finally:
                    ended = cu.cuStreamEndCapture(stream)
                api.checked(ended)
        finally:
            api.StreamBeginCaptureToGraph(stream, graph, [node], None, 1, _RELAXED)


def _call_all(work: _Work) -> None:
    for start in work:
        start()
