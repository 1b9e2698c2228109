"""From calls to DAG nodes: expands composites, and picks the form of each op for the target."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from ingle.compiler.kernel.halves import nearest
from ingle.compiler.kernel.strided import SHORT_AXIS
from ingle.compiler.kernel.templates.scan import SHORTEST_ROW
from ingle.compiler.routine import Capabilities, LayoutRules
from ingle.compiler.schedule import layouts, split_reductions
from ingle.compiler.schedule.commits import Cancellation, Commits
from ingle.compiler.schedule.dag import VIEWS, Dag, DagNode, is_constant, is_transpose, needed_by
from ingle.compiler.schedule.idioms import Origins
from ingle.compiler.schedule.scatters import OrderedScatter
from ingle.compiler.schedule.views import as_view
from ingle.core import dtypes
from ingle.core.dtypes import DType, accumulator, index_dtype
from ingle.core.shapes import inverse_permutation, ravel_index, with_size
from ingle.core.symbolic import lifted, surely_divides, surely_equal
from ingle.ir import ops
from ingle.ir.commit import commit
from ingle.ir.graph import Constant, Graph
from ingle.ir.op import Call, Spec

_MOST_OVERLAYS = 8
_WIDEST_OVERLAID_STEP = 64
_FEW_INDICES = 32
_FEW_ROWS = 8


def is_small_update(base_size: int, region_size: int) -> bool:
    return 4 * region_size < base_size


class Translator:
    def __init__(
        self, dag: Dag, device: Capabilities, cancellation: Cancellation, origins: Origins
    ) -> None:
        self.origins = origins
        self.dag, self.device, self.target = dag, device, device.target
        self.commits = Commits(dag, device.target, cancellation)

    def results(self, call: Call, inputs: Sequence[DagNode]) -> list[DagNode]:
        """The nodes of a call's results. One that replaces an operand is committed as an update."""
        before, results = self.dag.count, self._translate(call, inputs)
        if results[0].order > before:
            self.origins.note(results[0], call, inputs)
        for index, position in enumerate(call.op.replaces[: len(results)]):
            old, new = inputs[position], results[index]
            results[index] = self.commits.commit(old, new, is_step=call.op is not commit)
        return results

    def _translate(self, call: Call, inputs: Sequence[DagNode]) -> list[DagNode]:
        name, dag, (shape, dtype, _) = call.op.name, self.dag, call.output
        if all(spec.size == 0 for spec in call.outputs):
            return [dag.node("empty", (), spec.shape, spec.dtype) for spec in call.outputs]
        # A scalar may be used by ops of several dtypes, so each use casts it.
        inputs = [dag.cast(x, spec.dtype) for x, spec in zip(inputs, call.inputs, strict=True)]
        if (idiom := self.device.idiom(call)) and (rewritten := idiom(self, *inputs)):
            return [rewritten]
        if call.op in ops.PRIMITIVES and (order := layouts.shared_order(call, inputs)):
            (physical,) = self.results(*layouts.reordered(dag, call, inputs, order))
            return [dag.reshape(dag.permute(physical, inverse_permutation(order)), shape)]
        if name in _TRANSLATIONS:
            return [_TRANSLATIONS[name](self, call.output, *inputs, **call.attrs)]
        found = self.device.implementation(call)
        if isinstance(found, Graph):
            return found.evaluate(inputs, self.constant, self.results)
        if found:
            return self._call_routine(found, call, inputs)
        if call.op.expand is None:
            return [dag.node(name, inputs, shape, dtype, call.attrs if name in VIEWS else None)]
        results: list[DagNode] = call.op.expand(call).evaluate(inputs, self.constant, self.results)
        return results

    def constant(self, constant: Constant) -> DagNode:
        value: Any = constant.value
        dtype = constant.spec.dtype
        return self.dag.constant(lifted(nearest, value, dtype) if dtype.is_half else value, dtype)

    def _call_routine(
        self, routine: LayoutRules, call: Call, inputs: Sequence[DagNode]
    ) -> list[DagNode]:
        dag, operands = self.dag, list(inputs)
        for position, x in enumerate(inputs):
            order = routine.input_order(position)
            if order and not routine.accepts(position, as_view(x).layout):
                operands[position] = dag.permute(
                    dag.copy(dag.permute(x, order)), inverse_permutation(order)
                )
        node = dag.node("routine", operands, (), call.output.dtype, (routine, call))
        results = []
        for position, (shape, dtype, _) in enumerate(call.outputs):
            order = routine.output_order(position) or tuple(range(len(shape)))
            physical = dag.node("result", [node], layouts.permuted(shape, order), dtype, position)
            results.append(dag.permute(physical, inverse_permutation(order)))
        return results

    def _library_results(self, op: Any, *inputs: DagNode, **attrs: Any) -> list[DagNode]:
        call = op.call(*(Spec(x.shape, x.dtype, x.op == "scalar") for x in inputs), **attrs)
        routine = self.device.implementation(call)
        assert isinstance(routine, LayoutRules)
        return self._call_routine(routine, call, inputs)

    def _library(self, op: Any, *inputs: DagNode, **attrs: Any) -> DagNode:
        return self._library_results(op, *inputs, **attrs)[0]

    def _scan(self, out: Spec, x: DagNode, axis: int, combine: str) -> DagNode:
        is_along_rows = all(size == 1 for size in x.shape[axis + 1 :])
        if not (self.target.is_gpu and is_along_rows and x.shape[axis] >= SHORTEST_ROW):
            return split_reductions.scan(self.dag, self.target, combine, x, axis)
        rows = self.dag.reshape(x, x.shape[: axis + 1])
        return self.dag.reshape(self._library(ops.scan, rows, axis=axis, combine=combine), x.shape)

    def _reduce(self, combine: str, out: Spec, x: DagNode, axes: Sequence[int]) -> DagNode:
        return self.dag.reshape(
            split_reductions.reduce(self.dag, self.target, combine, x, axes), out.shape
        )

    def _argsort(self, out: Spec, x: DagNode, axis: int, dtype: Any) -> DagNode:
        order = list(range(len(x.shape)))
        order[axis], order[-1] = order[-1], order[axis]
        keys = x if self.target.is_gpu else self.dag.cast(x, accumulator(x.dtype))
        keys = self.dag.permute(keys, order)
        positions = self._library(ops.argsort, keys, axis=len(order) - 1, dtype=dtype)
        return self.dag.permute(positions, order)

    def _set_slice(
        self, out: Spec, x: DagNode, values: DagNode, starts: Any, steps: Any
    ) -> DagNode:
        if values.size == 0:
            return x
        if surely_equal(values.size, x.size) and all(step == 1 for step in steps):
            return values
        below, depth = x, 0
        while below.op == "overlay":
            below, depth = below.inputs[0], depth + 1
        # A stride costs a division for each element, which a diagonal's few don't repay.
        is_sparse = max(steps) > _WIDEST_OVERLAID_STEP
        is_free = is_constant(below) and not is_sparse
        suits_overlay = is_free or not is_small_update(x.size, values.size)
        # A CPU would gather the values, unless the step splits the rows evenly and is unrolled.
        step = abs(steps[-1])
        is_unrolled = step <= SHORT_AXIS and surely_divides(step, x.shape[-1])
        if depth < _MOST_OVERLAYS and suits_overlay and (self.target.is_gpu or is_unrolled):
            return self.dag.node("overlay", [x, values], x.shape, x.dtype, (starts, steps))
        first = ravel_index(starts, x.shape)
        return self.write_slice(
            x, values, self.dag.constant(first, index_dtype(x.size)), steps=steps
        )

    def write_slice(self, x: DagNode, values: DagNode, first: DagNode, *, steps: Any) -> DagNode:
        return self.dag.node("write_slice", [x, values, first], x.shape, x.dtype, steps)

    def _gather(self, out: Spec, x: DagNode, indices: DagNode, axis: int) -> DagNode:
        return self.commits.note_indices(self.dag.gather(x, indices, axis), indices, x.shape[axis])

    def _checked_index(self, out: Spec, indices: DagNode, size: int) -> DagNode:
        result = self.dag.node("checked_index", [indices], out.shape, out.dtype, size)
        return self.commits.note_indices(result, indices, size, wraps=False)

    def _scatter(
        self, out: Spec, x: DagNode, indices: DagNode, values: DagNode, axis: int, mode: str
    ) -> DagNode:
        if values.size == 0:
            return x
        result = self._scattered(x, indices, values, axis, mode)
        return self.commits.note_indices(result, indices, x.shape[axis])

    def _scattered(
        self, x: DagNode, indices: DagNode, values: DagNode, axis: int, mode: str
    ) -> DagNode:
        dag, dtype, combine = self.dag, x.dtype, "" if mode == "set" else mode
        if combine:
            wide = self._scattered_dtype(dtype, combine)
            x, values = (dag.cast_keeping_constant(each, wide) for each in (x, values))
        # With duplicate indices, the last write must win. One thread going in order ensures that,
        # but on a GPU it suits only a few indices.
        in_order = not self.target.is_gpu or indices.shape[axis] <= _FEW_INDICES
        if not in_order and combine != "max":
            ordered = OrderedScatter(dag, self.target, self._library_results, x, axis)
            if result := ordered.result(indices, values, "sum" if combine == "add" else combine):
                return dag.cast(result, dtype)
        if not in_order and not combine:
            values = dag.gather(values, self._last_duplicates(indices, axis, x.shape[axis]), axis)
        in_order = in_order or bool(combine and (combine, x.dtype) not in self.target.atomics)
        node = dag.node(
            "scatter", [x, indices, values], x.shape, x.dtype, (axis, combine, in_order)
        )
        return dag.cast(node, dtype)

    def _scattered_dtype(self, dtype: DType, combine: str) -> DType:
        """A GPU may have atomics only for wider integers, or for unsigned ones, which add alike."""
        if dtype.is_inexact or not self.target.is_gpu:
            return accumulator(dtype)
        if dtype.itemsize < 4:
            return dtypes.int32
        lacks_atomics = combine == "add" and (combine, dtype) not in self.target.atomics
        return dtypes.sized("unsigned", dtype.itemsize) if lacks_atomics else dtype

    def _last_duplicates(self, indices: DagNode, axis: int, size: int) -> DagNode:
        """For each index, the position of its last duplicate, whose value they will all write."""
        order = self.dag.broadcast(self.dag.positions(indices.shape, axis), indices.shape)
        none = self.dag.full(0, with_size(indices.shape, axis, size), order.dtype)
        last = self._scattered(none, indices, order, axis, "max")
        return self.dag.gather(last, indices, axis)

    def _matmul(self, out: Spec, x: DagNode, y: DagNode) -> DagNode:
        *batch, rows, columns = out.shape
        inner, dtype = x.shape[-1], x.dtype
        dtype = dtype if dtype in self.device.matmul_dtypes else accumulator(dtype)
        # With few rows, fusing an unevaluated `y` (dequantized weights, say) beats storing it.
        is_unevaluated = _is_arithmetic(as_view(y).base) and rows <= _FEW_ROWS and y.size > 1 << 16
        is_vector = any(size <= 1 for size in (rows, columns, inner))
        most = self.device.most_fused_products
        is_small = bool(most) and out.size * inner <= most
        if dtype not in self.device.matmul_dtypes or is_unevaluated or is_vector or is_small:
            return self._multiply_and_sum(out, x, y)
        x, y = (
            self.dag.broadcast(self.dag.cast(each, dtype), (*batch, *each.shape[-2:]))
            for each in (x, y)
        )
        return self.dag.cast(self._library(ops.matmul, x, y), out.dtype)

    def _multiply_and_sum(self, out: Spec, x: DagNode, y: DagNode) -> DagNode:
        """A matmul as a multiply and a sum, with the larger operand's contiguous axis last."""
        dag = self.dag
        if out.shape[-1] == 1 and x.size > y.size:
            flipped = Spec((*out.shape[:-2], 1, out.shape[-2]), out.dtype)
            total = self._multiply_and_sum(flipped, dag.transpose(y), dag.transpose(x))
            return dag.reshape(total, out.shape)
        inner_last = out.shape[-1] == 1 or as_view(y).layout.strides[-2] == 1
        y = dag.transpose(y) if inner_last else y
        x = dag.reshape(x, (*x.shape[:-1], 1, x.shape[-1]) if inner_last else (*x.shape, 1))
        y = dag.reshape(y, (*y.shape[:-2], 1, *y.shape[-2:]))
        terms = dag.elementwise("multiply", *(dag.cast(v, accumulator(out.dtype)) for v in (x, y)))
        total = self._reduce("sum", out, terms, [len(terms.shape) - (1 if inner_last else 2)])
        return dag.cast(total, out.dtype)

    def unaliased(self, results: Sequence[DagNode]) -> list[DagNode]:
        """The results, with a copy in place of each that is an input, a view or a duplicate."""
        by_owner: dict[DagNode, DagNode] = {}
        for node in results:
            # A routine's result is dense in any shape, and a copy of it would fuse with nothing.
            is_reshaped = node.op == "reshape" and node.inputs[0].op == "result"
            owner = node.inputs[0] if is_reshaped else node
            if owner in by_owner or owner.op in ("input", *VIEWS):
                owner = node = self.dag.copy(node)
            by_owner[owner] = node
        return list(by_owner.values())

    def transpose_products(self, outputs: Sequence[DagNode]) -> None:
        """Rewrite `(a @ b).mT` as `b.mT @ a.mT`, so that its users read contiguous memory."""
        nodes = needed_by(outputs)
        uses = Counter([*outputs, *(each for node in nodes for each in node.inputs)])
        for node in filter(is_transpose, nodes):
            (result,) = node.inputs
            if result.op == "result" and uses[result] == 1:
                (product,) = result.inputs
                if product.attr[1].op is ops.matmul:
                    self._flip_product(node, product)

    def _flip_product(self, node: DagNode, product: DagNode) -> None:
        operands = [self.dag.transpose(each) for each in reversed(product.inputs)]
        (flipped,) = self._library(ops.matmul, *operands).inputs
        for each in operands:
            each.order = min(each.order, product.order - 0.5)
        flipped.order = product.order
        node.op, node.inputs, node.attr = "result", (flipped,), 0


