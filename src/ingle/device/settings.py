"""A device's settings."""

from __future__ import annotations

from dataclasses import dataclass, field

from ingle.core import dtypes
from ingle.core.dtypes import DType
from ingle.core.errors import ArgumentError, DTypeError
from ingle.core.promotion import Defaults
from ingle.core.public import public
from ingle.core.quant_scheme import QuantScheme

MATMUL_PRECISIONS = ("full", "tf32")


@public("ingle.extension")
@dataclass(frozen=True)
class Settings:
    """What `Device.configure` sets, until the device makes its first tensor."""

    float_dtype: DType = dtypes.float32
    int_dtype: DType = dtypes.int32
    bool_store: DType = dtypes.bool_
    """The dtype that a bool takes in the device's memory."""
    matmul_precision: str = "full"
    """With "tf32", a float32 matmul may round its operands to 10 bits of mantissa."""
    quant_scheme: QuantScheme = field(default_factory=QuantScheme)
    """The scheme of a `quantize` that names none."""
    quant_propagation: bool = False
    """Whether arithmetic on quantized tensors quantizes its result."""

    def __post_init__(self) -> None:
        if self.float_dtype.kind != "float":
            raise DTypeError(f"float_dtype must be a float dtype, not {self.float_dtype}")
        if self.int_dtype.kind != "signed":
            raise DTypeError(f"int_dtype must be a signed integer dtype, not {self.int_dtype}")
        if not isinstance(self.quant_propagation, bool):
            raise ArgumentError(f"quant_propagation is a bool, not {self.quant_propagation!r}")
        if self.matmul_precision not in MATMUL_PRECISIONS:
            raise ArgumentError(
                f"matmul_precision is one of {MATMUL_PRECISIONS}, not {self.matmul_precision!r}"
            )

    @property
    def defaults(self) -> Defaults:
        return Defaults(self.float_dtype, self.int_dtype)
