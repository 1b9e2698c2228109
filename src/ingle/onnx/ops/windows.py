"""The attributes that convolution and pooling share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import ingle
from ingle.core.errors import ArgumentError, ShapeError, UnsupportedError
from ingle.core.shapes import Shape
from ingle.functions.arguments import as_choice
from ingle.functions.shape.windows import SlidingWindow, as_window, framed
from ingle.tensor.tensor import Tensor

Ints = Sequence[int] | None


class Placed(NamedTuple):
    """A window over given sizes. ONNX may pad the two ends of an axis differently."""

    window: SlidingWindow
    """Its padding is that before each axis."""
    after: Shape
    extents: Shape

    @property
    def is_symmetric(self) -> bool:
        return self.window.padding == self.after

    @property
    def padded(self) -> Shape:
        return tuple(map(sum, zip(self.extents, self.window.padding, self.after, strict=True)))

    def counts(self, ceil_mode: int = 0) -> Shape:
        """How often the window fits. With `ceil_mode`, one that starts inside may overhang."""
        window, counts = self.window, []
        for axis, (span, step) in enumerate(zip(window.spans, window.stride, strict=True)):
            count = (self.padded[axis] - span + (step - 1) * bool(ceil_mode)) // step + 1
            starts_after = (count - 1) * step >= self.extents[axis] + window.padding[axis]
            counts.append(count - bool(ceil_mode and starts_after))
        if min(counts) < 1:
            raise ShapeError(f"a window of {window.spans} doesn't fit padded sizes {self.padded}")
        return tuple(counts)

    def symmetric(self, x: Tensor) -> tuple[Tensor, Shape]:
        """`x` with as many zeros around it as it takes to leave equal padding, and that padding."""
        if self.is_symmetric:
            return x, self.after
        return framed(x, self.window.padding, self.padded), (0,) * self.window.rank


def for_rank(name: str, x: Tensor) -> Callable[..., Tensor]:
    """One of a family of functions, such as `conv2d`."""
    if not 3 <= x.ndim <= 5:
        raise UnsupportedError(f"{name}: takes 1 to 3 spatial axes, not shape {x.shape}")
    return getattr(ingle, f"{name}{x.ndim - 2}d")  # type: ignore[no-any-return]


def halves(totals: Sequence[int], auto_pad: str) -> list[int]:
    """Pads that add up to `totals`. Only "SAME_UPPER" puts an odd one at the end."""
    before = [each // 2 if auto_pad == "SAME_UPPER" else each - each // 2 for each in totals]
    return before + [total - each for total, each in zip(totals, before, strict=True)]


def is_same(auto_pad: str) -> bool:
    choices = "notset", "valid", "same_upper", "same_lower"
    return as_choice("a window", "auto_pad", auto_pad or "NOTSET", *choices).startswith("same")


def place(
    extents: Sequence[int],
    size: Sequence[int],
    strides: Ints,
    dilations: Ints,
    pads: Ints,
    auto_pad: str = "NOTSET",
) -> Placed:
    rank = len(extents)
    if not rank or len(size) != rank:
        raise ShapeError(f"a window of {tuple(size)} doesn't fit spatial sizes {tuple(extents)}")
    window = as_window(
        "a window", rank, tuple(size), tuple(strides or [1]), 0, tuple(dilations or [1])
    )
    if is_same(auto_pad):
        counts = tuple(-(-n // step) for n, step in zip(extents, window.stride, strict=True))
        totals = [max(a - b, 0) for a, b in zip(window.reach(counts), extents, strict=True)]
        pads = halves(totals, auto_pad)
    pads = pads or [0] * 2 * rank
    if len(pads) != 2 * rank or min(pads) < 0:
        raise ArgumentError(f"{rank} spatial axes need {2 * rank} pads of at least 0, not {pads}")
    return Placed(window._replace(padding=tuple(pads[:rank])), tuple(pads[rank:]), tuple(extents))
