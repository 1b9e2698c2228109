"""Fused kernels whose rows are short, strided or cut by overlays."""

import numpy as np
import pytest

import ingle

RNG = np.random.default_rng(0)


def draw(*shape, dtype="float32"):
    return (RNG.random(shape) * 100).astype(dtype)


def sources(device, function, *operands):
    given = [ingle.asarray(x, device=device) for x in operands]
    return "".join(
        x.source for x in device.profile(lambda: function(*given), flush=True)[1].kernels
    )


def assigned(x, key, values):
    x = x + 1
    x[key] = values
    return x


@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8"])
@pytest.mark.parametrize("width", [2, 3, 4])
def test_short_rows(simd, agrees, width, dtype):
    def results(x, row, column):
        parts = [column[:, 0] + each for each in range(width)]
        return x + row, x * column, ingle.stack(parts, axis=-1), x.max(-1), x.sum(0)

    agrees(simd, results, *(draw(*each, dtype=dtype) for each in [(83, width), [width], (83, 1)]))


@pytest.mark.parametrize("width", [2, 3])
def test_passes_along_short_rows(simd, agrees, width):
    def results(x):
        apart = x[:, None] - x[None]
        forces = (apart / ((apart * apart).sum(-1, keepdims=True) + 1)).sum(1)
        return ingle.softmax(x / 30), ingle.cumulative_sum(x, axis=1), x.argmin(-1), forces

    agrees(simd, results, draw(37, width))


@pytest.mark.parametrize("step", [-1, 2, 3, 4, 5])
@pytest.mark.parametrize("length", [120, 131])
def test_small_strides(simd, agrees, step, length):
    def results(x):
        part = x[:, ::step]
        joined = ingle.concat([x[:, :5], part, x[:, 7:8]], axis=1)
        return part * 2, part.sum(-1), joined, assigned(x, np.s_[1:, ::step], part[:-1])

    agrees(simd, results, draw(5, length))


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int16"])
@pytest.mark.parametrize("length", [130, 4200])
def test_long_rows_that_overlays_cut(simd, agrees, length, dtype):
    def results(x):
        rolled = [ingle.roll(x, (i, j), axis=(0, 1)) for i, j in [(1, 1), (-1, -1), (0, 70)]]
        padded = [ingle.pad(x, (2, 3), mode) for mode in ("constant", "edge", "reflect", "wrap")]
        return sum(rolled) - x, *padded, assigned(x, np.s_[1:, 5:-17], x[:-1, 22:])

    agrees(simd, results, draw(5, length, dtype=dtype))


def test_points_need_no_gather(host):
    source = sources(host, lambda x, y: x * y + x[:, ::-1], draw(99, 3), draw(99, 1))
    assert "shufflevector" in source
    assert "masked.gather" not in source
    assert "masked.scatter" not in source


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_vectors_of_integers_divide_exactly(simd, dtype):
    limits = np.iinfo(dtype)
    edges = [limits.min, limits.max, limits.max - 1, 2**53 - 1, 2**53, 2**53 + 1, -1, 0, 1, 3, -7]
    edges = np.array([each for each in edges if limits.min <= each <= limits.max], dtype)
    drawn = RNG.integers(limits.min, limits.max, 150, dtype)
    values = np.concatenate([edges, drawn >> RNG.integers(0, limits.bits, 150, dtype)])
    x, y = (ingle.asarray(each, device=simd) for each in (values[:, None], values))
    with np.errstate(all="ignore"):
        wanted = np.divmod(values[:, None], values)
    np.testing.assert_array_equal((x // y).numpy(), wanted[0])
    np.testing.assert_array_equal((x % y).numpy(), wanted[1])
