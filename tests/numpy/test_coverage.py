import inspect
import runpy
from pathlib import Path

import numpy
import pytest

import ingle.numpy as np

ROOT = Path(__file__).parents[2]


def test_the_coverage_page_is_up_to_date():
    tool = runpy.run_path(str(ROOT / "tools" / "numpy_table.py"))
    written, page = tool["PAGE"].read_text(), tool["page"]()
    if written.splitlines()[2] != page.splitlines()[2]:
        pytest.skip("the page was written with another release of NumPy")
    assert written == page


def test_every_function_of_jax_numpy_is_here():
    theirs = pytest.importorskip("jax.numpy")
    for ours, other in ((np, theirs), (np.linalg, theirs.linalg), (np.fft, theirs.fft)):
        names = [name for name, value in vars(other).items() if name[0] != "_" and callable(value)]
        functions = [name for name in names if not inspect.isclass(getattr(other, name))]
        assert [name for name in functions if not hasattr(ours, name)] == []


def test_what_numpy_takes_by_name_has_that_name_here():
    """Leaves out the options of memory layout and of other array types."""
    wrong = {}
    for ours, theirs in ((np, numpy), (np.linalg, numpy.linalg), (np.fft, numpy.fft)):
        for name in ours.__all__:
            function, original = getattr(ours, name), getattr(theirs, name, None)
            if not inspect.isfunction(function) or original is None:
                continue
            try:
                wanted = inspect.signature(original).parameters.values()
            except ValueError:
                continue
            given = inspect.signature(function).parameters
            if any(each.kind is each.VAR_KEYWORD for each in given.values()):
                continue
            named = {x.name for x in wanted if x.kind in (x.POSITIONAL_OR_KEYWORD, x.KEYWORD_ONLY)}
            if not isinstance(original, numpy.ufunc) and named - {
                "einsum_call",
                "like",
                "ndmax",
                *given,
            }:
                wrong[name] = named - set(given)
    assert wrong == {}
