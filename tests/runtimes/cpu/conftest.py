"""Devices whose templates are tiled for each kind of SIMD. LLVM compiles any for this processor."""

import dataclasses
import functools
import os

import numpy as np
import pytest

import ingle
from ingle import Device
from ingle.device.selector import Selector

KINDS = {"avx2": (32, 16), "neon": (16, 32)}


@functools.cache
def _tiled_for(kind):
    from ingle.backends.cube.cpu.backend import CpuBackend
    from ingle.runtimes.cpu.runtime import CpuRuntime

    runtime, (width, count) = CpuRuntime(), KINDS[kind]
    runtime.target = dataclasses.replace(
        runtime.target, register_bytes=width, registers=count, mask_registers=False
    )
    return Device._of(CpuBackend(Selector("cpu", 0, kind), runtime))


@pytest.fixture
def host(open_device, planning_everything):
    with planning_everything(open_device("cpu")) as device:
        yield device


@pytest.fixture(params=["host", *(KINDS if os.environ.get("INGLE_TEST_EXHAUSTIVE") else ["avx2"])])
def simd(request, host, planning_everything):
    with planning_everything(host if request.param == "host" else _tiled_for(request.param)) as it:
        yield it


@pytest.fixture
def agrees(open_device):
    """Checks a function of tensors against `ndarray`, and gives the names of its kernels."""

    def check(device, function, *operands, tolerance=2e-5):
        def results(on):
            given = [
                ingle.asarray(x, device=on) if type(x) is np.ndarray else x.to_device(on)
                for x in operands
            ]
            found = function(*given)
            return found if isinstance(found, tuple | list) else [found]

        found, profile = device.profile(lambda: results(device), flush=True)
        for ours, wanted in zip(found, results(open_device("ndarray")), strict=True):
            assert ours.dtype is wanted.dtype or ours.dtype.is_integer  # Their defaults differ.
            ours, wanted = (x.astype("float64").numpy() for x in (ours, wanted))
            scale = abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(ours, wanted, 0, tolerance * scale, strict=True)
        return [kernel.name for kernel in profile.kernels]

    return check
