"""A convolution of a few channels, such as an image's, leaves the tensor cores mostly idle.

With each row of the window moved into the channels, the same sums fill them.
"""

from __future__ import annotations

from ingle.core.shapes import Shape
from ingle.functions.neural.convolution_ops import convolution
from ingle.functions.shape.manipulation import permute_dims
from ingle.functions.shape.windows import as_window, framed, patches
from ingle.ir.graph import Graph
from ingle.ir.op import OPS, Call
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply
from ingle.tensor.tensor import Tensor

_FEWEST_CHANNELS, _MOST_CHANNELS = 3, 4
_FEWEST_TAPS = 5
_MOST_OVERLAP = 4
"""The copy is larger than the image by the number of windows that share a pixel of a row."""
_TAPS_AT_ONCE = 8


def _as_channels(rows: Tensor) -> Tensor:
    """From `(batch, channels, taps, height, width)`. Padding keeps the indexing cheap."""
    taps = -(-rows.shape[2] // _TAPS_AT_ONCE) * _TAPS_AT_ONCE
    filled = framed(permute_dims(rows, (0, 3, 4, 1, 2)), (0, 0), (_MOST_CHANNELS, taps))
    return permute_dims(filled.flatten(3), (0, 3, 1, 2))


@composite()
def _convolution_of_rows(
    x: Tensor, weight: Tensor, *, stride: Shape, padding: Shape, dilation: Shape, groups: int
) -> Tensor:
    row = as_window("convolution", 1, weight.shape[-1:], stride[1:], padding[1:], dilation[1:])
    rows = patches(x, row, row.counts("convolution", x.shape[-1:])).swapaxes(2, 3)
    return apply(
        convolution,
        _as_channels(rows),
        _as_channels(weight.swapaxes(2, 3)[..., None]),
        stride=(stride[0], 1),
        padding=(padding[0], 0),
        dilation=(dilation[0], 1),
        groups=groups,
    )


del OPS[_convolution_of_rows.name]  # It relies on `suits`, so no stored graph may name it.


def suits(call: Call) -> bool:
    x, weight = call.inputs
    return (
        call.output.dtype.is_half
        and call.output.ndim == 4
        and _FEWEST_CHANNELS <= x.shape[1] <= _MOST_CHANNELS
        and call.attrs["groups"] == 1
        and _FEWEST_TAPS <= weight.shape[-1] <= _MOST_OVERLAP * call.attrs["stride"][-1]
    )


def rewritten(call: Call) -> Graph:
    assert _convolution_of_rows.expand is not None
    graph: Graph = _convolution_of_rows.expand(call)
    return graph
