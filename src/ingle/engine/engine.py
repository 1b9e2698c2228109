"""The base of the compiled backends: which calls they take, and how each goes on the queue."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ingle.compiler.kernel.halves import nearest
from ingle.compiler.layout import Layout, view_of
from ingle.compiler.routine import Capabilities
from ingle.compiler.schedule.translate import is_small_update
from ingle.core import dtypes
from ingle.core.cache import cached
from ingle.core.errors import UnsupportedError
from ingle.core.shapes import Shape, ravel_index
from ingle.device.backend import Backend, Kernel
from ingle.device.implementations import implements
from ingle.device.selector import Selector
from ingle.engine.deferred_errors import DeferredErrors
from ingle.engine.execute import Resources
from ingle.engine.extension import ExtensionKernel
from ingle.engine.kernel_cache import KernelCache
from ingle.engine.memory import Memory
from ingle.engine.merge_sort import MergeSort
from ingle.engine.plan import Plan
from ingle.engine.planner import make_plan
from ingle.engine.queue import LazyBuffer, PlanKey, Queue, Token
from ingle.engine.runtime import Routine, Runtime
from ingle.engine.shared_reads import SharedReads
from ingle.engine.static_memory import StaticMemory
from ingle.ir import ops
from ingle.ir.commit import commit
from ingle.ir.graph import Graph
from ingle.ir.op import Call, Spec

_COPY = Token(lambda translator, inputs: [translator.dag.copy(inputs[0])])


def _new_token(call: Call, implementation: Any = None) -> Token:
    """`implementation` only keys the cache: a redefined extension op mustn't find old plans."""
    return Token(lambda translator, inputs: translator.results(call, inputs), call)


_token = cached(_new_token, 32768)


@cached
def _write_token(steps: Shape) -> Token:
    return Token(lambda translator, inputs: [translator.write_slice(*inputs, steps=steps)])


@implements("plan", "cube", ops.argsort)
def _merge_sort(engine: Engine, call: Call) -> Routine:
    return MergeSort(call, engine.kernels)


