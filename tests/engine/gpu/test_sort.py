"""Sorting and selection, round the edges of their tiles."""

import numpy as np
import pytest

import ingle
from ingle.compiler.kernel.templates.sort_keys import Keys
from ingle.engine.gpu.sort import _most_items


def longest_for_one_group(gpu):
    target = gpu._backend.runtime.target
    return target.threads * _most_items(Keys(ingle.float32), target.threads, target)


def awkward(rng, shape, dtype=np.float32):
    """Ties, both zeros, infinities and NaN of both signs among ordinary numbers."""
    special = rng.choice([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1.5, -1.5], shape)
    return np.where(rng.random(shape) < 0.3, special, rng.standard_normal(shape)).astype(dtype)


def test_rows_round_each_kernels_edges(gpu, agree, rng):
    longest = longest_for_one_group(gpu)
    for shape in [(1, 1), (700, 2), (33, 64), (3, 65), (2, longest), (2, longest + 1)]:
        agree(ingle.argsort, awkward(rng, shape))


def test_descending_values_keep_their_zeros_in_order(gpu, agree, rng):
    for shape in [(9, 37), (2, 161), (2 * longest_for_one_group(gpu) + 1,)]:
        agree(lambda x: ingle.sort(x, descending=True), awkward(rng, shape))


@pytest.mark.parametrize("dtype", [np.float64, "bfloat16", np.int64, np.int8, np.bool_])
def test_keys_of_each_width(gpu, agree, rng, dtype):
    if dtype == "bfloat16":
        dtype = pytest.importorskip("ml_dtypes").bfloat16
    shape = (longest_for_one_group(gpu) + 7,)
    if dtype in (np.int64, np.int8):
        x = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    else:
        x = awkward(rng, shape, dtype)
    agree(lambda x: (ingle.sort(x), ingle.argsort(x[:300], descending=True)), x)


def test_sorting_down_columns(agree, rng):
    agree(lambda x: (ingle.sort(x, 0), ingle.argsort(x, 0, descending=True)), awkward(rng, (9, 5)))


@pytest.mark.parametrize("shape", [(3, 1025), (1, 70_001)])
def test_selection_takes_the_right_one_of_equals(agree, rng, shape):
    for x in (awkward(rng, shape), np.ones(shape, np.float32)):
        for k in (1, shape[1] // 2, shape[1]):
            agree(lambda x, k=k: ingle.kthvalue(x, k).indices, x)


def test_medians_of_even_rows(agree, rng):
    x = rng.standard_normal((3, 2048), np.float32)
    x[1, 77] = np.nan
    agree(lambda x: ingle.median(x, -1), x)
    agree(ingle.median, rng.integers(-999, 999, 40_000, np.int16))


def test_what_is_built_on_sorting(agree, rng):
    x = rng.integers(0, 900, 3000).astype(np.float32)
    agree(lambda x: (*ingle.unique_all(x), *ingle.unique_counts(x), *ingle.topk(x, 7)), x)
