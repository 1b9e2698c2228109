"""A softmax or a norm doesn't change when the same number is added to a whole row."""

import math

import numpy as np
import pytest

import ingle

LEAST = float(np.finfo(np.float32).min)
OFFSETS = [-1e9, 1e9, LEAST]


def slope(function, values, device, dtype="float32"):
    x = ingle.asarray(values, dtype=dtype, device=device)
    return ingle.grad(lambda x: function(x).astype("float32").sum())(x).astype("float32").numpy()


@pytest.mark.parametrize("offset", OFFSETS)
@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, [-0.75, 0.25, 0.25, 0.25]), ({"label_smoothing": 0.2}, [-0.6, 0.2, 0.2, 0.2])],
)
def test_cross_entropy(device, offset, options, expected):
    def loss(x):
        return ingle.cross_entropy(x, ingle.asarray([0], device=x.device), **options)

    assert loss(ingle.full((1, 4), offset, device=device)).item() == pytest.approx(math.log(4))
    np.testing.assert_allclose(slope(loss, [[offset] * 4], device), [expected], atol=1e-6)


@pytest.mark.parametrize("offset", [*OFFSETS, -math.inf, math.inf])
def test_logsumexp(device, offset):
    np.testing.assert_allclose(slope(ingle.logsumexp, [offset] * 4, device), 0.25, rtol=1e-6)


@pytest.mark.parametrize(
    "function",
    [ingle.logsumexp, lambda x: ingle.cross_entropy(x, ingle.asarray(1, device=x.device))],
    ids=["logsumexp", "cross_entropy"],
)
def test_second_derivatives(device, function):
    found = slope(lambda x: ingle.grad(function)(x)[0], [-1e9] * 4, device)
    np.testing.assert_allclose(found, np.array([3, -1, -1, -1]) / 16, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("sign", [1, -1])
def test_attention_with_huge_equal_scores(device, dtype, causal, sign):
    if not device.supports_dtype(dtype):
        pytest.skip(f"{device} lacks {dtype}")
    q = ingle.full((1, 1, 4, 8), 2.0**14, dtype=dtype, device=device)

    def attend(v):
        return ingle.attention(q, q * sign, v, causal=causal, scale=0.5)

    seen = np.tri(4) if causal else np.ones((4, 4))
    expected = (seen / seen.sum(1, keepdims=True)).sum(0)
    found = slope(attend, np.ones(q.shape), device, dtype)[0, 0, :, 0]
    np.testing.assert_allclose(found, expected, rtol=1e-6 if dtype == "float32" else 2**-7)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_attention_of_a_size_for_vendor_kernels(device, dtype):
    if not device.supports_dtype(dtype):
        pytest.skip(f"{device} lacks {dtype}")
    q = ingle.full((1, 2, 24, 64), 16, dtype=dtype, device=device)  # Every score is 2,048.
    found = slope(lambda v: ingle.attention(q, q, v), np.ones(q.shape), device, dtype)
    np.testing.assert_allclose(found, 1, rtol=2**-7)


@pytest.mark.parametrize("padding", [-1e9, LEAST])
def test_attention_with_a_row_of_padding(device, padding):
    q = ingle.zeros((1, 1, 4, 2), device=device)
    mask = np.zeros((4, 4), np.float32)
    mask[:, 2:] = mask[3] = padding
    mask = ingle.asarray(mask, device=device)
    found = slope(lambda v: ingle.attention(q, q, v, mask=mask), np.ones(q.shape), device)
    np.testing.assert_allclose(found[0, 0, :, 0], [1.75, 1.75, 0.25, 0.25], rtol=1e-6)


def test_ctc_loss(device):
    def loss(x):
        return ingle.ctc_loss(x, ingle.asarray([[1, 2]], device=x.device), [5], [2])

    expected = slope(loss, np.zeros((5, 1, 3)), device)
    np.testing.assert_allclose(slope(loss, np.full((5, 1, 3), -1e9), device), expected, atol=1e-6)


@pytest.mark.parametrize("value", [2.5, 0.1, 1.2345e9, 3e38])
@pytest.mark.parametrize("size", [4, 999])
def test_equal_elements_have_no_spread(device, value, size):
    x = ingle.full(size, value, device=device)
    assert (x.var().item(), x.std().item()) == (0, 0)
    assert not slope(ingle.std, [value] * size, device).any()


def test_a_spread_of_a_few_roundings(device):
    values = np.random.default_rng(0).integers(0, 3, 999)
    x = ingle.asarray(1e7 + values, dtype="float32", device=device)
    assert (x.var().item(), x.std().item()) == pytest.approx((values.var(), values.std()))


def test_poisson_loss_of_large_counts(device):
    rate, count = (ingle.asarray([each], device=device) for each in (1e7 + 1000, 1e7))
    expected = 1000 - 1e7 * math.log1p(1e-4) + math.log(2e7 * math.pi) / 2
    loss = ingle.poisson_nll_loss(rate, count, log_input=False, full=True)
    assert loss.item() == pytest.approx(expected, rel=1e-4)


def test_a_bin_of_many_weights(device):
    if not device.supports_dtype("float64"):
        pytest.skip(f"{device} lacks float64")
    weights = ingle.full(20000, 0.3, device=device)
    assert ingle.bincount(weights.astype("int32"), weights).item() == pytest.approx(6000, rel=2e-7)


NORMS = {
    "layer_norm": ingle.layer_norm,
    "group_norm": lambda x: ingle.group_norm(x[None], 3)[0],
    "batch_norm": lambda x: ingle.batch_norm(x.T, None, None, training=True).T,
}


@pytest.mark.parametrize("norm", NORMS.values(), ids=NORMS)
def test_norms(device, norm):
    rng = np.random.default_rng(0)
    values = rng.integers(-3, 4, (3, 99)).astype(np.float32)
    weights = ingle.asarray(rng.standard_normal((3, 99), np.float32), device=device)
    for offset, spread in ((1e7 + 1, values), (1.2345e9, values * 0), (1.2345e30, values * 0)):
        found, expected = (norm(ingle.asarray(x, device=device)) for x in (spread + offset, spread))
        np.testing.assert_allclose(found.numpy(), expected.numpy(), atol=1e-5)
    found, expected = (slope(lambda x: norm(x) * weights, values + k, device) for k in (1e7, 0))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_logcumsumexp_of_a_long_vector():
    found = ingle.logcumsumexp(ingle.zeros(300_000, device="flex")).numpy()
    np.testing.assert_allclose(found, np.log(np.arange(1, 300_001)), rtol=2e-7)
