"""Checks that the ops' rules share."""

from __future__ import annotations

from collections.abc import Sequence

from ingle.core.dtypes import DType, Kind
from ingle.core.errors import AxisError, DTypeError
from ingle.ir.op import Spec

INTEGER: tuple[Kind, ...] = ("signed", "unsigned")
BITS: tuple[Kind, ...] = ("bool", *INTEGER)
FLOAT: tuple[Kind, ...] = ("float",)
COMPLEX: tuple[Kind, ...] = ("complex",)
INEXACT: tuple[Kind, ...] = ("float", "complex")
REAL: tuple[Kind, ...] = (*INTEGER, "float")
ORDERED: tuple[Kind, ...] = ("bool", *REAL)
NUMERIC: tuple[Kind, ...] = (*REAL, "complex")
ANY: tuple[Kind, ...] = ("bool", *NUMERIC)

_KIND_NAMES = {"signed": "signed integer", "unsigned": "unsigned integer"}


def check_kind(op: str, dtype: DType, kinds: Sequence[Kind], role: str = "operands") -> None:
    if dtype.kind not in kinds:
        wanted = " or ".join(_KIND_NAMES.get(kind, kind) for kind in kinds)
        raise DTypeError(f"{op}: needs {wanted} {role}, not {dtype}")


def shared_dtype(op: str, *operands: Spec) -> DType:
    if any(operand.dtype is not operands[0].dtype for operand in operands):
        listed = " and ".join(str(operand.dtype) for operand in operands)
        raise DTypeError(f"{op}: operands must have one dtype, got {listed}")
    return operands[0].dtype


def check_axes(op: str, axes: Sequence[int], ndim: int) -> None:
    """Attributes hold axes in one form only: ascending, and counted from the front."""
    if list(axes) != sorted(set(axes)) or any(
        type(axis) is not int or not 0 <= axis < ndim for axis in axes
    ):
        raise AxisError(f"{op}: axes {tuple(axes)} don't fit a tensor with {ndim} axes")
