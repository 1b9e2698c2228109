"""`grid_sample`'s own kernel gives what its decomposition does."""

import numpy as np
import pytest

import ingle


@pytest.mark.parametrize("padding", ["zeros", "border"])
@pytest.mark.parametrize("shape", [(3, 17, 5, 7), (1, 2, 3, 1, 4)])
def test_points_inside_and_outside(agree, rng, shape, padding):
    rank = len(shape) - 2
    grid = rng.uniform(-1.5, 1.5, (shape[0], *[9] * rank, rank)).astype(np.float32)
    grid.flat[:25:5] = np.nan, np.inf, -np.inf, 1, -1

    def program(x, grid):
        return [ingle.grid_sample(x, grid, "bilinear", padding, each) for each in (False, True)]

    agree(program, rng.standard_normal(shape, np.float32), grid, tolerance=1e-6)
