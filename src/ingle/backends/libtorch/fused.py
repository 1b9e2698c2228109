"""Composite ops for which PyTorch has one kernel with the same results."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.nn import functional

from ingle.backends.libtorch.backend import TorchBackend
from ingle.backends.libtorch.precision import at_precision
from ingle.backends.libtorch.storage import Handle, in_float32, stored
from ingle.device.eager import Function, eager_kernel
from ingle.device.shortcuts import suits_plain_moments
from ingle.functions.elementwise import gamma, special, transcendental
from ingle.functions.neural import activations, attention, normalization, pooling
from ingle.functions.neural.activations import SATURATED
from ingle.functions.neural.convolution_ops import (
    convolution,
    convolution_input_gradient,
    convolution_weight_gradient,
)
from ingle.functions.reduce import sorting, statistics
from ingle.functions.shape import manipulation
from ingle.ir.op import Call, Op

aten = torch.ops.aten

_GREATEST_SCORE = 256
"""Rounding a log-sum-exp of this size costs each probability as many roundings."""


def _is_plain(call: Call) -> bool:
    """Whether the operands are tensors of one float dtype, and nothing is empty."""
    if any(spec.scalar or not spec.size for spec in (*call.inputs, call.output)):
        return False
    return len({spec.dtype for spec in call.inputs}) == 1 and call.inputs[0].dtype.kind == "float"


_fused = functools.partial(eager_kernel, "libtorch", when=_is_plain)


def _clamped(x: Handle) -> Handle:
    return x.clamp(-SATURATED, SATURATED)


def _gelu(x: Handle, approximate: str) -> Handle:
    # oneDNN's kernel overflows for the greatest numbers.
    return torch.where(x > SATURATED, x, functional.gelu(_clamped(x), approximate=approximate))


_DIRECT: dict[Op, tuple[Function, *tuple[str, ...]]] = {
    transcendental._rsqrt: (torch.rsqrt,),
    special._erfc: (torch.erfc,),
    gamma._lgamma: (torch.lgamma,),
    activations._relu: (torch.relu,),
    activations._sigmoid: (torch.sigmoid,),
    activations._silu: (lambda x: functional.silu(x.clamp(min=-SATURATED), inplace=True),),
    activations._silu_backward: (lambda g, x: aten.silu_backward(g, _clamped(x)),),
    activations._gelu: (_gelu, "approximate"),
    activations._gelu_backward: (
        lambda g, x, how: aten.gelu_backward(g, _clamped(x), approximate=how),
        "approximate",
    ),
    activations._softmax: (torch.softmax, "axis"),
    activations._softmax_backward: (
        lambda g, out, axis: aten._softmax_backward_data(g, out, axis, out.dtype),
        "axis",
    ),
    activations._log_softmax: (torch.log_softmax, "axis"),
    statistics._mean: (torch.mean, "axes", "keepdims"),
}
"""Each op's function of operands of one shape, and the attributes that it takes after them."""


@_fused(*_DIRECT)
def _direct(backend: TorchBackend, call: Call) -> Function | None:
    function, *attributes = _DIRECT[call.op]
    rest = [call.attrs[name] for name in attributes]
    if len(set(call.inputs)) > 1 or () in rest:  # To PyTorch, no axes means all of them.
        return None
    return lambda *operands: function(*operands, *rest)


@_fused(manipulation._concat, when=lambda call: not any(spec.scalar for spec in call.inputs))
def _concat(backend: TorchBackend, call: Call) -> Function:
    axis = call.attrs["axis"]
    return lambda *parts: torch.cat(parts, axis)


@_fused(sorting._argmax, sorting._argmin)
def _position(backend: TorchBackend, call: Call) -> Function:
    find, axis, result = getattr(torch, call.op.name), call.attrs["axis"], stored(call.output.dtype)
    return lambda x: find(x, axis).to(result)


@_fused(convolution, convolution_input_gradient, convolution_weight_gradient)
def _convolution(backend: TorchBackend, call: Call) -> Function | None:
    device, attrs, rank = backend.device, call.attrs, len(call.attrs["stride"])
    if rank > 3:
        return None
    steps = (attrs["stride"], attrs["padding"], attrs["dilation"], False, (0,) * rank)

    def forward(x: Handle, weight: Handle) -> Handle:
        return aten.convolution(x, weight, None, *steps, attrs["groups"])

    def backward(g: Handle, other: Handle) -> Handle:
        shape_only = g.new_empty(()).expand(call.output.shape)
        of_input = call.op is convolution_input_gradient
        x, weight = (shape_only, other) if of_input else (other, shape_only)
        wanted = (of_input, not of_input, False)
        found = aten.convolution_backward(g, x, weight, None, *steps, attrs["groups"], wanted)
        return found[not of_input]

    function: Function = forward if call.op is convolution else backward
    if device.type == "cpu":
        function = in_float32(function, call.output.dtype)
    return at_precision(function, call, device, backend.settings)


