"""The GPUs that the shared templates are checked on. `make test-templates` adds simulated ones."""

import functools
import os

import numpy as np
import pytest

import ingle
from ingle.compiler.kernel.target import Target
from ingle.core import dtypes
from ingle.runtimes.rtc import gpu_target
from tests.simulated_gpu import open_simulated

_CHOSEN = os.environ.get("INGLE_TEST_DEVICES", "cuda,rocm,wgpu").split(",")
_SIMULATED = {
    "nvidia": gpu_target(32, 2, dtypes.float16, dtypes.bfloat16),
    "amd": gpu_target(64, 2, dtypes.float16),
    "webgpu": Target(
        16, 256, 1, 1024, 8, atomics=gpu_target(1, 1).atomics - {("add", dtypes.uint64)}
    ),
}
GPUS = [name for name in ("cuda", "rocm", "wgpu") if name in _CHOSEN]
GPUS += _SIMULATED if "simulated" in _CHOSEN else []


@functools.cache
def _simulated(name):
    return open_simulated(name, _SIMULATED[name])


@pytest.fixture
def open_gpu(open_device):
    return lambda name: _simulated(name) if name in _SIMULATED else open_device(name)


@pytest.fixture(params=GPUS)
def gpu(request, open_gpu):
    return open_gpu(request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def agree(gpu):
    """Checks that a function of arrays gives what it does on `ndarray`, with no host fall-back.

    Without a tolerance the results are equal, signed zeros included. With one, the reference is
    in double precision, and errors are relative to the greatest element.
    """

    def run(function, arrays, device):
        results = function(*(ingle.asarray(x, dtype=x.dtype, device=device) for x in arrays))
        return [x.numpy() for x in (results if isinstance(results, tuple | list) else [results])]

    def check(function, *arrays, tolerance=None):
        if not all(gpu.supports_dtype(dtypes.as_dtype(x.dtype)) for x in arrays):
            pytest.skip("the device lacks the dtype")
        fallbacks = gpu.stats().host_fallbacks
        found = run(function, arrays, gpu)
        assert gpu.stats().host_fallbacks == fallbacks
        if tolerance:
            wide = {"float": np.float64, "complex": np.complex128}
            arrays = [x.astype(wide.get(dtypes.as_dtype(x.dtype).kind, x.dtype)) for x in arrays]
        for got, wanted in zip(found, run(function, arrays, ingle.Device("ndarray")), strict=True):
            assert got.shape == wanted.shape
            if dtypes.as_dtype(got.dtype).is_half:
                got, wanted = got.astype(np.float64), wanted.astype(np.float64)
            if tolerance:
                scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
                np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * scale)
                continue
            np.testing.assert_array_equal(got, wanted)
            np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(wanted[got == 0]))
        return found

    return check
