"""The templates of matrix products, with floats and packed weights, round their tiles' edges."""

import os

import numpy as np
import pytest

import ingle
from ingle import Device, QuantScheme

SCHEMES = {
    "q8s": QuantScheme("q8s", 32),
    "Q4_0": QuantScheme("q4f", 32, "float16"),
    "Q4_K": QuantScheme("q4a", 32, "float16", super_block=256),
    "Q3_K": QuantScheme("q3f", 16, "float16", super_block=256),
    "Q6_K": QuantScheme("q6f", 16, "float16", super_block=256),
    "Q5_1": QuantScheme("q5a", 32, "bfloat16"),
    "q4n": QuantScheme("q4n", 128),
    "NVFP4": QuantScheme("e2m1", 16, "e4m3", global_scale=True),
    "MXFP8": QuantScheme("e4m3", 32, "e8m0"),
    "one scale": QuantScheme("q4s"),
    "tiny blocks": QuantScheme("q2a", (5, 4)),
    "a scale for each input": QuantScheme("e5m2", (35, 1)),
}


def floats(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def quantized(scheme, *shape, dtype="float32"):
    return ingle.asarray(floats(*shape), device=Device.flex()).astype(dtype).quantize(scheme)


def both_ways(few, many, g, weight):
    return ingle.linear(few, weight), ingle.linear(many, weight), g @ weight


@pytest.mark.parametrize("name", SCHEMES)
def test_each_scheme_is_read_packed(name, simd, host, agrees):
    if simd != host and list(SCHEMES).index(name) % 3 and "INGLE_TEST_EXHAUSTIVE" not in os.environ:
        pytest.skip("in make test-exhaustive")
    weight = quantized(SCHEMES[name], 35, 512)
    names = agrees(simd, both_ways, floats(7, 512), floats(2, 23, 512), floats(9, 35), weight)
    assert names == ["packed_matmul"] * 3


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_it_multiplies_by_exactly_the_dequantized_weights(dtype, host):
    weight = quantized(SCHEMES["Q4_K"], 19, 256, dtype=dtype)
    identity = ingle.eye(256, dtype=dtype, device=host)
    for rows in (256, 3):
        found = ingle.linear(identity[:rows], weight.to_device(host))
        assert (
            found.astype("float32").tolist()
            == weight.dequantize().mT[:rows].astype("float32").tolist()
        )


@pytest.mark.parametrize(
    ("scheme", "length"),
    [(QuantScheme("q8s"), 131), (QuantScheme("q4s", 16), 4144), (QuantScheme("q4s", 7), 133)],
)
def test_odd_and_long_rows(scheme, length, simd, agrees):
    weight = quantized(scheme, 17, length)
    agrees(simd, both_ways, floats(1, length), floats(290, length), floats(5, 17), weight)


@pytest.mark.parametrize("wrap", [ingle.jit, lambda function: function])
def test_a_layer_at_changing_lengths(wrap, host):
    weight, bias = quantized(SCHEMES["q8s"], 700, 128), floats(700)
    on_host = weight.to_device(host), ingle.asarray(bias, device=host)
    layer = wrap(lambda x: ingle.relu(ingle.linear(x, *on_host)))
    for length in (60, 60, 60, 60, 61, 97, 300, 40, 8, 1):
        x = floats(1, length, 128)
        wanted = np.maximum(x @ weight.numpy().T + bias, 0)
        np.testing.assert_allclose(layer(ingle.asarray(x, device=host)).numpy(), wanted, 1e-4, 1e-4)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((279, 97), (97, 63)),
        ((565, 95), (95, 129)),
        ((11, 1001), (1001, 127)),
        ((3, 1, 49, 96), (2, 96, 64)),
        ((2048, 20), (20, 512)),
    ],
)
def test_floats_in_each_layout(left, right, host, agrees):
    def run(x, y, x_columns, y_columns):
        return x @ y, x @ y_columns.mT, x_columns.mT @ y, x[..., 1:, 1:] @ y[..., 1:, 1:]

    arrays = floats(*left), floats(*right)
    agrees(host, run, *arrays, *(np.ascontiguousarray(x.swapaxes(-1, -2)) for x in arrays))


def test_a_layer_and_its_gradients_with_epilogues(host, agrees):
    def loss(x, first, second, bias):
        hidden = ingle.relu(ingle.linear(x, first, bias))
        return ((ingle.linear(hidden, second) + x) ** 2).sum()

    operands = floats(3, 171, 128), floats(192, 128), floats(128, 192), floats(192)
    names = agrees(host, ingle.grad(loss, (0, 1, 2, 3)), *operands)
    assert "matmul_add_maximum" in names or not host._backend.runtime.target.mask_registers
