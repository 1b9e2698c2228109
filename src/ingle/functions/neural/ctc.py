"""Connectionist temporal classification.

A target of `n` labels has `2n + 1` states, with a blank around each label. From one frame to the
next a path stays, moves on by one, or skips the blank between two different labels.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from ingle.core import dtypes
from ingle.core.errors import ArgumentError, DTypeError, ShapeError
from ingle.core.shapes import as_integer, as_integers
from ingle.device.device import Device
from ingle.functions.arguments import as_choice
from ingle.functions.autocasting import autocasts_to_float32
from ingle.functions.creation import asarray
from ingle.functions.elementwise.logic import where
from ingle.functions.neural.activations import logsumexp, softmax
from ingle.functions.neural.classification_losses import Reduction, reduce_losses
from ingle.functions.precision import widened
from ingle.functions.shape.indexing import (
    checked_index,
    positions,
    signed,
    take,
    take_along_axis,
    unfold,
)
from ingle.functions.shape.manipulation import stack
from ingle.functions.shape.windows import framed
from ingle.ir import ops
from ingle.ir.checks import FLOAT, INTEGER, check_kind
from ingle.ir.op import Spec
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply, apply_many, filled
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import broadcasted, converted, reshaped
from ingle.tensor.rules import gradient
from ingle.tensor.tensor import Tensor

Lengths: TypeAlias = Tensor | Sequence[int] | int

NEVER = -1e30
"""The log of a probability of 0. Unlike infinity, it can be subtracted from itself."""


@composite()
def _ctc_step(arrivals: Tensor, emissions: Tensor, allowed: Tensor) -> Tensor:
    padded = framed(arrivals + emissions, (2,), (arrivals.shape[-1] + 2,), NEVER)
    return logsumexp(where(allowed, unfold(padded, 3), NEVER), -1)


def _arrivals_rule(emissions: Spec, may_skip: Spec) -> Spec:
    if emissions.ndim != 3 or may_skip != Spec(emissions.shape[1:], dtypes.int32):
        raise ShapeError(f"ctc_arrivals: the operands {emissions} and {may_skip} don't match")
    if emissions.dtype not in (dtypes.float32, dtypes.float64):
        raise DTypeError(f"ctc_arrivals: needs float32 or float64, not {emissions.dtype}")
    return Spec((emissions.shape[0] + 1, *may_skip.shape), emissions.dtype)


@composite(_arrivals_rule)
def ctc_arrivals(emissions: Tensor, may_skip: Tensor) -> Tensor:
    """For each frame and one more, the log-probability of the paths that enter each state.

    The operands are `(time, batch, states)` and `(batch, states)`.
    """
    device = emissions.device
    allowed = (may_skip != 0)[..., None] | (positions(3, device) > 0)
    never = filled(may_skip.shape, NEVER, emissions.dtype, device)
    rows = [where(positions(may_skip.shape[-1], device) < 2, 0, never)]
    for frame in emissions:
        rows.append(apply(_ctc_step, rows[-1], frame, allowed))
    return stack(rows)


def _arrivals(emissions: Tensor, labels: Tensor) -> Tensor:
    may_skip = labels != framed(labels, (2,), labels.shape[-1:])
    return apply(ctc_arrivals, emissions, converted(may_skip, dtypes.int32))


def _emissions(log_probs: Tensor, labels: Tensor, frames: Tensor) -> tuple[Tensor, Tensor]:
    """Each state's log-probability less its frame's maximum, to keep the sums small; and that."""
    emissions = widened(take_along_axis(log_probs, labels[None])).clip(NEVER)
    emissions = where(positions(log_probs.shape[0], labels.device, 2) < frames, emissions, 0)
    offsets = emissions.detach().max(-1, keepdims=True)
    return where(emissions == NEVER, NEVER, emissions - offsets), offsets


def _total(arrivals: Tensor, frames: Tensor, last: Tensor) -> Tensor:
    """The log-likelihood: complete paths all enter the last blank one frame past the end."""
    at_the_end = take_along_axis(arrivals, frames[None], axis=0)[0]
    return take_along_axis(at_the_end, last)


@composite()
def _ctc(
    log_probs: Tensor, labels: Tensor, frames: Tensor, last: Tensor, *, unaligned: float
) -> tuple[Tensor, Tensor]:
    """Each sample's loss, and the arrivals, which carry no gradient.

    `labels` has each state's class. `frames` and the `last` state are `(batch, 1)`.
    """
    emissions, offsets = _emissions(log_probs, labels, frames)
    arrivals = _arrivals(emissions, labels)
    likelihoods = _total(arrivals, frames, last) + offsets.sum(0)
    return where(likelihoods < NEVER / 2, unaligned, -likelihoods)[:, 0], arrivals


@composite()
def _ctc_backward(
    g: Tensor, log_probs: Tensor, labels: Tensor, frames: Tensor, last: Tensor, arrivals: Tensor
) -> Tensor:
    """Each class gets the share of the likelihood that passes through its states at each frame."""
    emissions, offsets = _emissions(log_probs, labels, frames)
    if log_probs.requires_grad:  # A higher derivative needs their history.
        arrivals = _arrivals(emissions, labels)
    time, _, states = emissions.shape
    times = frames - 1 - positions(time, labels.device, 2)
    places = last - positions(states, labels.device)

    def backwards(x: Tensor) -> Tensor:
        return take_along_axis(take_along_axis(x, times.clip(0), axis=0), places.clip(0)[None])

    departures = backwards(_arrivals(backwards(emissions), take_along_axis(labels, places.clip(0))))
    is_aligned = _total(arrivals, frames, last) + offsets.sum(0) > NEVER / 2
    real = (times >= 0) & (places >= 0) & is_aligned
    # Each frame's shares sum to 1, so normalise per frame: `total` has more rounding error.
    shares = softmax(where(real, arrivals[:-1] + emissions + departures, NEVER))
    slopes = where(real, shares * -g[:, None], 0)
    zeros = filled(log_probs.shape, 0, slopes.dtype, slopes.device)
    classes = broadcasted(labels, slopes.shape)
    return converted(
        apply(ops.scatter, zeros, classes, slopes, axis=2, mode="add"), log_probs.dtype
    )


gradient(
    _ctc, lambda g_first, operands, out: apply(_ctc_backward, g_first, *operands, out[1].detach())
)


def _lengths(name: str, given: Lengths, batch: int, limit: int, device: Device) -> Tensor:
    """A column of lengths. If they are on the device, a bad one fails as an index does."""
    if not isinstance(given, Tensor):
        numbers = as_integers("ctc_loss", name, given)
        if not all(0 <= number <= limit for number in numbers):
            raise ArgumentError(f"ctc_loss: {name} are from 0 to {limit}, not {numbers}")
        given = asarray(np.array(numbers, np.int32), device=device)
    check_kind("ctc_loss", given.dtype, INTEGER, name)
    if given.size != batch or given.ndim > 1:
        raise ShapeError(f"ctc_loss: a batch of {batch} needs as many {name}, not {given.shape}")
    return apply(_ctc_lengths, given, size=limit + 1)


@composite()
def _ctc_lengths(given: Tensor, *, size: int) -> Tensor:
    column = apply(checked_index, signed(reshaped(given, (given.size, 1))), size=size)
    return converted(column, dtypes.int32)


def _rows_of(targets: Tensor, lengths: Tensor) -> Tensor:
    """Targets that were laid end to end, with a row for each."""
    longest = int(lengths.max()) if lengths.size else 0
    offsets = positions(longest, targets.device)
    starts = lengths.cumulative_sum(0) - lengths
    return take(targets, where(offsets < lengths, starts + offsets, 0))


@composite()
def _ctc_states(
    targets: Tensor, lengths: Tensor, *, blank: int, size: int
) -> tuple[Tensor, Tensor]:
    """Each state's class, which is less than `size`, and each sample's last state."""
    batch, longest = targets.shape
    used = where(positions(longest, targets.device) < lengths, signed(targets), blank)
    labels = filled((batch, 2 * longest + 1), blank, dtypes.int32, targets.device)
    labels[:, 1::2] = converted(apply(checked_index, used, size=size), dtypes.int32)
    return labels, 2 * lengths


@autocasts_to_float32
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    /,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: Reduction = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """The negative log-probability of each target, summed over its alignments with the frames.

    `log_probs` is `(time, batch, classes)` or `(time, classes)`. The targets are padded to
    `(batch, longest)`, or laid end to end, which costs a read. "mean" first divides each loss by
    its target's length. A target that can't be aligned has an infinite loss, or 0 with
    `zero_infinity`, and a gradient of 0.
    """
    op = "ctc_loss"
    check_kind(op, check_tensor(op, log_probs).dtype, FLOAT, "log-probabilities")
    check_kind(op, check_tensor(op, targets).dtype, INTEGER, "targets")
    if log_probs.ndim == 2:
        batched = log_probs[:, None], reshaped(targets, (1, targets.size))
        losses = ctc_loss(*batched, input_lengths, target_lengths, blank, reduction, zero_infinity)
        return reshaped(losses, ())
    fits = targets.ndim and targets.shape[:-1] in ((), log_probs.shape[1:2])
    if log_probs.ndim != 3 or not fits:
        raise ShapeError(
            f"{op}: needs shapes (time, batch, classes) and (batch, labels), "
            f"got {log_probs.shape} and {targets.shape}"
        )
    (time, batch, classes), device = log_probs.shape, log_probs.device
    if not 0 <= (blank := as_integer(op, "blank", blank)) < classes:
        raise ArgumentError(f"{op}: blank {blank} is not one of the {classes} classes")
    frames = _lengths("input_lengths", input_lengths, batch, time, device)
    lengths = _lengths("target_lengths", target_lengths, batch, targets.shape[-1], device)
    rows = targets if targets.ndim == 2 else _rows_of(targets, lengths)
    labels, last = apply_many(_ctc_states, rows, lengths, blank=blank, size=classes)
    unaligned = 0.0 if zero_infinity else math.inf
    losses, _ = apply_many(_ctc, log_probs, labels, frames, last, unaligned=unaligned)
    if as_choice(op, "reduction", reduction, "mean", "sum", "none") == "mean":
        losses = losses / converted(lengths[:, 0].clip(1), losses.dtype)
    return reduce_losses(op, losses, reduction)
