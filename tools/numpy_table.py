"""Writes docs/numpy-coverage.md: `python tools/numpy_table.py`."""

import textwrap
from pathlib import Path

import numpy

import ingle.numpy

PAGE = Path(__file__).parents[1] / "docs" / "numpy-coverage.md"
HEAD = """\
# NumPy coverage

The public names of NumPy {version} that [`ingle.numpy`](numpy.md) has, and those that it lacks.
`python tools/numpy_table.py` writes this page.

| Namespace | Present | Missing |
|---|---|---|
"""


def public(owner):
    names = getattr(owner, "__all__", None) or dir(owner)
    return sorted(name for name in set(names) if not name.startswith("_"))


def namespaces():
    ours = ingle.numpy
    yield "numpy", numpy, ours
    for name in ("ndarray", "ufunc", "linalg", "fft", "random"):
        yield f"numpy.{name}", getattr(numpy, name), getattr(ours, name)
    yield "numpy.random.Generator", numpy.random.Generator, ours.random.Generator


def listed(names):
    return ", ".join(f"`{name}`" for name in names)


def page():
    table, sections = HEAD.format(version=".".join(numpy.__version__.split(".")[:2])), []
    for title, theirs, ours in namespaces():
        present = [name for name in public(theirs) if hasattr(ours, name)]
        missing = [name for name in public(theirs) if not hasattr(ours, name)]
        table += f"| `{title}` | {len(present)} of {len(present + missing)} | {listed(missing)} |\n"
        sections.append(f"\n## `{title}`\n\n{textwrap.fill(listed(present), 100)}\n")
    return table + "".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page())
