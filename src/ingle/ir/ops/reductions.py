"""The primitives that combine elements along axes. Half types accumulate in float32."""

from __future__ import annotations

from collections.abc import Sequence

from ingle.core import dtypes
from ingle.core.dtypes import DType, Kind
from ingle.core.errors import ArgumentError, RangeError, ShapeError
from ingle.core.shapes import matmul_shape, reduced_shape
from ingle.ir.checks import INTEGER, NUMERIC, ORDERED, check_axes, check_kind, shared_dtype
from ingle.ir.op import Op, Spec, common_dtype, primitive

_COMBINED_KINDS: dict[str, Sequence[Kind]] = {
    "sum": NUMERIC,
    "prod": NUMERIC,
    "max": ORDERED,
    "min": ORDERED,
}


def _reduction(name: str) -> Op:
    def rule(x: Spec, *, axes: tuple[int, ...], keepdims: bool) -> Spec:
        check_kind(name, x.dtype, _COMBINED_KINDS[name])
        check_axes(name, axes, x.ndim)
        if name in ("max", "min") and any(x.shape[axis] == 0 for axis in axes):
            raise ShapeError(f"{name}: shape {x.shape} has no elements along axes {axes}")
        return Spec(reduced_shape(x.shape, axes, keepdims), x.dtype)

    return Op(name, rule)


sum_ = _reduction("sum")
prod = _reduction("prod")
max_ = _reduction("max")
min_ = _reduction("min")


@primitive()
def scan(x: Spec, *, axis: int, combine: str) -> Spec:
    """The running "sum", "prod", "max" or "min" along `axis`, each element included."""
    if combine not in _COMBINED_KINDS:
        raise ArgumentError(f"scan: can't combine by {combine!r}")
    check_kind(f"cumulative_{combine}", x.dtype, _COMBINED_KINDS[combine])
    check_axes(f"cumulative_{combine}", (axis,), x.ndim)
    return Spec(x.shape, x.dtype)


def check_holds_positions(op: str, dtype: DType, size: int) -> None:
    check_kind(op, dtype, INTEGER, "results")
    if size - 1 > dtypes.integer_range(dtype)[1]:
        raise RangeError(
            f"{op}: {dtype} can't hold positions along an axis of size {size}; "
            "configure the device with int_dtype=int64"
        )


@primitive()
def argsort(x: Spec, *, axis: int, dtype: DType) -> Spec:
    """The positions that sort `x` upwards. The sort is stable, and NaN comes last."""
    check_kind("argsort", x.dtype, ORDERED)
    check_axes("argsort", (axis,), x.ndim)
    check_holds_positions("argsort", dtype, x.shape[axis])
    return Spec(x.shape, dtype)


@primitive(promotion=common_dtype)
def matmul(x: Spec, y: Spec) -> Spec:
    """Matrix products over the last two axes; the others broadcast."""
    check_kind("matmul", shared_dtype("matmul", x, y), NUMERIC)
    if x.ndim < 2 or y.ndim < 2:
        raise ShapeError(f"matmul: needs matrices, got shapes {x.shape} and {y.shape}")
    return Spec(matmul_shape(x.shape, y.shape), x.dtype)
