"""Values, dtypes, errors and aliasing, against NumPy. `make test-numpy` draws many more cases."""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import ingle
import ingle.numpy as np
from tests.numpy.differential import check, variables

EXAMPLES = int(os.environ.get("INGLE_TEST_EXAMPLES", 3))
DEVICE = os.environ.get("INGLE_TEST_NUMPY_DEVICE", "flex")
TEXT = Path(__file__).with_name("lines.txt").read_text()
LINES = [line for line in TEXT.splitlines() if line and not line.startswith("#")]
UFUNCS = {each for each in vars(np).values() if isinstance(each, np.ufunc) and not each.signature}
for ufunc in sorted(UFUNCS, key=repr):
    operands = ("s", "x") if ufunc.nin == 1 else ("s, s2", "x, number")
    if ufunc is np.reciprocal:  # That of the integer 0 is whatever the processor makes it.
        operands = ("g", "x + (x == 0)")
    LINES += [f"np.{ufunc.__name__}({each})" for each in operands]


@pytest.mark.parametrize("line", LINES)
def test_a_line_does_what_it_does_in_numpy(line, monkeypatch, planning_everything):
    monkeypatch.setenv("INGLE_DEVICE", DEVICE)

    @settings(
        max_examples=EXAMPLES,
        derandomize=True,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.data())
    def run(data):
        check(line, data.draw(variables(line)))

    with planning_everything(ingle.Device(DEVICE)):  # Or NumPy would do most of it on `cpu`.
        run()
