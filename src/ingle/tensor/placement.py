"""The same value on another device, or in another autodiff context."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ingle.core import host_state
from ingle.device.device import Checkpointing, Device
from ingle.tensor import recording, twins
from ingle.tensor.recording import RECORDERS, resolve
from ingle.tensor.tape import Node
from ingle.tensor.types import tensor_type
from ingle.tensor.value import make

if TYPE_CHECKING:
    from ingle.tensor.tensor import Tensor


def in_context(x: Tensor, context: Checkpointing | None, node: Node | None) -> Tensor:
    """A new tensor with `x`'s value, whose history is `node`."""
    x = resolve(x) if RECORDERS else x
    if context is None:
        return make(x._type.plain, x._handle)
    device = x._type.device._in_context(context)
    return make(tensor_type(x._type.spec, device, node is not None), x._handle, node)


def view(x: Tensor) -> Tensor:
    """A new tensor with `x`'s value, history and memory. An update of `x` won't reach it."""
    x = resolve(x)
    node = x._node
    if node is not None and node.step is None:
        node = Node(lambda g: (g,), (node,))  # A copy of a leaf is no leaf.
    return make(x._type, x._handle, node)


def alias(x: Tensor) -> Tensor:
    """`view`, which another library's write to `x` won't reach either."""
    twin = _unshared(view(x))
    twins.note(twin)
    return twin


def assigned(x: Tensor, context: Checkpointing | None, node: Node | None) -> Tensor:
    """`in_context`, for a value that another tensor is about to take."""
    twins.note(x)  # Most often it is a temporary, and leaves the other alone in its memory.
    return _unshared(in_context(x, context, node))


def _unshared(x: Tensor) -> Tensor:
    x._handle = twins.unshared_handle(x)
    return x


def to_device(x: Tensor, target: Device) -> Tensor:
    source = x._type.device
    if target == source:
        return view(x)
    host_state.unrepeatable("moves a tensor to another device")
    type_ = tensor_type(x._type.spec, target._in_context(source._context), x._type.tracked)
    handle = target._backend.receive(source._backend, x._handle, type_.spec)
    if target._selector.name == "group":  # It keeps a member's value where it lies.
        twins.note(x)
    node = x._node and Node(lambda g: (to_device(g, source),), (x._node,))
    return make(type_, handle, node)


def copy_of(x: Tensor) -> Tensor:
    """`view`, but in memory that no other library has been given."""
    x = view(x)
    if not recording.current():
        x._handle = x._type.device._backend.copy(x._handle, x._type.spec)
    return x
