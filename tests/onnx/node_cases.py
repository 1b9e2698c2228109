"""The onnx package's own test of each op, run through `ingle.onnx.load`."""

import functools
import warnings

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import ingle
from ingle.onnx.context import carried

RANDOM = ("test_bernoulli", "test_training_dropout")
"""These expect NumPy's random numbers, unless they drop nothing."""

ROUNDED = {
    "test_attention_4d_causal_fp16": 2**-11,
    "test_attention_4d_causal_fp16_expanded": 2**-11,
    "test_dft_inverse": 1e-6,
    "test_dft_inverse_opset19": 1e-6,
}
"""The absolute tolerance of cases whose own is below their rounding."""


@functools.cache
def numeric_cases():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind="node")
    return {case.name: case for case in cases if _is_numeric(case) and not _is_random(case.name)}


def _is_random(name):
    return name.startswith(RANDOM) and "zero_ratio" not in name


def _is_numeric(case):
    graph = case.model.graph
    types = (each.type.tensor_type.elem_type for each in (*graph.input, *graph.output))
    return onnx.TensorProto.STRING not in types


def _as_arrays(value):
    if isinstance(value, list):
        return [_as_arrays(each) for each in value]
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return None if value is None else np.asarray(value)


def _on_device(value, device):
    if isinstance(value, list):
        return [_on_device(each, device) for each in value]
    return None if value is None else ingle.asarray(carried(value), device=device)


def _assert_same(got, wanted, case):
    if isinstance(wanted, list):
        for pair in zip(got, wanted, strict=True):
            _assert_same(*pair, case)
    elif wanted is None:
        assert got is None
    else:
        got, wanted = got.numpy(), carried(wanted)
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(got, wanted)
            return
        # As in onnx's own runner, bfloat16 may be two units in the last place off.
        rtol = max(case.rtol, 2**-6) if wanted.dtype.name == "bfloat16" else case.rtol
        wide = np.complex128 if wanted.dtype.kind == "c" else np.float64
        atol = ROUNDED.get(case.name, case.atol)
        np.testing.assert_allclose(got.astype(wide), wanted.astype(wide), rtol, atol)


def check(case, device, path, as_constants=False):
    """With `as_constants`, the inputs are stored in the file, so small ones stay on the host."""
    for inputs, wanted in case.data_sets:
        model = onnx.ModelProto.FromString(case.model.SerializeToString())
        arrays = _as_arrays(list(inputs))
        if as_constants and all(isinstance(each, np.ndarray) for each in arrays):
            for declared, array in zip(model.graph.input, arrays, strict=True):
                stored = numpy_helper.from_array(array)
                node = onnx.helper.make_node("Constant", [], [declared.name], value=stored)
                model.graph.node.append(node)
            del model.graph.input[:], arrays[:]
        path.write_bytes(model.SerializeToString())
        results = ingle.onnx.load(path, device)(*_on_device(arrays, device))
        _assert_same(
            results if type(results) is tuple else [results], _as_arrays(list(wanted)), case
        )
