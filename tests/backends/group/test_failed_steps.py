"""The tests of failed steps again, on a group."""

import runpy
from pathlib import Path

import pytest

_shared = runpy.run_path(Path(__file__).parents[2] / "test_failed_steps.py")
_split = runpy.run_path(Path(__file__).with_name("split_steps.py"))
globals().update({name: test for name, test in _shared.items() if name.startswith("test_")})


@pytest.fixture
def device(two_members):
    return two_members


@pytest.fixture
def cube(two_members):
    if not two_members._backend.defers_errors:
        pytest.skip("eager members raise at the op")
    return two_members


del globals()["test_a_step_is_dropped_whole_if_one_gradient_has_failed"]


@_shared["WAYS"]
def test_a_step_stops_at_a_gradient_that_has_failed(cube, wrap):
    """A group raises at the update itself, so the parameters before it keep theirs."""
    assert _shared["step_on_a_batch_that_has_raised"](cube, wrap)[1] == 4


@_shared["WAYS"]
@pytest.mark.parametrize("splits_targets", [False, True])
@pytest.mark.parametrize("check", _split["CHECKS"])
def test_a_failure_on_one_member_loses_nothing(two_members, check, wrap, splits_targets):
    check(two_members, wrap, splits_targets)
