"""How a module prints."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Sequence
from typing import Protocol

from ingle.tensor.tensor import Tensor


class _Printable(Protocol):
    def named_children(self) -> Sequence[tuple[str, _Printable]]: ...

    def extra_repr(self) -> str: ...


def outline(module: _Printable, above: tuple[int, ...] = ()) -> str:
    """The module and those below it, with consecutive equal children shown once."""
    name, above = type(module).__name__, (*above, id(module))
    children = [
        (key, outline(child, above))
        for key, child in module.named_children()
        if id(child) not in above
    ]
    if not children:
        return f"{name}({module.extra_repr()})"
    lines = [module.extra_repr()] if module.extra_repr() else []
    for (text, _), run in itertools.groupby(children, _run_key):
        keys = [key for key, _ in run]
        label = f"({keys[0]}-{keys[-1]}): {len(keys)} x" if keys[1:] else f"({keys[0]}):"
        lines.append(f"{label} {text}")
    body = textwrap.indent("\n".join(lines), "  ")
    return f"{name}(\n{body}\n)"


def _run_key(child: tuple[str, str]) -> tuple[str, str]:
    key, text = child
    return text, key.rstrip("0123456789")


def _storage(x: Tensor) -> str:
    return str(x.dtype) if x.scheme is None else f"{x.dtype} as {x.scheme.value}"


def table(parameters: Sequence[tuple[str, Tensor]]) -> str:
    rows = [("parameter", "shape", "dtype", "count", "tracked")] + [
        (name, str(x.shape), _storage(x), f"{x.size:,}", "yes" if x.requires_grad else "no")
        for name, x in parameters
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    total = sum(x.size for _, x in parameters)
    trained = sum(x.size for _, x in parameters if x.requires_grad)
    size = sum(x.nbytes for _, x in parameters)
    return "\n".join([*lines, f"{total:,} parameters, {trained:,} tracked, {size:,} bytes"])
