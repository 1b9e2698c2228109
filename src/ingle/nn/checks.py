"""Checks of a layer's settings and inputs."""

from __future__ import annotations

from ingle.core.errors import ArgumentError, ShapeError
from ingle.core.shapes import as_integer
from ingle.functions.arguments import as_real
from ingle.tensor.host import check_tensor
from ingle.tensor.tensor import Tensor


def check_sizes(layer: object, **sizes: int) -> None:
    name = type(layer).__name__
    for setting, size in sizes.items():
        if as_integer(name, setting, size) < 1:
            raise ArgumentError(f"{name}: {setting} must be at least 1, not {size}")


def check_divides(layer: object, **sizes: int) -> None:
    """The first size must be a multiple of the second."""
    (whole, total), (part, count) = sizes.items()
    if total % count:
        raise ArgumentError(
            f"{type(layer).__name__}: {whole} ({total}) must be a multiple of {part} ({count})"
        )


def check_probability(layer: object, p: float) -> None:
    as_real(type(layer).__name__, "dropout", p, 0, 1)


def check_features(layer: object, x: Tensor, features: int) -> None:
    shape = (x if type(x) is Tensor else check_tensor(type(layer).__name__, x))._type.shape
    if not shape or shape[-1] != features:
        raise ShapeError(
            f"{type(layer).__name__}: needs {features} features on the last axis, "
            f"got shape {x.shape}"
        )
