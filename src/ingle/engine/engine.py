"""The base of the compiled backends: which calls they take, and how each goes on the queue."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ingle.compiler.kernel.halves import nearest
from ingle.compiler.layout import Layout, LayoutForm, dense, view_of
from ingle.compiler.routine import Capabilities
from ingle.compiler.schedule.translate import is_small_update
from ingle.core import dtypes
from ingle.core.cache import cached
from ingle.core.dtypes import Array
from ingle.core.errors import UnsupportedError
from ingle.core.shapes import Shape
from ingle.core.symbolic import example
from ingle.device.backend import Backend, Kernel, Resizable
from ingle.device.clients import CLIENT
from ingle.device.selector import Selector
from ingle.engine.deferred_errors import DeferredErrors
from ingle.engine.execute import Resources
from ingle.engine.extension import ExtensionKernel
from ingle.engine.kernel_cache import KernelCache
from ingle.engine.lazy_buffer import LazyBuffer
from ingle.engine.memory import Memory
from ingle.engine.plan_cache import PlanCache
from ingle.engine.queue import Queue
from ingle.engine.runtime import Routine, Runtime
from ingle.engine.segment import Weight
from ingle.engine.shared_reads import SharedReads
from ingle.engine.slicing import sliced
from ingle.engine.static_memory import StaticMemory
from ingle.engine.tokens import CallToken, Token, token_of
from ingle.ir import ops
from ingle.ir.commit import commit
from ingle.ir.control import CONTROL_OPS, checks_indices, most_steps
from ingle.ir.graph import Graph
from ingle.ir.op import Call, Sizes, Spec

_WRITES = (ops.set_slice, ops.scatter)
_MOST_STEPS_FOR_A_CLIENT = 1 << 14
"""A server takes a longer loop's steps on the host, so that it can stop if its client leaves."""
_COPY = Token(lambda translator, inputs, sizes: [translator.dag.copy(inputs[0])])


@cached
def _write_token(steps: Shape) -> Token:
    return Token(lambda translator, inputs, sizes: [translator.write_slice(*inputs, steps=steps)])


