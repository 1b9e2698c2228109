"""Scans and compaction, round the edges of their tiles."""

import numpy as np
import pytest

import ingle
from ingle.compiler.kernel.templates.scan import Scanning
from ingle.compiler.kernel.templates.spans import THREADS
from ingle.runtimes.rtc import gpu_target
from tests.simulated_gpu import open_simulated


def tile_of(gpu, dtype=ingle.int32):
    return THREADS * Scanning(dtype, "sum", ingle.int32).items(gpu._backend.runtime.target)


def test_rows_round_a_tiles_edges(gpu, agree, rng):
    tile = tile_of(gpu)
    short = [(1, 17), (300, 18), (131, 37), (5, tile // 2), (3, tile // 2 + 1), (2, tile)]
    for shape in [*short, (2, tile + 1), (1, 3 * tile + 1), (3, 5 * tile - 1)]:
        agree(lambda x: ingle.cumulative_sum(x, axis=-1), rng.integers(-9, 9, shape, np.int32))


def test_a_row_of_more_tiles_than_a_group_has_threads(gpu, agree, rng):
    agree(ingle.cumulative_sum, rng.integers(-9, 9, (THREADS + 2) * tile_of(gpu) + 5, np.int32))


@pytest.mark.parametrize("dtype", ["int64", "int8", "bool", "float16", "float64"])
def test_running_maxima_in_each_width(gpu, agree, rng, dtype):
    x = (rng.random(5 * tile_of(gpu)) * np.linspace(0, 100, 5 * tile_of(gpu))).astype(int)
    agree(lambda x: ingle.cumulative_max(x, 0), (x > 90 if dtype == "bool" else x).astype(dtype))


def test_an_infinity_stays_in_its_row(agree, rng):
    x = rng.uniform(0.9, 1.1, (40, 50)).astype(np.float32)
    x[3, 49], x[7, 0], x[20, 25] = np.inf, np.nan, 0
    agree(lambda x: ingle.cumulative_prod(x, axis=1), x, tolerance=1e-5)


def test_sums_of_floats_repeat(gpu, agree, rng):
    x = rng.standard_normal(40 * tile_of(gpu), np.float32)
    runs = [agree(ingle.cumulative_sum, x, tolerance=1e-6)[0].tobytes() for _ in range(3)]
    assert len(set(runs)) == 1


def test_groups_that_wait_for_each_other_with_no_gpu(rng):
    device = open_simulated("waiting", gpu_target(32, 2))
    x = rng.integers(-9, 9, (2, 5 * tile_of(device) + 1), np.int32)
    found = ingle.cumulative_sum(ingle.asarray(x, device=device), axis=1)
    np.testing.assert_array_equal(found.numpy(), x.cumsum(1))


def test_compaction(gpu, agree, rng):
    tile = tile_of(gpu)
    for size, share in [(1, 1), (5, 0.5), (tile, 1), (tile + 1, 0), (9 * tile + 3, 0.3)]:
        agree(ingle.nonzero, rng.random(size) < share)
    x = rng.standard_normal((70, 301), np.float32)
    agree(lambda x: x[x > 1], x)
