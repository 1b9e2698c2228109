"""Shorthands for the row of a public function, given its name.

A name is a path under `ingle`, such as "linalg.det". Words after it only tell rows apart.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

import ingle
from ingle.core.dtypes import DType
from ingle.testing.row import ANY, FLOATS, BadCall, Row, Sample, by_torch, positions

FINDS: dict[str, Any] = {"result": positions, "differentiable": False}
"""The traits of a function whose results are positions."""


def like_numpy(
    name: str,
    samples: Sequence[Sample],
    dtypes: Sequence[DType],
    *bad_calls: BadCall,
    reference: Callable[..., Any] | None = None,
    **traits: Any,
) -> Row:
    """The reference defaults to NumPy's function of the same name."""
    find = attrgetter(name.split()[0])
    reference = reference or find(np)
    return Row(name, find(ingle), reference, samples, dtypes, bad_calls=bad_calls, **traits)


def moving(name: str, samples: Sequence[Sample], *bad_calls: BadCall, **traits: Any) -> Row:
    """A function that only moves elements, and so is exact in any dtype."""
    return like_numpy(name, samples, ANY, *bad_calls, exact=True, **traits)


def like_torch(name: str, samples: Sequence[Sample], *bad_calls: BadCall, **traits: Any) -> Row:
    """`reference` is written as for `by_torch`, and defaults to `functional(name)`."""
    traits["reference"] = by_torch(traits.get("reference") or functional(name))
    return like_numpy(name, samples, FLOATS, *bad_calls, **traits)


def functional(name: str) -> Callable[..., Any]:
    """The function of `torch.nn.functional` with this name, written as for `by_torch`."""

    def reference(torch: Any, *args: Any, **kwargs: Any) -> Any:
        renamed = {"dim" if key == "axis" else key: value for key, value in kwargs.items()}
        return getattr(torch.nn.functional, name)(*args, **renamed)

    return reference
