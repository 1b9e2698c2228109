"""The discrete distributions, and drawing from arrays."""

from __future__ import annotations

import math
from collections.abc import MutableSequence
from typing import Any

import numpy as np

from ingle.core import dtypes
from ingle.core.errors import ArgumentError, ArgumentTypeError, DTypeError
from ingle.core.shapes import Shape
from ingle.device.device import Device
from ingle.numpy.arithmetic import ceil, floor, maximum, minimum
from ingle.numpy.arrays import ArrayLike, Result, Scalar, ndarray, wrap
from ingle.numpy.conversion import as_shape, asarray, cast, is_number, on_host
from ingle.numpy.defaults import supported, to_dtype
from ingle.numpy.errors import one_axis
from ingle.numpy.joining import stack
from ingle.numpy.random.continuous import (
    Continuous,
    Size,
    by_rejection,
    drawn,
    holds_somewhere,
    parameters,
    pick,
    refuse,
)
from ingle.numpy.searching import as_index, searchsorted
from ingle.numpy.shapes import broadcast_shapes
from ingle.numpy.sorting import argsort, order_by
from ingle.numpy.transcendental import expm1, log, log1p


def _counts(x: Any, shape: Size) -> Result:
    return int(x) if shape is None else asarray(x, int)


def _is_improbable(p: Any) -> Any:
    return (p < 0) | (p > 1) | (p != p)


