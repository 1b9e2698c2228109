"""Slopes that finite differences can't check: at kinks and ties, and of second order."""

import numpy as np
import pytest

import ingle

torch = pytest.importorskip("torch")
F = torch.nn.functional

ACTIVATIONS = """relu relu6 leaky_relu hardtanh hardsigmoid hardswish elu celu selu sigmoid silu
    gelu mish logsigmoid softplus softsign hardshrink softshrink"""
KINKS = np.array([-200, -6, -3, -1, -0.5, 0, 0.5, 1, 3, 6, 200], np.float32)


def slope(function, array, device):
    x = ingle.asarray(array, device=device.autodiff()).require_grad()
    return x.grad(function(x).backward()).numpy()


def their_slope(function, array):
    x = torch.tensor(array, requires_grad=True)
    return torch.autograd.grad(function(x).sum(), x)[0]


@pytest.mark.parametrize("name", ACTIVATIONS.split())
def test_activations_at_kinks_and_far_out(device, name):
    found = slope(getattr(ingle, name), KINKS, device)
    np.testing.assert_allclose(found, their_slope(getattr(F, name), KINKS), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "args"), [("max_pool2d", (3, 2, 1)), ("adaptive_max_pool2d", (3,))]
)
def test_the_first_of_equal_peaks_gets_the_gradient(device, name, args):
    image = np.random.default_rng(0).integers(0, 2, (2, 5, 7)).astype(np.float32)
    found = slope(lambda x: getattr(ingle, name)(x, *args), image, device)
    np.testing.assert_array_equal(found, their_slope(lambda x: getattr(F, name)(x, *args), image))


@pytest.mark.parametrize(
    ("name", "array", "expected"),
    [
        ("vector_norm", np.zeros(2), np.zeros(2)),
        ("matrix_norm", np.zeros((2, 2)), np.zeros((2, 2))),
        ("pinv", np.eye(2), -np.ones((2, 2))),
        ("eigvalsh", np.eye(2), np.eye(2)),
        ("det", np.diag([0, 2, 3]), np.diag([6, 0, 0])),
    ],
)
def test_zeros_and_repeated_values_give_no_nan(device, name, array, expected):
    found = slope(getattr(ingle.linalg, name), array.astype(np.float32), device)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def symmetric(x):
    return x @ x.mT + ingle.eye(3, dtype=x.dtype, device=x.device)


def integers(values, like):
    return ingle.asarray(values, device=like.device)


IMAGE = (2, 4, 3, 3)
SECOND_ORDER = {
    "conv2d": (IMAGE, lambda x: ingle.conv2d(x, x[:, :2], stride=2, padding=2, groups=2)),
    "conv_transpose2d": (IMAGE, lambda x: ingle.conv_transpose2d(x[:, :2], x, stride=2)),
    "max_pool2d": (IMAGE, lambda x: ingle.max_pool2d(x, 2, 1)),
    "avg_pool2d": (IMAGE, lambda x: ingle.avg_pool2d(x, 2, ceil_mode=True)),
    "layer_norm": ((3, 5), lambda x: ingle.layer_norm(x, x[0], x[1])),
    "rms_norm": ((3, 5), lambda x: ingle.rms_norm(x, x[0])),
    "group_norm": (IMAGE, lambda x: ingle.group_norm(x, 2, x[0, :, 0, 0])),
    "batch_norm": ((5, 3), lambda x: ingle.batch_norm(x, None, None, x[0], training=True)),
    "attention": ((2, 3, 3), lambda x: ingle.attention(x, x[:1], x[1:] * 2, causal=True)),
    "attention's mask": ((2, 3, 3), lambda x: ingle.attention(x, x, x, mask=x[0])),
    "cross_entropy": ((2, 3), lambda x: ingle.cross_entropy(x, integers([2, 0], x))),
    "ctc_loss": ((5, 3), lambda x: ingle.ctc_loss(x, integers([1, 1], x), 4, 2)),
    "softplus": ((5,), ingle.softplus),
    "det": ((3, 3), ingle.linalg.det),
    "solve": ((3, 3), lambda x: ingle.linalg.solve(symmetric(x), x)),
    "cholesky": ((3, 3), lambda x: ingle.linalg.cholesky(symmetric(x))),
    "eigvalsh": ((3, 3), lambda x: ingle.linalg.eigvalsh(symmetric(x))),
    "svdvals": ((4, 3), ingle.linalg.svdvals),
    "qr": ((4, 3), lambda x: ingle.linalg.qr(x).Q),
    "pinv": ((4, 3), ingle.linalg.pinv),
    "spectrum": ((6,), lambda x: ingle.fft.irfft(ingle.fft.rfft(x) ** 2) + abs(ingle.fft.fft(x))),
}


@pytest.mark.parametrize("name", SECOND_ORDER)
def test_second_derivatives_match_differences_of_the_first(name):
    shape, function = SECOND_ORDER[name]
    rng = np.random.default_rng(0)
    x, direction = (ingle.asarray(rng.standard_normal(shape), device="ndarray") for _ in range(2))
    first = ingle.grad(lambda x: ingle.sin(function(x)).sum())
    second = ingle.grad(lambda x: (first(x) * direction).sum())(x).numpy()
    expected = (first(x + direction * 1e-6) - first(x - direction * 1e-6)).numpy() / 2e-6
    np.testing.assert_allclose(second, expected, atol=1e-6 * abs(expected).max())