class Engine(Backend):
    defers_errors = True

    def __init__(self, selector: Selector, runtime: Runtime) -> None:
        super().__init__(selector)
        self.runtime = runtime
        self.families = (runtime.name, "cube")
        self.memory = Memory(runtime, str(selector))
        self.static_memory = StaticMemory(self.memory)
        with runtime:
            self.errors = DeferredErrors(runtime)
        self.kernels = KernelCache(runtime, self.stats)
        self.queue = Queue(Resources(self, runtime, self.memory, self.errors), self._make_plan)
        self._copy = self.recorder(_COPY, [Spec((), dtypes.bool_)], 1)
        self.shared_reads = SharedReads(self.queue, self._copy)
        self.queue.record_shared = self.shared_reads.record
        self._registered = cached(self._build_registered, name="routines")

    def _make_plan(self, key: PlanKey) -> Plan:
        device = Capabilities(self.runtime.target, self.runtime.matmul_dtypes, self.routine)
        return make_plan(self.kernels, device, key)

    def contiguous(self, values: Sequence[LazyBuffer]) -> list[LazyBuffer]:
        """The values, launched and in row-major order. The caller holds the lock."""
        for value in values:
            self.queue.launch(value)
        copies = [v if not v.storage or v.layout.is_contiguous else self._copy(v) for v in values]
        for value in copies:
            self.queue.launch(value)
            self.errors.raise_failure(value.pending_checks)
        return copies

    def routine(self, call: Call) -> Routine | Graph | None:
        """What runs a call in place of fused kernels: an extension's or a registered kernel."""
        if any(spec.size == 0 for spec in call.inputs):
            return None
        if function := self.implementation("extension", call):
            return ExtensionKernel(call, function, self.kernels)
        return None if call.op.elementwise or call.op.layout else self._registered(call)

    def _build_registered(self, call: Call) -> Routine | Graph | None:
        with self.queue.lock, self.runtime:
            return self.implementation("plan", call)  # type: ignore[no-any-return]

    def takes(self, call: Call) -> bool:
        """Whether a call can go on the queue as one entry."""
        if not all(spec.dtype in self.runtime.supported for spec in (*call.inputs, *call.outputs)):
            return False
        if call.op in ops.PRIMITIVES or not any(s.size for s in call.outputs) or self.routine(call):
            return True
        if call.op.expand is None:
            return False
        graph: Graph = call.op.expand(call)
        return all(c.spec.scalar for c in graph.constants) and self.takes_graph(graph)

    def takes_graph(self, graph: Graph) -> bool:
        return all(map(self.takes, {node.call for node in graph.nodes}))

    def prepare(self, call: Call) -> Kernel | None:
        if not self.takes(call):
            return None
        record = self.recorder(
            _token(call), call.inputs, len(call.outputs), dict(enumerate(call.op.replaces))
        )
        if call.op.layout and call.op in ops.PRIMITIVES:
            return _view_kernel(call, record)
        if call.op is ops.set_slice and is_small_update(call.output.size, call.inputs[1].size):
            return self._small_write_kernel(call, record)
        return record

    def prepare_extension(self, call: Call, implementation: Any) -> Kernel:
        # Building the routine now shows a mistake in the kernel at the call.
        if self.routine(call) is None and not self.takes(call):
            if call.op.expand is None:
                raise UnsupportedError(f"{call.op}: a kernel can't read an empty operand")
            return self.prepare_graph(call.op.expand(call))
        return self.recorder(_token(call, implementation), call.inputs, len(call.outputs))

    def prepare_in_place(self, call: Call) -> Kernel | None:
        """Queue the op and its `commit` in one dispatch. The memory planner decides on reuse."""
        is_update = call.op.elementwise or call.op in (ops.set_slice, ops.scatter)
        if not is_update or call.op.replaces or call.inputs[0] != call.output:
            return None
        compute, replace = self.kernel_for(call), self.kernel_for(commit.call(*call.outputs * 2))
        return lambda x, *operands: replace(x, compute(x, *operands))

    def finish_step(self, undo: Callable[[], None]) -> None:
        with self.queue.lock:
            self.flush()
            caller = self.queue.caller
            checks, caller.last_update_checks = caller.last_update_checks, ()
            if checks:
                self.errors.when_failed(checks, undo)
                self.errors.raise_failure(checks)

    def settle_steps(self) -> None:
        with self.queue.lock, self.runtime:
            self.errors.settle()

    def recorder(
        self,
        token: Token,
        inputs: Sequence[Spec],
        results: int,
        replaces: Mapping[int, int] | None = None,
    ) -> Kernel:
        """`Queue.recorder`, with half-precision scalars rounded on the host."""
        record = self.queue.recorder(token, inputs, results, replaces or {})
        halves = [spec.dtype if spec.scalar and spec.dtype.is_half else None for spec in inputs]
        if not any(halves):
            return record
        return lambda *operands: record(
            *[nearest(x, half) if half else x for x, half in zip(operands, halves, strict=True)]
        )

    def _small_write_kernel(self, call: Call, record: Kernel) -> Kernel:
        """Pass a slice's position as a scalar, so that writing at another one reuses the plan."""
        if call.inputs[1].size == 0:
            return record
        first = ravel_index(call.attrs["starts"], call.output.shape)
        position = Spec((), dtypes.index_dtype(call.output.size), scalar=True)
        write = self.recorder(_write_token(call.attrs["steps"]), (*call.inputs, position), 1)
        return lambda x, values: write(x, values, first) if x.storage else record(x, values)


def _view_kernel(call: Call, record: Kernel) -> Kernel:
    """Apply a layout op to existing storage at once, which keeps its offset out of plans' keys."""
    name, attrs, shape = call.op.name, call.attrs, call.output.shape

    @functools.lru_cache(maxsize=8)  # One for each dispatch route, and those are bounded.
    def view(base: Layout) -> tuple[Layout, int] | None:
        return view_of(base, name, attrs, shape)

    def run(x: LazyBuffer) -> Any:
        storage = x.storage
        if storage is None or (found := view(x.layout)) is None:
            return record(x)
        return LazyBuffer(
            storage.window(found[1]) if found[1] else storage, found[0], x.pending_checks
        )

    return run
