"""Matrix products."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ingle.core.errors import ShapeError
from ingle.core.modes import ACTIVE
from ingle.core.shapes import matmul_shape
from ingle.functions.autocasting import to_half
from ingle.functions.creation import asarray
from ingle.functions.dtype_info import result_type
from ingle.functions.precision import widened
from ingle.functions.shape.manipulation import moveaxis
from ingle.ir import ops
from ingle.ir.op import Call
from ingle.tensor import batching
from ingle.tensor.batching import Batch
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import converted, reshaped
from ingle.tensor.rules import gradient
from ingle.tensor.tensor import Tensor


def matmul(x1: Tensor, x2: Tensor, /) -> Tensor:
    """`x1 @ x2`: matrix products over the last two axes, with NumPy's rules for vectors."""
    if not (isinstance(x1, Tensor) and isinstance(x2, Tensor)):
        x1, x2 = _on_device_of(x1, x2), _on_device_of(x2, x1)
    if ACTIVE:
        x1, x2 = to_half(x1, x2)
    left, right = x1._type, x2._type
    if type(x2) is not Tensor and (product := _packed_product(x1, x2, False)) is not None:
        return product
    is_matrix_by_vector = type(x1) is not Tensor and len(right.shape) == 1
    if is_matrix_by_vector and (product := _packed_product(x2, x1, True)) is not None:
        return product
    if 2 <= len(left.shape) <= len(right.shape):
        return apply(ops.matmul, x1, x2)
    if type(x1) is type(x2) is Tensor and left.family is right.family and not left.tracked:
        return apply(reshaping_matmul, x1, x2)
    return _as_matrices(x1, x2)


def _packed_product(x: Any, weight: Any, transposed: bool) -> Tensor | None:
    if not (isinstance(x, Tensor) and weight.is_quantized):
        return None
    return weight._packed_product(x, transposed)  # type: ignore[no-any-return]


@composite()
def reshaping_matmul(x1: Tensor, x2: Tensor) -> Tensor:
    """One op in place of up to four."""
    return _as_matrices(x1, x2)


def _as_matrices(x1: Tensor, x2: Tensor) -> Tensor:
    left, right = x1.shape, x2.shape
    shape = matmul_shape(left, right)
    if len(right) <= 2:  # One big product is faster than a batch, and so is its gradient.
        x1 = reshaped(x1, (math.prod(left[:-1]), left[-1]))
        x2 = x2 if len(right) == 2 else reshaped(x2, (*right, 1))
    elif len(left) == 1:
        x1 = reshaped(x1, (1, *left))
    return reshaped(apply(ops.matmul, x1, x2), shape)


def _on_device_of(operand: Any, other: Any) -> Tensor:
    if isinstance(operand, Tensor):
        return operand
    return asarray(operand, device=check_tensor("matmul", other).device)


gradient(ops.matmul, lambda g, y: g @ y.mT, lambda g, x: x.mT @ g)


def _batched_matmul(batch: Batch) -> Sequence[Tensor]:
    """With one matrix for all examples, theirs join into one big product."""
    (x, y), (left, right) = batch.operands, batch.call.inputs
    if not batch.mapped[1] and right.ndim == 2:
        return [_as_matrices(x, y)]
    if not batch.mapped[0] and left.ndim == right.ndim == 2 and right.shape[1] < left.shape[0]:
        return [_as_matrices(y.mT, x.mT).mT]
    return batching.broadcasting(batch)


def _summed_matmul(batch: Batch) -> Tensor:
    """The batch joins the axis that is contracted."""
    x, y = (
        reshaped(
            moveaxis(each, 0, -3), (*each.shape[1:-2], batch.size * each.shape[-2], each.shape[-1])
        )
        for each in (batch.whole(0).mT, batch.whole(1))
    )
    return apply(ops.matmul, x.mT, y)


batching.batching(_batched_matmul, ops.matmul)
batching.summing(_summed_matmul, ops.matmul)
batching.bilinear(ops.matmul)


@composite()
def _linear(x: Tensor, weight: Tensor, *bias: Tensor) -> Tensor:
    product = matmul(x, weight.mT)
    return product + bias[0] if bias else product


