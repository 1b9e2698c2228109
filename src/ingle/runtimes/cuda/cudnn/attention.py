"""Attention and its gradients, in half types and with no mask but the causal one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ingle.compiler.layout import Layout, Strides, merged_axes
from ingle.core import dtypes
from ingle.core.dtypes import DType
from ingle.core.shapes import Shape, inverse_permutation, with_size
from ingle.core.symbolic import is_symbolic, lifted, surely_divides
from ingle.device.implementations import implements
from ingle.engine.engine import Engine
from ingle.engine.runtime import Routine
from ingle.functions.neural.attention import _attention, _attention_backward
from ingle.functions.shape.manipulation import placed
from ingle.ir import ops
from ingle.ir.graph import Graph
from ingle.ir.op import Call, Spec
from ingle.runtimes.cuda.cudnn.library import cudnn_for
from ingle.runtimes.cuda.cudnn.problem import Operand, Problem, strides_in
from ingle.runtimes.cuda.cudnn.routine import MOST_ELEMENTS, CudnnRoutine
from ingle.tensor.dispatch import apply, apply_many
from ingle.tensor.indexing import permuted
from ingle.tensor.tensor import Tensor
from ingle.tensor.tracer import trace

_OPS = {
    _attention: ("sdpa", ("q", "k", "v")),
    _attention_backward: ("sdpa_backward", ("dO", "q", "k", "v", "o", "stats")),
}
"""Each op's method in cuDNN's graph, and what that calls the operands."""

_FEWEST_POSITIONS = 16
"""With fewer, as in decoding, fused kernels are faster, and need no plan for each length."""
_LENGTH_STEP = 128
_VECTOR = 8
"""Elements that cuDNN reads at once."""


def _queries_keys_values(call: Call) -> Sequence[Spec]:
    first = _OPS[call.op][1].index("q")
    return call.inputs[first : first + 3]


def _is_logsumexp(dtype: DType) -> bool:
    return dtype is dtypes.float32


def _order(spec: Spec) -> Shape:
    """The order of axes in memory. With positions outside heads, joining heads copies nothing."""
    axes = tuple(range(len(spec.shape)))
    if len(axes) < 3 or _is_logsumexp(spec.dtype):
        return axes
    return (*axes[:-3], axes[-2], axes[-3], axes[-1])


def _with_four_axes(shape: Shape, strides: Strides, dtype: DType) -> Operand | None:
    """`(batch, heads, positions, width)`, if the batch's axes can be one."""
    shape, strides = (1, 1, *shape), (0, 0, *strides)
    batch = merged_axes(shape[:-3], strides[:-3]) or [(1, 0)]
    if len(batch) > 1:
        return None
    shape, strides = (batch[0][0], *shape[-3:]), (batch[0][1], *strides[-3:])
    # cuDNN checks the strides of axes of size 1 too.
    usual = strides_in(_order(Spec(shape, dtype)), shape)
    own = zip(shape, strides, usual, strict=True)
    return Operand(
        shape, tuple(stride if size > 1 else other for size, stride, other in own), dtype
    )


def _operand(shape: Shape, strides: Strides, dtype: DType) -> Operand:
    operand = _with_four_axes(shape, strides, dtype)
    assert operand is not None
    return operand


class Attention(CudnnRoutine):
    @classmethod
    def suits(cls, call: Call) -> bool:
        q, k, v = _queries_keys_values(call)
        queries, keys = q.shape[-2], k.shape[-2]
        return (
            super().suits(call)
            and len(call.inputs) == len(_OPS[call.op][1])
            and q.dtype in (dtypes.float16, dtypes.bfloat16)
            and all(length >= _FEWEST_POSITIONS for length in (queries, keys))
            and q.shape[-1] % _VECTOR == v.shape[-1] % _VECTOR == 0
            # cuDNN has no result for a query that sees no key, and it scales after masking.
            and (queries <= keys or not call.attrs["causal"])
            and 1e-30 < call.attrs["scale"] < 1e30
        )

    def input_order(self, position: int) -> Shape:
        return _order(self.call.inputs[position])

    def output_order(self, position: int) -> Shape:
        return _order(self.call.outputs[position])

    def accepts(self, position: int, layout: Layout) -> bool:
        operand = _with_four_axes(layout.shape, layout.strides, layout.dtype)
        if operand is None or not layout.aligned:
            return False
        if _is_logsumexp(layout.dtype):
            return layout.is_contiguous
        shape, strides, _ = operand
        last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        has_rows = all(stride >= shape[-1] and stride % _VECTOR == 0 for stride in strides[:-1])
        return has_rows and strides[-1] == 1 and last < MOST_ELEMENTS

    def problem(self, layouts: Sequence[Layout]) -> Problem:
        method, names = _OPS[self.call.op]
        inputs = (_operand(each.shape, each.strides, each.dtype) for each in layouts)
        outputs = (
            _operand(each.shape, strides_in(_order(each), each.shape), each.dtype)
            for each in self.call.outputs
        )
        named = tuple(zip(names, inputs, strict=True))
        return Problem(method, named, tuple(outputs), tuple(self._options().items()))

    def _options(self) -> dict[str, Any]:
        q, k, _ = _queries_keys_values(self.call)
        options = {"attn_scale": self.call.attrs["scale"]}
        if self.call.attrs["causal"]:
            is_square = q.shape[-2] == k.shape[-2]
            options["use_causal_mask" if is_square else "use_causal_mask_bottom_right"] = True
        if self.call.op is _attention:
            options["generate_stats"] = True
        return options


def _steps_for(length: int) -> int:
    """A length, rounded up to one of four for each doubling, in units of `_LENGTH_STEP`."""
    steps = -(-length // _LENGTH_STEP)
    spacing = 1 << max(steps.bit_length() - 3, 0)
    return -(-steps // spacing) * spacing


def _padded(call: Call, length: int) -> Graph:
    """Causal attention with zeros after the last position, where no real query sees them."""
    longer = lifted(_steps_for, length) * _LENGTH_STEP

    def with_length(x: Tensor, wanted: int) -> Tensor:
        """In `_order`, so that the padded copy is the one that cuDNN reads."""
        order, shape = _order(x._type.spec), with_size(x.shape, x.ndim - 2, wanted)
        x, shape, origin = permuted(x, order), tuple(shape[i] for i in order), (0,) * x.ndim
        if wanted is longer:
            x = placed(x, shape, origin, (1,) * x.ndim)
        else:
            x = apply(ops.slice_, x, starts=origin, sizes=shape, steps=(1,) * x.ndim)
        return permuted(x, inverse_permutation(order))

    def attend(*operands: Tensor) -> list[Tensor]:
        results = apply_many(call.op, *(with_length(x, longer) for x in operands), **call.attrs)
        return [with_length(each, length) for each in results]

    return trace(attend, *call.inputs)


@implements("plan", "cuda", *_OPS, when=Attention.suits)
def _attention_by_cudnn(engine: Engine, call: Call) -> Routine | Graph | None:
    """cuDNN takes a tenth of a second or more to plan each length, so those that vary get few."""
    queries, keys = (spec.shape[-2] for spec in _queries_keys_values(call)[:2])
    if all(not is_symbolic(n) or surely_divides(_LENGTH_STEP, n) for n in (queries, keys)):
        return Attention.build(engine, call)
    if call.attrs["causal"] and queries == keys and cudnn_for(engine.runtime):
        return _padded(call, queries)
    return None
