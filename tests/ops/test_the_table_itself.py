"""The table must notice a wrong backend, and leave no op out."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import ingle
from ingle import testing
from ingle.backends.ndarray import NdarrayBackend
from ingle.device.selector import Selector
from ingle.ir import ops
from ingle.testing.inputs import tensor
from ingle.testing.row import call, refuses

REFERENCE = ingle.Device.ndarray()
EXP = testing.Row("exp", ingle.exp, np.exp, [call(tensor(5))], elementwise=True)


@pytest.mark.parametrize(
    "wrong",
    [
        lambda x: ingle.exp(x) * (1 + 1e-5),
        lambda x: ingle.exp(x)[None],
        lambda x: ingle.exp(x).astype(ingle.float64),
        lambda x: ingle.exp(x) * ingle.nan,
        lambda x: ingle.exp(x) * ingle.inf,
    ],
)
def test_a_wrong_value_is_noticed(wrong):
    testing.check_values(EXP, REFERENCE)
    with pytest.raises(AssertionError):
        testing.check_values(replace(EXP, function=wrong), REFERENCE)


def test_a_wrong_gradient_is_noticed():
    row = replace(EXP, function=lambda x: ingle.exp(x) + (x - x.detach()) * 0.01)
    testing.check_values(row, REFERENCE)
    with pytest.raises(AssertionError):
        testing.check_gradients(row, REFERENCE)


@pytest.mark.parametrize("bad", [refuses(TypeError, "", tensor(2)), refuses(TypeError, "log", 1)])
def test_a_missing_or_wrong_error_is_noticed(bad):
    with pytest.raises(AssertionError):
        testing.check_errors(replace(EXP, bad_calls=[bad]), REFERENCE)


class Watched(NdarrayBackend):
    """Notes the ops that it is asked for, and gets one of them wrong."""

    def __init__(self):
        super().__init__(Selector("watched"))
        self.seen = set()

    def prepare(self, call):
        self.seen.add(call.op)
        return np.floor if call.op is ops.trunc else super().prepare(call)


@pytest.mark.slow
def test_the_quick_run_reaches_every_primitive_and_names_the_wrong_row():
    backend = Watched()
    failures = testing.check_device(ingle.Device._of(backend), exhaustive=False)
    assert "trunc" in failures
    assert "add" not in failures
    assert backend.seen >= ops.PRIMITIVES


class Flushing(NdarrayBackend):
    def __init__(self, admits_it):
        super().__init__(Selector("flushing", int(admits_it)))
        self._admits_it = admits_it

    def dtype_usage(self, dtype):
        return replace(super().dtype_usage(dtype), keeps_subnormals=not self._admits_it)

    def prepare(self, call):
        kernel = super().prepare(call)
        if call.op is not ops.multiply or call.output.dtype is not ingle.float32:
            return kernel
        return lambda *xs: kernel(*xs) * ~(np.abs(kernel(*xs)) < np.finfo("f").tiny)


def test_flushed_subnormals_pass_only_where_the_device_reports_them():
    (row,) = (row for row in testing.rows("elementwise") if row.name == "multiply")
    testing.check_values(row, ingle.Device._of(Flushing(admits_it=True)))
    with pytest.raises(AssertionError, match="elements are wrong"):
        testing.check_values(row, ingle.Device._of(Flushing(admits_it=False)))


def test_the_table_imports_no_test_library():
    script = "import sys, ingle.testing as t; t.rows(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "scipy", "pytest", "hypothesis"} & set(loaded)
