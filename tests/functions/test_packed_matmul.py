"""Products with quantized weights, which read the packed codes."""

import numpy as np
import pytest

import ingle
from ingle import QuantScheme, ShapeError, nn

SCHEME = QuantScheme("q4a", 16, "float16")


def floats(*shape):
    return np.random.default_rng(len(shape)).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(
    ("shape", "product"),
    [
        ((2, 3, 32), ingle.linear),
        ((32,), lambda x, w: x @ w.T),
        ((32,), lambda x, w: w @ x),
        ((5, 7), lambda x, w: x @ w),
        ((5, 7), lambda x, w: ingle.linear(x, w.T)),
        ((0, 32), ingle.linear),
    ],
)
def test_it_matches_dequantizing_first_and_so_does_its_gradient(shape, product, device):
    weight = ingle.asarray(floats(7, 32), device=device).quantize(SCHEME)
    x = ingle.asarray(floats(*shape), device=device)
    found, wanted = (
        (product(x, w), ingle.grad(lambda x, w=w: (product(x, w) ** 2).sum())(x))
        for w in (weight, weight.dequantize())
    )
    for pair in zip(found, wanted, strict=True):
        np.testing.assert_allclose(*(each.numpy() for each in pair), 1e-4, 1e-4, strict=True)


@pytest.mark.parametrize("dtype", [ingle.float32, ingle.bfloat16])
def test_a_quantized_layer_is_one_op(dtype, flex, capture):
    layer = nn.Linear(32, 7, device=flex).quantize(SCHEME)
    x = ingle.ones((2, 3, 32), dtype=dtype, device=flex)
    graph = capture(lambda x: layer.to_device(x.device)(x), x)
    assert graph.ops[-2:] == ("packed_matmul", "add") and "dequantize" not in graph.ops


def test_shapes_that_do_not_align_are_named(flex):
    weight = ingle.ones((7, 32), device=flex).quantize(SCHEME)
    with pytest.raises(ShapeError, match=r"31.*32"):
        ingle.linear(ingle.ones((2, 31), device=flex), weight)
