"""The same value as another tensor: on another device, in another autodiff context, or a copy."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from ingle.core import host_state
from ingle.core.errors import ArgumentError
from ingle.core.modes import ACTIVE, is_tracking
from ingle.core.shapes import Shape
from ingle.device.device import Checkpointing, Device, DeviceLike, as_device
from ingle.ir.graph import Symbol
from ingle.tensor import aliases, recording
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply
from ingle.tensor.recording import RECORDERS, resolve
from ingle.tensor.rules import gradient
from ingle.tensor.sharding import Sharding, fitted
from ingle.tensor.tape import TapeNode
from ingle.tensor.tensor import Tensor, make, notes_of
from ingle.tensor.types import tensor_type


def in_context(x: Tensor, context: Checkpointing | None, node: TapeNode | None) -> Tensor:
    """A new tensor with `x`'s value, whose history is `node`."""
    return with_history(resolve(x) if RECORDERS else x, context, node)


def with_history(x: Tensor, context: Checkpointing | None, node: TapeNode | None) -> Tensor:
    """`in_context` with no stand-in, so that a saved value stays on the tape that it is from."""
    if context is None:
        return make(x._type.plain, x._handle)
    device = x._type.device._in_context(context)
    return make(tensor_type(x._type.spec, device, node is not None), x._handle, node)


def in_context_of(x: Tensor, like: Device) -> Tensor:
    """This value without history, in another device's autodiff context."""
    return in_context(x, like._context, None)


def detach(x: Tensor) -> Tensor:
    """This value without its history."""
    return in_context(x, x._type.device._context, None)


def inner(x: Tensor) -> Tensor:
    """This value on the plain device."""
    return in_context(x, None, None)


def snapshot(x: Tensor) -> Tensor:
    """A new tensor with `x`'s value, history and memory. An update of `x` won't reach it."""
    x = resolve(x)
    node = x._node
    if ACTIVE and node is not None and not is_tracking():
        return detach(x)
    if node is not None and node.step is None:
        node = TapeNode(lambda g: (g,), (node,))  # A copy of a leaf is no leaf.
    return make(x._type, x._handle, node)


def rows(x: Tensor) -> Iterator[Tensor]:
    return map(x.__getitem__, range(len(x)))


def alias(x: Tensor) -> Tensor:
    """A tensor that updates of this one leave alone. No memory moves until one is updated."""
    short = type(x) is Tensor and x._type.small
    if short and (found := short.copy(x)) is not None:
        return found  # type: ignore[no-any-return]
    copied = _unshared(snapshot(x))  # That makes it safe from other libraries' writes too.
    if x._views is not None and x._steps:
        compacted(copied, x._views.shape)
    if copied._node is not None and copied._node is resolve(x)._node:
        copied._node = TapeNode(lambda g: (g,), (copied._node,))  # Its hooks are its own.
    aliases.note(copied)
    return copied


def compacted(part: Tensor, whole: Shape) -> Tensor:
    """Move a view's snapshot to memory of its own, or the next write would copy the whole base."""
    if not isinstance(part._handle, Symbol) and 0 < part.size < math.prod(whole):
        part._handle = part._type.family.backend.copy_lazily(part._handle, part._type.spec)
    return part


def assigned(x: Tensor, context: Checkpointing | None, node: TapeNode | None) -> Tensor:
    """`in_context`, for a value that another tensor is about to take."""
    aliases.note(x)  # Not the result: `x` is usually a temporary, so the record soon goes.
    return _unshared(in_context(x, context, node))


def _unshared(x: Tensor) -> Tensor:
    x._handle = aliases.unshared_handle(x)
    return x


def to_device(x: Tensor, device: DeviceLike, /, *, stream: None = None) -> Tensor:
    """This tensor on another device. It keeps its dtype, and its own autodiff context."""
    if stream is not None:
        raise ArgumentError("to_device: each thread has its own stream, so pass none")
    source, target = x._type.device, as_device(device)
    if target == source:
        return snapshot(x)
    host_state.unrepeatable("moves a tensor to another device")
    if x._node is not None and not is_tracking():
        return to_device(detach(x), target)
    if RECORDERS and (transform := recording.nested()) and x._node is None:
        return in_context_of(transform.outside(lambda y: to_device(y, target), x), source)
    type_ = tensor_type(x._type.spec, target._in_context(source._context), x._type.tracked)
    handle = target._backend.receive(source._backend, x._handle, type_.spec)
    if target._selector.name == "group":  # A group uses a member's value without a copy.
        aliases.note(x)
    node = x._node and TapeNode(_Move(source, target), (x._node,))
    return make(type_, handle, node)


class _Move(NamedTuple):
    """The tape's step for `to_device`."""

    source: Device
    target: Device

    def __call__(self, g: Tensor) -> tuple[Tensor]:
        return (to_device(g, self.source),)


def copy_of(x: Tensor) -> Tensor:
    """`snapshot`, but in memory that no other library has been given."""
    x = snapshot(x)
    if not recording.current():
        x._handle = x._type.device._backend.copy(x._handle, x._type.spec)
    return x


def deep_copy(x: Tensor, memo: Any) -> Tensor:
    copied = copy_of(x)
    copied = copied.detach().require_grad() if x.is_leaf else copied
    copied._notes = notes_of(x)
    return copied


@composite()
def reshard(x: Tensor, *, axis: int | None, blocks: int) -> Tensor:
    """The same value. A group moves it; to any other backend this is nothing."""
    return x


gradient(reshard, lambda g: g)


def with_sharding(x: Tensor, sharding: Sharding, /) -> Tensor:
    """The same value, split over its group or replicated. Gradients flow through.

    Off a group, every tensor is replicated and stays so: one program suits any device.
    """
    wanted = fitted(sharding, x.shape)
    if x._type.device._selector.name != "group":
        return alias(x)
    return apply(reshard, x, axis=wanted.axis, blocks=wanted.blocks)


def shard_gradient(leaf: Tensor) -> None:
    """Tell the backward pass to split a leaf's gradient as the leaf is split."""
    sharding = getattr(leaf._handle, "sharding", None)
    if sharding is not None and leaf._node is not None:
        is_split = sharding.axis is not None
        leaf._node.saved = (lambda g: g.with_sharding(sharding),) if is_split else ()
