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
