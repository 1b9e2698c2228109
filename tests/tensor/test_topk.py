"""A long row is narrowed before it is sorted, which must change nothing."""

import numpy as np
import pytest

import ingle


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_long_axis_gives_what_a_whole_sort_gives(device, dtype, largest):
    values = np.random.default_rng(0).integers(-200, 200, (1103, 5)).astype(dtype)
    values[-2:, 0], values[:, 1] = (999, -999), 7
    if dtype == "float32":
        values[::150, 2], values[:, 3:] = np.nan, np.nan
        values[[500, 900, 1102], 3] = np.inf
    found = ingle.topk(ingle.asarray(values, device=device), 9, axis=0, largest=largest)
    wanted = ingle.argsort(ingle.asarray(values, device="ndarray"), 0, descending=largest)[:9]
    assert found.indices.tolist() == wanted.tolist()
