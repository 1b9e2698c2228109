"""Matrices as BLAS libraries describe them."""

from __future__ import annotations

from typing import NamedTuple

from ingle.backends.cube.layout import Layout


class MatrixForm(NamedTuple):
    is_transposed: bool
    """Columns are contiguous, and not rows."""
    leading: int
    """The stride from one contiguous line to the next."""


def matrix_form(layout: Layout) -> MatrixForm | None:
    """How the last two axes lie, if BLAS can read them. Each has more than one element."""
    (rows, columns), (down, across) = layout.shape[-2:], layout.strides[-2:]
    if across == 1 and down >= columns:
        return MatrixForm(False, down)
    return MatrixForm(True, across) if down == 1 and across >= rows else None
