"""Behaviour that doesn't fit a row of the op table."""

import numpy as np
import pytest

import ingle
from ingle.backends.ndarray import NdarrayBackend
from ingle.device.records import Hardware
from ingle.device.selector import Selector

torch = pytest.importorskip("torch")
F = torch.nn.functional


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def test_same_padding_puts_the_odd_zero_last(device):
    x, weight = normal(1, 2, 5, 6), normal(3, 2, 2, 4)
    result = ingle.conv2d(*(ingle.asarray(a, device=device) for a in (x, weight)), padding=" Same")
    expected = F.conv2d(F.pad(torch.tensor(x), (1, 2, 0, 1)), torch.tensor(weight))
    np.testing.assert_allclose(result.numpy(), expected, atol=1e-5)


def test_dropout_keeps_the_mean(device):
    device.seed(0)
    kept = ingle.dropout(ingle.ones(4000, device=device), 0.75).numpy()
    assert set(kept) == {0, 4}
    assert kept.mean() == pytest.approx(1, abs=0.1)


def test_running_statistics_take_no_history(device):
    x = ingle.asarray(normal(8, 3), device=device.autodiff()).require_grad()
    mean, variance = ingle.zeros(3, device=x.device), ingle.ones(3, device=x.device)
    ingle.batch_norm(x, mean, variance, training=True, momentum=1)
    assert not mean.requires_grad and not variance.requires_grad
    np.testing.assert_allclose(variance.numpy(), normal(8, 3).var(0, ddof=1), rtol=1e-5)


def test_ctc_of_a_long_batch_with_targets_end_to_end(device):
    logits, frames, lengths = normal(120, 3, 9), [120, 77, 3], [30, 11, 5]
    targets = np.random.default_rng(1).integers(1, 9, sum(lengths), np.int32)
    theirs = torch.tensor(logits, dtype=torch.float64, requires_grad=True)
    expected = F.ctc_loss(
        theirs.log_softmax(-1), torch.tensor(targets), frames, lengths, zero_infinity=True
    )
    expected.backward()
    ours = ingle.asarray(logits, device=device.autodiff()).require_grad()
    labels = ingle.asarray(targets, device=device)
    loss = ingle.ctc_loss(ingle.log_softmax(ours), labels, frames, lengths, zero_infinity=True)
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    np.testing.assert_allclose(ours.grad(loss.backward()).numpy(), theirs.grad, atol=1e-5)


def test_istft_inverts_stft_and_marks_what_is_lost(device):
    if not device.supports_dtype(ingle.complex64):
        pytest.skip("no complex numbers")
    x, window = (
        ingle.asarray(normal(2, 3, 500), device=device),
        ingle.hann_window(64, device=device),
    )
    restored = ingle.istft(ingle.stft(x, 64, window=window), 64, window=window, length=600).numpy()
    np.testing.assert_allclose(restored[..., :500], x.numpy(), atol=1e-5)
    assert not restored[..., 528:].any()
    options = {"window": window, "center": False}
    lost = ingle.isnan(ingle.istft(ingle.stft(x, 64, **options), 64, **options)[0, 0])
    assert np.flatnonzero(lost.numpy()).tolist() == [0]


def test_a_singular_matrix_raises_numpys_error_too(device):
    with pytest.raises(np.linalg.LinAlgError):
        ingle.linalg.inv(ingle.ones((2, 2), device=device)).numpy()
    assert ingle.linalg.det(ingle.eye(2, device=device)).item() == 1


@pytest.mark.parametrize(("kind", "count"), [("cpu", 0), ("gpu", 2)])
def test_only_an_accelerator_counts_host_fallbacks(kind, count):
    class Described(NdarrayBackend):
        def hardware(self):
            return Hardware("described", kind)

    device = ingle.Device._of(Described(Selector("described", variant=kind)))
    x = ingle.eye(2, device=device)
    assert ingle.fft.rfft(ingle.linalg.inv(x)).tolist() == [[1, 1], [1, -1]]
    assert device.stats().host_fallbacks == count
