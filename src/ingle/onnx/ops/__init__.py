"""The translations, by chapter. Importing them fills the table.

An op that isn't here, but that the standard defines by other ops, runs as that definition.
"""

from ingle.onnx.ops import (  # noqa: F401
    attention,
    casts,
    control,
    convolution,
    creation,
    detection,
    elementwise,
    indexing,
    layers,
    onnxruntime,
    pooling,
    quantized,
    recurrent,
    reductions,
    resize,
    shapes,
    signal,
)
