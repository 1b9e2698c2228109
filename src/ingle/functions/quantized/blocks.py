"""Between a tensor's elements and the grid that has one value for each of its blocks."""

from __future__ import annotations

from typing import NamedTuple

from ingle.core.shapes import Shape
from ingle.tensor.indexing import broadcasted, reshaped
from ingle.tensor.tensor import Tensor


def grid(shape: Shape, block: Shape) -> Shape:
    """The number of blocks along each axis."""
    return tuple(size // extent for size, extent in zip(shape, block, strict=True))


class Blocks(NamedTuple):
    """A shape that is cut into blocks."""

    shape: Shape
    block: Shape

    def _axes(self) -> list[tuple[int, int]]:
        """Each axis as (blocks, block size): the elements' sizes, and the grid's."""
        axes = []
        for count, extent in zip(grid(*self), self.block, strict=True):
            axes += [(count, count)] * (count != 1) + [(extent, 1)] * (extent != 1)
        return axes

    @property
    def inside(self) -> tuple[int, ...]:
        """The axes of `split` that run within a block."""
        return tuple(axis for axis, (size, beside) in enumerate(self._axes()) if size != beside)

    def split(self, elements: Tensor) -> Tensor:
        return reshaped(elements, tuple(size for size, _ in self._axes()))

    def beside(self, values: Tensor) -> Tensor:
        """A grid, in the shape that broadcasts against `split`."""
        return reshaped(values, tuple(size for _, size in self._axes()))

    def spread(self, values: Tensor) -> Tensor:
        """Each block's value, at each of its elements."""
        split = tuple(size for size, _ in self._axes())
        return reshaped(broadcasted(self.beside(values), split), self.shape)

    def reduced(self, method: str, split: Tensor) -> Tensor:
        """The grid of each block's "sum", "mean", "max" or "min"."""
        return reshaped(getattr(split, method)(self.inside), grid(*self))

    def peaks(self, elements: Tensor) -> Tensor:
        """The grid of each block's greatest magnitude."""
        return self.reduced("max", abs(self.split(elements)))
