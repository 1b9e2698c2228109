"""Embedding bags, at widths round a thread's run of columns. The kernel serves `cpu` too."""

import ml_dtypes
import numpy as np
import pytest

import ingle
from tests.engine.gpu.conftest import GPUS


@pytest.fixture(params=["cpu", *GPUS])
def gpu(request, open_gpu, planning_everything):
    with planning_everything(open_gpu(request.param)) as device:
        yield device


def operands(rng, width, dtype):
    table = rng.standard_normal((50, width)).astype(dtype)
    table[7] = np.inf
    offsets = np.int32([2, 2, 3, 9, 9, 140, 301])
    return rng.integers(-50, 50, 301, np.int32), table, offsets, rng.random(301).astype(dtype)


def pooled(indices, table, offsets, scales):
    return [
        ingle.embedding_bag(indices, table, offsets, padding_idx=7, **options)
        for options in ({}, {"mode": "sum", "per_sample_weights": scales}, {"mode": "max"})
    ]


@pytest.mark.parametrize("width", [1, 6, 64, 67])
def test_sums(agree, rng, width):
    agree(pooled, *operands(rng, width, np.float32), tolerance=1e-5)


def test_halves_are_summed_in_float32(agree, rng):
    agree(pooled, *operands(rng, 12, ml_dtypes.bfloat16), tolerance=4e-3)


def test_a_table_that_is_not_aligned(agree, rng):
    def shifted(indices, table, *rest):
        return pooled(indices, table.reshape(-1)[1:401].reshape(50, 8), *rest)

    indices, table, *rest = operands(rng, 9, np.float32)
    agree(shifted, indices, np.nan_to_num(table, posinf=0), *rest, tolerance=1e-5)


@pytest.mark.parametrize(("index", "offset"), [(10**9, 1), (0, 10**9), (0, -(10**9))])
def test_bad_indices_are_reported_and_never_followed(gpu, index, offset):
    indices, offsets = (ingle.asarray([0, each], device=gpu) for each in (index, offset))
    with pytest.raises(ingle.IndexingError):
        ingle.embedding_bag(indices, ingle.ones((3, 4), device=gpu), offsets).numpy()