@composite()
def _linear_weight_gradient(g: Tensor, x: Tensor) -> Tensor:
    rows = math.prod(x.shape[:-1])
    return reshaped(g, (rows, g.shape[-1])).mT @ reshaped(x, (rows, x.shape[-1]))


@composite()
def _linear_input_gradient(g: Tensor, weight: Tensor) -> Tensor:
    return g @ weight


gradient(
    _linear,
    lambda g, weight: apply(_linear_input_gradient, g, weight),
    lambda g, x: apply(_linear_weight_gradient, g, x),
    lambda g: g,
)


def _linear_tangent(tangents: Sequence[Tensor | None], kept: Mapping[int, Tensor]) -> Tensor:
    x, weight, *bias = tangents
    terms = [each for each in bias if each is not None]
    terms += [] if x is None else [apply(_linear, x, kept[1])]
    terms += [] if weight is None else [apply(_linear, kept[0], weight)]
    return sum(terms[1:], terms[0])


batching.forward(_linear_tangent, _linear)
batching.batching(batching.with_shared_weights, _linear, _linear_input_gradient)
batching.summing(lambda b: b.apply(b.whole(0), b.whole(1))[0], _linear_weight_gradient)


def _is_plain_layer(x: Any, weight: Any, bias: Any) -> bool:
    """Unquantized tensors of one dtype, with a matrix for a weight and at most a vector to add."""
    if not type(x) is type(weight) is Tensor:
        return False
    layer = weight._type
    if x._type.dtype is not layer.dtype or len(layer.shape) != 2:
        return False
    return bias is None or (
        type(bias) is Tensor
        and bias._type.dtype is layer.dtype
        and bias._type.shape == layer.shape[:1]
    )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, /) -> Tensor:
    """`x @ weight.T + bias`, for a weight of shape `(outputs, inputs)`."""
    if ACTIVE:
        x, weight, bias = to_half(x, weight, bias)
    if _is_plain_layer(x, weight, bias):
        return apply(_linear, x, weight) if bias is None else apply(_linear, x, weight, bias)
    product = _packed_product(x, check_tensor("linear", weight), True)
    product = matmul(x, weight.mT) if product is None else product
    return product if bias is None else apply(ops.add, product, bias)


@composite()
def wide_matmul(x: Tensor, y: Tensor) -> Tensor:
    """A product of half types with a float32 result, for partial sums. Tensor cores do it as is."""
    return apply(ops.matmul, widened(x), widened(y))


def suits_blas(call: Call) -> bool:
    """Whether `wide_matmul`'s operands share a half dtype and a batch shape, and aren't vectors."""
    x, y = call.inputs
    is_alike = x.dtype is y.dtype and x.shape[:-2] == y.shape[:-2]
    return is_alike and x.dtype.is_half and min(*x.shape[-2:], y.shape[-1]) > 1


def bilinear(x1: Tensor, x2: Tensor, weight: Tensor, bias: Tensor | None = None, /) -> Tensor:
    """`x1 @ weight[i] @ x2 + bias[i]` for each output `i`, with vectors on the last axes."""
    shapes = [check_tensor("bilinear", each).shape for each in (x1, x2, weight)]
    sizes = (*x1.shape[-1:], *x2.shape[-1:])
    if weight.ndim != 3 or weight.shape[1:] != sizes or x1.shape[:-1] != x2.shape[:-1]:
        raise ShapeError(
            f"bilinear: needs shapes (..., m), (..., n) and (outputs, m, n), got {shapes}"
        )
    outputs, first, second = weight.shape
    if bias is not None and check_tensor("bilinear", bias).shape != (outputs,):
        raise ShapeError(f"bilinear: {outputs} outputs need a bias each, not shape {bias.shape}")
    halfway = matmul(widened(x2), reshaped(widened(weight), (outputs * first, second)).mT)
    terms = reshaped(halfway, (*x1.shape[:-1], outputs, first)) * widened(x1)[..., None, :]
    result = terms.sum(-1) if bias is None else terms.sum(-1) + bias
    return converted(result, result_type(x1, x2, weight))
