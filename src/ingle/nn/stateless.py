"""Calling a module with other tensors in place of its own.

The call runs on a shallow copy of the module's tree, so no other thread or task sees those tensors.
"""

from __future__ import annotations

import collections
import copy
import dataclasses
import difflib
import functools
import types
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ingle.core.errors import ArgumentError, ArgumentTypeError, ShapeError
from ingle.core.hooks import Hook
from ingle.core.host_state import OBSERVERS, inspected, unwatched
from ingle.nn.checkpointed import CheckpointedModule
from ingle.nn.hooks import Hooks
from ingle.nn.module import Module, before_call
from ingle.tensor.tensor import Tensor

Tensors = Mapping[str, Tensor]


def functional_call(
    module: Module,
    tensors_by_name: Tensors | Sequence[Tensors],
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
) -> Any:
    """`module(*args, **kwargs)`, with these tensors in place of its parameters and buffers.

    The names are those of `named_parameters` and `named_buffers`, in one dict or several. Any that
    is left out keeps the module's tensor, and a tied tensor is replaced everywhere. An update of a
    buffer goes to the tensor that was given. `args` that is no tuple is the only argument.
    """
    if not isinstance(module, Module):
        raise ArgumentTypeError(f"functional_call: needs a module, not {type(module).__name__}")
    before_call(module)
    if OBSERVERS:  # Reads of the copies' attributes won't show as reads of the program's state.
        for each in module.modules():
            inspected(each)
    tables = _tables(tensors_by_name)
    substitution = _Substitution(module, tables)
    try:
        return substitution.root(*args if type(args) is tuple else (args,), **kwargs or {})
    finally:
        substitution.copy_back()


def _tables(given: Any) -> Sequence[Tensors]:
    tables = given if isinstance(given, tuple | list) else (given,)
    for table in tables:
        if not isinstance(table, Mapping):
            raise ArgumentTypeError(
                "functional_call: needs a dict from names to tensors, such as "
                f"dict(module.named_parameters()), not {type(table).__name__}"
            )
    return [dict(table) for table in tables]


def _replacements(module: Module, tables: Sequence[Tensors]) -> dict[int, Any]:
    """By the id of the module's tensor."""
    own = module._tensors(lambda *_: True)
    found: dict[int, tuple[str, Tensor]] = {}
    for name, tensor in (item for table in tables for item in table.items()):
        if name not in own:
            close = difflib.get_close_matches(str(name), own, 1)
            raise ArgumentError(
                f"functional_call: {type(module).__name__} has no tensor {name!r}"
                + (f"; did you mean {close[0]!r}?" if close else "")
            )
        if not isinstance(tensor, Tensor):
            raise ArgumentTypeError(
                f"functional_call: {name} must be a tensor, not {type(tensor).__name__}"
            )
        if tensor.shape != own[name].shape:
            raise ShapeError(
                f"functional_call: {name} has shape {own[name].shape}, not {tensor.shape}"
            )
        found.setdefault(id(own[name]), (name, tensor))
    # A transform gives each of a `state_dict`'s tied names its own tensor. The first serves.
    return {key: tensor for key, (_, tensor) in found.items()}


def _is_jitted(value: Any) -> bool:
    """By name, which keeps `jit` out of `import ingle.nn`."""
    return (type(value).__module__, type(value).__name__) == ("ingle", "Jitted")


def _is_a_holder(value: Any) -> bool:
    """A record or a callable object, through which `forward` may well reach a layer."""
    if isinstance(value, type) or not isinstance(getattr(value, "__dict__", None), dict):
        return False
    return callable(value) or dataclasses.is_dataclass(value)


