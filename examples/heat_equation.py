"""A NumPy simulation that is then differentiated: find a plate's conductivity from its cooling.

`simulate` is ordinary NumPy code, with slices and writes in place. Only the import is Ingle's.
"""

import argparse

import ingle
import ingle.numpy as np


def simulate(conductivity, start, steps):
    """The temperatures after some explicit steps, with the edges held at zero."""
    u = start.copy()
    inside = u[1:-1, 1:-1]
    for _ in range(steps):
        neighbours = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        inside += 0.2 * conductivity[1:-1, 1:-1] * (neighbours - 4 * inside)
    return u


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=64, help="cells along each side")
    parser.add_argument("--rounds", type=int, default=200, help="steps of gradient descent")
    options = parser.parse_args()

    x, y = np.meshgrid(*[np.linspace(-1, 1, options.size)] * 2)
    truth = np.where((x - 0.3) ** 2 + y**2 < 0.2, 0.2, 0.8)  # An insulating disc.
    start = np.pad(np.random.default_rng(0).random((options.size - 2,) * 2), 1)
    measured = simulate(truth, start, 4)

    def misfit(conductivity):
        return np.sum((simulate(conductivity, start, 4) - measured) ** 2)

    misfit_and_slope = ingle.jit(ingle.value_and_grad(misfit))
    guess, velocity = np.full_like(truth, 0.5), np.zeros_like(truth)
    for count in range(options.rounds + 1):
        value, slope = misfit_and_slope(guess)
        if count % max(options.rounds // 5, 1) == 0:
            error = np.abs(guess - truth)[1:-1, 1:-1].mean()
            print(f"round {count:3}: misfit {value:.2e}, conductivity off by {error:.3f}")
        velocity = 0.9 * velocity - slope
        np.clip(guess + velocity, 0.05, 1, out=guess)


if __name__ == "__main__":
    main()
