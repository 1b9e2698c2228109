import ast
from pathlib import Path

import ingle


def test_the_stub_and_the_package_list_the_same_names():
    stub = ast.parse(Path(ingle.__file__).with_suffix(".pyi").read_text())
    listed = [each.asname for each in ast.walk(stub) if isinstance(each, ast.alias)]
    assert sorted(listed) == sorted([*ingle.__all__, "numpy", "onnx", "remote", "wgpu"])
    assert all(hasattr(ingle, name) for name in ingle.__all__)


def test_an_operator_has_a_gradient_before_its_chapter_is_used(run_python):
    program = """
        import ingle
        x = ingle.asarray(3.0, device=ingle.Device.flex().autodiff()).require_grad()
        print(x.grad((x * x).backward()).item())
    """
    assert run_python(program) == "6.0"


def test_the_first_tracked_op_gives_every_primitive_its_gradient(run_python):
    program = """
        import ingle
        from ingle.functions import load_every_chapter
        from ingle.ir import ops
        from ingle.tensor.rules import GRADIENTS, rules_of

        rules_of(ops.add)
        at_first = set(GRADIENTS)
        load_every_chapter()
        print(list(ops.PRIMITIVES & set(GRADIENTS) - at_first))
    """
    assert run_python(program) == "[]"
