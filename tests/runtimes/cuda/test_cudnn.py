"""cuDNN's attention and convolution against flex, in float64 on the same rounded operands."""

import importlib.util

import numpy as np
import pytest

import ingle
from ingle import Device, bfloat16, float16, float32
from ingle.engine.plan_cache import PlanCache

ERRORS = {bfloat16: 2**-7, float16: 2**-10, float32: 2e-6}
"""Relative to the greatest element: two roundings for the halves."""
ATTENTION = {"cudnn_attention", "cudnn_attention_backward"}
CONVOLUTION = {f"cudnn_convolution{end}" for end in ("", "_input_gradient", "_weight_gradient")}


@pytest.fixture
def cuda(open_device, monkeypatch):
    device = open_device("cuda")
    if importlib.util.find_spec("cudnn") is None:
        pytest.skip("needs the cudnn extra")
    # So that small cases reach it, and none counts as a size that varies.
    monkeypatch.setattr("ingle.runtimes.cuda.cudnn.attention._FEWEST_POSITIONS", 16)
    monkeypatch.setattr("ingle.runtimes.cuda.cudnn.attention._FEWEST_PRODUCTS", 0)
    monkeypatch.setattr("ingle.engine.plan_cache.PlanCache._planned", PlanCache.exact)
    return device


def normal(dtype, *shapes):
    generator = np.random.default_rng(0)
    return [generator.normal(size=shape).astype(dtype.numpy) for shape in shapes]


def result_and_gradients(function, arrays, device, dtype):
    leaves = [
        ingle.asarray(x, dtype=dtype, device=device.autodiff()).require_grad() for x in arrays
    ]
    result = function(*leaves)
    (weights,) = normal(bfloat16, result.shape)
    weights = ingle.asarray(weights.astype(np.float32).round(), dtype=dtype, device=result.device)
    gradients = (result * weights).sum().backward()
    return [each.numpy() for each in (result, *(leaf.grad(gradients) for leaf in leaves))]


def check(cuda, function, dtype, *shapes):
    """Returns the names of the cuDNN routines that ran."""
    arrays = normal(dtype, *shapes)
    expected = result_and_gradients(function, arrays, Device("flex"), ingle.float64)
    found, profile = cuda.profile(lambda: result_and_gradients(function, arrays, cuda, dtype))
    for got, wanted in zip(found, expected, strict=True):
        error = ERRORS[dtype] * np.abs(wanted).max()
        np.testing.assert_allclose(got.astype(np.float64), wanted, rtol=ERRORS[dtype], atol=error)
    return {kernel.name for kernel in profile.kernels if kernel.name.startswith("cudnn")}


def packed_attention(qkv):
    q, k, v = (qkv[:, :, part].swapaxes(1, 2) for part in range(3))
    return ingle.attention(q, k, v, causal=True).swapaxes(1, 2).flatten(2)


@pytest.mark.parametrize(
    ("dtype", "q", "k", "width", "options"),
    [
        (bfloat16, (2, 3, 128, 64), (2, 3, 128, 64), 64, {"causal": True}),
        (float16, (2, 3, 50, 40), (2, 3, 77, 40), 40, {"scale": 0.1}),
        (float16, (1, 6, 33, 128), (1, 2, 150, 128), 128, {"causal": True}),
        (float16, (2, 2, 4, 90, 32), (2, 2, 1, 17, 32), 64, {}),
        (float16, (40, 8), (40, 8), 8, {"causal": True}),
    ],
)
def test_attention(cuda, dtype, q, k, width, options):
    def attend(*operands):
        return ingle.attention(*operands, **options)

    assert check(cuda, attend, dtype, q, k, (*k[:-1], width)) == ATTENTION


@pytest.mark.parametrize("size", [1e3, 1e6, 1e8])
def test_huge_scores_keep_their_gradient(cuda, size):
    """The weights are then 0 or 1, so v's gradient is a sum of the result's."""
    q, k, v = normal(bfloat16, *[(2, 2, 150, 64)] * 3)
    arrays = [(q.astype(float) * size).astype(q.dtype), k, v]
    *_, wanted = result_and_gradients(ingle.attention, arrays, Device("flex"), ingle.float64)
    (*_, found), profile = cuda.profile(
        lambda: result_and_gradients(ingle.attention, arrays, cuda, bfloat16)
    )
    assert {kernel.name for kernel in profile.kernels} >= ATTENTION
    np.testing.assert_allclose(
        found.astype(float), wanted, atol=ERRORS[bfloat16] * abs(wanted).max()
    )


def test_attention_on_a_packed_tensor(cuda):
    assert check(cuda, packed_attention, bfloat16, (2, 100, 3, 4, 64)) == ATTENTION


def test_packed_operands_and_joined_heads_are_not_copied(cuda):
    qkv = ingle.asarray(*normal(bfloat16, (2, 100, 3, 4, 64)), device=cuda)
    _, profile = cuda.profile(lambda: packed_attention(qkv), flush=True)
    assert [kernel.name for kernel in profile.kernels] == ["cudnn_attention"]


def test_attention_on_views_that_cudnn_cannot_read(cuda):
    def attend(q, k, v):
        return ingle.attention(q[..., 1:65], k.mT, ingle.flip(v, axis=2), causal=True)

    shapes = (2, 3, 128, 70), (2, 3, 64, 128), (1, 3, 128, 64)
    assert check(cuda, attend, bfloat16, *shapes) == ATTENTION


