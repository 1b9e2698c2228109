"""The HIP that the op table generates compiles with HIPRTC, which needs ROCm but no GPU."""

import contextlib
import importlib
import os
from pathlib import Path

import pytest

import ingle
from ingle import testing
from ingle.backends.cube.render import cuda

LIBRARIES = Path(os.environ.get("ROCM_PATH", "/opt/rocm"), "lib")
WARP_SIZES = {"gfx942": 64, "gfx1100": 32}
PARTS = 4
KERNELS_PER_PROGRAM = 128
_COMPILE = """
    import os, pathlib
    from ingle import DeviceError
    from ingle.backends.cube.runtimes.rocm.hiprtc import Hiprtc

    compiler = Hiprtc(os.environ["ARCHITECTURE"])
    for path in pathlib.Path(os.environ["SOURCES"]).glob("*.hip"):
        try:
            print(compiler.compile(path.read_text())[1:4].decode())
        except DeviceError as error:
            print(error)
"""


@pytest.fixture
def hiprtc():
    if not os.environ.get("CI") and not (LIBRARIES / "libhiprtc.so").exists():
        pytest.skip(f"needs HIPRTC in {LIBRARIES}; set ROCM_PATH")
    load = importlib.import_module if os.environ.get("CI") else pytest.importorskip
    return load("ingle.backends.cube.runtimes.rocm.hiprtc")


@pytest.fixture
def compile_all(hiprtc, run_python, tmp_path_factory):
    """ROCm brings its own LLVM and C++ library, so it gets a process to itself."""

    def run(programs, architecture):
        folder = tmp_path_factory.mktemp("hip")
        for number, program in enumerate(programs):
            (folder / f"{number}.hip").write_text(program)
        variables = {"SOURCES": str(folder), "LD_LIBRARY_PATH": str(LIBRARIES)}
        return run_python(_COMPILE, ARCHITECTURE=architecture, **variables)

    return run


def together(sources, prelude):
    """Starting HIPRTC costs more than a small kernel does, so compile many in one program."""
    bodies = (s.replace(prelude, "").replace("void kernel(", "void kernel@(") for s in sources)
    spaces = (f"namespace n{i} {{\n{body.replace('@', str(i))}}}" for i, body in enumerate(bodies))
    return "\n".join([prelude, *spaces])


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize("architecture", WARP_SIZES)
def test_the_tables_kernels_compile(architecture, part, hiprtc, compile_all, dry_device):
    device, sources = dry_device(
        hiprtc.target_for(WARP_SIZES[architecture], 96),
        lambda kernel, target: cuda.render(kernel, target, hiprtc.HIP),
    )
    for row in testing.rows()[part::PARTS]:
        for case in testing.cases(row):
            # With every read giving 0, a function that looks at values may refuse them.
            with contextlib.suppress(ValueError, IndexError):
                results = case.run([ingle.asarray(x, device=device) for x in case.arrays], device)
                device.sync()
                assert results
    ordered = sorted(sources)
    assert len(ordered) > 100
    programs = [
        together(ordered[start : start + KERNELS_PER_PROGRAM], hiprtc.HIP.prelude)
        for start in range(0, len(ordered), KERNELS_PER_PROGRAM)
    ]
    assert compile_all(programs, architecture).splitlines() == ["ELF"] * len(programs)


def test_a_compile_error_carries_the_compilers_log(compile_all):
    printed = compile_all(["__global__ void kernel() { missing(); }"], "gfx942:sramecc+:xnack-")
    assert "undeclared identifier 'missing'" in printed
