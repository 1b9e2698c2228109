"""The CUDA and HIP that the op table generates compile with NVRTC and HIPRTC, which need no GPU."""

import importlib
import os
import runpy
from pathlib import Path
from unittest import mock

import pytest

import ingle
from ingle import nn
from ingle.compiler.kernel.templates import recurrence
from ingle.compiler.render import cuda

from .dry_table import run_the_table

pytestmark = pytest.mark.compilers

EXAMPLE = Path(__file__).parents[2] / "examples" / "custom_op.py"
LIBRARIES = Path(os.environ.get("ROCM_PATH", "/opt/rocm"), "lib")
WARP_SIZES = {"gfx942": 64, "gfx1100": 32}
PROGRAMS = 8
"""Starting a compiler costs more than a small kernel does, so the kernels share a few programs.

Each becomes machine code: the first with the runtime's own options, and the rest with less
optimisation, which takes a third less time.
"""
_COMPILE_HIP = """
    import os, pathlib
    from ingle import DeviceError
    from ingle.runtimes.rocm.hiprtc import Hiprtc

    compiler = Hiprtc(os.environ["ARCHITECTURE"])
    compiler._options += os.environb[b"OPTIONS"].split()
    try:
        print(compiler.compile(pathlib.Path(os.environ["SOURCE"]).read_text())[1:4].decode())
    except DeviceError as error:
        print(error)
"""


def required_in_ci(module):
    load = importlib.import_module if os.environ.get("CI") else pytest.importorskip
    return load(f"ingle.runtimes.{module}")


@pytest.fixture
def nvrtc():
    return required_in_ci("cuda.nvrtc")


@pytest.fixture
def hiprtc():
    if not os.environ.get("CI") and not (LIBRARIES / "libhiprtc.so").exists():
        pytest.skip(f"needs HIPRTC in {LIBRARIES}; set ROCM_PATH")
    return required_in_ci("rocm.hiprtc")


@pytest.fixture
def compile_hip(hiprtc, run_python, tmp_path_factory):
    """ROCm brings its own LLVM and C++ library, so it gets a process to itself."""

    def run(program, architecture, options=""):
        path = tmp_path_factory.mktemp("hip") / "kernels.hip"
        path.write_text(program)
        variables = {"SOURCE": str(path), "LD_LIBRARY_PATH": str(LIBRARIES), "OPTIONS": options}
        return run_python(_COMPILE_HIP, ARCHITECTURE=architecture, **variables)

    return run


def run_a_custom_op(device):
    echo = runpy.run_path(str(EXAMPLE))["echo"]
    for dtype in (ingle.float32, ingle.float64):
        x = ingle.asarray([1.0, 2.0], dtype=dtype, device=device)
        echo(x, x).numpy()


def run_templates_on_long_rows(device):
    """The table's samples are too small for the kernels that share a row among groups."""
    x, indices = ingle.ones(1 << 20, device=device), ingle.arange(1 << 20, device=device)
    slices = ingle.ones((1024, 64), device=device)
    results = [
        *(f(x) for f in (ingle.cumulative_sum, ingle.sort, ingle.argsort, ingle.median)),
        *(ingle.sort(x[:1000]), ingle.cumulative_sum(x.astype(ingle.float64))),
        *(ingle.scatter(x[:size], indices, x, mode="add") for size in (100, 100_000)),
        ingle.scatter(slices, indices[:1024, None], slices, axis=0, mode="add"),
    ]
    device.sync()
    assert results


def run_attention_and_few_rows(device):
    """The table's operands are too small for these templates."""
    for dtype, queries, keys in (
        (ingle.bfloat16, 99, 99),
        (ingle.float16, 1, 999),
        (ingle.float32, 40, 40),
    ):
        q, k = (
            ingle.zeros((2, n, 64), dtype=dtype, device=device.autodiff()) for n in (queries, keys)
        )
        q = q.require_grad()
        result = ingle.attention(q, k, k, mask=k[0, :, 0] > 0, softcap=9, dropout_p=0.1)
        q.grad(result.backward()).numpy()
        layer = nn.Linear(64, 64, bias=False, dtype=dtype, device=device)
        with mock.patch.object(type(device._backend.runtime), "read", fill_with_ones):
            layer.quantize(ingle.QuantScheme("q4s", 32))
        layer(k[0, :2].inner()).numpy()


