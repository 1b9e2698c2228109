"""Per-sample gradients beside `torch.func`, and a long recurrence beside JAX's `scan`."""

import numpy as np
import torch
from torch.nn import functional as f

import ingle
from benchmarks.workloads.base import Workload

STEPS = 1000


def _weights(rng, **shapes):
    return {
        name: rng.standard_normal(shape, np.float32) / np.float32(np.prod(shape[1:]) + 8) ** 0.5
        for name, shape in shapes.items()
    }


def _placed(convert, weights, *arrays):
    return {name: convert(x) for name, x in weights.items()}, *map(convert, arrays)


def _on_ingle(place, *values):
    return _placed(lambda x: ingle.asarray(x, device=place.device), *values)


def _on_torch(place, *values):
    return _placed(lambda x: torch.tensor(x, device=place.torch_device), *values)


def _small_cnn(xp, w, image):
    x = xp.relu(xp.conv2d(image[None], w["first"], w["first_bias"]))
    x = xp.max_pool2d(xp.relu(xp.conv2d(x, w["second"], w["second_bias"])), 2)
    x = xp.relu(xp.linear(x.reshape(1, -1), w["hidden"], w["hidden_bias"]))
    return xp.linear(x, w["last"], w["last_bias"])


def per_sample_gradients(place):
    """Every weight's gradient for each of 64 images. The first layer's are compared."""
    rng = np.random.default_rng(0)
    layers = {"first": (16, 1, 3, 3), "second": (32, 16, 3, 3)}
    layers |= {"hidden": (64, 32 * 12 * 12), "last": (10, 64)}
    weights = _weights(rng, **layers, **{f"{name}_bias": x[:1] for name, x in layers.items()})
    data = rng.standard_normal((64, 1, 28, 28), np.float32), rng.integers(10, size=64)

    def loss_with(xp):
        return lambda w, image, label: xp.cross_entropy(_small_cnn(xp, w, image), label[None])

    def stepper(gradients, arguments):
        held = {}  # Or a lazy device would skip the rest.

        def step():
            held.clear()
            held.update(gradients(*arguments))
            return held["first"]

        return step

    def on_ingle(wrap):
        gradients = wrap(ingle.vmap(ingle.grad(loss_with(ingle)), (None, 0, 0)))
        return stepper(gradients, _on_ingle(place, weights, *data))

    def on_torch(wrap):
        gradients = wrap(torch.func.vmap(torch.func.grad(loss_with(f)), (None, 0, 0)))
        return stepper(gradients, _on_torch(place, weights, *data))

    return Workload(on_ingle, on_torch, tolerance=1e-3)


def _recurrence(place, with_gradient):
    rng = np.random.default_rng(0)
    weights = _weights(rng, state=(128, 128), input=(64, 128), bias=(128,))
    data = np.zeros((16, 128), np.float32), rng.standard_normal((STEPS, 16, 64), np.float32)

    def function_of(xp, scan, grad):
        def outputs(w, h, xs):
            def cell(h, x):
                h = xp.tanh(h @ w["state"] + x @ w["input"] + w["bias"])
                return h, h

            return scan(cell, h, xs)[1]

        def gradients(w, h, xs):
            found = grad(lambda w: (outputs(w, h, xs) ** 2).mean())(w)
            return xp.concat([found["state"], found["input"], found["bias"][None]])

        return gradients if with_gradient else outputs

    def on_ingle(wrap):
        function = wrap(function_of(ingle, ingle.scan, ingle.grad))
        arguments = _on_ingle(place, weights, *data)
        return lambda: function(*arguments)

    def on_torch(wrap):
        """Never compiled: that would unroll the loop, which takes many minutes."""

        def loop(cell, h, xs):
            return None, torch.stack([h := cell(h, x)[0] for x in xs])

        function, arguments = (
            function_of(torch, loop, torch.func.grad),
            _on_torch(place, weights, *data),
        )
        return lambda: function(*arguments)

    def on_jax():
        import jax

        jax.config.update("jax_default_matmul_precision", "highest")
        function = jax.jit(function_of(jax.numpy, jax.lax.scan, jax.grad))
        arguments = _placed(jax.numpy.asarray, weights, *data)
        return lambda: function(*arguments)

    return Workload(on_ingle, on_torch, on_jax, tolerance=1e-3)


WORKLOADS = {
    "per_sample_grads": per_sample_gradients,
    "scan_rnn": lambda place: _recurrence(place, with_gradient=False),
    "scan_rnn_grad": lambda place: _recurrence(place, with_gradient=True),
}
