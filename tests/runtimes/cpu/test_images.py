"""The templates of convolution and pooling, round the edges of their tiles."""

import os
import random

import numpy as np
import pytest

import ingle

ROUNDS = 10 if os.environ.get("INGLE_TEST_EXHAUSTIVE") else 1


def floats(*shape, dtype="float32"):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def with_gradients(function, is_channels_last=False):
    def run(x, *others):
        if is_channels_last:
            moved = np.ascontiguousarray(np.moveaxis(x.numpy(), 1, -1))
            x = ingle.moveaxis(ingle.asarray(moved, device=x.device), -1, 1)
        y = function(x, *others)
        g = ingle.asarray(floats(*y.shape), device=y.device).astype(y.dtype)
        every = tuple(range(1 + len(others)))
        return y, *ingle.grad(lambda *xs: (function(*xs) * g).sum(), every)(x, *others)

    return run


def convolution(rank, *settings):
    return lambda x, weight: getattr(ingle, f"conv{rank}d")(x, weight, None, *settings)


def draw_window(rng, rank):
    """The extents, the window's size, and its stride, padding and dilation."""
    size, stride, gap = (
        [rng.choice(each) for _ in range(rank)] for each in ((1, 2, 3, 4), (1, 1, 2, 3), (1, 1, 2))
    )
    room = {1: 600, 2: 14, 3: 4}[rank]
    extents = [d * (k - 1) + rng.randint(1, room) for k, d in zip(size, gap, strict=True)]
    return extents, size, stride, [rng.randint(0, k) for k in size], gap


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_convolution_and_its_gradients(seed, simd, agrees):
    rng = random.Random(seed)
    for case in range(12):
        rank, groups = case % 3 + 1, rng.choice((1, 1, 3))
        extents, size, *settings = draw_window(rng, rank)
        inputs, outputs = (rng.choice((2, 15, 16, 61, 64, 65)) for _ in "io")
        x, weight = (
            floats(rng.choice((1, 3)), groups * inputs, *extents),
            floats(groups * outputs, inputs, *size),
        )
        run = with_gradients(convolution(rank, *settings, groups), case % 2)
        assert {"convolution", "convolution_weight_gradient"} < set(agrees(simd, run, x, weight))


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_depthwise_convolution_and_its_gradients(seed, simd, agrees):
    rng = random.Random(seed)
    for case in range(6):
        rank, channels = (2, 1, 2, 2, 3, 2)[case], rng.choice((61, 64, 127))
        extents, size, *settings = draw_window(rng, rank)
        x, weight = floats(rng.choice((1, 5)), channels, *extents), floats(channels, 1, *size)
        run = with_gradients(convolution(rank, *settings, channels), case % 2)
        assert "convolution_input_gradient" in agrees(simd, run, x, weight)


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize("kind", ["max", "avg"])
def test_pooling_and_its_gradient(kind, seed, simd, agrees):
    rng = random.Random(seed)
    for case in range(6):
        rank = (2, 1, 2, 2, 3, 2)[case]
        extents, size, stride, padding, gap = draw_window(rng, rank)
        padding = [min(pad, k // 2) for pad, k in zip(padding, size, strict=True)]
        settings = size, stride, padding, *[gap] * (kind == "max"), case > 2
        pool = getattr(ingle, f"{kind}_pool{rank}d")
        x = floats(2, rng.choice((61, 64, 127)), *extents).round()  # So that there are ties.
        x.flat[::97], x.flat[::89] = (np.nan, -np.inf) if kind == "max" else (0, 0)
        run = with_gradients(lambda x, pool=pool, settings=settings: pool(x, *settings), case % 2)
        assert any(name.endswith("_backward") for name in agrees(simd, run, x))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-13), ("bfloat16", 2e-2)])
def test_other_dtypes(dtype, tolerance, host, agrees):
    def network(x, dense, depthwise):
        x = ingle.conv_transpose2d(x, dense, None, 2, 1, 1)
        return ingle.avg_pool2d(ingle.conv2d(x, depthwise, groups=7), 2)

    def run(*operands):
        return with_gradients(network)(*(each.astype(dtype) for each in operands))

    agrees(
        host, run, floats(2, 5, 9, 8), floats(5, 7, 3, 3), floats(7, 1, 3, 3), tolerance=tolerance
    )


def test_views_as_operands(host, agrees):
    def run(x, weight):
        views = (
            x[:, ::2, 1:],
            ingle.flip(x, axis=-1)[:, :4],
            x[:, 4:].mT,
            ingle.broadcast_to(x[:1, :4], (2, 4, 9, 9)),
        )
        results = [ingle.conv2d(view, weight.mT, padding=1) for view in views]
        return *results, *(ingle.max_pool2d(view, 2) for view in (*views, x[0]))

    agrees(host, run, floats(2, 8, 9, 9), floats(5, 4, 3, 3))


def test_what_follows_a_convolution_is_in_its_stores(host, agrees):
    def block(x, weight, depthwise, bias):
        normed = ingle.batch_norm(ingle.conv2d(x, weight, padding=1), bias, bias * bias + 1)
        y = ingle.relu(normed)
        return ingle.silu(ingle.conv2d(y, depthwise, bias, padding=1, groups=37) + y * 1)

    operands = floats(2, 3, 25, 24), floats(37, 3, 3, 3), floats(37, 1, 3, 3), floats(37)
    names = agrees(host, block, *operands)
    assert "convolution_subtract_multiply_maximum" in names
    assert names[-1].startswith("convolution_add")


def test_an_epilogue_changes_no_bit(host):
    def finish(y, bias):
        return ingle.where(y > bias.sum(), ingle.gelu(y * 0.1 + bias[:, None]), y).astype("float16")

    x, weight, bias = (
        ingle.asarray(floats(*s), device=host) for s in ((3, 6, 400), (40, 3, 3), (40,))
    )
    fused, profile = host.profile(
        lambda: finish(ingle.conv1d(x, weight, groups=2), bias), flush=True
    )
    assert profile.kernels[-1].name.startswith("convolution_")
    y = ingle.conv1d(x, weight, groups=2)
    host.sync()
    np.testing.assert_array_equal(fused.numpy(), finish(y, bias).numpy())


@pytest.mark.parametrize("wrap", [ingle.jit, lambda function: function])
def test_replays_and_changing_sizes(wrap, host, open_device):
    def step(x, weight):
        def loss(x, weight):
            return ingle.max_pool2d(ingle.relu(ingle.conv2d(x, weight, None, 2, 1)), 2).sum()

        return ingle.grad(loss, (0, 1))(x, weight)

    run = wrap(step)
    for batch, side in [(4, 30)] * 4 + [(5, 33), (6, 29), (7, 36), (3, 41), (1, 5)]:
        arrays = floats(batch, 3, side, side), floats(64, 3, 3, 3)
        found, wanted = (
            function(*(ingle.asarray(each, device=on) for each in arrays))
            for function, on in ((run, host), (step, open_device("ndarray")))
        )
        for pair in zip(found, wanted, strict=True):
            np.testing.assert_allclose(*(each.numpy() for each in pair), 1e-4, 1e-3)
