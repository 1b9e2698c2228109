"""`Generator` and the older `RandomState`."""

from __future__ import annotations

from typing import Any

from ingle.core.errors import ShapeError
from ingle.core.public import public
from ingle.numpy.arrays import ArrayLike, Result, ndarray
from ingle.numpy.conversion import asarray, deliver, tensor
from ingle.numpy.defaults import to_dtype
from ingle.numpy.errors import one_axis
from ingle.numpy.random.continuous import drawn, float_dtype, parameters
from ingle.numpy.random.discrete import Discrete
from ingle.numpy.random.stream import Stream
from ingle.numpy.selection import take_along_axis


class _Seeded(Discrete):
    def __init__(self, seed: Any = None) -> None:
        self._stream = Stream(seed)

    def _standard(self, op: str, draw: Any, size: Any, dtype: Any, out: Any) -> Result:
        (shape,) = parameters(op, out.shape if size is None and out is not None else size)
        found = draw(shape, float_dtype(op, dtype))
        if out is None:
            return drawn(found)
        if out.shape != shape:
            raise ShapeError(f"{op}: out has shape {out.shape}, but the size is {shape}")
        return deliver(op, tensor(found), out, "no")

    def random(self, size: Any = None, dtype: Any = float, out: Any = None) -> Result:
        if size is None and out is None and dtype is float:
            return self._stream.unit(None)
        return self._standard("random", self._stream.unit, size, dtype, out)

    def standard_normal(self, size: Any = None, dtype: Any = float, out: Any = None) -> Result:
        return self._standard("standard_normal", self._normal, size, dtype, out)

    def standard_exponential(
        self, size: Any = None, dtype: Any = float, method: str = "zig", out: Any = None
    ) -> Result:
        return self._standard("standard_exponential", self._exponential, size, dtype, out)

    def standard_gamma(self, shape: ArrayLike, size: Any = None, dtype: Any = float) -> Result:
        found = self.gamma(shape, 1.0, size)
        return asarray(found, to_dtype(dtype)) if type(found) is ndarray else found


@public("ingle.numpy.random")
class Generator(_Seeded):
    """NumPy's distributions, from Ingle's bits: a seed gives the same ones on every device."""

    def integers(
        self,
        low: ArrayLike,
        high: ArrayLike = None,
        size: Any = None,
        dtype: Any = None,
        endpoint: bool = False,
    ) -> Result:
        return self._integers(low, high, size, to_dtype(int) if dtype is None else dtype, endpoint)

    def permuted(self, x: ArrayLike, *, axis: int | None = None, out: Any = None) -> ndarray:
        a = asarray(x)
        if axis is None:
            found = self.permutation(a.ravel()).reshape(a.shape)
        else:
            axis = one_axis("permuted", axis, a.ndim)
            found = take_along_axis(a, self._order(a.shape, axis), axis)
        return deliver("permuted", found._tensor, out)

    def spawn(self, n_children: int) -> list[Generator]:
        return [Generator([self._stream.word(), self._stream.word()]) for _ in range(n_children)]


def default_rng(seed: Any = None) -> Generator:
    return seed if isinstance(seed, Generator) else Generator(seed)


@public("ingle.numpy.random")
class RandomState(_Seeded):
    """The generator behind `numpy.random`'s own functions."""

    def seed(self, seed: Any = None) -> None:
        self._stream.seed(seed)

    def get_state(self) -> Any:
        return self._stream.__getstate__()

    def set_state(self, state: Any) -> None:
        self._stream.__setstate__(state)

    def rand(self, *shape: int) -> Result:
        return self.random(shape or None)

    def randn(self, *shape: int) -> Result:
        return self.standard_normal(shape or None)

    def randint(
        self, low: ArrayLike, high: ArrayLike = None, size: Any = None, dtype: Any = int
    ) -> Result:
        return self._integers(low, high, size, dtype, False)

    def random_integers(self, low: int, high: int | None = None, size: Any = None) -> Result:
        return self._integers(*((1, low) if high is None else (low, high)), size, int, True)

    def random_sample(self, size: Any = None) -> Result:
        return self.random(size)
