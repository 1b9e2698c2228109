"""What the compiler knows of a call that it doesn't fuse, and of a device's ways to run those."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ingle.compiler.kernel.target import Target
from ingle.compiler.layout import Layout
from ingle.core.dtypes import DType
from ingle.ir.graph import Graph
from ingle.ir.op import Call


class LayoutRules:
    """How a routine, such as a vendor library's matmul, needs its operands to lie in memory."""

    def accepts(self, position: int, layout: Layout) -> bool:
        """Whether it can read an operand as it lies. It must accept a dense one."""
        return layout.is_contiguous

    def input_order(self, position: int) -> tuple[int, ...] | None:
        """The order in memory, from the outermost axis, to copy an operand that it refuses in."""
        return None

    def output_order(self, position: int) -> tuple[int, ...] | None:
        """A result's axes from outermost to innermost in memory, if not in their own order."""
        return None


class Capabilities(NamedTuple):
    target: Target
    matmul_dtypes: Sequence[DType]
    implementation: Callable[[Call], LayoutRules | Graph | None]
    """A routine for a call, or other calls that run faster."""
