"""`erfinv` against SciPy. The op table samples too few of the values near -1 and 1."""

import ml_dtypes
import numpy as np
import pytest
from scipy import special

import ingle

MOST_ULPS = {"float16": 0.51, "bfloat16": 0.51, "float32": 4, "float64": 6}


@pytest.mark.parametrize("name", MOST_ULPS)
def test_the_error_over_the_whole_range(device, name):
    dtype = getattr(ingle, name)
    if not device.supports_dtype(dtype):
        pytest.skip(f"{device} has no {name}")
    spread = [np.linspace(0, 1, 9999), 1 - np.logspace(-16, 0, 9999), np.logspace(-30, 0, 999)]
    sizes = np.concatenate([*spread, [1.5, np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(dtype.numpy)
    found = ingle.erfinv(ingle.asarray(x, device=device)).numpy().astype(float)
    true, limits = special.erfinv(x.astype(float)), ml_dtypes.finfo(dtype.numpy)
    finite = np.isfinite(true)
    np.testing.assert_array_equal(found[~finite], true[~finite])
    found, true = found[finite], true[finite]
    ulp = np.ldexp(float(limits.eps), np.frexp(true)[1] - 1).clip(float(limits.smallest_subnormal))
    assert (np.abs(found - true) / ulp).max() <= MOST_ULPS[name]


def test_onnx_export_names_the_op(tmp_path):
    pytest.importorskip("onnx")
    recorder = ingle.Device.capture()
    with recorder.capture_scope() as scope:
        x = ingle.asarray([0.5], device=recorder)
        graph = scope.complete([x], [ingle.erfinv(x)])
    with pytest.raises(ingle.UnsupportedError, match="ONNX can't express erfinv"):
        graph.to_onnx(tmp_path / "model.onnx")