def _is_arithmetic(node: DagNode) -> bool:
    return node.op in ("cast", "multiply", "add", "subtract")


def _reduction(combine: str) -> Callable[..., DagNode]:
    return lambda self, out, x, axes, keepdims: self._reduce(combine, out, x, axes)


_TRANSLATIONS: dict[str, Callable[..., DagNode]] = {
    "full": lambda self, out, value, shape: self.dag.full(value, shape, out.dtype),
    "iota": lambda self, out, size, dtype: self.dag.node("iota", (), out.shape, dtype),
    "reshape": lambda self, out, x, shape: self.dag.reshape(x, shape),
    "permute": lambda self, out, x, axes: self.dag.permute(x, axes),
    "broadcast_to": lambda self, out, x, shape: self.dag.broadcast(x, shape),
    "cast": lambda self, out, x, dtype: self.dag.cast(x, dtype),
    "gather": Translator._gather,
    "checked_index": Translator._checked_index,
    "scan": Translator._scan,
    "threefry": lambda self, out, *words: self.dag.elementwise("threefry", *words),
    "set_slice": Translator._set_slice,
    "scatter": Translator._scatter,
    "argsort": Translator._argsort,
    "matmul": Translator._matmul,
    **{combine: _reduction(combine) for combine in ("sum", "prod", "max", "min")},
}
