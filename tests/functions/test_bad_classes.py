"""The error for a class or a length that is out of range names it as it was given."""

import pytest

import ingle

LOSSES = {
    "cross_entropy": ingle.cross_entropy,
    "smoothed": lambda x, y: ingle.cross_entropy(x, y, label_smoothing=0.1),
    "weighted": lambda x, y: ingle.cross_entropy(x, y, x[0] + 1),
    "nll_loss": ingle.nll_loss,
    "ctc_loss": lambda x, y: ingle.ctc_loss(x, y, 2, 2),
}


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
@pytest.mark.parametrize("target", [-1, -3, -7, 3])
def test_a_class_out_of_range(device, loss, target):
    logits, targets = ingle.zeros((2, 3), device=device), ingle.asarray([1, target], device=device)
    with pytest.raises(ingle.IndexingError, match=f"index {target} is out of range .* size 3"):
        loss(logits, targets).item()


def test_a_negative_class_in_a_replay(device):
    loss, logits = ingle.jit(ingle.cross_entropy), ingle.zeros((2, 3), device=device)
    for _ in range(3):
        loss(logits, ingle.asarray([0, 1], device=device)).item()
    with pytest.raises(ingle.IndexingError, match="index -1 is"):
        loss(logits, ingle.asarray([0, -1], device=device)).item()


def test_a_negative_length(device):
    logits, targets = ingle.zeros((2, 3), device=device), ingle.asarray([1], device=device)
    with pytest.raises(ingle.IndexingError, match="index -1 is"):
        ingle.ctc_loss(logits, targets, ingle.asarray([-1], device=device), 1).item()


def test_a_wide_label_does_not_wrap_into_range(device):
    if not device.supports_dtype("int64"):
        pytest.skip(f"{device} lacks int64")
    labels = ingle.asarray([2**32 + 1], dtype="int64", device=device)
    with pytest.raises(ingle.IndexingError):
        ingle.ctc_loss(ingle.zeros((2, 3), device=device), labels, 2, 1).item()