@_fused(pooling._max_pool)
def _max_pool(backend: TorchBackend, call: Call) -> Function | None:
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
    fits = all(each.shape == shape for each in call.inputs[parameters:])
    return shape if axes and is_layer and fits and not spec.dtype.is_half else None


@_fused(normalization._normalization)
def _normalization(backend: TorchBackend, call: Call) -> Function | None:
    shape, axes, eps = _layer_shape(call, 0, 1), call.attrs["axes"], call.attrs["eps"]

    def run(x: Handle, weight: Handle = None, bias: Handle = None) -> tuple[Handle, ...]:
        result, mean, scale = torch.native_layer_norm(x, shape, weight, bias, eps)
        return result, scale, mean, torch.zeros_like(mean), x.var(axes, correction=0, keepdim=True)

    return run if shape and not call.attrs["careful"] else None


@_fused(
    normalization._normalization_backward,
    is_sound=lambda call, operands, _: suits_plain_moments(call, *operands[2:]),
)
def _normalization_backward(backend: TorchBackend, call: Call) -> Function | None:
    shape, count = _layer_shape(call, 1, 5), len(call.outputs)
    wanted = [position < count for position in range(3)]

    def run(*operands: Handle) -> Any:
        g, x, scale, mean, _, weight, bias = [*[h.contiguous() for h in operands], None, None][:7]
        found = aten.native_layer_norm_backward(g, x, shape, mean, scale, weight, bias, wanted)
        return found[0] if count == 1 else found[:count]

    return run if shape else None


def _is_small(log_total: Handle) -> bool:
    """PyTorch's gradient trusts the rounded log-sum-exp."""
    return bool((abs(log_total) < _GREATEST_SCORE).all())


def _is_plain_attention(call: Call, q: int, operands: int) -> bool:
    """No mask, no grouped heads, and a causal mask only where PyTorch's is aligned as Ingle's."""
    queries, keys, values = (spec.shape for spec in call.inputs[q : q + 3])
    same = len(queries) == 4 and queries[:2] == keys[:2] and keys == values
    aligned = queries == keys or not call.attrs["causal"]
    is_bare = len(call.inputs) == operands and call.attrs.keys() == {"causal", "scale"}
    return is_bare and same and aligned and call.attrs["scale"] > 0


@_fused(attention._attention)
def _attention(backend: TorchBackend, call: Call) -> Function | None:
    causal, scale, (shape, dtype, _) = call.attrs["causal"], call.attrs["scale"], call.output

    def on_cpu(*operands: Handle) -> tuple[Handle, ...]:
        out, log_total = aten._scaled_dot_product_flash_attention_for_cpu(
            *[x.contiguous() for x in operands], 0.0, causal, scale=scale
        )
        return out, log_total[..., None]

    def on_cuda(*operands: Handle) -> tuple[Handle, Handle]:
        out, log_total, _, _ = aten._scaled_dot_product_efficient_attention(
            *[_aligned(x) for x in operands], None, True, 0.0, causal, scale=scale
        )
        return out, log_total[..., : shape[2], None]  # Its rows are padded.

    if not _is_plain_attention(call, 0, 3):
        return None
    device = backend.device
    if device.type == "cuda" and not torch.version.hip:
        fits = dtype.is_half and shape[3] % 8 == 0 and max(shape[:2]) < 2**16
        return on_cuda if fits and torch.cuda.get_device_capability(device) >= (8, 0) else None
    return on_cpu if device.type == "cpu" and not dtype.is_half else None


def _aligned(x: Handle) -> Handle:
    x = x.contiguous()
    return x.clone() if x.data_ptr() % 16 else x


@_fused(attention._attention_backward, is_sound=lambda _, operands, __: _is_small(operands[5]))
def _attention_backward(backend: TorchBackend, call: Call) -> Function | None:
    def on_cpu(*operands: Handle) -> Any:
        *tensors, log_total = (x.contiguous() for x in operands)
        return aten._scaled_dot_product_flash_attention_for_cpu_backward(
            *tensors, log_total[..., 0], 0.0, call.attrs["causal"], scale=call.attrs["scale"]
        )

    is_native = backend.device.type == "cpu" and not call.inputs[0].dtype.is_half
    return on_cpu if is_native and _is_plain_attention(call, 1, 6) else None
