"""What the op table can't reach: blocks of queries, memory, and dropout."""

import tracemalloc

import numpy as np
import pytest

import ingle
from ingle.functions.neural import attention_blocks as module
from ingle.ir.op import OPS, Spec

torch = pytest.importorskip("torch")


def calls(name, *shapes, **attrs):
    op = OPS[name]
    graph = op.expand(op.call(*(Spec(shape, ingle.float32) for shape in shapes), **attrs))
    return [node.call for node in graph.nodes]


@pytest.mark.parametrize(
    ("queries", "keys", "causal", "mask_shape"),
    [(11, 13, True, None), (13, 7, True, (7,)), (11, 14, False, (4, 11, 14))],
)
def test_blocks_of_queries_match_pytorch(device, monkeypatch, queries, keys, causal, mask_shape):
    monkeypatch.setattr(module, "SCORES_PER_BLOCK", 1)
    monkeypatch.setattr(module, "QUERIES_PER_BLOCK", 4)
    rng = np.random.default_rng(0)
    shapes = [(4, queries, 3), (2, keys, 3), (2, keys, 5), (4, queries, 5)]
    *arrays, weights = (rng.standard_normal(shape, np.float32) for shape in shapes)
    mask = mask_shape and rng.random(mask_shape) < 0.6
    visible = np.tri(queries, keys, keys - queries if causal else keys, dtype=bool)

    theirs = [torch.tensor(each, requires_grad=True) for each in arrays]
    their_mask = torch.tensor(visible if mask is None else visible & mask)
    expected = torch.nn.functional.scaled_dot_product_attention(
        *theirs, their_mask, enable_gqa=True
    )
    expected.backward(torch.tensor(weights))

    ours = [ingle.asarray(each, device=device.autodiff()).require_grad() for each in arrays]
    our_mask = None if mask is None else ingle.asarray(mask, device=device)
    result = ingle.attention(*ours, mask=our_mask, causal=causal)
    grads = (result * weights).backward()
    np.testing.assert_allclose(result.numpy(), expected.detach(), atol=1e-5)
    for our, their in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(our.grad(grads).numpy(), their.grad, atol=1e-5)


def test_a_long_sequence_never_holds_its_scores_whole():
    length = 12288
    q = ingle.ones((length, 4), device=ingle.Device.flex().autodiff()).require_grad()
    tracemalloc.start()
    try:
        gradient = q.grad(ingle.attention(q, q, q, causal=True).backward())
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 * length**2  # Without blocks, several tensors of this size live at once.
    assert gradient.sum().item() == pytest.approx(4 * length, rel=1e-4)


def test_causal_blocks_skip_the_keys_they_cannot_see():
    def scores(causal):
        found = calls("attention", *[(8, 8192, 4)] * 3, causal=causal, scale=1.0)
        return [call.output.size for call in found if call.op.name == "matmul"][::2]

    assert max(scores(True)) <= module.SCORES_PER_BLOCK
    assert sum(scores(True)) < 0.55 * sum(scores(False))


def test_a_small_case_is_one_block_both_ways():
    shape = (8, 4, 128, 64)
    forward = calls("attention", *[shape] * 3, causal=True, scale=1.0)
    backward = calls("attention_backward", *[shape] * 5, (8, 4, 128, 1), causal=True, scale=1.0)
    for found, products in ((forward, 2), (backward, 5)):
        names = [call.op.name for call in found]
        assert names.count("matmul") == products
        assert not {"slice", "set_slice", "concat"} & set(names)


def test_a_huge_float_mask_keeps_the_gradient_right(device):
    v = ingle.ones((4, 2), device=device.autodiff()).require_grad()
    zeros = ingle.zeros((4, 2), device=device)
    result = ingle.attention(zeros, zeros, v, mask=ingle.full((4, 4), -1e30, device=device))
    assert v.grad(result.backward()).tolist() == [[1, 1]] * 4


def test_half_scores_do_not_overflow(device):
    if not device.supports_dtype(ingle.float16):
        pytest.skip("no float16")
    x = ingle.full((2, 64), 100, dtype=ingle.float16, device=device)
    assert ingle.attention(x, x, x).tolist() == [[100] * 64] * 2


def test_no_keys_give_zeros(device):
    q = ingle.ones((2, 3), device=device.autodiff()).require_grad()
    result = ingle.attention(
        q, ingle.ones((0, 3), device=device), ingle.ones((0, 1), device=device)
    )
    assert result.tolist() == [[0], [0]]
    assert q.grad(result.backward()).tolist() == [[0] * 3] * 2


def test_dropout_zeroes_probabilities_and_keeps_their_mean(device):
    device.seed(0)
    zeros = ingle.zeros((64, 2), device=device)
    kept = ingle.attention(zeros, zeros, ingle.eye(64, device=device), dropout_p=0.75).numpy()
    assert set(kept.ravel()) == {0, 4 / 64}
    assert kept.sum(-1).mean() == pytest.approx(1, abs=0.1)
