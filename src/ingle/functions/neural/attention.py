"""Scaled dot-product attention.

In the ops, `q`, `k` and `v` are `(..., heads, positions, width)` with equal batch axes, and the
heads of `k` and `v` divide those of `q`. Masks follow, which broadcast to the scores. With dropout,
the last operand has four words for each query: Threefry's counter for its first key, and the key.
The attributes are `Options`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ingle.core import dtypes
from ingle.core.errors import ArgumentError, ShapeError
from ingle.core.shapes import Shape, as_integer, broadcast, check_broadcasts_to
from ingle.functions.arguments import as_real
from ingle.functions.autocasting import autocasts_to_half
from ingle.functions.creation import zeros_like
from ingle.functions.elementwise.logic import where
from ingle.functions.neural import attention_blocks
from ingle.functions.neural.attention_blocks import Options
from ingle.functions.random import next_key
from ingle.functions.shape.indexing import positions
from ingle.ir.checks import FLOAT, INTEGER, check_kind, shared_dtype
from ingle.ir.op import Call
from ingle.tensor.batching import Batch, batching
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply_many, filled
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import broadcasted, converted, reshaped
from ingle.tensor.rules import joint_gradient
from ingle.tensor.tensor import Tensor


def _check(q: Tensor, k: Tensor, v: Tensor, extras: Sequence[Tensor], options: Options) -> None:
    check_kind("attention", shared_dtype("attention", *(x._type.spec for x in (q, k, v))), FLOAT)
    fits = 2 <= q.ndim == k.ndim and k.shape[:-1] == v.shape[:-1] and q.shape[-1] == k.shape[-1]
    if not fits or q.shape[:-3] != k.shape[:-3] or not _heads_fit(q.shape, k.shape):
        raise _shape_error(q, k, v)
    masks = list(extras)
    if options.dropout_p:
        seeds = masks.pop()
        check_kind("attention", seeds.dtype, ("unsigned",), "seeds")
        check_broadcasts_to("attention's seeds", seeds.shape, (*q.shape[:-1], 4))
    for mask in masks:
        check_kind("attention", mask.dtype, ("bool", "float"), "masks")
        check_broadcasts_to("attention's mask", mask.shape, (*q.shape[:-1], k.shape[-2]))


def _heads_fit(q: Shape, k: Shape) -> bool:
    return q[-3:-2] == k[-3:-2] or (k[-3] > 0 and q[-3] % k[-3] == 0)


def _shape_error(q: Tensor, k: Tensor, v: Tensor) -> ShapeError:
    return ShapeError(
        "attention: needs shapes (..., heads, queries, d), (..., groups, keys, d) and "
        "(..., groups, keys, e), where groups divides heads; "
        f"got {q.shape}, {k.shape} and {v.shape}"
    )


def _is_empty(q: Tensor, k: Tensor) -> bool:
    return 0 in (*q.shape[:-1], k.shape[-2])


@composite()
def _attention(
    q: Tensor, k: Tensor, v: Tensor, *extras: Tensor, **attrs: Any
) -> tuple[Tensor, ...]:
    """The result, and each query's log-sum-exp, which carries no gradient."""
    options = Options(**attrs)
    _check(q, k, v, extras, options)
    if not _is_empty(q, k):
        return attention_blocks.attend(q, k, v, extras, options)
    result = filled((*q.shape[:-1], v.shape[-1]), 0, q.dtype, q.device)
    return result, filled((*q.shape[:-1], 1), 0, dtypes.accumulator(q.dtype), q.device)


@composite()
def _attention_backward(
    g: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    log_total: Tensor,
    *extras: Tensor,
    **attrs: Any,
) -> tuple[Tensor, ...]:
    """The gradients of `q`, `k` and `v`. A kernel may use `log_total` wherever it is small."""
    options, rows = Options(**attrs), q.shape[:-1]
    _check(q, k, v, extras, options)
    shapes, wanted = (g.shape, out.shape, log_total.shape), (*rows, v.shape[-1])
    if shapes != (wanted, wanted, (*rows, 1)):
        raise ShapeError(f"attention_backward: shapes {shapes} don't fit a result of {wanted}")
    if _is_empty(q, k):
        return tuple(map(zeros_like, (q, k, v, *extras[: options.mask_gradient])))
    return attention_blocks.gradients(g, (q, k, v, *extras), out, options)


def _attention_gradients(
    g_first: Tensor,
    operands: Sequence[Tensor],
    out: Sequence[Tensor],
    wanted: Sequence[bool],
    call: Call,
) -> list[Tensor | None]:
    attrs = {**call.attrs, "mask_gradient": True} if any(wanted[3:4]) else call.attrs
    found = apply_many(_attention_backward, g_first, *operands[:3], *out, *operands[3:], **attrs)
    return [*found, *[None] * (len(operands) - len(found))]


