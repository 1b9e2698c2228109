"""A tensor's quantization methods."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ingle.core.dtypes import DType
from ingle.core.quant_scheme import QuantScheme
from ingle.device.device import Device
from ingle.tensor.methods import namespace
from ingle.tensor.placement import in_context

if TYPE_CHECKING:
    from ingle.tensor.tensor import Tensor


class QuantizationMethods:
    __slots__ = ()

    @property
    def scheme(self) -> QuantScheme | None:
        """How this tensor is quantized, if it is."""
        return None

    @property
    def is_quantized(self) -> bool:
        return self.scheme is not None

    def quantize(
        self: Any, scheme: QuantScheme | str | None = None, calibration: str = "minmax"
    ) -> Tensor:
        return namespace.quantize(self, scheme, calibration)

    def dequantize(self: Any) -> Tensor:
        return namespace.dequantize(self)

    def _with_dtype(self: Any, dtype: DType) -> Tensor:
        """`astype`, except that a quantized tensor stays so."""
        return namespace.astype(self, dtype)

    def _in_context(self: Any, like: Device) -> Tensor:
        """This value without history, in another device's autodiff context."""
        return in_context(self, like._context, None)

    def _dense(self: Any) -> Tensor:
        """The tensor itself, or its values as floats if it is quantized."""
        return self  # type: ignore[no-any-return]
