"""The continuous distributions.

Each is a formula in ufuncs, so that it serves arrays on a device and single numbers on the host.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from ingle.core.errors import ArgumentError, DTypeError, ShapeError
from ingle.core.shapes import Shape
from ingle.numpy import linalg
from ingle.numpy.arithmetic import maximum, sign
from ingle.numpy.arrays import ArrayLike, Result, Value, has_values, ndarray
from ingle.numpy.conversion import as_shape, asarray, is_number
from ingle.numpy.defaults import to_dtype
from ingle.numpy.logic import isfinite
from ingle.numpy.random.stream import Stream
from ingle.numpy.selection import where
from ingle.numpy.shapes import broadcast_shapes
from ingle.numpy.transcendental import arccos, cos, exp, expm1, log, log1p, sqrt, tan

Size = Shape | None
"""`None` for one number on the host."""


def parameters(op: str, size: Any, *given: ArrayLike) -> tuple[Any, ...]:
    """The shape to draw, and then the parameters as floats or arrays of them."""
    if size is None and {float}.issuperset(map(type, given)):
        return None, *given
    values = [each * 1.0 if is_number(each) else asarray(each, float) for each in given]
    shapes = [each.shape for each in values if type(each) is ndarray]
    if size is None:
        return (broadcast_shapes(*shapes) if shapes else None), *values
    shape = as_shape(op, size)
    if shapes and broadcast_shapes(shape, *shapes) != shape:
        raise ShapeError(f"{op}: parameters of shapes {shapes} don't fit the size {shape}")
    return shape, *values


def holds_somewhere(condition: Any) -> bool:
    return bool(condition.any() if isinstance(condition, Value) else condition)


def refuse(op: str, condition: Any, what: str) -> None:
    can_tell = not isinstance(condition, Value) or has_values(condition._tensor)
    if can_tell and holds_somewhere(condition):
        raise ArgumentError(f"{op}: {what}")


def pick(condition: Any, x: Any, y: Any) -> Any:
    return where(condition, x, y) if isinstance(condition, Value) else x if condition else y


def drawn(x: Any) -> Result:
    """As in NumPy, a single draw is a Python number."""
    return x.item() if isinstance(x, np.generic) else x


def by_rejection(propose: Callable[[], tuple[Any, Any]]) -> Any:
    """Each element's first proposal that is accepted."""
    found, is_accepted = propose()
    while holds_somewhere(is_accepted == 0):
        proposal, is_good = propose()
        found, is_accepted = pick(is_accepted, found, proposal), is_accepted | is_good
    return found


def float_dtype(op: str, dtype: Any) -> Any:
    if (found := to_dtype(dtype)).kind != "float" or found.is_half:
        raise DTypeError(f"{op}: draws float32 or float64, not {found}")
    return found


