"""Rows of the op table, exported and loaded back: a sample, or all under `make test-onnx`."""

import os
import random

import pytest

import ingle
from ingle import Device, testing

from ..backends.capture.test_op_table import ROWS, check_recorded

pytestmark = pytest.mark.slow

CHOSEN = ROWS if os.environ.get("INGLE_TEST_EXHAUSTIVE") else random.Random(0).sample(ROWS, 12)


@pytest.mark.parametrize("row", CHOSEN, ids=lambda row: row.name)
def test_values_survive(row, flex, tmp_path):
    def run_graph(graph, arrays):
        try:
            graph.to_onnx(tmp_path / "model.onnx")
        except ingle.UnsupportedError as error:
            pytest.skip(str(error))
        results = ingle.onnx.load(tmp_path / "model.onnx", flex)(*arrays)
        return results if isinstance(results, tuple) else [results]

    recorder = Device.capture()
    for case in testing.cases(row):
        if case.dtype.kind != "complex":
            check_recorded(testing.check_value, case, recorder, run_graph)
