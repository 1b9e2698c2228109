"""Linear algebra at sizes and condition numbers that the op table's samples don't reach."""

import numpy as np
import pytest
from scipy import linalg as reference
from scipy.spatial import distance

import ingle
from ingle import linalg

FLEX = ingle.Device("flex")


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def on_flex(*arrays):
    return [ingle.asarray(array, device=FLEX) for array in arrays]


def smooth_kernel(size, jitter):
    times = np.linspace(0, 10, size)
    return np.exp(-((times[:, None] - times) ** 2)) + jitter * np.eye(size)


def test_a_triangular_solve_in_several_blocks(device):
    upper = np.linalg.cholesky(smooth_kernel(70, 1), upper=True).astype(np.float32)
    b = normal(2, 70, 3).astype(np.float32)
    unread = np.tril(np.full_like(upper, np.nan), -1)
    operands = (ingle.asarray(x, device=device) for x in (upper + unread, b))
    found = linalg.solve_triangular(*operands, upper=True).numpy()
    np.testing.assert_allclose(found, np.linalg.solve(upper.astype(float), b), atol=3e-6)


@pytest.mark.parametrize(
    "lower",
    [
        np.linalg.cholesky(smooth_kernel(300, 1e-12)),
        np.linalg.qr(np.vander(np.linspace(0, 1, 50), 16)).R.T,
        np.tril(normal(70, 70)),
    ],
)
def test_an_ill_conditioned_triangle_leaves_a_residual_of_a_few_roundings(lower):
    for b in (normal(len(lower), 3), lower @ normal(len(lower), 3)):
        x = linalg.solve_triangular(*on_flex(lower, b), upper=False).numpy()
        assert abs(lower @ x - b).max() <= 1e-15 * (abs(lower) @ abs(x)).max()


@pytest.mark.parametrize("shape", [(70, 70), (2, 75, 40), (40, 75)])
def test_lu_in_several_panels(shape):
    x = normal(*shape)
    for found, expected in zip(linalg.lu(*on_flex(x)), reference.lu(x), strict=True):
        np.testing.assert_allclose(found.numpy(), expected, atol=1e-11)


def test_lstsq_fits_an_ill_conditioned_polynomial():
    a = np.vander(np.linspace(0, 1, 50), 14)
    fit = linalg.lstsq(*on_flex(a, a @ normal(14)))
    assert fit.rank.item() == 14
    assert fit.residuals.item() < 1e-26


def test_lstsq_gives_the_shortest_solution_and_its_gradient():
    a, b = on_flex(normal(2, 4), normal(2))
    np.testing.assert_allclose(linalg.lstsq(a, b).solution.numpy(), np.linalg.lstsq(a, b)[0])
    found = ingle.grad(lambda a: linalg.lstsq(a, b).solution.sum())(a)
    expected = ingle.grad(lambda a: (linalg.pinv(a) @ b).sum())(a)
    np.testing.assert_allclose(found.numpy(), expected.numpy())


def test_matrix_exp_scales_each_matrix_of_a_batch(device):
    x = np.array([[[0, 20], [-20, 0]], [[1, 1e6], [0, -1]], [[-50, 0], [0, -1]], [[0, 0], [0, 0]]])
    found = linalg.matrix_exp(ingle.asarray(x, dtype="float32", device=device)).numpy()
    np.testing.assert_allclose(found, reference.expm(x), rtol=2e-5)


def test_matrix_exp_gives_nan_where_it_has_too_few_squarings():
    x = np.array([[[1.0]], [[100.0]], [[np.inf]], [[np.nan]]])
    for most, expected in ((2, np.nan), (None, np.exp(100))):
        found = linalg.matrix_exp(*on_flex(x), max_squarings=most).numpy()
        np.testing.assert_allclose(found.ravel(), [np.e, expected, np.nan, np.nan], rtol=1e-13)


def test_matrix_exp_can_be_captured():
    recorder, x = ingle.Device.capture(), normal(3, 3) * 5
    with recorder.capture_scope() as scope:
        given = ingle.asarray(x, device=recorder)
        graph = scope.complete([given], [linalg.matrix_exp(given)])
    (found,) = graph.run(*on_flex(x), device=FLEX)
    np.testing.assert_allclose(found.numpy(), reference.expm(x), rtol=1e-11)


def test_cdist_of_many_close_points(device):
    x, y = ((1000 + each).astype(np.float32) for each in np.split(normal(330, 20), [130]))
    expected = distance.cdist(x, y)
    points, others = (ingle.asarray(each, device=device) for each in (x, y))
    np.testing.assert_allclose(ingle.cdist(points, others).numpy(), expected, rtol=1e-6)
    slopes = ingle.grad(lambda x: ingle.cdist(x, others).sum())(points)
    directions = (x[:, None] - y) / expected[..., None]
    np.testing.assert_allclose(slopes.numpy(), directions.sum(1), atol=2e-4)
