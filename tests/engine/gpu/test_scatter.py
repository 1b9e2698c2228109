"""Scatter-adds are right, and give the same bits in every run."""

import numpy as np
import pytest

import ingle
from ingle.compiler.kernel.templates.histogram import most_cells

_SHAPES = {
    "short rows": ((70, 37), (70, 41), 1),
    "a split row": ((2, 9), (2, 40_000), 1),
    "many bins": ((20_000,), (9_000,), 0),
    "sparse elements": ((30_000,), (100,), 0),
    "down columns": ((11, 3), (50, 3), 0),
    "slices": ((20, 33), (700, 1), 0),
    "sparse slices": ((900, 9), (40, 1), 0),
    "shared indices": ((2, 9, 50), (2, 1, 600), 2),
    "indices for the last axis": ((9, 5, 2), (1, 70, 2), 1),
}


def adding(axis, mode="add"):
    return lambda x, indices, values: ingle.scatter(x, indices, values, axis=axis, mode=mode)


def operands(rng, name, dtype=np.float32):
    shape, index_shape, axis = _SHAPES[name]
    size = shape[axis]
    skewed = (rng.random(index_shape) ** 8 * size).astype(np.int32)
    indices = skewed - size * rng.integers(0, 2, index_shape, np.int32)
    value_shape = (*shape[:axis], index_shape[axis], *shape[axis + 1 :])
    x, values = ((9 * rng.standard_normal(each)).astype(dtype) for each in (shape, value_shape))
    return adding(axis), x, indices, values


@pytest.mark.parametrize("name", _SHAPES)
def test_sums_repeat(agree, rng, name):
    given = operands(rng, name)
    first, second = (agree(*given, tolerance=1e-6)[0] for _ in range(2))
    assert first.tobytes() == second.tobytes()


@pytest.mark.parametrize("name", ["a split row", "many bins", "slices"])
@pytest.mark.parametrize("dtype", [np.float64, np.int32, np.int64])
def test_other_dtypes(agree, rng, name, dtype):
    agree(*operands(rng, name, dtype), tolerance=1e-14 if dtype is np.float64 else None)


@pytest.mark.parametrize("size", [200, 15_000])
def test_each_sum_has_its_own_scale(gpu, agree, rng, size):
    values = (rng.standard_normal(size) * 10.0 ** rng.integers(-30, 30, size)).astype(np.float32)
    values[:8] = np.inf, -np.inf, np.nan, np.inf, 3e38, -0.0, 0.0, 1
    others = np.array([-np.inf, 5, 1, np.inf, 3e38, -0.0, -0.0, -1], np.float32)
    indices = np.concatenate([np.arange(size), np.arange(8)]).astype(np.int32)
    agree(adding(0), np.full(size + 1, -0.0, np.float32), indices, np.concatenate([values, others]))


def test_counts_round_the_room_in_shared_memory(gpu, agree, rng):
    room = most_cells(ingle.int32, gpu._backend.runtime.target)
    for bins in (1, 7, room, room + 1):
        x = np.append(rng.integers(0, bins, 5 * bins + 5000, np.int32), np.int32(bins - 1))
        agree(ingle.bincount, x)
    agree(ingle.bincount, x % 100, rng.random(len(x), np.float32), tolerance=2e-7)


@pytest.mark.parametrize("name", ["short rows", "a split row", "down columns", "slices"])
def test_the_last_of_repeated_indices_wins(agree, rng, name):
    agree(adding(_SHAPES[name][2], "set"), *operands(rng, name, np.float16)[1:])


def test_products(agree, rng):
    _, x, indices, values = operands(rng, "short rows")
    agree(adding(1, "prod"), x, indices, 1 + values / 100, tolerance=1e-5)


def test_an_embeddings_gradient_in_half_precision(agree, rng):
    def gradient(table, tokens, weights):
        return ingle.grad(lambda table: (ingle.embedding(tokens, table) * weights).sum())(table)

    weights = rng.integers(-3, 3, (6, 20, 40)).astype(np.float16)
    agree(gradient, np.ones((999, 40), np.float16), rng.integers(0, 30, (6, 20), np.int32), weights)


@pytest.mark.parametrize("name", ["short rows", "many bins", "slices", "sparse slices"])
def test_a_bad_index_is_reported(gpu, rng, name):
    function, *arrays = operands(rng, name)
    arrays[1].flat[33] = 10**6
    with pytest.raises(ingle.IndexingError, match="1000000"):
        function(*(ingle.asarray(x, device=gpu) for x in arrays)).numpy()
