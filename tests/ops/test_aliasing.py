"""Every function of the op table gives results of its own, but for those that give views."""

import numpy as np
import pytest

import ingle
from ingle import testing
from ingle.tensor import views
from ingle.testing.cases import cases

GIVE_VIEWS = {
    *("broadcast_arrays", "broadcast_to", "expand_dims", "flip", "imag", "matrix_transpose"),
    *("moveaxis", "permute_dims", "real", "reshape", "split", "squeeze", "swapaxes", "unstack"),
    *("complex imag", "complex real", "x[slices]"),
}


def overlap(x, y):
    """The rows of complex results give their real and imaginary parts."""
    return x is y or (views.shares_base(x, y) and views.window_of(x).part is None)


def faults(case, device):
    inputs = [ingle.asarray(each, device=device) for each in case.arrays]
    results = [x for x in case.run(inputs, device) if isinstance(x, ingle.Tensor)]
    for position, x in enumerate(results):
        if any(views.shares_base(x, y) for y in inputs):
            yield f"{case} shares with an input"
        if any(overlap(x, y) for y in results[:position]):
            yield f"{case} has results that share"
        if x._views is not None and views.settled(x) and views.window_of(x).is_read_only:
            yield f"{case} can't be written"
    if not all(map(np.array_equal, inputs, case.arrays, [True] * len(inputs))):
        yield f"{case} changes an input"


@pytest.mark.parametrize(
    "row", [row for row in testing.rows() if row.name not in GIVE_VIEWS], ids=lambda row: row.name
)
def test_results_are_independent(row, flex):
    assert [fault for case in cases(row, False) for fault in faults(case, flex)] == []
