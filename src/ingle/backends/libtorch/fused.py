"""Composite ops for which PyTorch has one kernel with the same results."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional

from ingle.backends.libtorch.storage import Builder, Function, Handle, in_float32, stored
from ingle.core import dtypes
from ingle.functions.neural.activations import SATURATED
from ingle.ir.op import Call

aten = torch.ops.aten


def fused(call: Call, device: Any) -> Function | None:
    """A kernel if the operands are plain: not empty, and tensors of one float dtype."""
    if call.op.name == "concat" and not any(spec.scalar for spec in call.inputs):
        axis = call.attrs["axis"]
        return lambda *parts: torch.cat(parts, axis)
    builder = _BUILDERS.get(call.op.name)
    if builder is None or any(spec.scalar or not spec.size for spec in (*call.inputs, call.output)):
        return None
    first, *others = (spec.dtype for spec in call.inputs)
    alike = set(others) <= {first} or call.op.name.endswith("_backward")
    return builder(call, device) if first.kind == "float" and alike else None


def _direct(function: Function, *attributes: str) -> Builder:
    """`function` of operands of one shape and dtype, and then of some of the call's attributes."""

    def build(call: Call, device: Any) -> Function | None:
        rest = [call.attrs[name] for name in attributes]
        if len(set(call.inputs)) > 1 or () in rest:  # To PyTorch, no axes means all of them.
            return None
        return lambda *operands: function(*operands, *rest)

    return build


def _held(x: Handle) -> Handle:
    return x.clamp(-SATURATED, SATURATED)


def _gelu(x: Handle, approximate: str) -> Handle:
    # oneDNN's kernel overflows for the greatest numbers.
    return torch.where(x > SATURATED, x, functional.gelu(_held(x), approximate=approximate))


def _position(call: Call, device: Any) -> Function:
    find, axis, result = getattr(torch, call.op.name), call.attrs["axis"], stored(call.output.dtype)
    return lambda x: find(x, axis).to(result)


def _convolution(call: Call, device: Any) -> Function | None:
    name, attrs, rank = call.op.name, call.attrs, len(call.attrs["stride"])
    if rank > 3:
        return None
    steps = (attrs["stride"], attrs["padding"], attrs["dilation"], False, (0,) * rank)

    def forward(x: Handle, weight: Handle) -> Handle:
        return aten.convolution(x, weight, None, *steps, attrs["groups"])

    def backward(g: Handle, other: Handle) -> Handle:
        shape_only = g.new_empty(()).expand(call.output.shape)
        of_input = name == "convolution_input_gradient"
        x, weight = (shape_only, other) if of_input else (other, shape_only)
        wanted = (of_input, not of_input, False)
        found = aten.convolution_backward(g, x, weight, None, *steps, attrs["groups"], wanted)
        return found[not of_input]

    function: Function = forward if name == "convolution" else backward
    return in_float32(function, call.output.dtype) if device.type == "cpu" else function


