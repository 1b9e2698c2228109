"""Modules that hold other modules."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any, Self

from ingle.core.errors import ArgumentTypeError
from ingle.core.shapes import as_integer, wrap_index
from ingle.nn.module import Module
from ingle.tensor.tensor import Tensor


class _Container(Module):
    """Its children's names are their keys alone, as in PyTorch."""

    _items: dict[str, Module]

    def _put(self, key: str, module: Module) -> None:
        if not isinstance(module, Module):
            raise ArgumentTypeError(
                f"{type(self).__name__}: holds modules, but item {key} is {module!r}"
            )
        self._items[key] = module

    def _members(self) -> list[tuple[str, Module | Tensor]]:
        return [(name.removeprefix("_items."), member) for name, member in super()._members()]

    def __len__(self) -> int:
        return len(self._items)


class ModuleList(_Container):
    """A list of modules, named 0, 1 and so on."""

    def __init__(self, modules: Iterable[Module] = ()) -> None:
        self._items = {}
        self.extend(modules)

    def append(self, module: Module) -> Self:
        names = map(str, itertools.count(len(self)))  # A dict may have taken some.
        self._put(next(name for name in names if name not in self._items), module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        for module in list(modules):
            self.append(module)
        return self

    def _key(self, index: int) -> str:
        return list(self._items)[
            wrap_index(as_integer(type(self).__name__, "the index", index), len(self))
        ]

    def _part(self, items: dict[str, Module]) -> ModuleList:
        return ModuleList(items.values())

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._part(dict(list(self._items.items())[index]))
        return self._items[self._key(index)]

    def __setitem__(self, index: int, module: Module) -> None:
        self._put(self._key(index), module)

    def __iter__(self) -> Iterator[Module]:
        return iter(self._items.values())


class Sequential(ModuleList):
    """Calls its modules in turn, each on the last one's result. One dict gives them names."""

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        self._items = {}
        named: Any = modules[0] if len(modules) == 1 else None
        for key, module in named.items() if isinstance(named, dict) else enumerate(modules):
            self._put(str(key), module)  # type: ignore[arg-type]

    def _part(self, items: dict[str, Module]) -> Sequential:
        return Sequential(items)

    def forward(self, x: Any) -> Any:
        for module in self._items.values():
            x = module(x)
        return x


class ModuleDict(_Container, MutableMapping[str, Module]):
    """Modules by name."""

    __hash__ = Module.__hash__
    __eq__ = Module.__eq__

    def __init__(self, modules: Mapping[str, Module] | None = None) -> None:
        self._items = {}
        self.update(modules or {})

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __setitem__(self, key: str, module: Module) -> None:
        self._put(key, module)

    def __delitem__(self, key: str) -> None:
        del self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_items", ()):
            raise AttributeError(f"{type(self).__name__} has no module or attribute {name!r}")
        return self._items[name]
