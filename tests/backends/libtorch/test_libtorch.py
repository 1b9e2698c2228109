"""Where libtorch can't simply call PyTorch, and where it calls a fused kernel."""

import contextlib
import math

import numpy as np
import pytest

import ingle
from ingle.ir import ops
from ingle.ir.op import Spec

torch = pytest.importorskip("torch")


@pytest.fixture(params=["libtorch", "libtorch:cuda"])
def libtorch(request, open_device):
    return open_device(request.param)


def both(device, function, *arrays):
    """The results on `device`, and on the reference."""
    return [function(*[ingle.asarray(x, device=on) for x in arrays]) for on in (device, "ndarray")]


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32, np.uint64, np.int8, np.int64])
@pytest.mark.parametrize(
    "name",
    [
        "floor_divide",
        "remainder",
        "pow",
        "bitwise_right_shift",
        "bitwise_left_shift",
        "less",
        "maximum",
    ],
)
def test_integers_over_their_whole_range(libtorch, dtype, name):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    edges = np.array([low, 0, 1, 2, 3, 7, 63, 64, high // 2, high // 2 + 1, high - 1, high], dtype)
    drawn = np.random.default_rng(0).integers(low, high, 30, dtype)
    x = np.concatenate([edges, ~edges, drawn, drawn >> 5])
    ours, reference = both(libtorch, getattr(ingle, name), x[:, None], x)
    np.testing.assert_array_equal(ours.numpy(), reference.numpy(), strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["remainder", "floor_divide"])
def test_division_of_floats_far_apart(libtorch, dtype, name):
    info = np.finfo(dtype)
    sizes = np.array([info.smallest_subnormal * 3, info.tiny * 7, 0.3, 5, info.max / 3] * 4, dtype)
    x = np.concatenate([sizes, -sizes])
    ours, reference = both(libtorch, getattr(ingle, name), x[:, None].repeat(len(x), 1), x)
    np.testing.assert_allclose(ours.numpy(), reference.numpy(), rtol=2 * info.eps)


def test_a_double_rounds_once_to_a_half(libtorch):
    x = np.array([1 + 2.0**-11 + 2.0**-40, -(1 + 3 * 2.0**-11 - 2.0**-40), 1e300, math.nan, -0.0])
    ours, reference = both(libtorch, lambda x: x.astype(ingle.float16), x)
    np.testing.assert_array_equal(ours.numpy(), reference.numpy())


def test_numbers_are_rounded_and_may_overflow(libtorch):
    x = ingle.asarray([3.0], device=libtorch)
    assert [(x * 1e300).item(), (1e300 - x).item(), (x / 1e300).item()] == [math.inf, math.inf, 0]
    assert (x.astype(ingle.float16) + 2049 - 2048).item() == 4


def test_the_gpus_integer_matmul():
    from ingle.backends.libtorch.reductions import summed_products

    x, y = torch.arange(24).reshape(2, 3, 4), torch.arange(20).reshape(4, 5)
    call = ops.matmul.call(*[Spec(tuple(each.shape), ingle.int64) for each in (x, y)])
    assert torch.equal(summed_products(call, "cpu")(x, y), x @ y)


@pytest.mark.parametrize(
    "name", ["relu", "sigmoid", "silu", "gelu", "softmax", "log_softmax", "argmax", "mean"]
)
def test_fused_kernels_agree_at_the_edges(libtorch, name):
    x = np.float32([[0, 1, edge] * 8 for edge in (math.inf, -math.inf, math.nan, 1e30, -200, 1)])
    options = {"axis": -1} if name in ("argmax", "mean") else {}
    ours, reference = both(libtorch, lambda x: getattr(ingle, name)(x, **options), x)
    np.testing.assert_allclose(ours.numpy(), reference.numpy(), rtol=1e-5, atol=1e-30)


LAYERS = {
    "normalization": lambda x: ingle.layer_norm(x, x[0, 0, 0], x[0, 0, 1]),
    "attention": lambda x: ingle.attention(x, x * 2, x.mT, causal=True),
    "convolution": lambda x: ingle.conv2d(x, x[:, :1, :3, :3], stride=2, padding=1, groups=2),
    "max_pool": lambda x: ingle.max_pool2d(x, 3, 2, 1),
    "softmax": lambda x: ingle.softmax(x, 1),
    "gelu": ingle.gelu,
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_fused_layers_and_their_gradients(libtorch, name, dtype):
    x = np.random.default_rng(0).normal(size=(2, 2, 8, 8)).astype(dtype)
    step = ingle.value_and_grad(lambda x: ingle.sin(LAYERS[name](x)).mean())
    (ours, reference), profile = libtorch.profile(lambda: both(libtorch, step, x))
    for mine, theirs in zip(ingle.read(*ours), ingle.read(*reference), strict=True):
        np.testing.assert_allclose(mine, theirs, atol=50 * np.finfo(dtype).eps * abs(theirs).max())
    if dtype is np.float32 and str(libtorch) == "libtorch":
        assert name in [kernel.name for kernel in profile.kernels]


@contextlib.contextmanager
def reduced_precision():
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    yield
    assert torch.get_float32_matmul_precision() == "medium"
    torch.set_float32_matmul_precision(before)


def test_pytorchs_switches_change_no_result(libtorch):
    x, eye = ingle.full((64, 64), 4097.0, device=libtorch), ingle.eye(64, device=libtorch)
    with reduced_precision(), torch.autocast("cuda" if "cuda" in str(libtorch) else "cpu"):
        product = x @ eye
        convolved = ingle.conv1d(x[None], eye[..., None])
    assert set(product.numpy().flat) == set(convolved.numpy().flat) == {4097}


def test_a_tensor_made_in_inference_mode_can_be_updated_later(libtorch):
    with torch.inference_mode():
        x = ingle.zeros(2, device=libtorch)
        x[0] = 1
    x[0] = 2
    assert x.tolist() == [2, 0]
