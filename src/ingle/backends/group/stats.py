"""What a group counts, beyond what every device does."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from ingle.core.public import public
from ingle.device.records import Stats


@public("ingle")
@dataclass(slots=True)
class GroupStats(Stats):
    """`collectives` is the total of the four kinds. Kernels are those of this process's members."""

    all_reduces: int = 0
    all_gathers: int = 0
    reduce_scatters: int = 0
    all_to_alls: int = 0
    overlapped: int = 0
    """Of the collectives, those that ran beside the ops that followed them."""
    gathered_ops: Counter[str] = field(default_factory=Counter)
    """By name, the ops that had no rule for a split operand, gathered it and ran whole."""
