"""How many kernels a program takes, and that fusing doesn't change its results."""

import numpy as np
import pytest

import ingle
from ingle import optim


def normal(device, *shape):
    array = np.random.default_rng(shape).standard_normal(shape, np.float32)
    return ingle.asarray(array, device=device)


def launches(device, function, *arguments):
    device.sync()
    before = device.stats().kernels_launched
    result = function(*arguments)
    device.sync()
    return result, device.stats().kernels_launched - before


def gelu(x, w, b):
    y = x * w + b
    return 0.5 * y * (1 + ingle.tanh(0.7978845608 * (y + 0.044715 * y * y * y)))


def norm(x, w, b):
    centred = x - ingle.mean(x, axis=-1, keepdims=True)
    variance = ingle.mean(centred * centred, axis=-1, keepdims=True)
    return centred / ingle.sqrt(variance + 1e-5) * w + b


def stencil(u, w, b):
    centre = u[1:-1, 1:-1]
    return centre + 0.1 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * centre)


ONE_KERNEL = {
    "gelu": gelu,
    "norm": norm,
    "stencil": stencil,
    "softmax": lambda x, w, b: ingle.softmax(x * w, axis=-1),
    "log_softmax": lambda x, w, b: ingle.log_softmax(x + b, axis=-1),
    "layer_norm": lambda x, w, b: ingle.layer_norm(x, w, w),
    "rms_norm": lambda x, w, b: ingle.rms_norm(x, w),
    "standardize": lambda x, w, b: (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True),
    "normalize": lambda x, w, b: ingle.normalize(x * w),
    "cosine": lambda x, w, b: (x * w).sum(axis=-1) / ingle.sqrt((x * x).sum(axis=-1)),
    "transposed": lambda x, w, b: x.T * 2 + 1,
    "layout chain": lambda x, w, b: (x + 1).T.reshape(-1)[::-3] * 2,
    "concat": lambda x, w, b: ingle.concat([x * 2, -x], axis=1) + 1,
    "pad": lambda x, w, b: ingle.pad(x * w, 2) + 1,
    "windows": lambda x, w, b: ingle.unfold(x, 4, 2).max(axis=-1) + 1,
    "gather": lambda x, w, b: ingle.take(x, (w > 0).astype(ingle.int32), axis=0) * b,
}


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_a_program_is_one_kernel(cube, name):
    def run(device):
        operands = normal(device, 48, 200), normal(device, 200), normal(device, 1, 200)
        return launches(device, ONE_KERNEL[name], *operands)

    result, count = run(cube)
    assert count == 1
    np.testing.assert_allclose(result.numpy(), run(ingle.Device.ndarray())[0].numpy(), 1e-5, 1e-5)


@pytest.mark.parametrize("columns", [2, 7, 15, 16, 17, 35])
def test_the_last_part_of_a_row_leaves_its_neighbours_alone(cube, columns):
    x, w = normal(cube, 9, columns), normal(cube, columns)
    grown = np.exp(x.numpy() * w.numpy())
    for axis in (0, 1):
        wanted = grown / grown.sum(axis, keepdims=True)
        np.testing.assert_allclose(ingle.softmax(x * w, axis=axis).numpy(), wanted, 1e-5)
    framed = ingle.zeros((40, columns + 2), device=cube)
    cube.flush()
    framed[:9, 1:-1] = ingle.exp(x * w)
    np.testing.assert_allclose(framed.numpy(), np.pad(grown, ((0, 31), (1, 1))), 1e-5)


def test_layout_ops_launch_nothing(cube):
    x = normal(cube, 6, 8)
    assert launches(cube, lambda: ingle.unfold(x.reshape(2, 3, 8).mT[:, ::-2], 2))[1] == 0


def test_work_that_nobody_holds_is_dropped(cube):
    x = normal(cube, 6, 8)
    assert launches(cube, lambda: (x @ x.T + 1).shape)[1] == 0


def test_cross_entropy_is_a_pass_over_the_rows_and_a_mean(cube):
    logits, labels = normal(cube, 48, 200), ingle.asarray(np.arange(48, dtype="i4"), device=cube)
    assert launches(cube, ingle.cross_entropy, logits, labels)[1] <= 2


def test_an_adamw_update_is_a_kernel_for_each_parameter(cube):
    parameters = [normal(cube.autodiff(), 20, size).require_grad() for size in (30, 31, 32)]
    optimizer = optim.AdamW(parameters)
    for _ in range(2):
        grads = sum((each * each).sum() for each in parameters).backward()
        assert launches(cube, optimizer.step, grads)[1] == len(parameters)


@pytest.mark.parametrize("shape", [(16385, 40), (127, 131, 33)])
def test_an_update_by_row_totals_happens_once_in_place(cube, shape):
    terms = ingle.ones(shape, device=cube)
    totals = ingle.zeros(shape[:-1], device=cube)
    for _ in range(20):
        cube.flush()
        totals += terms.sum(-1)
    assert set(totals.numpy().flat) == {20 * shape[-1]}


def test_reshapes_of_a_transposed_value_share_one_copy(cube):
    def products(x, w):
        heads = (x + 1).permute_dims(1, 0, 2)
        return heads.reshape(24, 16) @ w, w @ heads.reshape(24, 16).mT

    assert launches(cube, products, normal(cube, 4, 6, 16), normal(cube, 16, 16))[1] == 3


def test_a_jitted_product_is_not_copied_to_reshape_it(cube):
    w = normal(cube, 16, 16)
    project = ingle.jit(lambda x: (x @ w @ w @ w @ w, x @ w))
    x = normal(cube, 3, 5, 16)
    for _ in range(3):
        (deep, shallow), count = launches(cube, project, x)
    assert count == 5 and deep.shape == shallow.shape == x.shape
    np.testing.assert_allclose(shallow.numpy(), x.numpy() @ w.numpy(), 1e-4, 1e-4)


def test_long_sums_of_one_pass_share_their_later_stages(cube):
    x = normal(cube, 4096, 64)
    one = launches(cube, lambda: x.sum(0))[1]
    (total, squares), both = launches(cube, lambda: (x.sum(0), (x * x).sum(0)))
    assert 1 < one == both
    np.testing.assert_allclose(total.numpy(), x.numpy().sum(0), 1e-3, 1e-3)
    np.testing.assert_allclose(squares.numpy(), np.square(x.numpy()).sum(0), 1e-4)
