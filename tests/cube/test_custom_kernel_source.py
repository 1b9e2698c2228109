"""A custom op's kernel compiles for CUDA, which needs no GPU."""

import runpy
from pathlib import Path

import pytest

import ingle
from ingle.backends.cube.render import cuda

EXAMPLE = Path(__file__).parents[2] / "examples" / "custom_op.py"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_examples_kernel(dry_device, dtype):
    nvrtc = pytest.importorskip("ingle.backends.cube.runtimes.cuda.nvrtc")
    device, sources = dry_device(nvrtc.target_for(90, 132), cuda.render)
    x = ingle.asarray([1.0, 2.0], dtype=dtype, device=device)
    runpy.run_path(str(EXAMPLE))["echo"](x, x).numpy()
    (source,) = sources
    assert "custom_echo" in source
    assert nvrtc.Nvrtc(90).compile(source)
