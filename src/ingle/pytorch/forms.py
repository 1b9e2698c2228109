"""The nesting of a model's arguments and results, in a form that needs none of its classes."""

from __future__ import annotations

import collections
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from ingle.core.cache import cached
from ingle.core.errors import ArgumentError, ArgumentTypeError, UnknownNameError
from ingle.core.files import brief
from ingle.core.public import public

PLAIN = (bool, int, float, complex, str, types.NoneType)


@public("ingle")
class ModelOutput(dict[Any, Any]):
    """What an imported model returns in place of an object, such as transformers' outputs.

    Its fields can be read as attributes, by name or by position.
    """

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise UnknownNameError(
                f"the output has no field {name!r}; it has {', '.join(map(str, self))}"
            )
        return self[name]

    def __getitem__(self, key: Any) -> Any:
        is_position = isinstance(key, slice) or (isinstance(key, int) and key not in self)
        return self.to_tuple()[key] if is_position else super().__getitem__(key)

    def to_tuple(self) -> tuple[Any, ...]:
        """The fields' values, in order."""
        return tuple(self.values())


@cached
def _named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    return collections.namedtuple(name, fields, rename=True)


class Form(NamedTuple):
    """A tree without its tensors.

    The `detail` of a "leaf" is a tensor's dtype and shape, with `None` for a size that varies; or
    it is `None`, for a number that varies. A "value" is a constant, and so is a "text": an object
    that is known only by its `repr`. A "named" tuple's detail is the name of its class.
    """

    kind: Literal["leaf", "value", "text", "tuple", "list", "named", "dict", "object"]
    detail: Any = None
    keys: tuple[Any, ...] = ()
    children: tuple[Form, ...] = ()

    def build(self, leaves: Iterator[Any]) -> Any:
        if self.kind == "leaf":
            return next(leaves)
        if self.kind in ("value", "text"):
            return self.detail
        items = [child.build(leaves) for child in self.children]
        if self.kind in ("dict", "object"):
            return (dict if self.kind == "dict" else ModelOutput)(zip(self.keys, items))  # noqa: B905
        if self.kind == "named":
            return _named_tuple(self.detail, self.keys)(*items)
        return tuple(items) if self.kind == "tuple" else items

    def match(self, given: Any, name: str, visit: Callable[[Form, Any, str], None]) -> None:
        """Visit what `given` has at each leaf, and check that all else is as it was traced."""
        if self.kind == "leaf":
            visit(self, given, name)
        elif self.kind in ("value", "text"):
            check_same(name, self.detail, repr(given) if self.kind == "text" else given)
        else:
            for key, child, item in zip(self.keys, self.children, self._items(given, name)):  # noqa: B905
                child.match(item, path_to(name, key), visit)

    def _items(self, given: Any, name: str) -> list[Any]:
        is_sequence = self.kind not in ("dict", "object")
        if is_sequence and isinstance(given, tuple | list) and len(given) == len(self.keys):
            return list(given)
        if not is_sequence and isinstance(given, Mapping) and given.keys() == set(self.keys):
            return [given[key] for key in self.keys]
        if self.kind == "object" and all(hasattr(given, str(key)) for key in self.keys):
            return [getattr(given, key) for key in self.keys]
        wanted = f"a sequence of {len(self.keys)}" if is_sequence else f"the keys {self.keys}"
        raise ArgumentTypeError(
            f"the imported model was traced with {wanted} as {name}, but got {brief(repr(given))}"
        )


def path_to(name: str, key: Any) -> str:
    return f"{name}[{key!r}]"


def check_same(name: str, traced: Any, given: Any) -> None:
    if not (isinstance(given, PLAIN) and (given == traced or repr(given) == repr(traced))):
        shown = brief(repr(given)) if isinstance(given, PLAIN) else f"a {type(given).__name__}"
        raise ArgumentError(
            f"the imported model was traced with {name}={traced!r}, but got {shown}; "
            "import it with the arguments that it will be called with"
        )
