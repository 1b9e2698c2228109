"""An operand that may be one number, so that a constant needn't be written to memory first."""

from __future__ import annotations

from ingle.compiler.kernel.builder import Builder, Mask, Register
from ingle.core.dtypes import DType


class TensorOrScalar:
    """Declares the kernel's next buffer, or its next parameter."""

    def __init__(self, builder: Builder, dtype: DType, is_scalar: bool) -> None:
        self._builder = builder
        self._given = builder.parameter(dtype) if is_scalar else builder.buffer(dtype)

    def at(self, position: Register, mask: Mask = None) -> Register:
        if isinstance(self._given, Register):
            return self._given
        return self._builder.load(self._given, position, mask)
