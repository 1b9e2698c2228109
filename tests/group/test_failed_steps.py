"""The tests of failed steps again, on a group."""

import runpy
from pathlib import Path

import pytest

_shared = runpy.run_path(Path(__file__).parents[1] / "test_failed_steps.py")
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


@_shared["WAYS"]
@pytest.mark.parametrize("splits_targets", [False, True])
@pytest.mark.parametrize("check", _split["CHECKS"])
def test_a_failure_on_one_member_loses_nothing(two_members, check, wrap, splits_targets):
    check(two_members, wrap, splits_targets)