class _Substitution:
    @unwatched
    def __init__(self, module: Module, tables: Sequence[Tensors]) -> None:
        self._new = _replacements(module, tables)
        """What stands for each object that has been met, by its id."""
        self._copies: list[tuple[Any, Any, dict[str, Any]]] = []
        """Each module or record, its copy, and the copy's attributes before the call."""
        self._unfilled: list[tuple[Module, Module]] = []
        self.root: Any = self._replaced(module)
        while self._unfilled:
            original, copied = self._unfilled.pop()
            attributes = {name: self._replaced(value) for name, value in vars(original).items()}
            vars(copied).update(attributes)
            self._copies.append((original, copied, attributes))

    @unwatched
    def copy_back(self) -> None:
        """Give the module the attributes that the call has set, unless they were substituted."""
        for original, copied, before in self._copies:
            own = vars(original)
            for name, value in vars(copied).items():
                is_set = name not in before or value is not before[name]
                if is_set and (name not in before or before[name] is own.get(name)):
                    own[name] = value

    def _replaced(self, value: Any) -> Any:
        """`value` itself, unless it leads to a module or a substituted tensor."""
        if id(value) in self._new:
            return self._new[id(value)]
        if isinstance(value, Module):
            return self._module(value)
        rebuild = next((method for kind, method in _KINDS if isinstance(value, kind)), None)
        if rebuild is None and _is_jitted(value):
            return self._wrapper(value)
        if rebuild is None and not _is_a_holder(value):
            return value
        self._new[id(value)] = value  # For a container that holds itself.
        result = self._new[id(value)] = (rebuild or _Substitution._record)(self, value)
        return result

    def _module(self, module: Module) -> Module:
        plain = module._unjitted()
        if isinstance(plain, CheckpointedModule):
            return self._module(plain._original)._checkpointed()
        if id(plain) not in self._new:
            self._new[id(plain)] = copied = object.__new__(type(plain))
            self._unfilled.append((plain, copied))
        return self._new[id(plain)]  # type: ignore[no-any-return]

    def _changed(self, items: Iterable[Any]) -> list[Any] | None:
        old = list(items)
        new = [self._replaced(each) for each in old]
        return None if all(a is b for a, b in zip(old, new, strict=True)) else new

    def _tuple(self, value: Any) -> Any:
        items = self._changed(value)
        return value if items is None else tuple.__new__(type(value), items)

    def _set(self, value: Any) -> Any:
        items = self._changed(value)
        return value if items is None else type(value)(items)

    def _collection(self, value: Any) -> Any:
        items = self._changed(value.values() if isinstance(value, dict) else value)
        if items is None:
            return value
        copied = copy.copy(value)
        for key, item in zip(value if isinstance(value, dict) else range(len(value)), items):  # noqa: B905
            copied[key] = item
        return copied

    def _method(self, method: types.MethodType) -> Any:
        parts = self._changed((method.__func__, method.__self__))
        return method if parts is None else types.MethodType(*parts)

    def _partial(self, partial: functools.partial[Any]) -> Any:
        parts = self._changed((partial.func, partial.args, partial.keywords))
        return partial if parts is None else functools.partial(parts[0], *parts[1], **parts[2])

    def _cell(self, cell: types.CellType) -> Any:
        try:
            contents = self._changed((cell.cell_contents,))
        except ValueError:  # It is empty.
            return cell
        return cell if contents is None else types.CellType(*contents)

    def _function(self, f: types.FunctionType) -> Any:
        """Such as `lambda x: self.layer(x)`."""
        parts = self._changed((f.__defaults__, f.__closure__, f.__kwdefaults__))
        if parts is None:
            return f
        copied = types.FunctionType(f.__code__, f.__globals__, f.__name__, parts[0], parts[1])
        copied.__kwdefaults__ = parts[2]
        return copied

    def _record(self, value: Any) -> Any:
        attributes = vars(value)
        replaced = self._replaced(attributes)
        if replaced is attributes:
            return value
        copied = copy.copy(value)
        vars(copied).update(replaced)
        self._copies.append((value, copied, replaced))
        return copied

    def _wrapper(self, value: Any) -> Any:
        """A jitted function. A recording of a copy's method would never be used again."""
        function = self._replaced(value.__wrapped__)
        return value if function is value.__wrapped__ else function


_KINDS: tuple[tuple[Any, Any], ...] = (
    (tuple, _Substitution._tuple),
    (list | dict | collections.deque, _Substitution._collection),
    (types.MethodType, _Substitution._method),
    (functools.partial, _Substitution._partial),
    (types.CellType, _Substitution._cell),
    (types.FunctionType, _Substitution._function),
    (set | frozenset, _Substitution._set),
    (Hooks | Hook | types.SimpleNamespace, _Substitution._record),
)
