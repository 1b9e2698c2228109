"""What the fused kernel does in a GPU's own way."""

import numpy as np
import pytest

import ingle


@pytest.mark.parametrize("side", [31, 32, 33, 100])
def test_a_transposed_operand_in_tiles(agree, rng, side):
    agree(lambda x: x + x.T, rng.standard_normal((side, side), np.float32))


def test_a_transpose_across_other_axes(agree, rng):
    x = rng.integers(0, 99, (37, 3, 2, 45), np.int16)
    agree(lambda x: ingle.permute_dims(x, (3, 1, 2, 0)).flatten(), x)


def test_normal_numbers_take_one_kernel(gpu):
    gpu.sync()
    profile = gpu.profile(lambda: ingle.random.normal((1000,), device=gpu), flush=True)[1]
    assert len(profile.kernels) == 1


@pytest.mark.parametrize("shape", [(1, 4096), (1, 4104), (5, 768), (5, 761), (3, 384), (3, 1544)])
def test_rows_that_stay_in_registers(agree, rng, shape):
    x, weight = rng.standard_normal(shape, np.float32), rng.standard_normal(shape[1], np.float32)
    agree(ingle.layer_norm, x, weight, tolerance=1e-6)
