"""A tensor's quantization methods."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ingle.tensor.tensor import Tensor


class QuantizationMethods:
    __slots__ = ()

    def _dense(self: Any) -> Tensor:
        """The tensor itself, or its values as floats if it is quantized."""
        return self  # type: ignore[no-any-return]
