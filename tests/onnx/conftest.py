import numpy as np
import pytest

onnx = pytest.importorskip("onnx")


@pytest.fixture
def write(tmp_path):
    """A function from a graph in ONNX's text syntax, and its initializers, to a model's file."""

    def write(text, opset=21, **weights):
        imports = f'["": {opset}, "com.microsoft": 1, "local": 1]'
        model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {imports}> {text}")
        for name, array in weights.items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
        path = tmp_path / "model.onnx"
        path.write_bytes(model.SerializeToString())
        return path

    return write


@pytest.fixture(scope="session")
def in_onnxruntime():
    """A function from a model's file and its inputs to its outputs."""
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL

    def run(path, **inputs):
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        return session.run(None, inputs)

    return run
