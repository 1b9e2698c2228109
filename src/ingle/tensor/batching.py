"""Each op's batching rule, which runs one call for a whole batch of examples, and its linearity.

A mapped operand has the batch on a new first axis, and so must each result. A rule may give `None`
to have the op's decomposition batched, which is also what happens to an op that has no rule.
Elementwise ops need none.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from ingle.ir.op import Call, Op
from ingle.tensor.dispatch import apply_many
from ingle.tensor.indexing import broadcasted, reshaped
from ingle.tensor.tensor import Tensor


class Batch(NamedTuple):
    """One example's call, and the operands of `size` examples."""

    call: Call
    size: int
    operands: Sequence[Tensor]
    mapped: Sequence[bool]

    def whole(self, position: int) -> Tensor:
        """An operand with the batch axis, whether it is mapped or not."""
        return broadcasted(self.operands[position], (self.size, *self.call.inputs[position].shape))

    def leading(self, position: int) -> Tensor:
        """Like `whole`, but the axis has size 1 if the operand isn't mapped."""
        x = self.operands[position]
        return x if self.mapped[position] else reshaped(x, (1, *x.shape))

    def aligned(self, position: int, rank: int) -> Tensor:
        """An operand that broadcasts against a batch of examples with `rank` axes each."""
        x, shape = self.operands[position], self.call.inputs[position].shape
        if not self.mapped[position]:
            return x
        return reshaped(x, (self.size, *(1,) * (rank - len(shape)), *shape))

    def folded(self, position: int) -> Tensor:
        """An operand with the batch merged into its own first axis."""
        first, *rest = self.call.inputs[position].shape
        return reshaped(self.whole(position), (self.size * first, *rest))

    def apply(self, *operands: Tensor, **changed: Any) -> tuple[Tensor, ...]:
        """The same op, on other operands and with some other attributes."""
        return apply_many(self.call.op, *operands, **{**self.call.attrs, **changed})

    def shifted_axes(self) -> dict[str, Any]:
        """The attributes that name axes, for operands that have one more in front."""
        attrs, shifted = self.call.attrs, dict[str, Any]()
        if "axis" in attrs:
            shifted["axis"] = attrs["axis"] + (attrs["axis"] >= 0)
        if "axes" in attrs:
            shifted["axes"] = tuple(axis + (axis >= 0) for axis in attrs["axes"])
        return shifted


BatchingRule: TypeAlias = Callable[[Batch], Sequence[Tensor] | None]
"""Its results are reshaped, so they only need their elements in the right order."""

ForwardRule: TypeAlias = Callable[[Sequence[Tensor | None], Mapping[int, Tensor]], Tensor]
"""From the operands' tangents, and by position the operands that the tape has kept."""

BATCHING: dict[Op, BatchingRule] = {}
SUMMING: dict[Op, Callable[[Batch], Tensor | None]] = {}
FORWARD: dict[Op, ForwardRule] = {}
LINEAR: set[Op] = set()
BILINEAR: set[Op] = set()


def batching(rule: BatchingRule, *ops: Op) -> None:
    BATCHING.update(dict.fromkeys(ops, rule))


def summing(rule: Callable[[Batch], Tensor | None], op: Op) -> None:
    """Give an op a rule for its result's sum over the batch, or `None` where it has no shortcut.

    That is how a shared weight gets its gradient, without one for each example.
    """
    SUMMING[op] = rule


def forward(rule: ForwardRule, op: Op) -> None:
    """Give an op a forward rule, which is quicker than transposing its gradient rule."""
    FORWARD[op] = rule


def linear(*ops: Op) -> None:
    """Declare ops linear in all their float operands together, so each is its own forward rule."""
    LINEAR.update(ops)


def bilinear(*ops: Op) -> None:
    """Declare ops linear in each of their two operands."""
    BILINEAR.update(ops)


def broadcasting(batch: Batch) -> Sequence[Tensor]:
    """The rule for an op whose operands broadcast."""
    rank = max(spec.ndim for spec in batch.call.inputs)
    results = batch.apply(*[batch.aligned(i, rank) for i in range(len(batch.operands))])
    pairs = zip(results, batch.call.outputs, strict=True)
    return [
        x if x.ndim > spec.ndim else broadcasted(x, (batch.size, *spec.shape)) for x, spec in pairs
    ]


def with_leading_axis(batch: Batch) -> Sequence[Tensor]:
    """The rule for an op that treats alike all the axes that it isn't told of."""
    return batch.apply(*map(batch.whole, range(len(batch.operands))), **batch.shifted_axes())


def in_first_axis(batch: Batch) -> Sequence[Tensor]:
    """The rule for an op whose operands and results all start with a batch axis of their own."""
    return batch.apply(*map(batch.folded, range(len(batch.operands))))


def with_shared_weights(batch: Batch) -> Sequence[Tensor] | None:
    """The rule for a layer whose first operand has any leading axes, if only that is mapped."""
    return None if any(batch.mapped[1:]) else batch.apply(*batch.operands)
