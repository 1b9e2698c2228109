"""The op table through a saved graph, and through ONNX."""

import dataclasses

import pytest

import ingle
from ingle import CapturedGraph, Device, testing
from ingle.core.dtypes import as_dtype
from ingle.testing.extremes import extremes

pytestmark = pytest.mark.slow

ROWS = [row for row in testing.rows() if not row.reads_values]
each_row = pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)


@pytest.fixture(scope="module")
def recorder():
    return Device.capture()


def check_recorded(check, case, recorder, run_graph, slack=1):
    """Record one case, and check the tensors that `run_graph(graph, arrays)` gives."""
    inputs = []

    def place(array, device):
        inputs.append(ingle.asarray(array, device=device))
        return inputs[-1]

    def run(function, tensors):
        outputs = [x.inner() for x in function(*tensors)]
        return run_graph(scope.complete(inputs, outputs), [x.numpy() for x in inputs])

    with recorder.capture_scope() as scope:
        check(case, recorder, testing.Harness(place, run, slack))


@each_row
def test_saved_and_loaded(row, recorder, tmp_path):
    device = Device.ndarray()

    def run_graph(graph, arrays):
        graph.save(tmp_path / "graph")
        loaded = CapturedGraph.load(tmp_path / "graph")
        return loaded.run(*[ingle.asarray(x, device=device) for x in arrays], device=device)

    for case in testing.cases(row):
        check_recorded(testing.check_value, case, recorder, run_graph)
    for case in testing.gradient_cases(row):
        check_recorded(testing.check_gradient, case, recorder, run_graph)


def suits_onnxruntime(case):
    """It lacks many float64 kernels and all complex ones, and NumPy can't hand it bfloat16."""
    named = any(name in case.row.name for name in ("bfloat16", "complex"))
    arrays = [*case.arrays, *case.expected()]
    is_complex = any(x.dtype.kind == "c" for x in arrays)
    unsuited = {ingle.float64, ingle.bfloat16} & {
        case.dtype,
        *(as_dtype(x.dtype) for x in case.arrays),
    }
    return not (named or is_complex or unsuited)


@each_row
def test_in_onnxruntime(row, recorder, run_in_onnxruntime):
    def run_graph(graph, arrays):
        return [ingle.asarray(x, device="ndarray") for x in run_in_onnxruntime(graph, *arrays)]

    # onnxruntime's Where turns -0.0 into 0.0.
    cases = testing.cases(dataclasses.replace(row, signed_zeros=False))
    for case in filter(suits_onnxruntime, cases):
        try:
            check_recorded(testing.check_value, case, recorder, run_graph)
        except ingle.UnsupportedError as error:
            pytest.skip(str(error))
    for extreme in extremes(row, ["integers"]):
        if suits_onnxruntime(extreme.ordinary):
            check_recorded(testing.check_extreme, extreme, recorder, run_graph)
