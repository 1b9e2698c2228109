"""Per-sample gradient clipping, as in private training, checked against the closed form.

python examples/clipped_gradients.py

`vmap` of `grad` gives each sample's own gradient. `INGLE_DEVICE` picks the device.
"""

import numpy as np

import ingle
from ingle import nn

LIMIT = 0.5

rng = np.random.default_rng(0)
features = rng.standard_normal((256, 8), np.float32)
labels = (features @ rng.standard_normal(8) > 0).astype(np.float32)
model = nn.Linear(8, 1)


def loss(weights, x, y):
    logit = nn.functional_call(model, weights, x)
    return ingle.binary_cross_entropy_with_logits(logit[0], y)


def clipped_gradient(weights, x, y):
    gradient = ingle.grad(loss)(weights, x, y)
    norm = ingle.sqrt(sum((each**2).sum() for each in gradient.values()))
    return {name: each * (LIMIT / norm).clip(max=1) for name, each in gradient.items()}


@ingle.jit
def step(weights, xs, ys):
    gradients = ingle.vmap(clipped_gradient, in_axes=(None, 0, 0))(weights, xs, ys)
    return {name: each - gradients[name].mean(0) for name, each in weights.items()}


weights = {name: ingle.zeros_like(each) for name, each in model.named_parameters()}
xs, ys = ingle.asarray(features), ingle.asarray(labels)
for _ in range(50):
    weights = step(weights, xs, ys)

# For logistic regression, a sample's gradient is its error times its features.
rows, expected = np.c_[features, np.ones(len(features))], np.zeros(9)
for _ in range(50):
    gradients = (1 / (1 + np.exp(-rows @ expected)) - labels)[:, None] * rows
    factors = np.minimum(LIMIT / np.linalg.norm(gradients, axis=1, keepdims=True), 1)
    expected -= (gradients * factors).mean(0)

found = np.r_[weights["weight"].numpy()[0], weights["bias"].numpy()]
np.testing.assert_allclose(found, expected, atol=1e-4)
print(f"accuracy {np.mean((rows @ found > 0) == labels):.1%}; the weights match the closed form")
