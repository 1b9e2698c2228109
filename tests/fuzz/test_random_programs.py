import pytest

import ingle

from . import Program, programs, transforms, views
from .generator import generate
from .reducer import report
from .reference import InexactError

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", range(30))
def test_a_random_program_agrees_with_ndarray(device, seed):
    found = report(generate(seed, device), str(device))
    assert found is None, found


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("mode", ["sizes", "jit-sizes"])
def test_a_random_program_agrees_at_every_size(fusing, mode, seed):
    found = report(generate(100 + seed, fusing, mode), str(fusing))
    assert found is None, found


@pytest.mark.parametrize("kind", views.KINDS)
def test_random_views_and_writes_agree_with_numpy(device, kind):
    for seed in range(100 if device == ingle.Device.flex() else 3):
        found = views.report(views.generate(seed, device, kind), str(device))
        assert found is None, found


def test_random_views_and_writes_agree_when_planned(cube):
    for seed in range(100, 106):
        found = views.report(views.generate(seed, cube, "eager"), str(cube))
        assert found is None, found


def test_jitted_programs_with_views_often_replay(flex):
    steps = [views.check(views.generate(seed, flex, "jit"), "flex") for seed in range(40)]
    assert sum(step.report().replayed > 0 for step in steps) > 20


def test_random_stacks_of_transforms_agree_with_loops(device):
    for seed in range(40 if device == ingle.Device.flex() else 2):
        found = transforms.generate(seed, depth=3).report(str(device))
        assert found is None, found


def test_jitted_programs_with_python_state_agree_and_mostly_replay():
    device, replayed = ingle.Device.flex(), 0
    for seed in range(150):
        program = generate(seed, device, "jit")
        found = report(program, "flex")
        assert found is None, found
        run = programs.Run(device)
        run.whole(program)
        replayed += run.step.report().replayed > 0
    assert replayed > 100


@pytest.mark.parametrize("text", ["(v0 / 3).sum()", "v0 / (v0 * 0)", "(v0 * 2.0**23).sum()"])
def test_the_reference_refuses_what_devices_may_round_differently(text):
    with pytest.raises(InexactError):
        programs.expected(Program(once="v0 = data(0, (9,), 'float32')", step=f"keep({text})"))


def test_a_wrong_result_is_reduced_to_the_lines_that_matter():
    program = Program(
        once="v0 = data(0, (3,), 'float32')\nv1 = data(1, (3,), 'float32')",
        step="""
            v2 = v0 * v1
            v3 = v0 + ('flex' in str(device))
            v4 = -v3
            keep(v2, v4)
        """,
        calls=2,
    )
    script = report(program, "flex")
    assert "v3 = v0 + " in script
    assert not any(name in script for name in ("v1", "v2", "v4"))
    with pytest.raises(AssertionError, match="are wrong"):
        exec(script.replace("tests.fuzz", __package__), {})
