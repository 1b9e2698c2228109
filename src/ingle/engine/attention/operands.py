"""Gives attention to the flash kernels, with widths that they take and a summary of the masks."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from ingle.core import dtypes
from ingle.core.errors import ShapeError
from ingle.core.shapes import check_broadcasts_to
from ingle.core.symbolic import example, probably_less
from ingle.device.implementations import implements
from ingle.engine.attention.launches import (
    FlashAttention,
    FlashAttentionBackward,
    scores_like,
)
from ingle.engine.engine import Engine
from ingle.functions.elementwise.arithmetic import maximum, minimum
from ingle.functions.elementwise.logic import where
from ingle.functions.neural.attention import _attention, _attention_backward
from ingle.functions.neural.attention_blocks import SCORES_PER_BLOCK, summed_to
from ingle.functions.precision import widened
from ingle.functions.shape.indexing import positions
from ingle.functions.shape.windows import framed
from ingle.ir.graph import Graph
from ingle.ir.op import Call, Op, Spec, primitive
from ingle.tensor.dispatch import apply_many
from ingle.tensor.indexing import broadcasted, converted, reshaped
from ingle.tensor.tensor import Tensor
from ingle.tensor.tracer import trace

_RUN = 8
_FEWEST_KEYS = 24
"""With fewer, a tile would be mostly padding."""
_MOST_ELEMENTS = 1 << 30
_TERMS = Spec((2,), dtypes.float32)
_HIDING = -1e30
"""A float mask of this or less hides a key, unless it hides the whole row."""


def _results(
    op: Op, first: int, operands: Sequence[Spec], attrs: dict[str, Any]
) -> tuple[Spec, ...]:
    """`op`'s, for its operands with the spans among them, and any terms last."""
    if attrs.pop("is_written_out"):
        *operands, terms = operands
        if terms != _TERMS:
            raise ShapeError(f"flash attention: its terms are {_TERMS}, not {terms}")
    q, _, v = operands[first : first + 3]
    if q.shape[-1] % _RUN or v.shape[-1] % _RUN:
        raise ShapeError(
            f"flash attention: the widths of {q.shape} and {v.shape} aren't whole runs"
        )
    for spans in (each for each in operands if each.dtype is dtypes.int32):
        check_broadcasts_to("attention's spans", spans.shape, (*q.shape[:-1], 1))
    return op.call(*(each for each in operands if each.dtype is not dtypes.int32), **attrs).outputs


@primitive()
def flash_attention(*operands: Spec, has_bias: bool, **attrs: Any) -> tuple[Spec, ...]:
    return _results(_attention, 0, operands, attrs)


@primitive()
def flash_attention_backward(*operands: Spec, has_bias: bool, **attrs: Any) -> tuple[Spec, ...]:
    found = _results(_attention_backward, 1, operands, attrs)
    return (*found[:3], scores_like(*operands[1:3])) if found[3:] else found


implements("plan", "cube", flash_attention)(
    lambda engine, call: FlashAttention(engine.kernels, call)
)
implements("plan", "cube", flash_attention_backward)(
    lambda engine, call: FlashAttentionBackward(engine.kernels, call)
)


def _is_bias(mask: Tensor) -> bool:
    """A float mask that differs between heads is unlikely to hide much, and is large to scan."""
    return mask.dtype.kind == "float" and mask.ndim > 2 and mask.shape[-3] > 1


