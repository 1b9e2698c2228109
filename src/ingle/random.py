"""Random tensors. `device.seed(n)` gives the same bits on every device."""

import functools
from typing import TYPE_CHECKING

from ingle.core import spellings
from ingle.core.public import publish_all
from ingle.functions.multinomial import multinomial
from ingle.functions.random import (
    bernoulli,
    categorical,
    normal,
    permutation,
    randint,
    sample,
    uniform,
)

__all__ = [
    "bernoulli",
    "categorical",
    "multinomial",
    "normal",
    "permutation",
    "randint",
    "sample",
    "uniform",
]
publish_all(globals())

if not TYPE_CHECKING:
    __getattr__ = functools.partial(spellings.refuse, __name__)
