"""A tensor's quantization methods."""


class QuantizationMethods:
    __slots__ = ()
