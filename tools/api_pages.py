"""A Sphinx extension that lays out the API reference, which autodoc fills from the docstrings.

Every name in a public module's `__all__` gets an entry under its public path.
"""

import ast
import importlib
import inspect
import re
from collections import defaultdict
from collections.abc import Iterator
from enum import Enum
from functools import cached_property
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any

import ingle

ROOTS = ("ingle", "ingle.onnx", "ingle.remote", "ingle.wgpu")
"""`ingle.__all__` leaves out those that need extras."""

CHAPTERS = {
    "Tensors": ("tensor", "core.tensor_data", "core.tolerance"),
    "Devices": ("device", "runtimes", "backends.group", "core.cache"),
    "Dtypes and constants": ("core.dtypes", "functions.dtype_info"),
    "Creating and reading": ("functions.creation", "functions.interop", "core.distribution"),
    "Elementwise": ("functions.elementwise",),
    "Shape": ("functions.shape", "functions.repetition"),
    "Reductions and sorting": ("functions.reduce",),
    "Products": ("functions.linalg",),
    "Neural networks": ("functions.neural",),
    "Signals": ("functions.signal",),
    "Quantization": ("functions.quantized", "core.quant_scheme"),
    "Gradients and transforms": (
        "autodiff",
        "transforms",
        "backends.capture",
        "core.hooks",
        "functions.autocasting",
    ),
    "PyTorch models": ("pytorch",),
    "Errors and warnings": (),
    "Utilities": ("",),
}
"""`ingle` has too many names for one page. Each goes to the first chapter that has its module."""


def public_modules() -> Iterator[ModuleType]:
    waiting = [importlib.import_module(name) for name in ROOTS]
    while waiting:
        module = waiting.pop()
        yield module
        waiting += filter(inspect.ismodule, (getattr(module, name) for name in module.__all__))


def public_names(module: ModuleType) -> dict[str, Any]:
    values = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    return {name: value for name, value in values.items() if not inspect.ismodule(value)}


def is_ours(value: Any) -> bool:
    return getattr(value, "__module__", "").startswith("ingle")


def is_described(value: Any) -> bool:
    """Functions and classes have docstrings. Constants and type aliases are listed by name."""
    return is_ours(value) and (inspect.isclass(value) or inspect.isroutine(value))


def origins() -> dict[str, str]:
    """The module that defines each name of `ingle`. Its `__module__` is the public one."""
    stub = ast.parse(Path(ingle.__file__).with_suffix(".pyi").read_text("utf-8"))
    imports = [each for each in stub.body if isinstance(each, ast.ImportFrom)]
    return {alias.name: each.module or "" for each in imports for alias in each.names}


def chapter_of(value: Any, module: str) -> str:
    if not is_described(value):
        return "Dtypes and constants"
    if inspect.isclass(value) and issubclass(value, BaseException):
        return "Errors and warnings"
    return next(title for title, modules in CHAPTERS.items() if module.startswith(modules))


def members(cls: type, public: set[type]) -> list[str]:
    """Its members and those of its private bases. A public base has an entry of its own."""
    elsewhere = {base for each in cls.__mro__[1:] if each in public for base in each.__mro__}
    own = [base for base in cls.__mro__ if is_ours(base) and base not in elsewhere]
    kinds = (FunctionType, MethodType, property, cached_property, Enum)
    names = {name for base in own for name in vars(base) if not name.startswith("_")}
    # Some methods are imported only when they are looked up, and some names only raise a hint.
    return sorted(name for name in names if isinstance(getattr(cls, name, None), kinds))


def entry(module: str, name: str, value: Any, public: dict[type, str]) -> str:
    if not is_described(value):
        return f".. py:data:: {name}"
    if not inspect.isclass(value):
        return f".. autofunction:: {name}"
    if public[value] != f"{module}.{name}":
        return f".. py:class:: {name}\n\n   The same as :class:`{public[value]}`."
    lines = [f".. autoclass:: {name}"]
    if listed := members(value, set(public)):
        lines += [f":members: {', '.join(listed)}", ":undoc-members:"]
    bases = [
        f":class:`{public.get(base, base.__name__)}`"
        for base in value.__mro__[1:]
        if base in public or (base in value.__bases__ and issubclass(base, BaseException))
    ]
    if bases:
        lines += ["", f"Extends {', '.join(bases)}."]
    return "\n   ".join(lines)


def pages() -> dict[str, str]:
    """Each page's reStructuredText, by the name of its file."""
    modules = {each.__name__: public_names(each) for each in public_modules()}
    public = {
        value: f"{module}.{name}"
        for module, names in modules.items()
        for name, value in names.items()
        if inspect.isclass(value)
    }
    defined_in = origins()
    entries = defaultdict(list, {title: [] for title in CHAPTERS})
    for module in sorted(modules):
        for name, value in modules[module].items():
            title = chapter_of(value, defined_in[name]) if module == "ingle" else module
            entries[title].append(entry(module, name, value, public))
    texts = {}
    for title, body in entries.items():
        opening = ".. currentmodule:: ingle" if title in CHAPTERS else f".. automodule:: {title}"
        texts[title.lower().replace(" ", "-")] = page(title, opening, *body)
    contents = "\n   ".join([".. toctree::", ":maxdepth: 1", "", *texts])
    return texts | {"index": page("API reference", ".. module:: ingle", contents)}


def page(title: str, *parts: str) -> str:
    return "\n\n".join([f"{title}\n{'=' * len(title)}", *parts]) + "\n"


def write_pages(app: Any) -> None:
    folder = Path(app.srcdir, "api")
    folder.mkdir(exist_ok=True)
    for stale in folder.glob("*.rst"):
        stale.unlink()
    for name, text in pages().items():
        (folder / f"{name}.rst").write_text(text, "utf-8")


def convert_docstring(app: Any, what: str, name: str, value: Any, options: Any, lines: Any) -> None:
    """Docstrings are plain text with Markdown's code spans; autodoc reads reStructuredText."""

    def convert(match: re.Match[str]) -> str:
        return rf"\ `{match[0]}`\ " if match[1] else "\\" + match[0]

    # The odd pieces are indented examples, which become literal blocks.
    pieces = re.split(r"(?<=\n\n)((?: {4}.*\n+)+)", "\n".join(lines) + "\n")
    text = "".join(
        f"::\n\n{piece}" if index % 2 else re.sub(r"`([^`]+)`|[*|_\\]", convert, piece)
        for index, piece in enumerate(pieces)
    )
    function = name.removeprefix("ingle.Tensor.")
    if not text.strip() and function in ingle.__all__:
        text = f"See :func:`ingle.{function}`."
    lines[:] = [*text.splitlines(), ""]


def setup(app: Any) -> dict[str, bool]:
    app.connect("builder-inited", write_pages)
    app.connect("autodoc-process-docstring", convert_docstring)
    return {"parallel_read_safe": True}
