"""The manual: each page's `python` blocks run as one program, and the reference is complete."""

import inspect
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

import ingle

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M))


@pytest.mark.parametrize("page", list(filter(code_of, PAGES)), ids=lambda page: page.name)
def test_the_code_runs(page, run_python, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_python(code_of(page) + "\nprint('finished')").endswith("finished")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w./-]+\.\w+)(?:#[\w-]*)?\)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_files_that_it_names_exist(page):
    paths = re.findall(
        r"\b(?:benchmarks|examples|src|tests|tools)/[\w/.]*\w", page.read_text("utf-8")
    )
    assert [path for path in paths if not (ROOT / path).exists()] == []


@pytest.fixture(scope="module")
def reference():
    return SimpleNamespace(**runpy.run_path(str(ROOT / "tools" / "api_pages.py")))


def has_docstring(value):
    """Its own: neither an inherited one, nor the signature that a dataclass makes up."""
    return bool(value.__doc__) and not (
        inspect.isclass(value) and value.__doc__.startswith(f"{value.__name__}(")
    )


def test_every_public_name_has_a_docstring(reference):
    bare = [
        f"{module.__name__}.{name}"
        for module in reference.public_modules()
        for name, value in [("__doc__", module), *reference.public_names(module).items()]
        if (value is module or reference.is_described(value)) and not has_docstring(value)
    ]
    assert bare == []


def test_the_reference_has_lazy_names_and_submodules(reference):
    pages = reference.pages()
    for text in (":: CapturedGraph\n", ":: ingle.nn.init\n", ":: ingle.remote\n", ":: jit\n"):
        assert any(text in page for page in pages.values())


@pytest.mark.parametrize("cls", [ingle.Tensor, ingle.Device, ingle.extension.Backend])
def test_the_reference_has_every_method(reference, cls):
    entry = rf":: {cls.__name__}\n +:members: (.*)"
    (listed,) = re.findall(entry, "".join(reference.pages().values()))
    methods = {name for name in dir(cls) if name[0] != "_" and callable(getattr(cls, name, None))}
    assert methods and methods <= set(listed.split(", "))
