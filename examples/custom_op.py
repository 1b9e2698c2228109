"""A new op, an echo, whose strengths are then recovered by gradient descent.

python examples/custom_op.py

It has a NumPy implementation, one kernel for all of cube's runtimes, a decomposition for the other
backends, and a gradient. `INGLE_DEVICE` picks the device.
"""

import numpy as np

import ingle
from ingle import extension
from ingle.extension import Spec, kernel


@extension.op
def echo(x: Spec, taps: Spec) -> Spec:
    """`y[t] = sum(taps[k] * x[t - k])`: the signal `x`, plus fainter and later copies of it."""
    if x.ndim != 1 or taps.ndim != 1 or not 0 < taps.size <= x.size:
        raise ingle.ShapeError(f"echo: needs a signal and fewer taps, not {x.shape}, {taps.shape}")
    if x.dtype != taps.dtype or x.dtype not in (ingle.float32, ingle.float64):
        raise ingle.DTypeError(f"echo: needs float32 or float64, not {x.dtype} and {taps.dtype}")
    return x


@echo.implementation("numpy")
def echo_on_arrays(x, taps):
    return np.convolve(x, taps)[: len(x)]


@echo.implementation("cube")
def echo_element(x, taps):
    (t,) = kernel.position()

    def add_tap(total, k):
        return total + kernel.where(k <= t, taps[k] * x[t - k], 0)

    return kernel.fold(taps.shape[0], add_tap, kernel.constant(0, x.dtype))


def delayed(x, count):
    """Row `t` holds `x[t]`, `x[t - 1]` and so on."""
    padded = ingle.concat([ingle.zeros(count - 1, dtype=x.dtype, device=x.device), x])
    return ingle.unfold(padded, count)[:, ::-1]


@echo.decomposition
def echo_in_other_ops(x, taps):
    return (delayed(x, taps.size) * taps).sum(1)


@echo.gradient
def echo_gradients(g, x, taps):
    return echo(g[::-1], taps)[::-1], (g[:, None] * delayed(x, taps.size)).sum(0)


def main():
    device = ingle.Device.default()
    device.seed(0)
    signal = ingle.random.normal(4096)
    true_taps = ingle.asarray([1.0, 0.0, 0.5, 0.0, -0.25])
    heard = echo(signal, true_taps)

    def error(taps):
        return ((echo(signal, taps) - heard) ** 2).mean()

    taps = ingle.zeros(5)
    for _ in range(20):
        taps -= 0.3 * ingle.grad(error)(taps)
    print(f"on {device}, the taps come out as {[round(tap, 3) + 0 for tap in taps.tolist()]}")
    print(device.profile(lambda: echo(signal, taps), flush=True)[1])


if __name__ == "__main__":
    main()
