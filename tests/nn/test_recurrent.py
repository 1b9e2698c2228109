"""LSTM and GRU layers on compiled devices, where a whole sequence is one op."""

import copy

import numpy as np
import pytest

import ingle
from ingle import Device, nn

FLEX = Device.flex()


def floats(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def layers(device, kind, *sizes, **settings):
    """The same layer on the device and on flex, which takes one step at a time."""
    FLEX.seed(0)
    layer = kind(*sizes, **settings, device=FLEX.autodiff())
    return copy.deepcopy(layer).to_device(device.autodiff()), layer


def results(layer, *arrays, dtype="float32"):
    """The outputs and the state, then the gradients of the inputs and the weights."""
    device = layer.weight_hh_l0.device
    x, *state = inputs = [
        ingle.asarray(x, device=device).astype(dtype).require_grad() for x in arrays
    ]
    y, final = layer(x, (state if len(state) > 1 else state[0]) if state else None)
    outputs = [y, *(final if isinstance(final, tuple) else [final])]
    grads = sum((each * each).sum() for each in outputs).backward()
    found = [*outputs, *(each.grad(grads) for each in (*inputs, *layer.parameters()))]
    return [each.astype("float32").numpy() for each in found]


def assert_alike(found, wanted, tolerance=2e-5):
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, 0, tolerance * abs(theirs).max(), strict=True)


@pytest.mark.parametrize(("batch", "size"), [(1, 1), (3, 17), (43, 130), (2, 257)])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_values_and_gradients(kind, batch, size, cube):
    state = [floats(2, batch, size), -floats(2, batch, size) / 2][: 1 + (kind is nn.LSTM)]
    pair = layers(cube, kind, 5, size, bidirectional=True)
    assert_alike(*(results(layer, floats(6, batch, 5), *state) for layer in pair))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_one_sequence_in_half_precision_with_no_bias(kind, cube):
    found, wanted = layers(cube, kind, 5, 17, 2, False)
    assert_alike(results(found, floats(6, 5), dtype="float16"), results(wanted, floats(6, 5)), 1e-2)


def test_launches_and_plans_do_not_grow_with_the_length(cube):
    layer, reference = layers(cube, nn.LSTM, 5, 17, batch_first=True)
    for length in (3, 4, 9, 30, 1, 31):
        x = floats(3, length, 5)
        with ingle.no_grad():
            y, profile = cube.profile(
                lambda x=x: layer(ingle.asarray(x, device=cube))[0], flush=True
            )
        assert [each.name for each in profile.kernels].count("recurrence") == 1
        assert len(profile.kernels) < 10
        assert_alike([y.numpy()], results(reference, x)[:1])


def test_a_replayed_training_step(fusing):
    def losses(layer):
        optimizer = ingle.optim.SGD(layer.parameters(), 0.1)

        @ingle.jit
        def step(x):
            optimizer.step((loss := (layer(x)[0] ** 2).mean()).backward())
            return loss

        device = layer.weight_hh_l0.device.inner()
        return [
            step(ingle.asarray(floats(n, 3, 5), device=device)).numpy()
            for n in (6,) * 5 + (7, 8, 9)
        ]

    assert_alike(*map(losses, layers(fusing, nn.GRU, 5, 17)))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_second_derivatives(kind, open_device):
    def curvature(layer):
        def steepness(x):
            return (ingle.grad(lambda x: (layer(x)[0] ** 2).sum())(x) ** 2).sum()

        return [
            ingle.grad(steepness)(
                ingle.asarray(floats(3, 2, 5), device=layer.weight_hh_l0.device)
            ).numpy()
        ]

    assert_alike(*map(curvature, layers(open_device("cpu"), kind, 5, 4)), 1e-4)


def test_vmap_and_forward_mode(open_device):
    def both(layer):
        x = ingle.asarray(floats(2, 3, 2, 5), device=layer.weight_hh_l0.device)
        each = ingle.vmap(ingle.grad(lambda x: (layer(x)[0] ** 2).sum()))(x)
        return each.numpy(), ingle.jvp(lambda x: layer(x)[0], (x[0],), (x[1],))[1].numpy()

    assert_alike(*map(both, layers(open_device("cpu"), nn.LSTM, 5, 4)), 1e-4)
