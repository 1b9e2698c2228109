"""Rules written as in einsum: each axis gets a label, and the work is divided along one label."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from ingle.backends.group.layouts import PARTIAL, REPLICATED, Layout, Split
from ingle.backends.group.rules.strategy import LocalOp, Strategy, same_op
from ingle.ir.op import Call, Spec

Labels: TypeAlias = Sequence[Hashable]
"""One for each axis. `None` marks an axis that the op needs whole."""


class Labelling(NamedTuple):
    """Axes with the same label are split alike. An operand without the label is replicated."""

    operands: Sequence[Labels]
    results: Sequence[Labels]
    combine: str | None = "sum"
    """How members' results combine where one lacks the label; `None` if they are all equal."""
    preferred: Collection[Hashable] = ()
    """The labels that stay split when operands disagree, whatever that costs."""
    accumulator: int | None = None
    """An operand that is added to the result, and so must count once in a partial one."""
    local_op: LocalOp | None = None


def broadcasting(shape: Sequence[int], full: Sequence[int]) -> list[Hashable]:
    """Labels by position in `full`, aligned at the right. An axis that is repeated has none."""
    offset = len(full) - len(shape)
    return [
        None if size == 1 and full[axis] != 1 else axis for axis, size in enumerate(shape, offset)
    ]


def divide(call: Call, layouts: Sequence[Layout], labelling: Labelling) -> Strategy | None:
    """The strategy that keeps an operand's split and moves the least, if a split has a label."""
    options = [
        (label not in labelling.preferred, _bytes_moved(call, layouts, strategy), strategy)
        for label, split in _labelled_splits(layouts, labelling)
        if (strategy := _strategy(call, labelling, label, split))
    ]
    return min(options, key=lambda option: option[:2])[2] if options else None


def _labelled_splits(
    layouts: Sequence[Layout], labelling: Labelling
) -> Iterator[tuple[Hashable, Split]]:
    for layout, labels in zip(layouts, labelling.operands, strict=True):
        if isinstance(layout, Split) and labels[layout.axis] is not None:
            yield labels[layout.axis], layout


def _strategy(call: Call, labelling: Labelling, label: Hashable, split: Split) -> Strategy | None:
    def lay_out(specs: Sequence[Spec], table: Sequence[Labels], lacking: Layout) -> list[Layout]:
        found = [
            split.along(axis := labels.index(label), spec.shape[axis])
            if label in labels
            else lacking
            for spec, labels in zip(specs, table, strict=True)
        ]
        return [layout for layout in found if layout is not None]

    operands = lay_out(call.inputs, labelling.operands, REPLICATED)
    results = lay_out(call.outputs, labelling.results, PARTIAL if labelling.combine else REPLICATED)
    if len(operands) < len(call.inputs) or len(results) < len(call.outputs):
        return None  # Such as a split between two query heads that share a key head.
    if labelling.accumulator is not None and PARTIAL in results:
        operands[labelling.accumulator] = PARTIAL
    return Strategy(
        operands, results, labelling.local_op or same_op(call), labelling.combine or "sum"
    )


def _bytes_moved(call: Call, layouts: Sequence[Layout], strategy: Strategy) -> float:
    """Roughly what each member receives, counting a partial result's later all-reduce."""
    total = sum(
        2.0 * spec.nbytes
        for spec, layout in zip(call.outputs, strategy.results, strict=True)
        if layout is PARTIAL
    )
    for spec, held, wanted in zip(call.inputs, layouts, strategy.operands, strict=True):
        if held != wanted and isinstance(held, Split):
            total += spec.nbytes / (len(held.sizes) if isinstance(wanted, Split) else 1)
        elif held != wanted and held is PARTIAL:
            total += spec.nbytes * (1 if isinstance(wanted, Split) else 2)
    return total
