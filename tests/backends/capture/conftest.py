import sys
from pathlib import Path

import pytest

from ingle import Device

sys.path.insert(0, str(Path(__file__).parents[3] / "examples"))


@pytest.fixture(scope="session")
def flex():
    return Device.flex()


@pytest.fixture(scope="session")
def capture():
    """A function that records another on example tensors, and gives the graph."""

    def record(function, *examples):
        device = Device.capture()
        with device.capture_scope() as scope:
            inputs = [each.to_device(device) for each in examples]
            return scope.complete(inputs, function(*inputs))

    return record


@pytest.fixture
def run_in_onnxruntime(tmp_path):
    """A function that exports a graph, checks the model, and runs it on arrays."""
    onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4

    def run(graph, *arrays):
        path = tmp_path / "model.onnx"
        graph.to_onnx(path)
        onnx.checker.check_model(path, full_check=True)
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        return session.run(None, {f"input_{i}": array for i, array in enumerate(arrays)})

    return run
