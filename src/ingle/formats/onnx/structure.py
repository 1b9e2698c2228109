"""The layout and reduction primitives in ONNX, and the composites that it has ops for."""

from __future__ import annotations

import numpy as np
from onnx import helper

from ingle.core import dtypes
from ingle.core.shapes import Shape, with_size
from ingle.formats.onnx.builder import OnnxValue, Translation, ordered
from ingle.functions.neural import activations, convolution_ops
from ingle.functions.shape import manipulation
from ingle.ir import ops
from ingle.ir.op import Call, Op

_BEFORE_THE_START = -(2**63)
_LONGEST_NARROW_SUM = 1024
"""A runtime may add the terms one by one, so a longer sum is made in float64."""
_COMBINERS = {"sum": "Add", "prod": "Mul", "max": "Max", "min": "Min"}


def _expanded(x: OnnxValue, shape: Shape, target: Shape) -> OnnxValue:
    return x if shape == target else x.shaped("Expand", target)


def _to_output(call: Call, x: OnnxValue) -> OnnxValue:
    return x.shaped("Expand", call.output.shape)


def _permute(call: Call, x: OnnxValue) -> OnnxValue:
    return x.op("Transpose", perm=call.attrs["axes"]) if call.output.ndim > 1 else x


def _slice(call: Call, x: OnnxValue) -> OnnxValue:
    starts, sizes, steps = (call.attrs[name] for name in ("starts", "sizes", "steps"))
    stops = [start + size * step for start, size, step in zip(starts, sizes, steps, strict=True)]
    ends = [stop if stop >= 0 else _BEFORE_THE_START for stop in stops]
    return x.shaped("Slice", starts, ends, range(len(sizes)), steps) if sizes else x


def _unfold(call: Call, x: OnnxValue) -> OnnxValue:
    axis, size, step = (call.attrs[name] for name in ("axis", "size", "step"))
    starts = x.builder.constant(np.arange(call.output.shape[axis], dtype=np.int64)[:, None] * step)
    windows = x.op("Gather", starts + x.builder.integers(range(size)), axis=axis)
    others = [each for each in range(call.output.ndim) if each != axis + 1]
    return windows.op("Transpose", perm=[*others, axis + 1])


def _set_slice(call: Call, x: OnnxValue, values: OnnxValue) -> OnnxValue:
    """Spread the values to `x`'s shape, axis by axis, and choose between the two."""
    (shape, _, _), written = call.inputs
    if written.size == 0:
        return x
    inside = x.builder.constant(np.array(True))
    region = zip(shape, written.shape, call.attrs["starts"], call.attrs["steps"], strict=True)
    for axis, (extent, size, start, step) in enumerate(region):
        if (size, start) != (extent, 0):
            sources = np.full(extent, -1, np.int64)
            sources[start + np.arange(size) * step] = np.arange(size)
            positions = x.builder.constant(sources)
            values = values.op("Gather", positions, axis=axis)
            along = with_size((1,) * len(shape), axis, extent)
            inside = inside & (positions >= 0).shaped("Reshape", along)
    return x.unless(inside, values)


def _gather(call: Call, x: OnnxValue, indices: OnnxValue) -> OnnxValue:
    axis, shape, (source, chosen) = call.attrs["axis"], call.output.shape, call.inputs
    if chosen.size == shape[axis]:
        return x.op("Gather", indices.shaped("Reshape", [chosen.size]), axis=axis)
    x = _expanded(x, source.shape, with_size(shape, axis, source.shape[axis]))
    return x.op("GatherElements", _expanded(indices, chosen.shape, shape), axis=axis)


def _scatter(call: Call, x: OnnxValue, indices: OnnxValue, values: OnnxValue) -> OnnxValue:
    (_, chosen, written), axis, mode = call.inputs, call.attrs["axis"], call.attrs["mode"]
    if written.size == 0:
        return x
    indices = _expanded(indices, chosen.shape, written.shape)
    if mode != "max":
        reduction = {"set": "none", "add": "add", "prod": "mul"}[mode]
        return x.op("ScatterElements", indices, values, axis=axis, reduction=reduction)

    def greatest(old: OnnxValue, new: OnnxValue) -> OnnxValue:
        return old.op("ScatterElements", indices, new, axis=axis, reduction="max")

    dtype = written.dtype
    result = ordered(greatest(ordered(x, dtype), ordered(values, dtype)), dtype)
    if not dtype.is_inexact:
        return result
    return result.unless(greatest(_nans(x), _nans(values)) > 0, np.nan)


def _nans(x: OnnxValue) -> OnnxValue:
    return x.op("IsNaN").cast(dtypes.int32)