@pytest.mark.parametrize(
    ("dtype", "queries", "width", "options"),
    [
        (float32, 32, 16, {}),
        (float16, 1, 16, {}),
        (float16, 32, 12, {}),
        (float16, 48, 16, {"causal": True}),
        (float16, 32, 16, {"causal": True, "scale": -0.25}),
    ],
)
def test_other_attention_is_left_to_ingle(cuda, dtype, queries, width, options):
    def attend(*operands):
        return ingle.attention(*operands, **options)

    assert not check(cuda, attend, dtype, (2, queries, width), (2, 32, width), (2, 32, width))


def test_masked_attention_is_left_to_ingle(cuda):
    def attend(x):
        return ingle.attention(x, x, x, mask=ingle.arange(32, device=x.device) % 3 > 0)

    assert not check(cuda, attend, float16, (2, 32, 16))


@pytest.mark.parametrize("dtype", [bfloat16, float16, float32])
@pytest.mark.parametrize(
    ("name", "x", "weight", "options"),
    [
        ("conv2d", (2, 3, 20, 18), (16, 3, 7, 7), {"stride": 2, "padding": 3}),
        ("conv2d", (2, 4, 21, 30), (5, 4, 2, 9), {"stride": (1, 3), "dilation": (3, 2)}),
        ("conv2d", (2, 32, 9, 9), (64, 32, 3, 3), {"padding": 1}),
        ("conv2d", (2, 64, 8, 8), (32, 64, 1, 1), {"stride": 2}),
        ("conv2d", (1, 6, 11, 12), (9, 2, 2, 3), {"dilation": (3, 2), "groups": 3}),
        ("conv2d", (2, 16, 10, 10), (16, 1, 3, 3), {"padding": (1, 4), "groups": 16}),
        ("conv1d", (3, 5, 40), (7, 5, 4), {"stride": 3, "padding": 2}),
        ("conv3d", (2, 8, 5, 6, 7), (8, 8, 3, 2, 3), {"stride": (1, 2, 3), "padding": 1}),
        ("conv_transpose2d", (2, 8, 5, 6), (8, 4, 3, 3), {"stride": 2, "output_padding": 1}),
    ],
)
def test_convolution(cuda, dtype, name, x, weight, options):
    def convolve(x, weight):
        return getattr(ingle, name)(x, weight, **options)

    assert check(cuda, convolve, dtype, x, weight) == CONVOLUTION


def test_a_chain_of_convolutions_stays_channels_last(cuda):
    arrays = normal(bfloat16, (2, 8, 8, 16), (16, 3, 3, 16))
    x, weight = (ingle.moveaxis(ingle.asarray(each, device=cuda), 3, 1) for each in arrays)
    _, profile = cuda.profile(lambda: ingle.conv2d(ingle.conv2d(x, weight), weight), flush=True)
    assert [kernel.name for kernel in profile.kernels] == ["cudnn_convolution"] * 2


def test_float32_convolution_keeps_every_bit(cuda):
    x = ingle.full((8, 64, 32, 32), 4097.0, device=cuda)
    identity = ingle.eye(64, device=cuda)[:, :, None, None]
    assert (ingle.conv2d(x, identity).numpy() == 4097).all()


def test_a_nan_stays_within_its_windows(cuda):
    x, weight = normal(float32, (8, 64, 32, 32), (64, 64, 3, 3))
    x[0, 0, 10, 10] = np.nan
    result = ingle.conv2d(*(ingle.asarray(each, device=cuda) for each in (x, weight)), padding=1)
    assert np.isnan(result.numpy()).sum() == 64 * 3 * 3


def test_a_nan_stays_within_the_windows_of_an_image(cuda):
    x, weight = normal(bfloat16, (2, 3, 32, 32), (8, 3, 7, 7))
    x[0, 0, 10, 10] = np.nan
    operands = (ingle.asarray(each, device=cuda) for each in (x, weight))
    assert ingle.isnan(ingle.conv2d(*operands, stride=2, padding=3)).sum().item() == 8 * 3 * 3


def test_tf32_is_used_on_request(cuda, run_python):
    program = """
        import ingle

        ingle.Device.default().configure(matmul_precision="tf32")
        x = ingle.full((8, 64, 32, 32), 4097.0)
        print(ingle.conv2d(x, ingle.eye(64)[:, :, None, None]).max().item())
    """
    assert run_python(program, INGLE_DEVICE="cuda") == "4096.0"


def test_plans_serve_a_second_process_and_torch_is_never_imported(cuda, run_python, tmp_path):
    program = """
        import sys
        import ingle

        def loss(x):
            mixed = ingle.attention(x, x, x, causal=True)
            return ingle.conv2d(mixed, x[:, :, :3, :3]).astype(ingle.float32).max()

        x = ingle.sin(ingle.arange(2.0**21)).reshape(8, 4, 1024, 64).astype(ingle.bfloat16)
        value, gradient = ingle.value_and_grad(loss)(x)
        print(value.item(), gradient.argmax().item(), "torch" in sys.modules)
        print(x.device.stats().kernels_compiled)
    """
    first, second = (
        run_python(program, INGLE_DEVICE="cuda", INGLE_CACHE_DIR=str(tmp_path)).splitlines()
        for _ in range(2)
    )
    assert first[0] == second[0] and first[0].endswith("False")
    assert second[1] == "0"


def test_recorded_launches_replay(cuda):
    def step(qkv, weight):
        return ingle.conv1d(packed_attention(qkv), weight)

    jitted = ingle.jit(step)
    qkv, weight = normal(bfloat16, (4, 2, 100, 3, 4, 64), (8, 100, 3))
    for each in qkv:
        operands = [ingle.asarray(array, device=cuda) for array in (each, weight)]
        np.testing.assert_array_equal(jitted(*operands).numpy(), step(*operands).numpy())
