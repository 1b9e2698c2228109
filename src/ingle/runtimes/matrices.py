"""What the wrappers of BLAS libraries share: how they describe a matrix, and their workspace."""

from __future__ import annotations

from typing import NamedTuple

from ingle.compiler.layout import Layout, merged_axes
from ingle.core.errors import OutOfMemoryError
from ingle.engine.runtime import Routine, Runtime


class MatrixForm(NamedTuple):
    is_transposed: bool
    """Columns are contiguous, and not rows."""
    leading: int
    """The stride from one contiguous line to the next."""


def matrix_form(layout: Layout) -> MatrixForm:
    """How the last two axes lie, if `is_matrix`. Each has more than one element."""
    columns, (down, across) = layout.shape[-1], layout.strides[-2:]
    return MatrixForm(False, down) if across == 1 and down >= columns else MatrixForm(True, across)


def is_matrix(layout: Layout) -> bool:
    """Whether BLAS can read the last two axes as they lie."""
    (rows, columns), (down, across) = layout.shape[-2:], layout.strides[-2:]
    return (across == 1 and down >= columns) or (down == 1 and across >= rows)


def batch_stride(layout: Layout) -> int:
    """From one matrix to the next, if they are evenly spaced."""
    return (merged_axes(layout.shape[:-2], layout.strides[:-2]) or [(1, 0)])[0][1]


class StridedBatchMatmul(Routine):
    """A GPU library's matmul.

    Those are column-major, so a row-major `x @ y` is computed as `y.mT @ x.mT` on the same memory.
    """

    name, serves_any_size = "matmul", True

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime

    def accepts(self, position: int, layout: Layout) -> bool:
        is_even = len(merged_axes(layout.shape[:-2], layout.strides[:-2])) <= 1
        return is_matrix(layout) and is_even and batch_stride(layout) >= 0


def allocate_workspace(runtime: Runtime, library: str, nbytes: int) -> int:
    """The address of memory that is never freed."""
    block = runtime.allocate(nbytes)
    if block is None:
        raise OutOfMemoryError(f"{runtime.name} has no room for {library}'s {nbytes:,} bytes")
    return int(block.address)
