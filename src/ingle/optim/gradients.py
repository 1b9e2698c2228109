"""Changes to gradients between `backward` and `step`. None of them reads a value."""

from __future__ import annotations

from collections.abc import Iterable

from ingle.autodiff.gradients import Gradients
from ingle.core import dtypes
from ingle.core.errors import ArgumentError, ArgumentTypeError, AutodiffError
from ingle.device.shortcuts import is_moderate, try_plain_formula
from ingle.functions.dtype_info import result_type
from ingle.functions.elementwise.arithmetic import clip, minimum
from ingle.functions.elementwise.logic import where
from ingle.functions.elementwise.transcendental import sqrt
from ingle.functions.reduce.norms import joint_sum_of_squares
from ingle.optim.overlap import defer_reduction
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply, apply_many
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor


@composite()
def _clipping_factors(
    max_norm: Tensor, *gradients: Tensor, careful: bool, has_float64: bool
) -> tuple[Tensor, ...]:
    """The joint norm, and two factors that clip to `max_norm`: their product could underflow."""
    dtype = dtypes.accumulator(result_type(*gradients))
    parts = [converted(g, dtype) for g in gradients]
    squares, factor = joint_sum_of_squares(parts, careful, has_float64)
    length, limit = sqrt(squares), converted(max_norm, dtype)
    norm = length / factor
    is_shrunk = (factor < 1) & (norm > limit)
    first = where(is_shrunk, factor, 1)
    return norm, first, where(is_shrunk, limit / length, minimum(limit / (norm + 1e-6), 1.0))


try_plain_formula(_clipping_factors, lambda call, operands, out: is_moderate(out[0]))


@composite(elementwise=True)
def _clipped(gradient: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return converted(gradient * first * second, gradient.dtype)


def clip_grad_norm(parameters: Iterable[Tensor], grads: Gradients, max_norm: float) -> Tensor:
    """Scale the gradients down together to a joint 2-norm of `max_norm`; gives the norm before."""
    pairs = _with_gradients("clip_grad_norm", parameters, grads, max_norm)
    gradients = [gradient for _, gradient in pairs]
    has_float64 = gradients[0].device.supports_dtype(dtypes.float64)
    norm, *factors = apply_many(
        _clipping_factors, max_norm, *gradients, careful=True, has_float64=has_float64
    )
    for parameter, gradient in pairs:
        parameter.grad_replace(grads, apply(_clipped, gradient, *factors))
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
        if gradient.device._backend.overlaps_collectives:
            defer_reduction(leaf)
    left, right = first._are_finite, second._are_finite
    if (left is None) != (right is None):
        raise AutodiffError("add_gradients: only one of the two has been unscaled")
    return Gradients(total, None if left is None else left & right)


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
