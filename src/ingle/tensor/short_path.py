"""What dispatch asks of a backend that can do small work on the spot, with no route."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from ingle.core.shapes import Shape
from ingle.ir.op import Call, Op

SHORT_ROUTES: dict[tuple[Any, ...], Any] = {}
"""What short paths have worked out for each op and its operands' dtypes, whatever their sizes."""
SHORT_TABLES: list[dict[Any, Any]] = []
"""Other layers' tables of what short paths gave them, to be emptied with the routes."""


class ShortPath(Protocol):
    """For the untracked tensors of one dtype on one device.

    Each method may decline, with `None` or `False`, and then has changed no value. It declines
    whatever is at fault, so that errors have one source.
    """

    busy: tuple[Any, Any, Any]
    """The device's open profiles, queued work and optimizers, each false while there is none."""

    def apply(self, op: Op, operands: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
        """An op's result, if one of the operands is such a tensor."""

    def single(self, op: Op, x: Any, attrs: Mapping[str, Any]) -> Any:
        """`apply`, for one operand."""

    def pair(self, op: Op, x: Any, y: Any) -> Any:
        """`apply`, for two operands and no attributes."""

    def update(self, op: Op, x: Any, y: Any) -> bool:
        """`x = op(x, y)`, in place."""

    def add_at(self, x: Any, y: Any, starts: Shape, steps: Shape) -> bool:
        """Add `y` to a slice of `x`, a gradient in the making, which no failure need restore."""

    def read(self, x: Any, key: Any) -> Any:
        """`x[key]`. One element comes as a NumPy scalar."""

    def write(self, x: Any, key: Any, value: Any) -> bool:
        """`x[key] = value`."""

    def function(self, call: Call) -> Any:
        """An elementwise call as a function of NumPy's arrays, with a kernel's bits."""

    def tensor(self, array: Any) -> Any:
        """A tensor that takes over an array or a NumPy scalar of this dtype."""

    def number(self, x: Any) -> Any:
        """The NumPy scalar in a 0-d tensor."""

    def array(self, x: Any) -> Any:
        """A NumPy array of the values, to read at once."""

    def lend(self, x: Any, may_move: bool) -> Any:
        """A row-major NumPy array on the memory of a tensor that is no view, has none, and shares
        with no other. The caller may write to it until it next uses the tensor."""

    def after_steps(self, base: Any, steps: Sequence[Any]) -> Any:
        """The value of a view of `base`."""

    def copy(self, x: Any) -> Any:
        """The same value in memory of its own."""
