"""Scatter with a product, a maximum or a minimum, and its gradients."""

from __future__ import annotations

import operator

from ingle.core import dtypes
from ingle.device.backend import Backend
from ingle.device.implementations import implements
from ingle.functions.precision import widened
from ingle.ir import ops
from ingle.ir.checks import ORDERED, check_kind
from ingle.ir.graph import Graph
from ingle.ir.op import Call
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply
from ingle.tensor.indexing import converted
from ingle.tensor.rules import joint_gradient
from ingle.tensor.tensor import Tensor
from ingle.tensor.tracer import trace


@composite()
def scatter_reduce(x: Tensor, indices: Tensor, values: Tensor, *, axis: int, mode: str) -> Tensor:
    """Apart from `ops.scatter`, so that only these modes keep their operands on the tape."""
    if mode != "min":
        return apply(ops.scatter, x, indices, values, axis=axis, mode=mode)
    check_kind("scatter", x.dtype, ORDERED)
    reverse = operator.neg if x.dtype.is_inexact else operator.invert
    greatest = apply(ops.scatter, reverse(x), indices, reverse(values), axis=axis, mode="max")
    least: Tensor = reverse(greatest)
    return least


def _as_ordered(bits: Tensor) -> Tensor:
    """A float's bits as an integer that is ordered as the float is. It is its own inverse."""
    return apply(ops.where, bits < 0, bits ^ dtypes.integer_range(bits.dtype)[1], bits)


def extreme_by_bits(x: Tensor, indices: Tensor, values: Tensor, *, axis: int, mode: str) -> Tensor:
    """The scattered maximum or minimum of floats, by that of integers."""
    wide = dtypes.accumulator(x.dtype)
    integer = dtypes.sized("signed", wide.itemsize)

    def keys(floats: Tensor) -> Tensor:
        ordered = _as_ordered(apply(ops.bitcast, widened(floats), dtype=integer))
        least, greatest = dtypes.integer_range(integer)  # Both are NaN's.
        return apply(ops.where, floats == floats, ordered, greatest if mode == "max" else least)

    found = apply(scatter_reduce, keys(x), indices, keys(values), axis=axis, mode=mode)
    return converted(apply(ops.bitcast, _as_ordered(found), dtype=wide), x.dtype)


def _is_float_extreme(call: Call) -> bool:
    return call.output.dtype.kind == "float" and call.attrs["mode"] != "prod"


@implements("plan", "cuda", scatter_reduce, when=_is_float_extreme)
@implements("plan", "rocm", scatter_reduce, when=_is_float_extreme)
def _with_integer_atomics(backend: Backend, call: Call) -> Graph:
    """These have no atomic maximum of floats, so one thread would walk the whole axis."""
    return trace(extreme_by_bits, *call.inputs, **call.attrs)


def _where(condition: Tensor, x: Tensor | int, y: Tensor | int) -> Tensor:
    return apply(ops.where, condition, x, y)


def _sums(x: Tensor, indices: Tensor, values: Tensor, axis: int) -> Tensor:
    return apply(ops.scatter, x, indices, values, axis=axis, mode="add")


def _counts(x: Tensor, indices: Tensor, values: Tensor, axis: int) -> Tensor:
    """How many of the bools that meet at each position are true."""
    dtype = dtypes.index_dtype(indices.shape[axis] + 2)
    return _sums(converted(x, dtype), indices, converted(values, dtype), axis)


def _extreme_gradients(
    g: Tensor, x: Tensor, indices: Tensor, values: Tensor, out: Tensor, axis: int
) -> tuple[Tensor, None, Tensor]:
    stayed = (x == out) | (x != x)
    won = (values == apply(ops.gather, out, indices, axis=axis)) | (values != values)
    shares = widened(g) / _counts(stayed, indices, won, axis)
    taken = apply(ops.gather, shares, indices, axis=axis)
    return _where(stayed, shares, 0), None, _where(won, taken, 0)


def _of_the_others(factor: Tensor, product: Tensor, zeros: Tensor, sum_of_zeros: Tensor) -> Tensor:
    """The product of the other factors, from that of all the nonzero ones and the count of zeros.

    One other zero is multiplied in as a tensor, since a second derivative depends on it.
    """
    is_zero = factor == 0
    others = zeros - converted(is_zero, zeros.dtype)
    nonzero = product / _where(is_zero, 1, factor)
    single = _where(others == 1, nonzero, 0) * (sum_of_zeros - _where(is_zero, factor, 0))
    return _where(others == 0, nonzero, single)


def _product_gradients(
    g: Tensor, x: Tensor, indices: Tensor, values: Tensor, axis: int
) -> tuple[Tensor, None, Tensor]:
    def taken(each: Tensor) -> Tensor:
        return apply(ops.gather, each, indices, axis=axis)

    x, values = widened(x), widened(values)
    nonzero = _where(x == 0, 1, x), indices, _where(values == 0, 1, values)
    totals = (
        apply(scatter_reduce, *nonzero, axis=axis, mode="prod"),
        _counts(x == 0, indices, values == 0, axis),
        _sums(_where(x == 0, x, 0), indices, _where(values == 0, values, 0), axis),
    )
    g_x = apply(scatter_reduce, widened(g), indices, values, axis=axis, mode="prod")
    return g_x, None, taken(g) * _of_the_others(values, *map(taken, totals))


def _gradients(
    g: Tensor, x: Tensor, indices: Tensor, values: Tensor, out: Tensor, axis: int, mode: str
) -> tuple[Tensor, None, Tensor]:
    if mode == "prod":
        return _product_gradients(g, x, indices, values, axis)
    return _extreme_gradients(g, x, indices, values, out, axis)


joint_gradient(scatter_reduce, _gradients)
