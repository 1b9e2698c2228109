"""A probability distribution as a value, for `random.sample`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

from ingle.core.errors import ArgumentError
from ingle.core.shapes import check_reals


@dataclass(frozen=True, repr=False)
class Distribution:
    """Make one with `default`, `uniform`, `normal` or `bernoulli`."""

    name: Literal["uniform", "normal", "bernoulli"]
    parameters: tuple[float, ...]

    @classmethod
    def default(cls) -> Distribution:
        """Uniform from 0 up to, but without, 1."""
        return cls.uniform()

    @classmethod
    def uniform(cls, low: float = 0.0, high: float = 1.0) -> Distribution:
        check_reals("uniform", low=low, high=high)
        if not (low <= high and math.isfinite(high - low)):
            raise ArgumentError(
                f"uniform: needs finite bounds with low <= high, not {low} and {high}; "
                "in random.uniform(shape, low, high), the shape comes first"
            )
        return cls("uniform", (low, high))

    @classmethod
    def normal(cls, mean: float = 0.0, std: float = 1.0) -> Distribution:
        check_reals("normal", mean=mean, std=std)
        if not std >= 0:
            raise ArgumentError(f"normal: std can't be negative, got {std}")
        return cls("normal", (mean, std))

    @classmethod
    def bernoulli(cls, p: float = 0.5) -> Distribution:
        check_reals("bernoulli", p=p)
        if not 0 <= p <= 1:
            raise ArgumentError(f"bernoulli: p is a probability from 0 to 1, not {p}")
        return cls("bernoulli", (p,))

    def __repr__(self) -> str:
        return f"Distribution.{self.name}({', '.join(map(str, self.parameters))})"
