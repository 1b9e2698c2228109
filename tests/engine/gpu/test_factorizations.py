"""Batches of small matrices are factored on the device."""

import numpy as np
import pytest

import ingle
from ingle import linalg
from ingle.engine.gpu.factorizations import _largest_side

_TOLERANCES = {np.float32: 2e-5, np.float64: 1e-13}


@pytest.fixture(
    params=[(1, np.float32), (4, np.float32), (5, np.float64), (0, np.float32)], ids=str
)
def matrices(request, gpu, rng):
    """Well conditioned, and in need of pivoting. A side of 0 stands for the largest."""
    side, dtype = request.param
    if not side and gpu._backend.runtime.name == "simulated":
        pytest.skip("takes minutes in the interpreter")
    batch = 37 if side else 17
    side = side or _largest_side(ingle.float32, gpu._backend.runtime.target)
    x = rng.standard_normal((batch, side, side)) / side + 2 * rng.permutation(np.eye(side))
    return x.astype(dtype)


def tolerance(x):
    return _TOLERANCES[x.dtype.type]


def test_elimination(agree, rng, matrices):
    def program(a, b):
        return linalg.solve(a, b), linalg.det(a), *linalg.slogdet(a), *linalg.lu(a)

    sides = rng.standard_normal((*matrices.shape[:2], 2 * matrices.shape[1] + 1))
    agree(program, matrices, sides.astype(matrices.dtype), tolerance=tolerance(matrices))


def test_cholesky_and_qr(agree, matrices):
    squares = matrices @ matrices.swapaxes(-1, -2) + np.triu(matrices, 1)
    agree(linalg.cholesky, squares, tolerance=tolerance(matrices))
    agree(linalg.qr, matrices, tolerance=tolerance(matrices))


def test_eigenvalues(agree, matrices):
    def program(x):
        values, vectors = linalg.eigh(x)
        return values, vectors.mT @ vectors, vectors * values[..., None, :] @ vectors.mT

    agree(program, matrices, tolerance=tolerance(matrices))


@pytest.mark.parametrize("shape", [(5, 7, 3), (3, 7), (2, 8, 8)])
def test_singular_values_of_any_rank_and_scale(agree, rng, shape):
    def program(x):
        u, values, vh = linalg.svd(x)
        rank = values.shape[-1]
        product = u[..., :rank] * values[..., None, :] @ vh[..., :rank, :]
        return values, u.mT @ u, vh @ vh.mT, product

    x = rng.standard_normal(shape, np.float32)
    for each in (x, x * 1e30, x * 1e-30, 0 * x, x[..., :1] * x[..., :1, :]):
        agree(program, each, tolerance=2e-6)


def test_rectangular_factors(agree, rng):
    for shape in [(3, 7, 4), (3, 2, 6)]:
        x = rng.standard_normal(shape, np.float32)
        agree(lambda x: (*linalg.lu(x), *linalg.qr(x, mode="complete")), x, tolerance=2e-6)


def test_a_determinant_whose_first_factors_overflow(agree):
    agree(linalg.det, np.diag(np.float32([1e30, 1e30, -1e-30, 3e-30])), tolerance=1e-6)


@pytest.mark.parametrize("upper", [False, True])
def test_triangular_systems_of_several_blocks(agree, rng, upper):
    a = (rng.standard_normal((2, 1, 70, 70)) / 70 + 2 * np.eye(70)).astype(np.float32)
    b = rng.standard_normal((3, 70, 2), np.float32)
    for unit in (False, True):
        options = {"upper": upper, "unitriangular": unit}
        agree(lambda a, b, o=options: linalg.solve_triangular(a, b, **o), a, b, tolerance=2e-6)


def test_one_bad_matrix_fails_the_batch(gpu):
    def batch(value):
        matrices = np.tile(np.eye(3, dtype=np.float32), (50, 1, 1))
        matrices[41, 2, 2] = value
        return ingle.asarray(matrices, device=gpu)

    for function, value, message in [
        (linalg.inv, 0, "Singular"),
        (linalg.cholesky, -1, "positive definite"),
        (linalg.eigh, np.nan, "NaN"),
        (linalg.svd, np.inf, "infinity"),
    ]:
        with pytest.raises(linalg.LinAlgError, match=message):
            function(batch(value))