def _reduce(call: Call, x: OnnxValue) -> OnnxValue:
    name, axes, dtype = call.op.name, call.attrs["axes"], call.output.dtype

    def reduced(value: OnnxValue, kind: str) -> OnnxValue:
        return value.shaped(f"Reduce{kind}", axes, keepdims=int(call.attrs["keepdims"]))

    if not axes:
        return x
    if call.inputs[0].size == 0:
        return _to_output(call, x.like(int(name == "prod")))
    if name in ("sum", "prod") and not dtype.is_inexact:
        # onnxruntime reduces integers through floats, but its running totals are exact.
        shape = call.inputs[0].shape
        for axis in axes:
            x = _running(x, name, axis, shape[axis]).shaped("Slice", [-1], [shape[axis]], [axis])
        return x.shaped("Reshape", call.output.shape)
    if name in ("sum", "prod"):
        is_long = call.inputs[0].size > _LONGEST_NARROW_SUM * call.output.size
        return reduced(x.cast(dtypes.float64) if is_long else x, name.title())
    result = ordered(reduced(ordered(x, dtype), name.title()), dtype)
    # ONNX doesn't say what a reduction makes of NaN.
    return result.unless(reduced(_nans(x), "Max") > 0, np.nan) if dtype.is_inexact else result


def _running(x: OnnxValue, combine: str, axis: int, size: int) -> OnnxValue:
    if combine == "sum":
        wide = x.cast(dtypes.float64) if x.dtype.is_inexact else x
        return wide.op("CumSum", x.builder.constant(np.array(axis, np.int64)))
    for level in range((size - 1).bit_length()):  # Each level doubles the span combined.
        span = 1 << level
        head, tail, earlier = (
            x.shaped("Slice", [start], [stop], [axis])
            for start, stop in ((0, span), (span, size), (0, -span))
        )
        x = head.op("Concat", earlier.op(_COMBINERS[combine], tail), axis=axis)
    return x


def _scan(call: Call, x: OnnxValue) -> OnnxValue:
    axis, combine, (shape, dtype, _) = call.attrs["axis"], call.attrs["combine"], call.output
    if combine in ("sum", "prod"):
        return _running(x, combine, axis, shape[axis])
    return ordered(_running(ordered(x, dtype), combine, axis, shape[axis]), dtype)


def _argsort(call: Call, x: OnnxValue) -> OnnxValue:
    axis, builder = call.attrs["axis"], x.builder

    def order(keys: OnnxValue) -> OnnxValue:
        """`TopK` is stable."""
        inputs = [keys.name, builder.integers([call.output.shape[axis]]).name]
        outputs = [builder.name("sorted"), builder.name("order")]
        builder.nodes.append(helper.make_node("TopK", inputs, outputs, axis=axis, largest=0))
        return OnnxValue(builder, outputs[1], dtypes.int64)

    if not x.dtype.is_inexact:
        return order(ordered(x, call.inputs[0].dtype))
    first = order(x.unless(x.op("IsNaN"), np.inf))
    nans_last = order(_nans(x).op("GatherElements", first, axis=axis))
    return first.op("GatherElements", nans_last, axis=axis)


def _matmul(call: Call, x: OnnxValue, y: OnnxValue) -> OnnxValue:
    return x.op("MatMul", y) if call.inputs[0].size else _to_output(call, x.like(0))


def _concat(call: Call, first: OnnxValue, *rest: OnnxValue) -> OnnxValue:
    return first.op("Concat", *rest, axis=call.attrs["axis"])


def _convolution(call: Call, x: OnnxValue, weight: OnnxValue) -> OnnxValue:
    attrs = call.attrs
    return x.op(
        "Conv",
        weight,
        strides=attrs["stride"],
        pads=attrs["padding"] * 2,
        dilations=attrs["dilation"],
        group=attrs["groups"],
    )


TRANSLATIONS: dict[Op, Translation] = {
    ops.full: _to_output,
    ops.reshape: lambda call, x: x.shaped("Reshape", call.output.shape),
    ops.permute: _permute,
    ops.broadcast_to: _to_output,
    ops.slice_: _slice,
    ops.unfold: _unfold,
    ops.set_slice: _set_slice,
    ops.gather: _gather,
    ops.scatter: _scatter,
    **dict.fromkeys((ops.sum_, ops.prod, ops.max_, ops.min_), _reduce),
    ops.scan: _scan,
    ops.argsort: _argsort,
    ops.matmul: _matmul,
}

COMPOSITES: dict[Op, Translation] = {
    manipulation._concat: _concat,
    convolution_ops.convolution: _convolution,
    activations._relu: lambda call, x: x.op("Relu"),
    activations._softmax: lambda call, x: x.op("Softmax", axis=call.attrs["axis"]),
}
"""Used for non-empty operands whose compute dtype is float32. Other calls are decomposed."""
