"""A nested checkpoint as tensors and metadata, each under the dotted path to it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ingle.core.dtypes import Array, as_dtype
from ingle.core.errors import DataError
from ingle.core.files import MALFORMED, brief
from ingle.core.shapes import Shape
from ingle.formats.pytorch import objects, tensors
from ingle.formats.pytorch.pickles import Global, Instance, most_steps
from ingle.formats.weights.allowance import Allowance
from ingle.formats.weights.elements import Element, element_of
from ingle.formats.weights.entries import LONE_NAME, Contents, StoredTensor
from ingle.formats.weights.snapshot import Snapshot

_MAX_DEPTH = 64
_NAME_BYTES = 256
"""What Python spends on a name in a dict, beside its text."""
_PLAIN = (type(None), bool, int, float, complex, str, bytes)


class _Inline(NamedTuple):
    """A NumPy array, whose values are in the pickle itself."""

    array: Array

    @property
    def shape(self) -> Shape:
        return tuple(self.array.shape)

    @property
    def element(self) -> Element:
        return element_of(as_dtype(self.array.dtype))

    def read(self, file: Snapshot) -> Array:
        return self.array.copy()


class _NamedError(DataError):
    """One that already says where in the checkpoint it arose."""


class Flattener:
    """A pickle can use one object many times, so every visit counts against a limit."""

    def __init__(
        self, file: Snapshot, allowance: Allowance, view_of: Callable[[Instance], tensors.View]
    ) -> None:
        self._file, self._allowance, self._view_of = file, allowance, view_of
        self._found = Contents({}, {})
        self._views: dict[tensors.View, StoredTensor] = {}
        self._visits, self._most_visits = 0, most_steps(file.size)

    def flatten(self, root: Any) -> Contents:
        self._visit(root, None, 0)
        return self._found

    def _visit(self, value: Any, path: str | None, depth: int) -> None:
        name = LONE_NAME if path is None else path
        self._count(1)
        if depth > _MAX_DEPTH:
            raise _NamedError(f"it holds itself, or is nested more than {_MAX_DEPTH} deep")
        try:
            if isinstance(value, Instance) and value.maker in tensors.MAKERS:
                self._add(self._found.entries, name, self._entry(value))
            elif (children := objects.children_of(value)) is not None:
                self._container(value, children, path, depth)
            elif isinstance(value, Instance):
                self._visit(objects.simplified(value, self._spend), path, depth + 1)
            elif isinstance(value, np.ndarray) and value.dtype.kind not in "SU":
                self._add(self._found.entries, name, StoredTensor(self._file, _Inline(value)))
            else:
                self._add(self._found.metadata, name, self._plain(value))
        except _NamedError:
            raise
        except MALFORMED as error:
            fault = error if isinstance(error, DataError) else "is damaged"
            raise _NamedError(f"'{brief(name, 80)}' {fault}") from None

    def _container(
        self, value: Any, children: list[tuple[Any, Any]], path: str | None, depth: int
    ) -> None:
        self._count(len(children))
        if isinstance(value, list | tuple) and all(type(each) in _PLAIN for each in value):
            self._add(self._found.metadata, LONE_NAME if path is None else path, list(value))
            return
        for key, child in children:
            text = self._key(key)
            self._visit(child, text if path is None else f"{path}.{text}", depth + 1)

    def _key(self, key: Any) -> str:
        parts = key if isinstance(key, tuple) and len(key) <= _MAX_DEPTH else (key,)
        texts = []
        for part in parts:
            plain = objects.simplified(part, self._spend) if isinstance(part, Instance) else part
            if type(plain) not in (*_PLAIN, Global):
                raise DataError("has a key that is neither text nor a number")
            texts.append(str(self._plain(plain)))
            self._spend(len(texts[-1]))
        return ".".join(texts)

    def _plain(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            self._count(int(np.prod([size for size in value.shape if size])) * max(value.ndim, 1))
            return value.tolist()
        return value.name if isinstance(value, Global) else value

    def _entry(self, tensor: Instance) -> StoredTensor:
        self._count(len(tensor.arguments))
        view = self._view_of(tensor)
        if view not in self._views:
            self._spend(view.nbytes, view.member.cost(*view.span))
            self._views[view] = StoredTensor(self._file, view, view.member.may_fail)
        return self._views[view]

    def _add(self, found: dict[str, Any], name: str, value: Any) -> None:
        self._spend(len(name) + _NAME_BYTES)
        if name in found:
            raise DataError("is the path to two different things")
        found[name] = value

    def _count(self, visits: int) -> None:
        self._visits += visits
        if self._visits > self._most_visits:
            raise _NamedError(f"it expands past the limit of {self._most_visits:,} values")

    def _spend(self, held: int, passed: int = 0) -> None:
        try:
            self._allowance.spend(held, passed)
        except DataError as error:
            raise _NamedError(str(error)) from None
