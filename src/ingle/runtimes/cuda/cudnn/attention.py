"""Large attention and its gradients, in half types and with no mask but the causal one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ingle.compiler.layout import Layout, Strides, merged_axes
from ingle.core import dtypes
from ingle.core.dtypes import DType
from ingle.core.shapes import Shape
from ingle.core.symbolic import symbols_in
from ingle.device.implementations import implements
from ingle.engine.attention.launches import FlashAttentionBackward, memory_order
from ingle.engine.engine import Engine
from ingle.engine.memory import Storage
from ingle.engine.runtime import Launch, Routine
from ingle.functions.neural.attention import _attention, _attention_backward
from ingle.ir.op import Call, Spec
from ingle.runtimes.cuda.cudnn.problem import Operand, Problem, strides_in
from ingle.runtimes.cuda.cudnn.routine import MOST_ELEMENTS, CudnnRoutine

_OPS = {
    _attention: ("sdpa", ("q", "k", "v")),
    _attention_backward: ("sdpa_backward", ("dO", "q", "k", "v", "o", "stats")),
}
"""Each op's method in cuDNN's graph, and what that calls the operands."""

_FEWEST_POSITIONS = 128
_FEWEST_PRODUCTS = 1 << 31
"""With less work, cuDNN's plan takes longer to build than its speed can soon repay."""
_VECTOR = 8
"""Elements that cuDNN reads at once."""


def _queries_keys_values(call: Call) -> Sequence[Spec]:
    first = _OPS[call.op][1].index("q")
    return call.inputs[first : first + 3]


def _is_logsumexp(dtype: DType) -> bool:
    return dtype is dtypes.float32


def _order(spec: Spec) -> Shape:
    return tuple(range(spec.ndim)) if _is_logsumexp(spec.dtype) else memory_order(spec.ndim)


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
            # cuDNN takes a tenth of a second or more to plan each size.
            next(symbols_in(call), None) is None
            and super().suits(call)
            and call.attrs.keys() == {"causal", "scale"}
            and q.size * keys >= _FEWEST_PRODUCTS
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


class AttentionBackward(Attention):
    """cuDNN trusts a rounded log-sum-exp. If one is huge, Ingle's kernels do the work again."""

    repair: FlashAttentionBackward

    def scratch_for(self, layouts: Sequence[Layout]) -> tuple[int, ...]:
        return (*self.repair.scratch, *super().scratch_for(layouts))

    def bind(self, layouts: Sequence[Layout]) -> Launch:
        first, second = super().bind(layouts), self.repair.bind(layouts)

        def launch(buffers: Sequence[Storage], scalars: Sequence[Any]) -> None:
            first(buffers, scalars)
            second(buffers[:-1], scalars)

        return launch


implements("plan", "cuda", _attention, when=Attention.suits)(Attention.build)


@implements("plan", "cuda", _attention_backward, when=Attention.suits)
def _backward(engine: Engine, call: Call) -> Routine | None:
    repair = FlashAttentionBackward(engine.kernels, call, repairs=True)
    routine: Any = AttentionBackward.build(engine, call) if repair.fits else None
    if routine:
        routine.repair = repair
    return routine  # type: ignore[no-any-return]
