"""docs/reference.md says what the code says."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest


@pytest.fixture(scope="module")
def tool():
    path = Path(__file__).parents[1] / "tools" / "reference.py"
    return SimpleNamespace(**runpy.run_path(str(path)))


def test_the_page_is_current(tool):
    is_current = tool.PAGE.read_text("utf-8") == tool.page()
    assert is_current, "run python tools/reference.py"


def test_every_public_name_has_a_docstring(tool):
    bare = [
        f"{module.__name__}.{name}"
        for module in tool.all_modules()
        for name, value in [("__doc__", module), *tool.public_names(module)]
        if (value is module or tool.is_described(value)) and not tool.docstring(value)
    ]
    assert bare == []


def test_lazy_names_submodules_and_mixins_are_there(tool):
    page = tool.page()
    for text in ("### CapturedGraph\n", "## ingle.nn.init\n", "- `reshape(*shape)`", "### jit\n"):
        assert text in page
