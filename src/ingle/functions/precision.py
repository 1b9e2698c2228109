"""The dtypes that functions compute in."""

from __future__ import annotations

from ingle.core import dtypes
from ingle.core.dtypes import DType
from ingle.core.promotion import promote
from ingle.device.device import Device
from ingle.ir.checks import NUMERIC, check_kind
from ingle.tensor.host import (
    check_tensor,
)
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor


def widened(x: Tensor) -> Tensor:
    """`x` in the dtype to compute in."""
    return converted(x, dtypes.accumulator(x.dtype))


def working_float(dtype: DType, device: Device) -> DType:
    """The dtype to work out fractions in, where float32 would lose an integer's last digits."""
    if dtype.is_inexact:
        return dtypes.accumulator(dtype)
    return dtypes.float64 if device.supports_dtype(dtypes.float64) else dtypes.float32


def inexact_dtype(op: str, *operands: Tensor) -> DType:
    for x in operands:
        check_kind(op, check_tensor(op, x).dtype, NUMERIC)
    return promote([*(x.dtype for x in operands), float], operands[0].device.settings.defaults)