class Engine(Backend):
    defers_errors = resizes = True
    errors_type = DeferredErrors

    def __init__(self, selector: Selector, runtime: Runtime) -> None:
        super().__init__(selector)
        self.runtime = runtime
        self.families = (runtime.name, *(["gpu"] if runtime.target.is_gpu else []), "cube")
        self.memory = Memory(runtime, str(selector))
        self.static_memory = StaticMemory(self.memory)
        with runtime:
            self.errors = self.errors_type(runtime)
        self.kernels = KernelCache(runtime, self.stats)
        plans = PlanCache(self.kernels, self._capabilities, self.optimizers.references)
        self.queue = Queue(
            Resources(self, runtime, self.memory, self.errors, self.static_memory), plans
        )
        operand = [Spec((), dtypes.bool_)]
        self._copies = [self.recorder(_COPY, operand, 1, None, each)(()) for each in Weight]
        self._copy = self._copies[Weight.LARGE]
        self.shared_reads = SharedReads(self.queue, self._copy)
        self.queue.record_shared = self.shared_reads.record
        self._registered = cached(self._build_registered, name="routines")

    @property
    def failures(self) -> int:
        return self.errors.failures

    def _capabilities(self) -> Capabilities:
        idiom = functools.partial(self.implementation, "idiom")
        return Capabilities(self.runtime.target, self.runtime.matmul_dtypes, self.routine, idiom)

    def store(self, array: Array) -> LazyBuffer:
        """A copy of a contiguous array."""
        with self.queue.lock:
            self.runtime.activate()
            try:
                storage = self.memory.pool.allocate(array.nbytes)
                if array.size:
                    self.runtime.write(storage, array)
            finally:
                self.runtime.deactivate()
        return LazyBuffer(storage, dense(array.shape, dtypes.as_dtype(array.dtype)))

    def contiguous(self, values: Sequence[LazyBuffer]) -> list[LazyBuffer]:
        """The values, launched and in row-major order. The caller holds the lock."""
        copies = []
        if (caller := self.queue.caller).loop:
            self.queue.pieces.end_loop(caller)
        for value in values:
            self.queue.launch(value)
            is_ready = not value.storage or value.layout.is_contiguous
            copies.append(value if is_ready else self._copy(value))
        for value in copies:
            self.queue.launch(value)
            self.errors.raise_failure(value.pending_checks)
        return copies

    def routine(self, call: Call) -> Routine | Graph | None:
        """What runs a call in place of fused kernels: an extension's or a registered kernel."""
        if any(spec.size == 0 for spec in call.inputs):
            return None
        if function := self.implementation("extension", call):
            return ExtensionKernel(example(call), function, self.kernels)
        return None if call.op.elementwise or call.op.layout else self._registered(call)

    def _build_registered(self, call: Call) -> Routine | Graph | None:
        with self.queue.lock, self.runtime:
            return self.implementation("plan", call)  # type: ignore[no-any-return]

    def takes(self, call: Call) -> bool:
        """Whether a call can go on the queue as one entry."""
        if not all(spec.dtype in self.runtime.supported for spec in (*call.inputs, *call.outputs)):
            return False
        if call.op in CONTROL_OPS and CLIENT.get() and most_steps(call) > _MOST_STEPS_FOR_A_CLIENT:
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
        return self._queued(call)(call.sizes) if self.takes(call) else None

    def prepare_in_place(self, call: Call) -> Kernel | None:
        if not _is_update(call):
            return None
        return _committing(self.kernel_for(call), self._queued(commit.call(*call.outputs * 2))(()))

    def prepare_resizable(self, call: Call, in_place: bool = False) -> Resizable | None:
        if in_place and not _is_update(call):
            return None
        if function := self.implementation("extension", call):
            if self.routine(call) is None:
                return None
            resizable = self.recorder(token_of(call, function), call.inputs, len(call.outputs))
        elif self.implementation("dispatch", example(call)) or not self.takes(call):
            return None
        else:
            resizable = self._queued(call)
        if not in_place:
            return resizable
        replace = self._queued(commit.call(*call.outputs * 2))(())
        return lambda sizes: _committing(resizable(sizes), replace)

    def _queued(self, call: Call) -> Resizable:
        """The kernel of a call that the queue takes. Only its choices may depend on the sizes."""
        replaces = dict(enumerate(call.op.replaces))
        written = call.inputs[-1:] if call.op in _WRITES else call.outputs
        is_free = call.op.layout or call.op is commit
        weight = Weight.SMALL if is_free else max(Weight.of(spec.size) for spec in written)
        token = token_of(call)
        token.checks_indices |= checks_indices(call)
        record = self.recorder(token, call.inputs, len(call.outputs), replaces, weight)
        if call.op.layout and call.op in ops.PRIMITIVES:
            return functools.partial(_view_kernel, token, record)
        is_a_write = call.op is ops.set_slice and call.inputs[1].size
        if is_a_write and is_small_update(call.output.size, call.inputs[1].size):
            return self._small_write_kernel(call, record)
        return record

    def prepare_extension(self, call: Call, implementation: Any) -> Kernel:
        # Building the routine now shows a mistake in the kernel at the call.
        if self.routine(call) is None and not self.takes(call):
            if call.op.expand is None:
                raise UnsupportedError(f"{call.op}: a kernel can't read an empty operand")
            return self.prepare_graph(call.op.expand(call))
        token = token_of(call, implementation)
        return self.recorder(token, call.inputs, len(call.outputs))(call.sizes)

    def slice_at_once(self, handle: Any, key: Any) -> tuple[Any, Shape] | None:
        if not isinstance(handle, LazyBuffer):
            return None
        if handle.storage is None:
            if (segment := handle.segment) and not segment.limit:
                with self.queue.lock:
                    self.queue.launch_statement(segment)
            if handle.storage is None:
                return None
        view = sliced(handle, key if type(key) is tuple else (key,))
        return None if view is None else (view, view.layout.shape)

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
        weight: Weight = Weight.LARGE,
    ) -> Resizable:
        """`Queue.recorder`, with half-precision scalars rounded on the host."""
        resizable = self.queue.recorder(token, inputs, results, replaces or {}, weight)
        halves = [spec.dtype if spec.scalar and spec.dtype.is_half else None for spec in inputs]

        def rounding(sizes: Sizes) -> Kernel:
            record = resizable(sizes)
            return lambda *operands: record(
                *[nearest(x, half) if half else x for x, half in zip(operands, halves, strict=True)]
            )

        return rounding if any(halves) else resizable

    def _small_write_kernel(self, call: Call, record: Resizable) -> Resizable:
        """Pass a slice's position as a scalar, so that writing at another one replays the plan."""
        position = Spec((), dtypes.index_dtype(call.output.size), scalar=True)
        token, weight = _write_token(call.attrs["steps"]), Weight.of(call.inputs[1].size)
        write = self.recorder(token, (*call.inputs, position), 1, None, weight)(())

        def with_sizes(sizes: Sizes) -> Kernel:
            def run(x: LazyBuffer, values: LazyBuffer) -> Any:
                if x.storage is None:
                    return record(sizes)(x, values)
                first = 0
                for start, size in zip(sizes[0], x.layout.shape, strict=True):
                    first = first * size + start
                return write(x, values, first)

            return run

        return with_sizes


def _is_update(call: Call) -> bool:
    is_kind = call.op.elementwise or call.op in _WRITES
    return is_kind and not call.op.replaces and call.inputs[0] == call.output


def _committing(compute: Kernel, replace: Kernel) -> Kernel:
    """Queues an update and its `commit` in one dispatch. The memory planner decides on reuse."""
    return lambda x, *operands: replace(x, compute(x, *operands))


def _view_kernel(token: CallToken, resizable: Resizable, sizes: Sizes) -> Kernel:
    """Apply a layout op to existing storage at once, which keeps its offset out of the plan."""
    record = resizable(sizes)

    def run(x: LazyBuffer) -> Any:
        storage = x.storage
        if storage is None or (found := _view(token, sizes, x.layout.form, x.layout.sizes)) is None:
            return record(x)
        return LazyBuffer(
            storage.window(found[1]) if found[1] else storage, found[0], x.pending_checks
        )

    return run


@cached
def _view(token: CallToken, sizes: Sizes, form: LayoutForm, own: Any) -> tuple[Layout, int] | None:
    base, name, attrs = form.layout(own), token.op.name, token.attrs(sizes)
    shape = attrs.get("shape") or attrs.get("sizes") or token.call([base.shape], sizes).output.shape
    return view_of(base, name, attrs, shape)
