"""The kernels that loop over time, at sizes round their thread counts and their limits."""

import numpy as np
import pytest

import ingle
from ingle.functions.neural.ctc import ctc_arrivals
from ingle.functions.neural.recurrence import CELLS, SAVED, recurrence, recurrence_backward
from ingle.tensor.dispatch import apply, apply_many


@pytest.mark.parametrize("states", [1, 65, 254, 255, 2046])
def test_ctc(agree, rng, states):
    emissions = -rng.random((4, 2, states), np.float32)
    may_skip = rng.integers(2, size=(2, states), dtype=np.int32)
    agree(lambda *both: ingle.exp(apply(ctc_arrivals, *both)), emissions, may_skip, tolerance=1e-5)


@pytest.mark.parametrize(("cell", "reverse", "size"), [("lstm", False, 65), ("gru", True, 3)])
def test_whole_sequences(agree, rng, cell, reverse, size):
    def draws(*shapes):
        return [rng.uniform(-0.3, 0.3, shape).astype(np.float32) for shape in shapes]

    def run(op, **attrs):
        return lambda *operands: apply_many(op, *operands, cell=cell, reverse=reverse, **attrs)

    gates, state = CELLS[cell].gates * size, (2, size)
    given = draws((3, 2, gates), (gates, size), gates, state, state)
    agree(run(recurrence, saves=True), *given, tolerance=1e-5)
    given = draws((3, *state), state, (3, 2, SAVED * size), (gates, size))
    agree(run(recurrence_backward), *given, tolerance=1e-5)