def _span(mask: Tensor, keys: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's first visible key, the end of those, and whether the mask matters in between."""
    mask, key = broadcasted(mask, (*mask.shape[:-1], keys)), positions(keys, mask.device)
    is_visible = is_plain = mask
    if mask.dtype.kind == "float":
        is_visible, is_plain = ~(widened(mask) <= _HIDING), mask == 0
    first = where(is_visible, key, keys).min(-1, keepdims=True)
    end = where(is_visible, key + 1, 0).max(-1, keepdims=True)
    matters = is_plain.sum(-1, keepdims=True, dtype=dtypes.int32) < end - first
    return first, end, matters


def _spans(masks: Sequence[Tensor], keys: int, is_limited: bool) -> list[Tensor]:
    """Of all the masks together. If `is_limited`, something else may hide what they show."""
    found = []
    for mask in masks:
        first, end, matters = _span(mask, keys)
        if mask.dtype.kind == "float":
            # A row that is left with only huge finite masks attends to those keys.
            is_lost = (end == 0) | (is_limited & _has_finite_hiders(mask))
            first, end, matters = (
                where(is_lost, 0, first),
                where(is_lost, keys, end),
                matters | is_lost,
            )
        found.append((first, end, matters))
    if not found:
        return []
    firsts, ends, flags = zip(*found, strict=True)
    first = functools.reduce(maximum, firsts)
    return [
        where(functools.reduce(operator.or_, flags), ~first, first),
        functools.reduce(minimum, ends),
    ]


def _has_finite_hiders(mask: Tensor) -> Tensor:
    wide = widened(reshaped(mask, mask.shape or (1,)))
    return ((wide <= _HIDING) & (wide > float("-inf"))).any(-1, keepdims=True)


def _with_width(x: Tensor, width: int) -> Tensor:
    return framed(x, (0,), (width,))


def _by_flash(call: Call, *operands: Tensor) -> list[Tensor]:
    is_forward, attrs = call.op is _attention, call.attrs
    vectors, fixed = (3, 3) if is_forward else (5, 6)
    count, keys = len(call.inputs) - ("dropout_p" in attrs), operands[2].shape[-2]
    masks, last, terms = operands[fixed:count], operands[count:], operands[len(call.inputs) :]
    scanned = [
        where(mask, 0, terms[0][1]) if terms and mask.dtype is dtypes.bool_ else mask
        for mask in masks
        if not _is_bias(mask)
    ]
    is_limited = attrs["causal"] or "window" in attrs or len(masks) > 1
    # `int` compiles the widths in.
    padded = [_with_width(x, -(-int(x.shape[-1]) // _RUN) * _RUN) for x in operands[:vectors]]
    results = apply_many(
        flash_attention if is_forward else flash_attention_backward,
        *(*padded, *operands[vectors:count], *_spans(scanned, keys, is_limited), *last),
        **attrs,
        has_bias=len(scanned) < len(masks),
        is_written_out=bool(terms),
    )
    cut = [
        _with_width(x, spec.shape[-1]) for x, spec in zip(results, call.outputs[:3], strict=False)
    ]
    for g_scores in results[3:]:
        total = summed_to(widened(g_scores), masks[0].shape)
        cut.append(converted(reshaped(total, masks[0].shape), masks[0].dtype))
    return cut


def suits(call: Call) -> bool:
    first = 0 if call.op is _attention else 1
    q, k = call.inputs[first : first + 2]
    if any(spec.dtype.itemsize > 4 or spec.size >= _MOST_ELEMENTS for spec in call.inputs):
        return False
    if probably_less(k.shape[-2], _FEWEST_KEYS):
        return False
    if not call.attrs.get("mask_gradient"):
        return True
    # The kernel writes all the scores' gradient, which is out of proportion to a mask of keys.
    scores, has_queries = scores_like(q, k).size, (1, 1, *call.inputs[6].shape)[-2] > 1
    return scores < _MOST_ELEMENTS and (has_queries or probably_less(scores, SCORES_PER_BLOCK))


@implements("plan", "cube", _attention, _attention_backward, when=suits)
def by_flash(engine: Engine, call: Call, *terms: Spec) -> Graph | None:
    """`terms` is for attention that was written out: see `Form`."""
    graph = trace(functools.partial(_by_flash, call), *call.inputs, *terms)
    (own,) = (
        n.call for n in graph.nodes if n.call.op in (flash_attention, flash_attention_backward)
    )
    routine: Any = engine.implementation("plan", example(own))
    has_room = len(own.inputs) + len(own.outputs) <= engine.runtime.target.max_buffers
    return graph if routine.fits and has_room else None
