"""Initialisers. Each gives a weight new values with `assign`, and has PyTorch's formula."""

from __future__ import annotations

import contextlib
import contextvars
import math
from collections.abc import Callable, Iterator
from typing import Literal, TypeAlias

import numpy as np

from ingle.core import dtypes
from ingle.core.dtypes import Array, DTypeLike
from ingle.core.errors import ArgumentError, ShapeError
from ingle.core.shapes import Shape
from ingle.device.device import DeviceLike
from ingle.functions import creation, random
from ingle.functions.arguments import as_choice
from ingle.functions.elementwise.transcendental import erfinv
from ingle.ir.checks import FLOAT, check_kind
from ingle.nn.parameters import parameter
from ingle.tensor import recording
from ingle.tensor.host import check_tensor
from ingle.tensor.tensor import Tensor

__all__ = [
    "calculate_gain",
    "constant_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "skipped",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

Fan: TypeAlias = Literal["fan_in", "fan_out"]

_LEAST_MASS = 1e-7
"""With less of it between two bounds, the normal distribution's CDF can't tell values apart."""
_MASS_FOR_FLOAT32 = 0.1
"""With more, float32 has the digits to invert that CDF on the device."""
_skipping = contextvars.ContextVar("skipping", default=False)
_GAINS = {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75} | dict.fromkeys(
    ("linear", "conv1d", "conv2d", "conv3d", "sigmoid"), 1.0
)


@contextlib.contextmanager
def skipped() -> Iterator[None]:
    """Random initialisers do nothing here: for building a model whose weights will be loaded."""
    token = _skipping.set(True)
    try:
        yield
    finally:
        _skipping.reset(token)


def new_weight(
    shape: Shape, dtype: DTypeLike | None, device: DeviceLike | None, value: float = 0.0
) -> Tensor:
    """A parameter of one value, for an initialiser to fill."""
    number = creation.full((), value, dtype=dtype, device=device)
    check_kind("a layer", number.dtype, FLOAT, "weights")
    return parameter(creation.full(shape, value, dtype=number.dtype, device=device))


def _drawn(x: Tensor, draw: Callable[..., Tensor], *arguments: float) -> Tensor:
    check_tensor("init", x)
    if not _skipping.get():
        _fill(x, draw(x.shape, *arguments, dtype=x.dtype, device=x.device))
    return x


def _fill(x: Tensor, values: Tensor) -> Tensor:
    """A weight that is split over a group stays so, and each member draws only its own part."""
    is_split = x.device._backend.rows and not recording.current() and x.sharding.kind == "split"
    x.assign(values.with_sharding(x.sharding) if is_split else values)
    return x


def constant_(x: Tensor, value: float) -> Tensor:
    """`value` everywhere."""
    return _fill(check_tensor("constant_", x), creation.full_like(x, value))


def zeros_(x: Tensor) -> Tensor:
    """Zeros."""
    return constant_(x, 0)


def ones_(x: Tensor) -> Tensor:
    """Ones."""
    return constant_(x, 1)


def uniform_(x: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    """Values spread evenly from `a` up to `b`."""
    return _drawn(x, random.uniform, a, b)


def normal_(x: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    """Values from the normal distribution."""
    return _drawn(x, random.normal, mean, std)


def _past_bound(start: float, width: float, shares: Array) -> Array:
    """Quantiles of the standard normal distribution cut to `width` from `start`, less `start`.

    The density is integrated relative to its value at `start`, so that no tail is too far out.
    """
    reach = 50 / (start + math.hypot(start, 50**0.5))  # There it has fallen by a factor of e**25.
    steps = np.linspace(0, min(width, reach), 2**16 + 1)
    middles = (steps[1:] + steps[:-1]) / 2
    masses = np.cumulative_sum(np.exp(-middles * (start + middles / 2)), include_initial=True)
    return np.asarray(np.interp(shares, masses / masses[-1], steps))


def trunc_normal_(
    x: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> Tensor:
    """The part of a normal distribution that lies from `a` to `b`."""
    if not (a < b and std > 0):
        raise ArgumentError(f"trunc_normal_: needs a < b and std > 0, not {a}, {b} and {std}")

    def draw(shape: Shape, *, dtype: DTypeLike, device: DeviceLike) -> Tensor:
        from statistics import NormalDist  # Slow to import, and seldom needed.

        normal = NormalDist(mean, std)
        low, high = normal.cdf(a), normal.cdf(b)
        drawn = random.uniform(shape, dtype=dtypes.float32, device=device)
        if high - low > _MASS_FOR_FLOAT32:
            centred = (drawn * 2 - (1 - 2**-24)) * (high - low) + (high + low - 1)
            spread = erfinv(centred.clip(2**-24 - 1, 1 - 2**-24)) * (std * math.sqrt(2))
            return (spread.astype(dtypes.accumulator(x.dtype)) + mean).clip(a, b).astype(dtype)
        unit = drawn.numpy().astype(float) + 2**-25
        if high - low > _LEAST_MASS:
            shares = np.clip(low + (high - low) * unit, 1e-300, 1 - 2**-53)
            values = np.vectorize(normal.inv_cdf, otypes=[float])(shares)
        elif b - mean > mean - a:
            values = a + std * _past_bound((a - mean) / std, (b - a) / std, unit)
        else:
            values = b - std * _past_bound((mean - b) / std, (b - a) / std, 1 - unit)
        return creation.asarray(np.clip(values, a, b), dtype=dtype, device=device)

    return _drawn(x, draw)


def orthogonal_(x: Tensor, gain: float = 1.0) -> Tensor:
    """Orthonormal rows or columns, whichever are fewer, with the axes after the first merged."""
    rows, columns = x.shape[0] if x.ndim else 0, _fans(x)[0]

    def draw(shape: Shape, *, dtype: DTypeLike, device: DeviceLike) -> Tensor:
        tall = (max(rows, columns), min(rows, columns))
        noise = random.normal(tall, dtype=dtypes.float32, device=device).numpy()
        q, r = np.linalg.qr(noise.astype(float))
        q *= np.sign(np.diag(r)) * gain  # The signs make every orthogonal matrix as likely.
        values = (q if rows >= columns else q.T).reshape(shape)
        return creation.asarray(values, dtype=dtype, device=device)

    return _drawn(x, draw)


def calculate_gain(nonlinearity: str, slope: float = 0.01) -> float:
    """The factor that keeps the variance through an activation. `slope` is `leaky_relu`'s."""
    gains = _GAINS | {"leaky_relu": math.sqrt(2 / (1 + slope**2))}
    return gains[as_choice("init", "the nonlinearity", nonlinearity, *gains)]


def _fans(x: Tensor) -> tuple[int, int]:
    if check_tensor("init", x).ndim < 2:
        raise ShapeError(f"init: needs a weight of (outputs, inputs, ...), not shape {x.shape}")
    window = math.prod(x.shape[2:])
    return x.shape[1] * window, x.shape[0] * window


def _xavier_std(x: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_fans(x)), 1))


def _kaiming_std(x: Tensor, slope: float, mode: Fan, nonlinearity: str) -> float:
    outwards = as_choice("init", "the mode", mode, "fan_in", "fan_out") == "fan_out"
    return calculate_gain(nonlinearity, slope) / math.sqrt(max(_fans(x)[outwards], 1))


def _uniform_with_std(x: Tensor, std: float) -> Tensor:
    return uniform_(x, -math.sqrt(3) * std, math.sqrt(3) * std)


def xavier_uniform_(x: Tensor, gain: float = 1.0) -> Tensor:
    """Uniform values whose variance is `gain**2 * 2 / (fan_in + fan_out)`."""
    return _uniform_with_std(x, _xavier_std(x, gain))


def xavier_normal_(x: Tensor, gain: float = 1.0) -> Tensor:
    """Normal values whose variance is `gain**2 * 2 / (fan_in + fan_out)`."""
    return normal_(x, 0.0, _xavier_std(x, gain))


def kaiming_uniform_(
    x: Tensor, a: float = 0.0, mode: Fan = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """Uniform values whose variance is `calculate_gain(nonlinearity, a)**2` over the fan."""
    return _uniform_with_std(x, _kaiming_std(x, a, mode, nonlinearity))


def kaiming_normal_(
    x: Tensor, a: float = 0.0, mode: Fan = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """Normal values whose variance is `calculate_gain(nonlinearity, a)**2` over the fan."""
    return normal_(x, 0.0, _kaiming_std(x, a, mode, nonlinearity))


def layer_weight(
    shape: Shape, fan_in: int, dtype: DTypeLike | None, device: DeviceLike | None
) -> Tensor:
    """PyTorch's default for the weights and biases of linear and convolution layers."""
    bound = max(fan_in, 1) ** -0.5
    return uniform_(new_weight(shape, dtype, device), -bound, bound)
