"""The CUDA that the op table generates compiles with NVRTC, which needs no GPU."""

import contextlib
import os

import pytest

import ingle
from ingle import testing
from ingle.backends.cube.render import cuda

PARTS = 4
KERNELS_PER_PROGRAM = 64


@pytest.fixture
def nvrtc():
    module = "ingle.backends.cube.runtimes.cuda.nvrtc"
    return (
        __import__(module, fromlist=["Nvrtc"])
        if os.environ.get("CI")
        else pytest.importorskip(module)
    )


def run_for_its_kernels(case, device):
    # With every read giving 0, a function that looks at values may refuse them.
    with contextlib.suppress(ValueError, IndexError):
        results = case.run([ingle.asarray(x, device=device) for x in case.arrays], device)
        device.sync()
        assert results


def together(sources):
    """Starting NVRTC costs more than a small kernel does, so compile many in one program."""
    return "\n".join(
        f"namespace n{i} {{\n{source.replace('void kernel(', f'void kernel{i}(')}}}"
        for i, source in enumerate(sources)
    )


@pytest.mark.parametrize("part", range(PARTS))
def test_the_tables_kernels_compile(part, nvrtc, dry_device):
    device, sources = dry_device(nvrtc.target_for(90, 132), cuda.render)
    for row in testing.rows()[part::PARTS]:
        for case in testing.cases(row):
            run_for_its_kernels(case, device)
    ordered, compiler = sorted(sources), nvrtc.Nvrtc(90)
    assert len(ordered) > 100
    for start in range(0, len(ordered), KERNELS_PER_PROGRAM):
        assert compiler.compile(together(ordered[start : start + KERNELS_PER_PROGRAM]))


def test_a_compile_error_carries_the_compilers_log(nvrtc):
    with pytest.raises(ingle.DeviceError, match="undefined"):
        nvrtc.Nvrtc(90).compile("__global__ void kernel() { missing(); }")
