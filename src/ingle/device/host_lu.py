"""LU with partial pivoting, which NumPy's LAPACK computes but doesn't return."""

from __future__ import annotations

import math

import numpy as np

from ingle.core.dtypes import Array

_PANEL = 32


def _eliminate(a: Array, order: Array, column: int, panel_end: int) -> None:
    """One column's step, on the columns of its panel."""
    every, below = np.arange(len(a)), column + 1
    candidates = a[:, column:, column]
    best = column + (abs(candidates.real) + abs(candidates.imag)).argmax(-1)
    for rows in (a, order):
        rows[every, column], rows[every, best] = rows[every, best], rows[every, column]
    pivots = a[:, column, column, None]
    a[:, below:, column] /= np.where(pivots == 0, 1, pivots)
    panel = slice(below, panel_end)
    a[:, below:, panel] -= a[:, below:, column, None] * a[:, None, column, panel]


def lu(x: Array) -> tuple[Array, Array]:
    """Both factors in one matrix, and the order of the rows that they multiply to."""
    *batch, rows, columns = x.shape
    a = np.array(x, order="C").reshape(math.prod(batch), rows, columns)
    order, rank = np.tile(np.arange(rows), (len(a), 1)), min(rows, columns)
    for start in range(0, rank, _PANEL):
        end = min(start + _PANEL, rank)
        for column in range(start, end):
            _eliminate(a, order, column, end)
        for row in range(start, end):  # Only now is it settled which rows the panel has.
            a[:, row + 1 : end, end:] -= a[:, row + 1 : end, row, None] * a[:, None, row, end:]
        a[:, end:, end:] -= a[:, end:, start:end] @ a[:, start:end, end:]
    return a.reshape(x.shape), order.reshape(x.shape[:-1])