def _max_pool(call: Call, device: Any) -> Function | None:
    (size, stride, padding, dilation), shape = call.attrs["window"], call.inputs[0].shape
    if len(size) != 2 or len(shape) != 4 or dilation != (1, 1):
        return None
    axes = zip(shape[2:], size, stride, padding, strict=True)
    if tuple((n + 2 * pad - k) // step + 1 for n, k, step, pad in axes) != call.attrs["counts"]:
        return None
    return lambda x: functional.max_pool2d(x, size, stride, padding)


def _layer_shape(call: Call, x: int, parameters: int) -> tuple[int, ...] | None:
    """The shape that is normalised, if the call is a layer norm in float32 or float64."""
    spec, axes = call.inputs[x], call.attrs["axes"]
    shape = spec.shape[spec.ndim - len(axes) :]
    is_layer = call.attrs["centred"] and axes == tuple(range(spec.ndim - len(axes), spec.ndim))
    plain = {each.dtype for each in call.inputs} in ({dtypes.float32}, {dtypes.float64})
    fits = all(each.shape == shape for each in call.inputs[parameters:])
    return shape if axes and is_layer and plain and fits else None


def _normalization(call: Call, device: Any) -> Function | None:
    shape, axes, eps = _layer_shape(call, 0, 1), call.attrs["axes"], call.attrs["eps"]

    def run(x: Handle, weight: Handle = None, bias: Handle = None) -> tuple[Handle, ...]:
        result, mean, scale = torch.native_layer_norm(x, shape, weight, bias, eps)
        return result, scale, mean, torch.zeros_like(mean), x.var(axes, correction=0, keepdim=True)

    return run if shape and not call.attrs["careful"] else None


def _normalization_backward(call: Call, device: Any) -> Function | None:
    shape, count = _layer_shape(call, 1, 5), len(call.outputs)
    wanted = [position < count for position in range(3)]

    def run(*operands: Handle) -> Any:
        g, x, scale, mean, _, weight, bias = [*[h.contiguous() for h in operands], None, None][:7]
        found = aten.native_layer_norm_backward(g, x, shape, mean, scale, weight, bias, wanted)
        return found[0] if count == 1 else found[:count]

    return run if shape else None


def _is_plain_attention(call: Call, q: int, operands: int) -> bool:
    """No mask, no grouped heads, and a causal mask only where PyTorch's is aligned as Ingle's."""
    queries, keys, values = (spec.shape for spec in call.inputs[q : q + 3])
    same = len(queries) == 4 and queries[:2] == keys[:2] and keys == values
    aligned = queries == keys or not call.attrs["causal"]
    return len(call.inputs) == operands and same and aligned and call.attrs["scale"] > 0


def _attention(call: Call, device: Any) -> Function | None:
    causal, scale, (shape, dtype, _) = call.attrs["causal"], call.attrs["scale"], call.output

    def on_cpu(*operands: Handle) -> tuple[Handle, ...]:
        out, log_total = aten._scaled_dot_product_flash_attention_for_cpu(
            *[x.contiguous() for x in operands], 0.0, causal, scale=scale
        )
        shift = log_total[..., None]
        return out, shift, torch.ones_like(shift)

    def on_cuda(*operands: Handle) -> tuple[Handle, Handle]:
        out, log_total, _, _ = aten._scaled_dot_product_efficient_attention(
            *[_aligned(x) for x in operands], None, True, 0.0, causal, scale=scale
        )
        return out, log_total[..., : shape[2], None]  # Its rows are padded.

    if not _is_plain_attention(call, 0, 3):
        return None
    if device.type == "cuda" and not torch.version.hip:
        fits = dtype.is_half and shape[3] % 8 == 0 and max(shape[:2]) < 2**16
        return on_cuda if fits and torch.cuda.get_device_capability(device) >= (8, 0) else None
    return on_cpu if device.type == "cpu" and not dtype.is_half else None


def _aligned(x: Handle) -> Handle:
    x = x.contiguous()
    return x.clone() if x.data_ptr() % 16 else x


def _attention_backward(call: Call, device: Any) -> Function | None:
    def on_cpu(*operands: Handle) -> Any:
        *tensors, shift, factor = (x.contiguous() for x in operands)
        log_total = shift - factor.log()
        return aten._scaled_dot_product_flash_attention_for_cpu_backward(
            *tensors, log_total[..., 0], 0.0, call.attrs["causal"], scale=call.attrs["scale"]
        )

    plain = {spec.dtype for spec in call.inputs} in ({dtypes.float32}, {dtypes.float64})
    return on_cpu if device.type == "cpu" and plain and _is_plain_attention(call, 1, 7) else None


_BUILDERS: dict[str, Builder] = {
    "relu": _direct(torch.relu),
    "sigmoid": _direct(torch.sigmoid),
    "silu": _direct(lambda x: functional.silu(x.clamp(min=-SATURATED), inplace=True)),
    "silu_backward": _direct(lambda g, x: aten.silu_backward(g, _held(x))),
    "gelu": _direct(_gelu, "approximate"),
    "gelu_backward": _direct(
        lambda g, x, how: aten.gelu_backward(g, _held(x), approximate=how), "approximate"
    ),
    "softmax": _direct(torch.softmax, "axis"),
    "softmax_backward": _direct(
        lambda g, out, axis: aten._softmax_backward_data(g, out, axis, out.dtype), "axis"
    ),
    "log_softmax": _direct(torch.log_softmax, "axis"),
    "mean": _direct(torch.mean, "axes", "keepdims"),
    "argmax": _position,
    "argmin": _position,
    "convolution": _convolution,
    "convolution_input_gradient": _convolution,
    "convolution_weight_gradient": _convolution,
    "max_pool": _max_pool,
    "normalization": _normalization,
    "normalization_backward": _normalization_backward,
    "attention": _attention,
    "attention_backward": _attention_backward,
}
