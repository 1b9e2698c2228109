"""Random tensors. `device.seed(n)` gives the same bits on every device."""

from ingle.functions.random import (
    bernoulli,
    categorical,
    normal,
    permutation,
    randint,
    sample,
    uniform,
)

__all__ = ["bernoulli", "categorical", "normal", "permutation", "randint", "sample", "uniform"]
