"""Dropout."""

from __future__ import annotations

from ingle.core.shapes import Shape
from ingle.functions import random
from ingle.functions.arguments import as_real
from ingle.functions.elementwise.logic import where
from ingle.tensor.host import check_tensor
from ingle.tensor.placement import alias
from ingle.tensor.tensor import Tensor


def dropout(x: Tensor, /, p: float = 0.5, *, training: bool = True) -> Tensor:
    """Each element zeroed with probability `p`, and the rest scaled to keep the mean."""
    return dropped(x, check_tensor("dropout", x).shape, p, training)


def dropped(x: Tensor, draws: Shape, p: float, training: bool) -> Tensor:
    """`dropout` with a mask of shape `draws`, which broadcasts to `x`."""
    p = as_real("dropout", "p", p, 0, 1)
    if not training or p == 0:
        return alias(x)
    kept = random.bernoulli(draws, 1 - p, dtype="bool", device=x.device)
    return where(kept, x * (1 / (1 - p) if p < 1 else 0.0), 0)
