"""Changes to gradients between `backward` and `step`. None of them reads a value."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable

from ingle.core.errors import ArgumentError, ArgumentTypeError, AutodiffError
from ingle.functions.arithmetic import clip, minimum
from ingle.functions.statistics import widened
from ingle.functions.transcendental import sqrt
from ingle.tensor.backward import Gradients
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor


@composite()
def _sum_of_squares(x: Tensor) -> Tensor:
    wide = widened(x)
    return (wide * wide).sum()


def clip_grad_norm(parameters: Iterable[Tensor], grads: Gradients, max_norm: float) -> Tensor:
    """Scale the gradients down together to a joint 2-norm of `max_norm`; gives the norm before."""
    pairs = _with_gradients("clip_grad_norm", parameters, grads, max_norm)
    norm = sqrt(functools.reduce(operator.add, (apply(_sum_of_squares, g) for _, g in pairs)))
    factor = minimum(max_norm / (norm + 1e-6), 1.0)
    for parameter, gradient in pairs:
        parameter.grad_replace(grads, converted(gradient * factor, gradient.dtype))
    return norm


def clip_grad_value(parameters: Iterable[Tensor], grads: Gradients, limit: float) -> None:
    """Clip each element of the gradients to lie from `-limit` to `limit`."""
    for parameter, gradient in _with_gradients("clip_grad_value", parameters, grads, limit):
        parameter.grad_replace(grads, clip(gradient, -limit, limit))


def add_gradients(first: Gradients, second: Gradients, /) -> Gradients:
    """The sum of two backward passes, for accumulating over small batches."""
    for grads in (first, second):
        _check_gradients("add_gradients", grads)
    total = dict(first._by_leaf)
    for leaf, gradient in second._by_leaf.items():
        total[leaf] = total[leaf] + gradient if leaf in total else gradient
    return Gradients(total)


def _check_gradients(op: str, grads: Gradients) -> None:
    if not isinstance(grads, Gradients):
        raise ArgumentTypeError(f"{op}: needs what backward() gave, not {type(grads).__name__}")


def _with_gradients(
    op: str, parameters: Iterable[Tensor], grads: Gradients, limit: float
) -> list[tuple[Tensor, Tensor]]:
    _check_gradients(op, grads)
    if not isinstance(limit, Tensor) and not limit > 0:
        raise ArgumentError(f"{op}: the limit must be positive, not {limit}")
    tensors = [parameters] if isinstance(parameters, Tensor) else parameters
    unique = {id(each): each for each in tensors}.values()
    pairs = [(each, gradient) for each in unique if (gradient := each.grad(grads)) is not None]
    if not pairs:
        raise AutodiffError(f"{op}: none of the parameters has a gradient")
    return pairs
