"""The onnx package's node tests: all on flex, and a sample elsewhere. `make test-onnx` runs all."""

import os
import random

import pytest

import ingle

from .node_cases import check, numeric_cases

pytestmark = pytest.mark.slow

EVERYWHERE = bool(os.environ.get("INGLE_TEST_EXHAUSTIVE"))
SAMPLE = 25


def failures(cases, device, path, as_constants=False):
    """The names of the cases that are refused at load, and the errors of those that go wrong."""
    refused, wrong = [], {}
    for name, case in cases:
        try:
            check(case, device, path, as_constants)
        except Exception as error:
            if isinstance(error, ingle.UnsupportedError) and "doesn't support" in str(error):
                refused.append(name)
            else:
                wrong[name] = repr(error)
    return refused, wrong


def test_each_case_is_right_or_refused_at_load(device, tmp_path):
    cases = sorted(numeric_cases().items())
    is_whole = EVERYWHERE or device == ingle.Device.flex()
    chosen = cases if is_whole else random.Random(0).sample(cases, SAMPLE)
    refused, wrong = failures(chosen, device, tmp_path / "model.onnx")
    print(f"{device}: {len(chosen)} cases, {len(refused)} refused, {len(wrong)} wrong")
    assert not wrong
    assert not is_whole or len(refused) < 0.05 * len(cases)


def test_the_host_gives_the_same_results(flex, tmp_path):
    cases = sorted(numeric_cases().items())
    chosen = cases if EVERYWHERE else random.Random(0).sample(cases, 600)
    assert not failures(chosen, flex, tmp_path / "model.onnx", as_constants=True)[1]
