"""Finds a damped oscillator's stiffness and friction from its path, through `scan`.

python examples/fit_oscillator.py

The data is the exact solution of x'' = -4 x - 0.3 x'. `INGLE_DEVICE` picks the device.
"""

import numpy as np

import ingle

STIFFNESS, FRICTION = 4.0, 0.3
STEPS, DT = 100, 0.05


def simulate(parameters):
    """The positions after each Runge-Kutta step, from x = 1 at rest."""

    def slope(state):
        return ingle.stack([state[1], -(parameters * state).sum()])

    def step(state, _):
        a = slope(state)
        b = slope(state + DT / 2 * a)
        c = slope(state + DT / 2 * b)
        d = slope(state + DT * c)
        state = state + DT / 6 * (a + 2 * b + 2 * c + d)
        return state, state[0]

    return ingle.scan(step, ingle.asarray([1.0, 0.0]), length=STEPS)[1]


@ingle.jit
def improve(parameters, observed):
    """One step of Gauss-Newton."""
    jacobian = ingle.jacfwd(simulate)(parameters)
    gradient = ingle.grad(lambda p: ((simulate(p) - observed) ** 2).sum() / 2)(parameters)
    return parameters - ingle.linalg.solve(jacobian.T @ jacobian, gradient)


times, decay = DT * np.arange(1, STEPS + 1), FRICTION / 2
frequency = np.sqrt(STIFFNESS - decay**2)
wave = np.cos(frequency * times) + decay / frequency * np.sin(frequency * times)
observed = ingle.asarray(np.exp(-decay * times) * wave, dtype=ingle.float32)

parameters = ingle.asarray([3.0, 0.6])
for _ in range(8):
    parameters = improve(parameters, observed)

print("stiffness {:.4f}, friction {:.4f}".format(*parameters.tolist()))
np.testing.assert_allclose(parameters.numpy(), [STIFFNESS, FRICTION], atol=1e-3)