joint_gradient(_attention, _attention_gradients)


def _batched(batch: Batch, first_mask: int) -> Sequence[Tensor] | None:
    """The batch joins the one that a fused kernel takes, unless a mask would have to grow."""
    shape, count = batch.call.inputs[0].shape, len(batch.operands)
    masks = range(first_mask, count)
    if batch.call.attrs.get("mask_gradient"):
        return None
    if len(shape) == 4 and not any(batch.mapped[i] or batch.operands[i].ndim == 4 for i in masks):
        return batch.apply(
            *map(batch.folded, range(count)[:first_mask]), *batch.operands[first_mask:]
        )
    aligned = [batch.aligned(i, len(shape)) for i in masks]
    return batch.apply(*map(batch.whole, range(count)[:first_mask]), *aligned)


batching(lambda batch: _batched(batch, 3), _attention)
batching(lambda batch: _batched(batch, 6), _attention_backward)


def _with_equal_batches(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    if min(q.ndim, k.ndim, v.ndim) < 2:
        raise _shape_error(q, k, v)
    own, theirs = q.shape[:-2], k.shape[:-2]
    if theirs == v.shape[:-2] and len(own) == len(theirs):  # noqa: SIM102
        if own == theirs or (own[:-1] == theirs[:-1] and own[-1] != 1):
            return q, k, v
    *shared, groups = broadcast("attention", (k.shape[:-2], v.shape[:-2], (1,)))
    batch = broadcast("attention", (q.shape[:-3], tuple(shared)))
    heads = groups if q.shape[-3:-2] in ((), (1,)) else q.shape[-3]
    k, v = (broadcasted(x, (*batch, groups, *x.shape[-2:])) for x in (k, v))
    return broadcasted(q, (*batch, heads, *q.shape[-2:])), k, v


def _within(lengths: Tensor, q: Tensor, keys: int) -> Tensor:
    check_kind("attention", lengths.dtype, INTEGER, "lengths")
    check_broadcasts_to("attention's lengths", lengths.shape, q.shape[:-3])
    shape = (*lengths.shape, 1, 1, 1) if lengths.ndim else ()
    return positions(keys, q.device) < reshaped(lengths, shape)


def _seeds(q: Tensor, keys: int) -> Tensor:
    """They give the bits of one draw of the scores' shape, with a new key for each 2**32 bits."""
    key0, key1, draw = next_key(q.device)
    rows = converted(positions(math.prod(q.shape[:-1]), q.device), dtypes.uint32)
    rows, word = reshaped(rows, (*q.shape[:-1], 1)), positions(4, q.device)
    varying = where(word == 0, rows * keys, (rows // (2**32 // max(keys, 2))) ^ key1)
    return where(word == 1, key0, where(word == 3, draw, varying))


@autocasts_to_half
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    /,
    *,
    mask: Tensor | None = None,
    causal: bool = False,
    window: int | None = None,
    lengths: Tensor | None = None,
    scale: float | None = None,
    softcap: float | None = None,
    dropout_p: float = 0.0,
) -> Tensor:
    """`softmax(q @ k.mT * scale) @ v`, for tensors of shape `(..., heads, positions, width)`.

    A bool mask says which keys a query may see; a float mask is added to the scores. With
    `causal` or a `window`, the queries are the last positions of the keys' sequence. If causal,
    none sees a later one, and in a window, each sees only those less than `window` positions away.
    `lengths` says how many keys each item of the batch has. A query that sees no key gives zeros.

    The scale defaults to `width ** -0.5`. With `softcap`, a score `s` becomes
    `softcap * tanh(s / softcap)` before any mask. If `k` and `v` have fewer heads than `q`, each
    serves a group of neighbouring query heads. Memory grows linearly with the length.
    """
    q, k, v = _with_equal_batches(*(check_tensor("attention", x) for x in (q, k, v)))
    scale = max(q.shape[-1], 1) ** -0.5 if scale is None else as_real("attention", "scale", scale)
    attrs: dict[str, Any] = {"causal": bool(causal), "scale": scale}
    extras = [] if mask is None else [check_tensor("attention", mask)]
    if window is not None:
        attrs["window"] = as_integer("attention", "window", window)
    if softcap is not None:
        attrs["softcap"] = as_real("attention", "softcap", softcap)
    for name in ("window", "softcap"):
        if name in attrs and not 0 < attrs[name] < 2**31:
            raise ArgumentError(f"attention: {name} must be between 0 and 2**31, not {attrs[name]}")
    if lengths is not None:
        extras.append(_within(check_tensor("attention", lengths), q, k.shape[-2]))
    if (p := as_real("attention", "dropout_p", dropout_p, 0, 1)) and not _is_empty(q, k):
        attrs["dropout_p"] = p
        extras.append(_seeds(q, k.shape[-2]))
    return apply_many(_attention, q, k, v, *extras, **attrs)[0]
