"""The sweep of single ops covers the op table, and its two sides compute the same thing."""

import dataclasses
import importlib
from pathlib import Path

import pytest


@pytest.fixture
def cases(monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.syspath_prepend(Path(__file__).parents[1])
    return importlib.import_module("benchmarks.ops.cases")


def test_every_row_has_a_timing(cases):
    assert cases.untimed_rows() == []


def test_a_timing_checks_its_gradient_against_pytorchs(cases, flex):
    (case,) = cases.cases([r"^softmax, gradient \(awkward"], 1000)
    cases.Steps(case, cases.Place(flex)).check()
    wrong = case._replace(timing=dataclasses.replace(case.timing, peer=lambda x, axis: -x))
    with pytest.raises(AssertionError, match="differs from PyTorch"):
        cases.Steps(wrong, cases.Place(flex)).check()
