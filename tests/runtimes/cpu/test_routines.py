"""Sorts, transposes, distances and batches of small matrices, at the sizes that take a routine."""

import numpy as np
import pytest

import ingle
from ingle import linalg


def floats(*shape, dtype="float32"):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "uint32", "uint64"])
@pytest.mark.parametrize("shape", [(3001,), (4500, 9)])
def test_argsort_is_stable(shape, dtype, host):
    rng = np.random.default_rng(0)
    x = rng.integers(256, size=(300, np.dtype(dtype).itemsize), dtype=np.uint8).view(dtype)[:, 0]
    if x.dtype.kind == "f":
        x[:7] = 0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1e-45
    bits = rng.choice(x[7:], shape).view(f"u{x.itemsize}")
    neighbours = (bits ^ rng.integers(4, size=shape, dtype=bits.dtype)).view(dtype)
    for keys in rng.choice(x, shape), rng.integers(-5, 5, shape).astype(dtype), neighbours:
        found = ingle.argsort(ingle.asarray(keys, device=host)).numpy()
        np.testing.assert_array_equal(found, np.argsort(keys, stable=True))


@pytest.mark.parametrize("shape", [(3001,), (700, 50)])
def test_selection_takes_the_first_of_equals(shape, host, agrees):
    def run(x):
        return ingle.median(x, -1), *ingle.kthvalue(x, 7), *ingle.kthvalue(x, x.shape[-1])

    assert "ranked_positions" in agrees(host, run, floats(*shape).round(1), tolerance=0)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_a_large_transpose_is_stored_once(dtype, simd, agrees):
    def run(x, y):
        moved = y.permute_dims((0, 3, 1, 2))
        return (
            x + x.T,
            (x.T * 2).reshape(-1) - x.reshape(-1),
            moved.reshape(3, -1) + 1,
            moved.sum(1),
        )

    operands = ((floats(*shape) * 99).astype(dtype) for shape in ((257, 257), (3, 25, 31, 17)))
    assert agrees(simd, run, *operands, tolerance=1e-6).count("transposing_copy") == 3


def test_a_transpose_that_is_only_reduced_or_multiplied_is_not_stored(host, agrees):
    names = agrees(
        host, lambda x, v: (x.T @ v, x.T @ x, (x.T * v).sum(1)), floats(257, 257), floats(257)
    )
    assert "transposing_copy" not in names


def test_a_flattened_transpose_is_one_pass(host, agrees):
    assert agrees(host, lambda x: x.T.reshape(-1), floats(257, 257)) == ["transposing_copy"]


def test_transposes_at_changing_sizes_and_in_updates(host):
    for side in (200, 201, 230, 190, 20, 300):
        x = ingle.asarray(wanted := floats(side, side), device=host)
        x += x.T
        x[1:] = x.T[:-1] * x[1:]
        wanted = wanted + wanted.T
        wanted[1:] = wanted.T[:-1] * wanted[1:]
        np.testing.assert_array_equal(x.T.numpy(), wanted.T)


@pytest.mark.parametrize(("name", "dtype"), [("sum", "f4"), ("max", "f8"), ("prod", "i4")])
def test_scans_along_rows_go_in_order(name, dtype, simd):
    x = (floats(1001, 37) * 9).astype(dtype)
    x[5, 7], scan = (np.nan if name == "max" else 1), getattr(ingle, f"cumulative_{name}")
    found, profile = simd.profile(lambda: scan(ingle.asarray(x, device=simd), axis=1), flush=True)
    join = {"sum": np.add, "max": np.maximum, "prod": np.multiply}[name]
    np.testing.assert_array_equal(found.numpy(), join.accumulate(x, 1, found.numpy().dtype))
    assert "transposing_scan" in [each.name for each in profile.kernels]


@pytest.mark.parametrize("p", [1, 2])
def test_distances_keep_their_range(p, host):
    x, y = floats(2, 97, 101), floats(2, 127, 101)
    x[0, 0], x[0, 1], y[0, 1], y[0, 2] = 1e30, 0, 1e-30, np.nextafter(x[0, 2], 9)
    operands = [ingle.asarray(each, device=host) for each in (x, y)]
    found, profile = host.profile(lambda: ingle.cdist(*operands, p), flush=True)
    wanted = np.linalg.norm(x[:, :, None].astype("f8") - y[:, None], p, axis=-1)
    np.testing.assert_allclose(found.numpy(), wanted, 101 * 2.0**-24)
    assert profile.kernels[-1].name.startswith(("pairwise_sums", "sqrt"))


@pytest.mark.parametrize(("side", "dtype"), [(1, "f4"), (7, "f4"), (32, "f4"), (5, "f8")])
def test_batches_of_small_matrices(side, dtype, simd, agrees):
    def run(a, b):
        return (
            *(linalg.solve(a, b), linalg.det(a), *linalg.slogdet(a), *linalg.lu(a[..., :3])),
            linalg.cholesky(a @ a.mT),
            linalg.solve_triangular(a[0, 0] / 9, b, upper=False, unitriangular=True),
            linalg.solve_triangular(a + 9, b, upper=True),
        )

    # Shuffled rows of a dominant diagonal, so that each matrix pivots in its own way.
    rows = np.argsort(floats(5, 13, side), -1)
    a = floats(5, 13, side, side, dtype=dtype) / side + 4 * np.eye(side, dtype=dtype)[rows]
    names = agrees(
        simd,
        run,
        a,
        floats(5, 13, side, 3, dtype=dtype),
        tolerance=1e-5 if dtype == "f4" else 1e-13,
    )
    assert {"solve", "lu", "cholesky", "solve_triangular"} < set(names)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_few_larger_matrices(dtype, host, agrees):
    def run(a, b):
        return (
            *(*linalg.lu(a[..., 3:]), *linalg.lu(a[0].T[5:])),
            linalg.solve_triangular(a / 40, b, upper=False, unitriangular=True),
            linalg.solve_triangular(a[0] + 30 * ingle.eye(40, device=a.device), b, upper=True),
        )

    agrees(host, run, floats(2, 40, 40, dtype=dtype), floats(3, 1, 40, 7, dtype=dtype))


def test_one_bad_matrix_in_a_batch(host):
    a = np.tile(np.eye(3, dtype="f4"), (70, 1, 1))
    a[69, 1, 1], a[3, 0, 0] = 0, np.nan
    x = ingle.asarray(a, device=host)
    with pytest.raises(linalg.LinAlgError, match="Singular"):
        linalg.inv(x)
    with pytest.raises(linalg.LinAlgError, match="positive definite"):
        linalg.cholesky(x)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(linalg.det(x).numpy(), np.linalg.det(a))
        np.testing.assert_array_equal(linalg.slogdet(x)[1].numpy(), np.linalg.slogdet(a)[1])
    assert np.isfinite(linalg.inv(x[:69]).numpy()).all((1, 2)).tolist() == [
        i != 3 for i in range(69)
    ]
