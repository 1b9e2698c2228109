"""wgpu's matmul and convolution kernels, on the simulated GPU, which checks every access."""

import numpy as np
import pytest

import ingle
from ingle.engine import autotune
from ingle.runtimes.wgpu import convolution, matmul  # noqa: F401
from tests.simulated_gpu import kernels_of, simulated


@pytest.fixture
def gpu():
    return simulated("", "wgpu")


def check(gpu, function, *shapes, dtype=ingle.float32):
    rng, results = np.random.default_rng(0), []
    arrays = [rng.standard_normal(shape).astype(dtype.numpy) for shape in shapes]

    def run(device, dtype):
        operands = [
            ingle.asarray(x, dtype=dtype, device=device.autodiff()).require_grad() for x in arrays
        ]
        out = function(*operands)
        gradients = (out * out.detach()).backward()
        results.append(
            [x.numpy().astype(float) for x in (out, *(x.grad(gradients) for x in operands))]
        )

    names = kernels_of(gpu, lambda: run(gpu, dtype))
    run(ingle.Device.ndarray(), ingle.float64)
    for found, wanted in zip(*results, strict=True):
        limit = 8 * ingle.finfo(dtype).eps * np.abs(wanted).max()
        np.testing.assert_allclose(found, wanted, atol=limit, rtol=0)
    return names


@pytest.mark.parametrize("dtype", [ingle.float32, ingle.float16], ids=str)
@pytest.mark.parametrize(
    "sizes", [(65, 17, 63), (132, 32, 260), (5, 600, 300), (16, 20, 128), (7, 9, 5)], ids=str
)
def test_matmul(gpu, sizes, dtype):
    rows, inner, columns = sizes
    check(gpu, lambda x, y: x @ y.mT, (rows, inner), (columns, inner), dtype=dtype)


@pytest.mark.parametrize("inner", [12, 600])
def test_a_bias_and_an_activation_go_into_the_stores(gpu, inner):
    x, weight = np.ones((130, inner), np.float32), np.ones((inner, 256), np.float32)
    bias, found = np.arange(256, dtype=np.float32), []
    operands = [ingle.asarray(each, device=gpu) for each in (x, weight, bias)]
    names = kernels_of(
        gpu, lambda: found.append(ingle.relu(operands[0] @ operands[1] * -1 + operands[2]))
    )
    assert names == ["matmul"]
    np.testing.assert_array_equal(found[0].numpy(), np.maximum(bias - x @ weight, 0))


@pytest.mark.parametrize(
    ("function", "x", "weight", "options"),
    [
        (ingle.conv2d, (2, 5, 13, 11), (17, 5, 3, 2), {"padding": (1, 2), "dilation": (1, 2)}),
        (ingle.conv2d, (3, 8, 9, 17), (40, 4, 3, 3), {"padding": 1, "groups": 2}),
        (ingle.conv1d, (2, 6, 300), (8, 6, 5), {"stride": 2, "padding": 3}),
        (ingle.conv3d, (1, 4, 5, 6, 7), (6, 4, 2, 3, 1), {}),
    ],
)
def test_convolution_gathers_its_windows(gpu, function, x, weight, options):
    names = check(gpu, lambda x, weight: function(x, weight, **options), x, weight)
    assert {"convolution", "convolution_weight_gradient"} <= set(names)


def test_tuning_keeps_the_bits_and_is_done_once(gpu, monkeypatch, tmp_path):
    monkeypatch.setenv("INGLE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(matmul, "_FEWEST_PRODUCTS_TO_TUNE", 0)
    monkeypatch.setattr(autotune, "_WORK_BEFORE", 4 * 70 * 70 * 19)
    tuned, fastest = [], autotune.Autotuner._fastest
    monkeypatch.setattr(
        autotune.Autotuner, "_fastest", lambda *given: tuned.append(fastest(*given)) or 2
    )
    x = ingle.asarray(np.random.default_rng(0).standard_normal((70, 19), np.float32), device=gpu)
    for rows in (70, 69):  # Each is as a new process would be.
        gpu._backend.kernels.autotuner = autotune.Autotuner(gpu._backend.runtime)
        first, *later = ((x[:rows] @ x.mT).numpy() for _ in range(7))
        assert all(np.array_equal(first, each) for each in later)
    assert len(tuned) == 1
