"""`autocast`."""

import numpy as np
import pytest

import ingle
from ingle import Device, DTypeError, nn, optim

FLEX = Device("flex").autodiff()
HALF = ingle.bfloat16


def square(dtype="float32"):
    return ingle.asarray([[0.1, 0.2], [0.3, 0.4]], dtype=dtype, device=FLEX)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x @ x,
        lambda x: x.numpy() @ x,
        lambda x: x @ x[0],
        lambda x: ingle.linear(x, x.quantize("q8s"), x[0]),
        lambda x: ingle.einsum("ij,jk", x, x),
        lambda x: ingle.conv1d(x, weight=x[..., None], bias=x[0]),
        lambda x: ingle.attention(x, x, x, mask=x),
    ],
)
def test_products_compute_in_the_half_type(function):
    with ingle.autocast(HALF):
        found = function(square())
    wanted = function(square())
    assert (found.dtype, wanted.dtype) == (HALF, ingle.float32)
    np.testing.assert_allclose(found.astype("float32").numpy(), wanted.numpy(), rtol=2e-2)


@pytest.mark.parametrize(
    "function",
    [
        ingle.exp,
        ingle.softmax,
        ingle.layer_norm,
        ingle.linalg.vector_norm,
        lambda x: x.sum(),
        lambda x: x**2,
        lambda x: 2**x,
        lambda x: ingle.mse_loss(x, x * 2),
        lambda x: ingle.cross_entropy(x, ingle.asarray([0, 1], device=FLEX)),
    ],
)
def test_delicate_functions_compute_in_float32(function):
    x = square(HALF)
    with ingle.autocast(HALF):
        found = function(x)
    assert found.dtype is ingle.float32
    assert found.tolist() == function(x.astype("float32")).tolist()


def test_the_rest_are_left_alone():
    wanted = ingle.linalg.matrix_exp(square()).tolist(), ingle.cov(square()).tolist()
    with ingle.autocast(HALF):
        assert (ingle.linalg.matrix_exp(square()).tolist(), ingle.cov(square()).tolist()) == wanted
        assert (square("float64") @ square("float64")).dtype is ingle.float64
        assert (ingle.mish(square(HALF)).dtype, square(HALF).mean().dtype) == (HALF, HALF)
        with ingle.autocast(enabled=False):
            assert (square() @ square()).dtype is ingle.float32
        updated = square(HALF)
        updated += ingle.exp(updated)
        assert updated.dtype is HALF
    with pytest.raises(DTypeError, match="bfloat16 or float16, not float32"):
        ingle.autocast("float32")


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, device=FLEX),
        lambda: nn.TransformerBlock(8, 2, 16, device=FLEX),
        lambda: nn.LSTM(8, 4, device=FLEX),
        lambda: nn.GRU(8, 4, device=FLEX),
        lambda: nn.Sequential(nn.Conv1d(3, 4, 3, device=FLEX), nn.BatchNorm1d(4, device=FLEX)),
    ],
)
def test_layers_get_float32_gradients_near_the_exact_ones(make):
    FLEX.seed(0)
    model, x = make(), ingle.random.normal((2, 3, 8), device=FLEX)
    weight = max(model.parameters(), key=lambda each: each.size)

    def gradient():
        y = model(x)
        y = y[0] if isinstance(y, tuple) else y
        return weight.grad(ingle.mse_loss(y, x[..., :1, :1].broadcast_to(y.shape)).backward())

    found, wanted = ingle.autocast(HALF)(gradient)(), gradient()
    assert found.dtype is ingle.float32
    assert 0 < ingle.linalg.vector_norm(found - wanted) < 0.05 * ingle.linalg.vector_norm(wanted)


def test_jit_follows_the_mode(device):
    if not device.supports_dtype("float16"):
        pytest.skip("it has no float16")
    model = nn.Linear(2, 2, device=device.autodiff())
    optimizer, x = optim.SGD(model.parameters()), ingle.ones((2, 2), device=device)

    @ingle.jit
    def step():
        with ingle.autocast("float16", enabled=settings["inner"]):
            y = model(x)
        z = model(y.astype("float32"))
        optimizer.step(z.backward())
        return y.dtype, z.dtype

    settings = {"inner": True}
    assert {step() for _ in range(3)} == {(ingle.float16, ingle.float32)}
    settings["inner"] = False
    assert {step() for _ in range(3)} == {(ingle.float32, ingle.float32)}
    with ingle.autocast("float16"):
        assert {step() for _ in range(3)} == {(ingle.float32, ingle.float16)}
    assert step.report().replayed == 3
