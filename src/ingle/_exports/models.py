"""Public names."""

from ingle.core.quant_scheme import QuantizationError, QuantScheme
from ingle.functions.quantized.tensor import dequantize, quantize

__all__ = ["QuantScheme", "QuantizationError", "dequantize", "quantize"]
LAZY: dict[str, str] = {"nn": "ingle.nn", "optim": "ingle.optim", "store": "ingle.store"}
