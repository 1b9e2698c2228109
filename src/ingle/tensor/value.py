"""A tensor's state, apart from its methods, so that the code behind those can build tensors."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ingle.device.backend import Handle
from ingle.tensor.tape import Node, Recipe
from ingle.tensor.types import TensorType

if TYPE_CHECKING:
    from ingle.tensor.tensor import Tensor

tensor_class: Any = None
_new = object.__new__


class Value:
    """The base of `Tensor`, and of nothing else."""

    __slots__ = ("__weakref__", "_handle", "_node", "_notes", "_recipe", "_type")
    _type: TensorType
    _handle: Handle
    _node: Node | None
    _recipe: Recipe | None
    """Only set under balanced checkpointing."""
    _notes: dict[str, str]
    """Only set on a model's tensors, and never changed in place. See `notes`."""

    def __init_subclass__(cls) -> None:
        global tensor_class
        tensor_class = tensor_class or cls


def make(type_: TensorType, handle: Handle, node: Node | None = None) -> Tensor:
    tensor: Tensor = _new(tensor_class)
    tensor._type = type_
    tensor._handle = handle
    tensor._node = node
    return tensor