class Discrete(Continuous):
    def _integers(self, low: Any, high: Any, size: Any, dtype: Any, endpoint: bool) -> Result:
        low, high = (0, low) if high is None else (low, high)
        kind, (low, high) = (
            to_dtype(dtype),
            (on_host(x) if type(x) is Scalar else x for x in (low, high)),
        )
        if kind.is_inexact:
            raise DTypeError(f"integers: draws integers or bools, not {kind}")
        if not (is_number(low) and is_number(high)):
            low, high = asarray(low, int), asarray(high, int)
            refuse("integers", high + endpoint <= low, "low >= high")
            shape = parameters("integers", size, low, high)[0]
            offsets = wrap(
                cast(self._stream.offsets(shape, high - low + endpoint), low._tensor.dtype)
            )
            return asarray(offsets + low, kind)
        low, high, (least, most) = int(low), int(high) + endpoint, dtypes.integer_range(kind)
        (shape,) = parameters("integers", size)
        if (low >= high and (shape is None or all(shape))) or low < least or high - 1 > most:
            raise ArgumentError(f"integers: {kind} has no numbers from {low} up to {high}")
        if shape is None:
            number = low + self._stream.below(high - low)
            return number if dtype is int or dtype is bool else kind.numpy.type(number)
        kind = supported(kind, Device.default())
        above_low = cast(self._stream.offsets(shape, max(high - low, 1)), kind)
        return wrap(above_low + (bool(low) if kind is dtypes.bool_ else low))

    def _binomial(self, shape: Size, n: Any, p: Any) -> Any:
        """The median of `n` uniform numbers is a beta variate, and settles half of them."""
        count = 0.0 * (n + p + self._stream.unit(shape))
        while holds_somewhere(n > 0):
            half = floor((n + 1) / 2)
            median = self._beta(shape, maximum(half, 1), maximum(n + 1 - half, 1))
            is_below = (median < p) | (p >= 1)
            count = count + pick(is_below, half, 0.0)
            n = maximum(pick(is_below, n - half, half - 1), 0)
            rest = maximum(pick(is_below, 1 - median, median), 1e-30)
            p = pick(p >= 1, 1.0, pick(is_below, p - median, p) / rest)
        return count

    def _poisson(self, shape: Size, rate: Any) -> Any:
        """Gamma variates skip arrivals in bulk. Those before an overshoot are binomial."""
        count = early = share = 0.0 * (rate + self._stream.unit(shape))
        while holds_somewhere(rate > 0):
            arrivals = maximum(floor(rate), 1)
            time = self._gamma(shape, arrivals)
            overshoots = (rate > 0) & (time >= rate)
            early, share = (
                pick(overshoots, arrivals - 1, early),
                pick(overshoots, rate / time, share),
            )
            count = count + pick(time < rate, arrivals, 0.0)
            rate = maximum(rate - time, 0)
        return count + self._binomial(shape, early, share)

    def binomial(self, n: ArrayLike, p: ArrayLike, size: Any = None) -> Result:
        shape, n, p = parameters("binomial", size, n, p)
        refuse(
            "binomial", (n < 0) | (n >= 2.0**63) | _is_improbable(p), "needs n >= 0 and 0 <= p <= 1"
        )
        return _counts(self._binomial(shape, floor(n), p), shape)

    def poisson(self, lam: ArrayLike = 1.0, size: Any = None) -> Result:
        shape, lam = parameters("poisson", size, lam)
        refuse("poisson", (lam < 0) | (lam != lam) | (lam > 9e18), "lam < 0, NaN or too large")
        return _counts(self._poisson(shape, lam), shape)

    def negative_binomial(self, n: ArrayLike, p: ArrayLike, size: Any = None) -> Result:
        shape, n, p = parameters("negative_binomial", size, n, p)
        refuse(
            "negative_binomial",
            (n <= 0) | (p == 0) | _is_improbable(p),
            "needs n > 0 and 0 < p <= 1",
        )
        return self.poisson(self._gamma(shape, n) * (1 - p) / p, shape)

    def geometric(self, p: ArrayLike, size: Any = None) -> Result:
        shape, p = parameters("geometric", size, p)
        refuse("geometric", (p == 0) | _is_improbable(p), "needs 0 < p <= 1")
        trials = ceil(self._exponential(shape) / -log1p(-pick(p < 1, p, 0.5)))
        return _counts(maximum(trials * (p < 1), 1), shape)

    def hypergeometric(
        self, ngood: ArrayLike, nbad: ArrayLike, nsample: ArrayLike, size: Any = None
    ) -> Result:
        shape, good, bad, left = parameters("hypergeometric", size, ngood, nbad, nsample)
        is_bad = (good < 0) | (bad < 0) | (left < 0) | (left > good + bad)
        refuse("hypergeometric", is_bad, "needs 0 <= nsample <= ngood + nbad")
        total, count = good + bad, 0.0 * (good + bad + left + self._stream.unit(shape))
        good, left = maximum(good, left), minimum(good, left)  # The law is symmetric in them.
        while holds_somewhere(left > 0):
            count = count + ((self._stream.unit(shape) * total < good - count) & (left > 0))
            total, left = total - 1, left - 1
        return _counts(count, shape)

    def zipf(self, a: ArrayLike, size: Any = None) -> Result:
        """Devroye (1986), page 551."""
        shape, a = parameters("zipf", size, a)
        refuse("zipf", (a <= 1) | (a != a), "a <= 1")
        power = minimum(a - 1, 100)

        def propose() -> tuple[Any, Any]:
            x = floor(expm1(minimum(self._exponential(shape) / power, 44))) + 1
            ratio = -expm1(-power * log1p(1 / x)) / (1 - 2.0**-power)
            return x, (self._stream.unit(shape) * x * ratio <= 1) & (x < 2.0**63)

        return _counts(by_rejection(propose), shape)

    def logseries(self, p: ArrayLike, size: Any = None) -> Result:
        """Kemp (1981)."""
        shape, p = parameters("logseries", size, p)
        refuse("logseries", (p == 1) | _is_improbable(p), "needs 0 <= p < 1")
        q = maximum(-expm1(self._open_unit(shape) * log1p(-p)), 1e-30)
        return _counts(floor(1 + log(self._open_unit(shape)) / log(q)), shape)

    def noncentral_chisquare(self, df: ArrayLike, nonc: ArrayLike, size: Any = None) -> Result:
        shape, df, nonc = parameters("noncentral_chisquare", size, df, nonc)
        refuse("noncentral_chisquare", df <= 0, "df <= 0")
        return self.chisquare(df + 2 * self.poisson(nonc / 2, shape), shape)

    def noncentral_f(
        self, dfnum: ArrayLike, dfden: ArrayLike, nonc: ArrayLike, size: Any = None
    ) -> Result:
        shape, above, below, nonc = parameters("noncentral_f", size, dfnum, dfden, nonc)
        scaled = self.noncentral_chisquare(above, nonc, shape) * below
        return drawn(scaled / (self.chisquare(below, shape) * above))

    def multinomial(self, n: ArrayLike, pvals: ArrayLike, size: Any = None) -> ndarray:
        p, left = asarray(pvals, float), asarray(n, float)
        is_bad = not p.ndim or _is_improbable(p) | (p[..., :-1].sum(-1, keepdims=True) > 1 + 1e-6)
        refuse("multinomial", is_bad, "pvals must be probabilities whose sum is at most 1")
        refuse("multinomial", left < 0, "n < 0")
        shape = broadcast_shapes(left.shape, p.shape[:-1], () if size is None else size)
        counts, mass, left = [], 1.0, left + self._stream.unit(shape) * 0
        for position in range(p.shape[-1] - 1):
            counts.append(self._binomial(shape, left, p[..., position] / maximum(mass, 1e-30)))
            left, mass = left - counts[-1], mass - p[..., position]
        return stack([*counts, left], -1).astype(int)

    def _order(self, shape: Shape, axis: int = 0) -> ndarray:
        """Random permutations along an axis. Two words make ties too rare to matter."""
        keys = [self._stream.bits(shape, Device.default()) for _ in range(2)]
        return wrap(as_index(order_by(keys, axis)))

    def permutation(self, x: ArrayLike, axis: int = 0) -> ndarray:
        if isinstance(x := on_host(x) if type(x) is Scalar else x, int | np.integer):
            return self._order((int(x),))
        a = asarray(x)
        axis = one_axis("permutation", axis, a.ndim)
        return a.take(self._order((a.shape[axis],)).to_device(a.device), axis)

    def shuffle(self, x: Any, axis: int = 0) -> None:
        """Shuffle an array or a list in place."""
        if isinstance(x, ndarray):
            x[...] = self.permutation(x, axis)
        elif isinstance(x, MutableSequence):
            for last in range(len(x) - 1, 0, -1):
                other = self._stream.below(last + 1)
                x[last], x[other] = x[other], x[last]
        else:
            raise ArgumentTypeError(f"shuffle: needs an array or a list, not {type(x).__name__}")

    def _chosen(self, count: int, shape: Size, replace: bool, p: ArrayLike) -> Any:
        wanted = math.prod(shape or ())
        if (wanted and count <= 0) or (not replace and wanted > count):
            raise ArgumentError(f"choice: can't draw {wanted} of {count} with replace={replace}")
        if p is not None:
            p = asarray(p)
            tolerance = math.sqrt(np.finfo(p.dtype if p.dtype.kind == "f" else float).eps)
            is_bad = p.shape != (count,) or (p < 0) | ~(abs(p.sum() - 1) <= tolerance)
            refuse("choice", is_bad, f"p must be {count} probabilities that sum to 1")
        if replace or shape is None:
            if p is None:
                return self._integers(count, None, shape, int, False)
            totals = p.astype(float).cumsum()
            return searchsorted(totals / totals[-1], self._stream.unit(shape), "right")
        if p is None:
            return self._order((count,))[:wanted].reshape(shape)
        refuse("choice", (p > 0).sum() < wanted, f"p has fewer than {wanted} entries above 0")
        return argsort(-log(self._open_unit((count,))) / p)[:wanted].reshape(shape)

    def choice(
        self,
        a: ArrayLike,
        size: Any = None,
        replace: bool = True,
        p: ArrayLike = None,
        axis: int = 0,
        shuffle: bool = True,
    ) -> Result:
        shape = None if size is None else as_shape("choice", size)
        if is_number(a) or type(a) is Scalar:
            chosen = self._chosen(a.__index__(), shape, replace, p)
            return int(chosen) if shape is None else chosen
        if isinstance(a, list | tuple | np.ndarray) and len(a) and isinstance(a[0], str):
            return np.asarray(a)[on_host(self._chosen(len(a), shape, replace, p))]
        if shape is None and type(a) in (list, tuple, range) and all(map(is_number, a)):
            return np.asarray(a)[int(self._chosen(len(a), shape, replace, p))]
        pool = asarray(a)
        axis = one_axis("choice", axis, pool.ndim)
        return pool[(*(slice(None),) * axis, self._chosen(pool.shape[axis], shape, replace, p))]

    def bytes(self, length: int) -> Any:
        words = [self._stream.word().to_bytes(8, "little") for _ in range(-(-length // 8))]
        return b"".join(words)[:length]
