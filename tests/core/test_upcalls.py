import ast
import inspect
import pydoc
from pathlib import Path

import pytest

import ingle
from ingle.core import upcalls

STUB = ast.parse(Path(upcalls.__file__).with_suffix(".pyi").read_text())
TABLES = [each for each in STUB.body if isinstance(each, ast.ClassDef)]


@pytest.mark.parametrize("table", TABLES, ids=lambda table: table.name)
def test_every_name_in_the_stub_binds_and_replaces_its_entry(table):
    owner = getattr(upcalls, table.name)
    statements = [each for each in table.body if not isinstance(each, ast.Expr)]
    for target in (target for each in statements for target in each.targets):
        for name in ast.unparse(target).strip("()").split(", "):
            value, stored = getattr(owner, name), vars(owner)[name]
            assert getattr(value, "__func__", value) is getattr(stored, "__func__", stored)
            assert owner is upcalls.Upcalls or inspect.isroutine(value)


def test_a_method_imports_its_module_on_first_use(run_python):
    program = """
        import sys
        import ingle
        x = ingle.asarray([2.0, 1.0], device="ndarray")
        module = "ingle.functions.reduce.sorting"
        print("sort" in dir(x), module in sys.modules, x.sort().tolist(), module in sys.modules)
    """
    assert run_python(program) == "True False [1.0, 2.0] True"


def test_an_operator_finds_a_route_that_was_made_before_it_was_bound(run_python):
    program = """
        import ingle
        from ingle.ir import ops
        from ingle.tensor.route_tables import OPERATOR_ROUTES
        x = ingle.asarray([2.0, 1.0], device="ndarray")
        ingle.add(x, x)
        print((x + x).tolist(), x._type in OPERATOR_ROUTES[ops.add][x._type])
    """
    assert run_python(program) == "[4.0, 2.0] True"


def test_help_shows_the_methods():
    text = pydoc.render_doc(ingle.Tensor, renderer=pydoc.plaintext)
    assert "keepdims" in text
    assert "A tracked leaf with this value" in text


def test_methods_take_by_keyword_what_functions_take_by_position():
    x = ingle.zeros((2, 3), device="flex")
    assert x.astype(dtype="int8").dtype is ingle.int8
    assert x.swapaxes(axis1=0, axis2=1).shape == (3, 2)