class Continuous:
    _stream: Stream

    def _open_unit(self, shape: Size) -> Any:
        """Numbers in (0, 1)."""
        return maximum(self._stream.unit(shape), 2.0**-54)

    def _exponential(self, shape: Size, dtype: Any = None) -> Any:
        return -(math.log1p if shape is None else log1p)(-self._stream.unit(shape, dtype))

    def _normal(self, shape: Size, dtype: Any = None) -> Any:
        root, cosine = (math.sqrt, math.cos) if shape is None else (sqrt, cos)
        radius = root(2 * self._exponential(shape, dtype))
        return radius * cosine(math.tau * self._stream.unit(shape, dtype))

    def _log_gamma(self, shape: Size, k: Any) -> Any:
        """Marsaglia and Tsang (2000). Logarithms keep a small `k`'s draws from underflowing."""
        d = pick(k < 1, k + 1, k) - 1 / 3

        def propose() -> tuple[Any, Any]:
            x = self._normal(shape)
            root = 1 + x / sqrt(9 * d)
            log_v = 3 * log(maximum(root, 1e-10))
            is_rejected = (root <= 0) | (
                -self._exponential(shape) >= x * x / 2 + d * (log_v - expm1(log_v))
            )
            return log_v, is_rejected == 0

        boost = -self._exponential(shape) / maximum(k, 1e-30)
        return log(d) + by_rejection(propose) + pick(k < 1, boost, 0.0)

    def _gamma(self, shape: Size, k: Any) -> Any:
        return exp(self._log_gamma(shape, k))

    def _beta(self, shape: Size, a: Any, b: Any) -> Any:
        gap = self._log_gamma(shape, a) - self._log_gamma(shape, b)
        small = exp(-abs(gap))
        return pick(gap > 0, 1.0, small) / (1 + small)

    def uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0, size: Any = None) -> Result:
        shape, low, high = parameters("uniform", size, low, high)
        refuse("uniform", isfinite(high - low) == 0, "the range must be finite")
        return drawn(low + (high - low) * self._stream.unit(shape))

    def normal(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Any = None) -> Result:
        shape, loc, scale = parameters("normal", size, loc, scale)
        refuse("normal", scale < 0, "scale < 0")
        return drawn(loc + scale * self._normal(shape))

    def lognormal(self, mean: ArrayLike = 0.0, sigma: ArrayLike = 1.0, size: Any = None) -> Result:
        return drawn(exp(self.normal(mean, sigma, size)))

    def exponential(self, scale: ArrayLike = 1.0, size: Any = None) -> Result:
        shape, scale = parameters("exponential", size, scale)
        refuse("exponential", scale < 0, "scale < 0")
        return drawn(scale * self._exponential(shape))

    def gamma(self, shape: ArrayLike, scale: ArrayLike = 1.0, size: Any = None) -> Result:
        size, k, scale = parameters("gamma", size, shape, scale)
        refuse("gamma", (k < 0) | (scale < 0), "shape < 0 or scale < 0")
        return drawn(scale * self._gamma(size, k))

    def beta(self, a: ArrayLike, b: ArrayLike, size: Any = None) -> Result:
        shape, a, b = parameters("beta", size, a, b)
        refuse("beta", (a <= 0) | (b <= 0), "a <= 0 or b <= 0")
        return drawn(self._beta(shape, a, b))

    def chisquare(self, df: ArrayLike, size: Any = None) -> Result:
        shape, df = parameters("chisquare", size, df)
        refuse("chisquare", df <= 0, "df <= 0")
        return drawn(2 * self._gamma(shape, df / 2))

    def f(self, dfnum: ArrayLike, dfden: ArrayLike, size: Any = None) -> Result:
        shape, above, below = parameters("f", size, dfnum, dfden)
        return drawn(self.chisquare(above, shape) * below / (self.chisquare(below, shape) * above))

    def standard_t(self, df: ArrayLike, size: Any = None) -> Result:
        shape, df = parameters("standard_t", size, df)
        return drawn(self._normal(shape) / sqrt(self.chisquare(df, shape) / df))

    def standard_cauchy(self, size: Any = None) -> Result:
        (shape,) = parameters("standard_cauchy", size)
        return drawn(tan(math.pi * (self._open_unit(shape) - 0.5)))

    def _shifted(self, op: str, size: Any, loc: Any, scale: Any, draw: Any) -> Result:
        shape, loc, scale = parameters(op, size, loc, scale)
        refuse(op, scale < 0, "scale < 0")
        return drawn(loc + scale * draw(self._open_unit(shape)))

    def laplace(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Any = None) -> Result:
        def quantile(u: Any) -> Any:
            return pick(u < 0.5, log(2 * u), -log(2 - 2 * u))

        return self._shifted("laplace", size, loc, scale, quantile)

    def logistic(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Any = None) -> Result:
        return self._shifted("logistic", size, loc, scale, lambda u: log(u / (1 - u)))

    def gumbel(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Any = None) -> Result:
        return self._shifted("gumbel", size, loc, scale, lambda u: -log(-log(u)))

    def rayleigh(self, scale: ArrayLike = 1.0, size: Any = None) -> Result:
        return self._shifted("rayleigh", size, 0.0, scale, lambda u: sqrt(-2 * log(u)))

    def _exponent(self, op: str, a: ArrayLike, size: Any) -> Any:
        shape, a = parameters(op, size, a)
        refuse(op, a <= 0, "a <= 0")
        return shape, a

    def weibull(self, a: ArrayLike, size: Any = None) -> Result:
        shape, a = self._exponent("weibull", a, size)
        return drawn(self._exponential(shape) ** (1 / a))

    def pareto(self, a: ArrayLike, size: Any = None) -> Result:
        shape, a = self._exponent("pareto", a, size)
        return drawn(expm1(self._exponential(shape) / a))

    def power(self, a: ArrayLike, size: Any = None) -> Result:
        shape, a = self._exponent("power", a, size)
        return drawn(self._stream.unit(shape) ** (1 / a))

    def triangular(
        self, left: ArrayLike, mode: ArrayLike, right: ArrayLike, size: Any = None
    ) -> Result:
        shape, left, mode, right = parameters("triangular", size, left, mode, right)
        is_bad = (left > mode) | (mode > right) | (left == right)
        refuse("triangular", is_bad, "needs left <= mode <= right and left < right")
        u, width = self._stream.unit(shape), right - left
        rising = left + sqrt(u * width * (mode - left))
        falling = right - sqrt((1 - u) * width * (right - mode))
        return drawn(pick(u * width <= mode - left, rising, falling))

    def wald(self, mean: ArrayLike, scale: ArrayLike, size: Any = None) -> Result:
        """Michael, Schucany and Haas (1976)."""
        shape, mean, scale = parameters("wald", size, mean, scale)
        refuse("wald", (mean <= 0) | (scale <= 0), "mean <= 0 or scale <= 0")
        y = mean * self._normal(shape) ** 2 / (2 * scale)
        ratio = 1 + y + sqrt(y * (y + 2))
        is_small = self._stream.unit(shape) * (1 + ratio) <= ratio
        return drawn(pick(is_small, mean / ratio, mean * ratio))

    def vonmises(self, mu: ArrayLike, kappa: ArrayLike, size: Any = None) -> Result:
        """Best and Fisher (1979)."""
        shape, mu, kappa = parameters("vonmises", size, mu, kappa)
        refuse("vonmises", kappa < 0, "kappa < 0")
        kappa = maximum(kappa, 1e-6)
        r = (1 + sqrt(1 + 4 * kappa * kappa)) / (2 * kappa)

        def propose() -> tuple[Any, Any]:
            z = cos(math.pi * self._stream.unit(shape))
            f = (1 + r * z) / (r + z)
            c = kappa * (r - f)
            return f, (log(c / self._open_unit(shape)) + 1 < c) == 0

        angle = arccos(by_rejection(propose).clip(-1, 1)) * sign(self._open_unit(shape) - 0.5)
        return drawn((angle + mu + math.pi) % math.tau - math.pi)

    def dirichlet(self, alpha: ArrayLike, size: Any = None) -> ndarray:
        alpha = asarray(alpha, float)
        refuse("dirichlet", alpha.ndim != 1 or alpha < 0, "alpha is a vector, and not negative")
        shape = () if size is None else as_shape("dirichlet", size)
        logs = self._log_gamma(shape + alpha.shape, alpha)
        weights = exp(logs - logs.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True)

    def multivariate_normal(
        self,
        mean: ArrayLike,
        cov: ArrayLike,
        size: Any = None,
        check_valid: str = "warn",
        tol: float = 1e-8,
        *,
        method: str = "svd",
    ) -> ndarray:
        op, mean, cov = "multivariate_normal", asarray(mean, float), asarray(cov, float)
        if mean.ndim != 1 or cov.shape != mean.shape * 2:
            raise ShapeError(f"{op}: a mean of {mean.shape} doesn't fit a cov of {cov.shape}")
        if method == "cholesky":
            factor = linalg.cholesky(cov)
        else:
            values, vectors = linalg.eigh(cov)
            if check_valid != "ignore" and has_values(cov._tensor) and (values < -tol).any():
                message = "the covariance is not symmetric positive-semidefinite"
                refuse(op, check_valid == "raise", message)
                warnings.warn(f"{op}: {message}", RuntimeWarning, stacklevel=2)
            factor = (vectors * sqrt(abs(values))) @ vectors.T  # The same on every device.
        shape = () if size is None else as_shape(op, size)
        return mean + self._normal(shape + mean.shape) @ factor.T
