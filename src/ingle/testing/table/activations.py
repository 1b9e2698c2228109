"""Activations, norms and attention, against PyTorch."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

import ingle
from ingle.core import dtypes
from ingle.core.errors import (
    ArgumentError,
    ArgumentTypeError,
    AxisError,
    DTypeError,
    IndexingError,
    ShapeError,
)
from ingle.testing.builders import like_torch
from ingle.testing.inputs import Input, given, indices, mask, tensor
from ingle.testing.row import BadCall, Row, by_torch, call, refuses

_WIDE = tensor(3, 7, low=-7, high=7)
_FAR = given([-200, -30, -6, -3, -1, -0.5, 0, 0.5, 1, 3, 6, 30, 200, np.nan])
_CUBE = tensor(2, 4, 3)
_INTEGERS = tensor(2, 4, 3).of(dtypes.int32)
_FEATURES, _CHANNELS, _POSITIVE = tensor(3), tensor(4), tensor(4, low=0.5)


def _pointwise(name: str, *bad_calls: BadCall, **options: Any) -> Row:
    varied = [call(_WIDE, **options).optional()] if options else []
    return like_torch(name, [call(_WIDE), call(_FAR).optional(), *varied], *bad_calls)


def _batch_norm_step(norm: Callable[..., Any], clone: Callable[[Any], Any]) -> Callable[..., Any]:
    """The result, and the running statistics after it."""

    def step(x: Any, mean: Any, variance: Any) -> Any:
        mean, variance = clone(mean), clone(variance)
        return norm(x, mean, variance, None, None, True, 0.3), mean, variance

    return step


def _running_statistics(name: str) -> Row:
    def reference(torch: Any, *args: Any) -> Any:
        return _batch_norm_step(getattr(torch.nn.functional, name), torch.clone)(*args)

    step = _batch_norm_step(getattr(ingle, name), copy.copy)
    samples = [call(_CUBE, _CHANNELS, _POSITIVE)]
    return Row(f"{name} statistics", step, by_torch(reference), samples, differentiable=False)


def _layer_norm(torch: Any, x: Any, weight: Any = None, bias: Any = None, **options: Any) -> Any:
    shape = next((each.shape for each in (weight, bias) if each is not None), x.shape[-1:])
    return torch.nn.functional.layer_norm(x, shape, weight, bias, **options)


def _attention(torch: Any, q: Any, k: Any, v: Any, **options: Any) -> Any:
    """Written out, since PyTorch's own lets a hidden key's NaN through."""
    queries, keys = q.shape[-2], k.shape[-2]
    if min(q.ndim, k.ndim) > 2:
        k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.mT * options.get("scale", q.shape[-1] ** -0.5)
    visible = torch.ones(queries, keys, dtype=torch.bool)
    visible = visible.tril(keys - queries if options.get("causal") else keys)
    if (added := options.get("mask")) is not None and added.dtype is torch.bool:
        visible = visible & added
    elif added is not None:
        scores = scores + added
    scores = scores.masked_fill(~visible, -np.inf)
    return scores.softmax(-1).masked_fill((scores == -np.inf).all(-1, keepdim=True), 0) @ v


def _dropout(torch: Any, x: Any, p: float, training: bool = True) -> Any:
    dropped = torch.nn.functional.dropout(x, p, training)
    return torch.zeros_like(x) if p == 1 else dropped  # PyTorch's would keep NaN.


def _keys(*shape: int) -> Input:
    return tensor(*shape).spared("large", because="Beside large queries, the scores overflow.")


_Q, _K, _V = tensor(2, 4, 3, 5), _keys(2, 2, 6, 5), tensor(2, 2, 6, 3)
_GAINS = _CHANNELS.spared("large", because="Times a large deviation, it is beyond float32.")
_ABSORBED = "A rounding of a huge score outweighs the other term."
_SATURATED = "A saturated softmax's slope is a difference of equal terms, times a huge operand."

ROWS = [
    *map(_pointwise, ("relu", "relu6", "sigmoid", "silu", "selu", "mish", "logsigmoid")),
    *map(_pointwise, ("hardsigmoid", "hardswish", "softsign", "tanhshrink")),
    _pointwise(
        "gelu", refuses(ArgumentError, "'fast'", _WIDE, approximate="fast"), approximate="tanh"
    ),
    _pointwise(
        "leaky_relu", refuses(ArgumentTypeError, "negative_slope", _WIDE, "0.2"), negative_slope=0.2
    ),
    _pointwise("elu", refuses(DTypeError, "elu.*bool", mask(2)), alpha=0.5),
    _pointwise("celu", refuses(ArgumentError, "alpha", _WIDE, 0), alpha=0.5),
    _pointwise("softplus", beta=2, threshold=5),
    _pointwise("hardtanh", refuses(ArgumentError, "2 .* 1", _WIDE, 2, 1), min_val=-2, max_val=3),
    _pointwise("hardshrink", lambd=2),
    _pointwise("softshrink", refuses(ArgumentError, "-1", _WIDE, -1), lambd=2),
    like_torch("threshold", [call(_WIDE, 0.5, -3.0)]),
    like_torch(
        "prelu",
        [call(_CUBE, _CHANNELS), call(tensor(5), tensor(1)).optional()],
        refuses(ShapeError, r"prelu.*\(3,\)", _CUBE, _FEATURES),
    ),
    like_torch("glu", [call(_CUBE, axis=1)], refuses(ShapeError, "halves", _CUBE)),
    *(
        like_torch(
            name,
            [
                call(_WIDE, axis=-1),
                call(_CUBE.strided(), axis=1).optional(),
                call(given([[-np.inf, 1000, 999]]), axis=1).optional(),
                call(tensor(2, 0), axis=1).optional(),
            ],
            refuses(AxisError, "axis 2", _WIDE, 2),
        )
        for name in ("softmax", "log_softmax", "softmin")
    ),
    like_torch(
        "logsumexp",
        [call(_CUBE, (0, 2)), call(given([[-np.inf, -np.inf], [np.inf, 1], [900, 901]]), 1)],
        reference=lambda torch, x, axis: torch.logsumexp(x, axis),
    ),
    like_torch(
        "embedding",
        [call(indices(2, 5, size=4), tensor(4, 3))],
        refuses(IndexingError, "4", given([4], dtypes.int32), tensor(4, 3)),
        refuses(ShapeError, "matrix", indices(2, size=2), _CUBE),
    ),
    like_torch(
        "dropout",
        [call(_WIDE, 0.5, training=False), call(_WIDE, 1.0).optional()],
        refuses(ArgumentError, "1.5", _WIDE, 1.5),
        reference=_dropout,
    ),
    like_torch(
        "layer_norm",
        [
            call(_CUBE, _FEATURES, _FEATURES),
            call(_CUBE, tensor(4, 3), eps=0.1).optional(),
            call(_CUBE.strided(), None, _FEATURES).optional(),
            call(tensor(5)).optional(),
        ],
        refuses(ShapeError, r"layer_norm.*\(4,\)", _CUBE, _CHANNELS),
        refuses(DTypeError, "layer_norm.*int32", _INTEGERS),
        refuses(ArgumentError, "eps", _CUBE, eps=-1),
        reference=_layer_norm,
    ),
    like_torch(
        "rms_norm",
        [call(_CUBE, _FEATURES, eps=1e-3), call(_CUBE, tensor(4, 3), eps=0.1).optional()],
        refuses(ShapeError, "rms_norm", _CUBE, _CHANNELS),
        reference=lambda torch, x, w, eps: torch.nn.functional.rms_norm(x, w.shape, w, eps),
    ),
    like_torch(
        "group_norm",
        [call(tensor(2, 4, 3, 2), 2, _CHANNELS, _CHANNELS), call(tensor(3, 4), 1).optional()],
        refuses(ShapeError, "3 equal groups", _CUBE, 3),
    ),
    like_torch(
        "batch_norm",
        [
            call(_CUBE, None, None, _CHANNELS, _CHANNELS, training=True),
            call(_CUBE, _CHANNELS, _POSITIVE, _GAINS, _CHANNELS),
            call(tensor(3, 4), _CHANNELS, _POSITIVE, None, _CHANNELS, eps=0.1).optional(),
        ],
        refuses(ArgumentError, "running", _CUBE, None, None),
        refuses(ArgumentError, "eps", _CUBE, _CHANNELS, _POSITIVE, eps=-1),
        refuses(ArgumentTypeError, "momentum", _CUBE, _CHANNELS, _POSITIVE, None, None, True, None),
        refuses(ShapeError, "running_var", _CUBE, _CHANNELS, _FEATURES),
        refuses(ShapeError, "several values", tensor(1, 4), None, None, training=True),
    ),
    like_torch("instance_norm", [call(_CUBE, weight=_CHANNELS, bias=_CHANNELS)]),
    _running_statistics("batch_norm"),
    _running_statistics("instance_norm"),
    like_torch(
        "attention",
        [
            call(_Q, _K, _V, causal=True),
            call(_Q, _K, _V, mask=given([[1] * 6, [0] * 6, [0, 1] * 3], dtypes.bool_)),
            call(
                _Q,
                _K.spared("offset", because=_ABSORBED),
                _V,
                mask=tensor(4, 1, 6).spared("offset", because=_ABSORBED),
                scale=0.3,
            ).optional(),
            call(_Q.strided(), _K.strided(), _V, mask=mask(6), causal=True).optional(),
            call(tensor(5, 3), _keys(2, 3), tensor(2, 4), causal=True).optional(),
            call(tensor(2, 2, 1, 5), _K, _V, causal=True).optional(),
            call(_Q, _keys(6, 5), tensor(6, 3)).optional(),
        ],
        refuses(ShapeError, "groups divides heads", _Q, tensor(2, 3, 6, 5), tensor(2, 3, 6, 5)),
        refuses(ShapeError, r"\(2, 2, 6, 3\)", _Q, _V, _V),
        refuses(ShapeError, "mask", _Q, _K, _V, mask=mask(3, 5)),
        refuses(DTypeError, "masks", _Q, _K, _V, mask=indices(3, 6, size=2)),
        reference=_attention,
        excused={
            "offset gradient": _SATURATED,
            "large gradient": _SATURATED,
            "infinity gradient": "An infinite key of no weight has a slope of 0 times infinity.",
        },
    ),
]
