"""Write docs/reference.md from the public names' signatures and docstrings.

python tools/reference.py
"""

import importlib
import inspect
import re
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

import ingle

PAGE = Path(__file__).resolve().parents[1] / "docs" / "reference.md"
ROOTS = ("ingle", "ingle.remote", "ingle.wgpu")
"""`ingle.__all__` leaves out the two that need extras."""
INTRODUCTION = """# API reference

Every public name, by module. `python tools/reference.py` generates this page from the docstrings.
"""


class Entry(NamedTuple):
    name: str
    value: Any


class Literal(str):
    """Text that a signature shows without quotes."""

    __repr__ = str.__str__


def is_ours(value: Any) -> bool:
    return getattr(value, "__module__", "").startswith("ingle")


def public_names(module: Any) -> list[Entry]:
    names = sorted(module.__all__, key=lambda name: (name.lower(), name))
    return [Entry(name, getattr(module, name)) for name in names]


def public_modules(name: str) -> Iterator[Any]:
    module = importlib.import_module(name)
    yield module
    for _, value in public_names(module):
        if inspect.ismodule(value):
            yield from public_modules(value.__name__)


def all_modules() -> list[Any]:
    return [module for root in ROOTS for module in public_modules(root)]


def is_described(value: Any) -> bool:
    """Functions and classes have entries. The rest are listed by name."""
    return is_ours(value) and (inspect.isclass(value) or inspect.isroutine(value))


def docstring(value: Any) -> str:
    """Its own docstring: neither an inherited one, nor the signature that a dataclass makes up."""
    text = inspect.cleandoc(value.__doc__ or "")
    return "" if inspect.isclass(value) and text.startswith(f"{value.__name__}(") else text


def shown_default(value: Any) -> Any:
    """A default whose `repr` is the same in every process."""
    if value is inspect.Parameter.empty or not re.search(r"<.*>", repr(value)):
        return value
    return Literal(getattr(value, "__name__", "..."))


def signature(name: str, value: Any) -> str:
    """Names and defaults. The types are in the source, for editors and type checkers."""
    if inspect.isclass(value) and not has_constructor(value):
        return name
    parameters = [
        each.replace(annotation=each.empty, default=shown_default(each.default))
        for each in inspect.signature(value).parameters.values()
        if each.name not in ("self", "cls")
    ]
    return f"{name}{inspect.Signature(parameters)}"


def has_constructor(cls: type) -> bool:
    if cls is ingle.Tensor or issubclass(cls, Enum | BaseException):
        return False
    return cls.__init__ is not object.__init__ or cls.__new__ is not object.__new__


def members(cls: type, public: set[type]) -> Iterator[str]:
    """A line for each member, but for those that the entry of a public base has."""
    inherited = {base for each in cls.__mro__[1:] if each in public for base in each.__mro__}
    own = [base for base in cls.__mro__ if is_ours(base) and base not in inherited]
    found = {name: member for base in reversed(own) for name, member in vars(base).items()}
    for name, member in sorted(found.items()):
        member = getattr(member, "__func__", member)
        if name.startswith("_"):
            continue
        if inspect.isfunction(member):
            yield f"- `{signature(name, member)}`{summary(member)}"
        elif isinstance(member, property):
            yield f"- `{name}`{summary(member)}"
        elif isinstance(member, Enum):
            yield f"- `{name}`"


def summary(member: Any) -> str:
    text = " ".join(docstring(member).split())
    return f": {text}" if text else ""


def describe(entry: Entry, public: set[type]) -> Iterator[str]:
    name, value = entry
    yield f"### {name}"
    heading = f"`{signature(name, value)}`"
    if not inspect.isclass(value):
        yield from (heading, docstring(value))
        return
    bases = [f"`{base.__name__}`" for base in value.__bases__ if is_named_base(base, public)]
    yield f"class {heading}" + (f", which extends {', '.join(bases)}" if bases else "")
    yield docstring(value)
    yield "\n".join(members(value, public))


def is_named_base(base: type, public: set[type]) -> bool:
    return base in public or (issubclass(base, BaseException) and not is_ours(base))


def section(module: Any, public: set[type]) -> Iterator[str]:
    entries = [each for each in public_names(module) if not inspect.ismodule(each.value)]
    yield from (f"## {module.__name__}", docstring(module))
    if values := [f"`{name}`" for name, value in entries if not is_described(value)]:
        yield f"Values: {', '.join(values)}."
    for entry in entries:
        if is_described(entry.value):
            yield from describe(entry, public)


def page() -> str:
    modules = all_modules()
    public = {
        value for each in modules for _, value in public_names(each) if inspect.isclass(value)
    }
    links = [f"[`{each.__name__}`](#{each.__name__.replace('.', '')})" for each in modules]
    parts = [part for module in modules for part in section(module, public)]
    return "\n\n".join(filter(None, [INTRODUCTION.strip(), ", ".join(links), *parts])) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