def fill_with_ones(runtime, requests):
    for _, array in requests:
        array[...] = 1


def together(sources, prelude):
    bodies = (
        source.replace(prelude, "").replace("void kernel(", f"void kernel{i}(")
        for i, source in enumerate(sources)
    )
    return prelude + "".join(f"namespace n{i} {{\n{body}}}\n" for i, body in enumerate(bodies))


@pytest.fixture
def programs_for(dry_device):
    def make(target, prelude):
        device, sources = dry_device(target, lambda *both: cuda.render(*both, prelude))
        run_the_table(device)
        run_a_custom_op(device)
        run_templates_on_long_rows(device)
        run_attention_and_few_rows(device)
        assert len(sources) > 200
        assert sum("custom_echo" in source for source in sources) == 2
        return [together(sorted(sources)[i::PROGRAMS], prelude) for i in range(PROGRAMS)]

    return make


def test_the_kernels_compile_as_cuda(nvrtc, programs_for):
    first, *rest = programs_for(nvrtc.target_for(90, 132), cuda.CUDA_PRELUDE)
    quick = nvrtc.Nvrtc(90)
    quick._options.append(b"--Ofast-compile=mid")
    binaries = [nvrtc.Nvrtc(90).compile(first), *map(quick.compile, rest)]
    assert [binary[1:4] for binary in binaries] == [b"ELF"] * PROGRAMS


@pytest.mark.parametrize("architecture", WARP_SIZES)
def test_the_kernels_compile_as_hip(architecture, hiprtc, compile_hip, programs_for):
    first, *rest = programs_for(hiprtc.target_for(WARP_SIZES[architecture], 96), hiprtc.HIP_PRELUDE)
    assert compile_hip(first, architecture) == "ELF"
    for program in rest:
        assert compile_hip(program, architecture, "-O1") == "ELF"


@pytest.mark.parametrize("capability", [75, 80])
def test_the_templates_compile_for_other_generations(nvrtc, dry_device, capability):
    device, sources = dry_device(nvrtc.target_for(capability, 40), cuda.render)
    run_attention_and_few_rows(device)
    own = [each for each in sources if each.startswith(("// attention", "// few_rows"))]
    assert sum("mma.sync" in each for each in own) >= 6 * (capability > 75)
    assert nvrtc.Nvrtc(capability).compile(together(own, cuda.CUDA_PRELUDE))[1:4] == b"ELF"


def test_the_recurrent_steps_compile_as_cuda(nvrtc):
    target = nvrtc.target_for(90, 132)
    steps = recurrence.forward_step, recurrence.backward_step
    sources = [
        cuda.render(write(recurrence.Stepping(cell, dtype, ingle.int32, True), target), target)
        for write in (*steps, recurrence.forward_sequence, recurrence.backward_sequence)
        for cell, dtype in (("lstm", ingle.float32), ("gru", ingle.bfloat16))
    ]
    assert nvrtc.Nvrtc(90).compile(together(sources, cuda.CUDA_PRELUDE))[1:4] == b"ELF"


def test_a_cuda_error_carries_the_compilers_log(nvrtc):
    with pytest.raises(ingle.DeviceError, match="undefined"):
        nvrtc.Nvrtc(90).compile("__global__ void kernel() { missing(); }")


def test_a_hip_error_carries_the_compilers_log(compile_hip):
    printed = compile_hip("__global__ void kernel() { missing(); }", "gfx942:sramecc+:xnack-")
    assert "undeclared identifier 'missing'" in printed


def test_the_kernel_that_steers_cuda_loops_compiles(nvrtc):
    from ingle.runtimes.cuda.control import SOURCE

    assert nvrtc.Nvrtc(75).compile(SOURCE)[1:4] == b"ELF"
