"""Routines: calls that don't fuse, such as a vendor library's, as the scheduler sees them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ingle.compiler.kernel.target import Target
from ingle.compiler.layout import Layout
from ingle.core.dtypes import DType
from ingle.ir.graph import Graph
from ingle.ir.op import Call


class LayoutRules:
    """The layouts that a routine reads and writes."""

    takes_epilogue = False
    """`schedule/epilogues.py` may add elementwise ops to its call, which then has one result."""
    fewest_for_epilogue = 1 << 15
    """A smaller result stays in the cache, so another pass costs less than another compile."""
    joins_siblings = False
    """It has one result, and `schedule/siblings.py` may join it with others of its type."""

    def accepts(self, position: int, layout: Layout) -> bool:
        """Whether it can read an operand in this layout. It must accept a dense one."""
        return layout.is_contiguous

    def input_order(self, position: int) -> tuple[int, ...] | None:
        """The axis order, outermost first, to copy an operand to if its layout isn't accepted."""
        return None

    def output_order(self, position: int) -> tuple[int, ...] | None:
        """A result's axis order in memory, outermost first, or `None` for row-major."""
        return None


class Capabilities(NamedTuple):
    target: Target
    matmul_dtypes: Sequence[DType]
    implementation: Callable[[Call], LayoutRules | Graph | None]
    """A routine for a call, or other calls that run faster."""
    idiom: Callable[[Call], Callable[..., Any] | None]
    """For a call, what gives the node of a pattern that it ends. See `schedule/idioms.py`."""
    most_fused_products: int = 0
    """A matmul of up to so many multiplications is done by a fused kernel, and not a routine."""
