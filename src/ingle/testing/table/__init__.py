"""The op table. Each module here is a chapter, which lists its rows in `ROWS`."""

from __future__ import annotations

import importlib.util
import pkgutil

from ingle.testing.cases import is_exhaustive
from ingle.testing.row import Row


def rows(*chapters: str) -> list[Row]:
    """The rows of some modules of `ingle.testing.table`; by default, of all."""
    return list(filter(_is_runnable, all_rows(*chapters)))


def all_rows(*chapters: str) -> list[Row]:
    """`rows`, and those whose references need a package that isn't installed."""
    names = sorted(module.name for module in pkgutil.iter_modules(__path__))
    found = {name: importlib.import_module(f"{__name__}.{name}").ROWS for name in names}
    return [row for chapter in chapters or found for row in found[chapter]]


def essential_rows() -> list[Row]:
    """The rows for a slow device: without the derived ones, unless the run is exhaustive."""
    return [row for row in rows() if is_exhaustive(None) or not row.is_derived]


def _is_runnable(row: Row) -> bool:
    needed = (*row.requires, *getattr(row.reference, "requires", ()))
    return all(importlib.util.find_spec(module) for module in needed)
