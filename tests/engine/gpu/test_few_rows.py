"""The GPU kernel for few rows times a weight, at sizes round its tiles' edges."""

import numpy as np
import pytest

import ingle
from ingle import QuantScheme, nn
from ingle.engine.gpu import few_rows
from tests.simulated_gpu import kernels_of, simulated

# A scheme, the tokens, and the weight's shape.
CASES = {
    "floats": (None, 3, (19, 264)),
    "q4s": (QuantScheme("q4s", 32, "float16"), 1, (33, 1056)),
    "q8s": (QuantScheme("q8s", 32), 17, (47, 96)),
    "q4 by row": (QuantScheme("q4f", (1, 192)), 3, (16, 192)),
    "q8 in one block": (QuantScheme("q8s"), 2, (5, 48)),
    "q2 in squares": (QuantScheme("q2f", (4, 32), "bfloat16"), 5, (20, 128)),
    "q3": (QuantScheme("q3f", 16, "float16", super_block=256), 2, (9, 512)),
    "q5a": (QuantScheme("q5a", 32, "float16"), 9, (17, 160)),
    "q6": (QuantScheme("q6f", 16, "float16", super_block=256), 1, (18, 256)),
    "q4a": (QuantScheme("q4a", 32, "float16", super_block=256), 33, (31, 768)),
    "q4n": (QuantScheme("q4n", 32), 4, (8, 64)),
    "e2m1": (QuantScheme("e2m1", 16, "e4m3", global_scale=True), 8, (15, 96)),
    "e4m3": (QuantScheme("e4m3", 8, "e8m0"), 1, (3, 32)),
}


def check(device, dtype, case, tokens=None):
    scheme, usual, shape = CASES[case]
    tokens = tokens or usual
    rng = np.random.default_rng(0)
    x, *weights = (
        ingle.asarray(rng.standard_normal(each), dtype=dtype, device=device)
        for each in ((tokens, shape[1]), shape, (2 * shape[0], shape[1]))
    )
    weights = [each.quantize(scheme) if scheme else each for each in weights]
    exact = [(each.dequantize() if scheme else each).numpy().astype(float) for each in weights]
    products = []
    names = kernels_of(device, lambda: products.extend(ingle.linear(x, each) for each in weights))
    for product, weight in zip(products, exact, strict=True):
        wanted = x.numpy().astype(float) @ weight.T
        limit = 4 * ingle.finfo(dtype).eps * np.abs(wanted).max()
        np.testing.assert_allclose(product.numpy().astype(float), wanted, atol=limit, rtol=0)
    return names


def token_counts(case):
    """Its own, and one that takes the other way: with one or two, blocks are scaled late."""
    usual = CASES[case][1]
    return usual, 3 if usual <= 2 else 1 + usual % 2


@pytest.mark.parametrize("case", list(CASES)[1:])
def test_on_simulated_tensor_cores(case):
    for tokens in token_counts(case):
        assert check(simulated("warp"), ingle.bfloat16, case, tokens) == ["packed_matmul"]


@pytest.mark.parametrize("dtype", [ingle.float32, ingle.bfloat16], ids=str)
@pytest.mark.parametrize("units", ["", "warp"])
def test_large_layers_that_share_an_input_are_one_launch(monkeypatch, units, dtype):
    monkeypatch.setattr(few_rows, "_FEWEST_WEIGHTS", 0)
    assert check(simulated(units), dtype, "floats") == ["linear"]


@pytest.mark.parametrize("dtype", [ingle.float32, ingle.float16, ingle.bfloat16], ids=str)
@pytest.mark.parametrize("case", CASES)
def test_on_a_gpu(monkeypatch, device, case, dtype):
    monkeypatch.setattr(few_rows, "_FEWEST_WEIGHTS", 0)
    is_quick = case in ("q4s", "q6") and dtype is ingle.float32 and str(device).startswith("wgpu")
    if not (is_quick or device.dtype_usage(ingle.float16).accelerated):
        pytest.skip("the simulated GPU has the same test")
    for tokens in token_counts(case)[: 1 + dtype.is_half]:
        check(device, dtype, case, tokens)


def check_gated_layer(device, tokens):
    def run(device):
        device.seed(0)
        layer = nn.SwiGLU(64, 96, device=device).quantize(QuantScheme("q4s", 32))
        x, found = ingle.random.normal((tokens, 64), device=device), []
        device.sync()
        return kernels_of(device, lambda: found.append(x + layer(x) * 0.5)), found[0].numpy()

    (names, found), (_, wanted) = map(run, (device, ingle.Device.ndarray()))
    np.testing.assert_allclose(found, wanted, atol=1e-5)
    return names


@pytest.mark.parametrize("tokens", [1, 5])
def test_a_gate_and_a_residual_go_into_the_stores(tokens):
    assert check_gated_layer(simulated(""), tokens) == ["packed_matmul"] * 2


def test_a_gated_layer(gpu):
    check_gated_layer(gpu, 3)
