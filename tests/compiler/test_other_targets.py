"""Kernels compile for systems that CI lacks: ARM, Windows and macOS, Metal and Direct3D."""

import json
import os
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from llvmlite import binding as llvm

import ingle
from ingle.compiler.render import wgsl
from ingle.compiler.render.llvm import render as render_llvm
from ingle.runtimes.cpu import windows, workers
from ingle.runtimes.cpu.jit import Jit, Processor
from ingle.runtimes.cpu.runtime import target_for
from ingle.runtimes.wgpu import convolution, matmul  # noqa: F401 (they register routines)
from ingle.runtimes.wgpu.capabilities import capabilities_of

from ..runtimes.wgpu.conftest import DEFAULT_LIMITS
from .dry_table import run_the_table

pytestmark = pytest.mark.compilers

NAGA = Path(__file__).parents[2] / ".browser/naga"
"""`make test-compilers` installs it."""
ARM = {
    "linux": Processor("aarch64-unknown-linux-gnu", "neoverse-n1", {"neon": True}),
    "macos": Processor("arm64-apple-darwin23.0.0", "apple-m1", {}),
}
GPUS = {
    # What wgpu offers on Apple's GPUs, and on Direct3D 12 with its default compiler, FXC.
    "msl": ({"langVersion": [3, 0]}, {"shader-int64", "shader-float32-atomic", "subgroup"}),
    "hlsl": ({"shaderModel": "5_1"}, set()),
}
_TRANSLATE = """
    import { readFileSync } from "node:fs";
    import { translate } from "naga-wasm";

    const { to, options, sources } = JSON.parse(readFileSync(0, "utf8"));
    const outcome = (source) => {
      try {
        return translate({ from: "wgsl", source, to, options }) ? "" : "nothing was written";
      } catch (error) {
        return `${source.split("\\n")[0]}: ${error.formatted ?? error}`;
      }
    };
    console.log(JSON.stringify(sources.map(outcome)));
"""


def jit_for(processor):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return Jit(processor)


@pytest.mark.parametrize("system", ARM)
@pytest.mark.parametrize(
    ("function", "dtype", "instruction"),
    [
        (lambda x: ingle.gelu(x) * x, "float32", r"fmla.*\.4s"),
        (lambda x: ingle.softmax(x), "float32", r"fdiv.*\.4s|fmul.*\.4s"),
        (lambda x: ingle.sqrt(x * x + 1), "float64", r"fsqrt.*\.2d"),
        (lambda x: x * x + x, "float16", r"fcvtl|fmul.*\.8h"),
        (lambda x: x * x + x, "int8", r"(mla|mul).*\.16b"),
        (lambda x: x.sum(0), "float32", r"fadd.*\.4s"),
    ],
)
def test_arm_kernels_use_neon(system, function, dtype, instruction, dry_device, monkeypatch):
    jit = jit_for(ARM[system])
    device, sources = dry_device(target_for(jit, 4), lambda kernel, _: render_llvm(kernel))
    function(ingle.asarray([[1] * 256] * 64, dtype=dtype, device=device)).numpy()
    assemble = jit._machine.emit_assembly
    monkeypatch.setattr(jit._machine, "emit_object", lambda module: assemble(module).encode())
    assembly = b"".join(map(jit.compile, sources)).decode()
    assert re.search(instruction, assembly)
    assert not re.search(r"\bbl\s", assembly)  # A call would take one lane at a time.


def test_windows_objects_need_only_its_c_library():
    jit = jit_for(Processor("x86_64-pc-windows-msvc", "haswell", {}))
    source = """
        define float @kernel(float %x, i64 %i) nounwind {
          %frame = alloca [5000 x float]
          %at = getelementptr float, ptr %frame, i64 %i
          store volatile float %x, ptr %at
          %y = call float @hypotf(float %x, float 3.0)
          ret float %y
        }
        declare float @hypotf(float, float)
    """
    assert windows.undefined_symbols(jit.compile(source)) == {"__chkstk", "hypotf"}
    assert windows.undefined_symbols(jit.compile(workers._SOURCE)) == {"memmove", "timespec_get"}


@pytest.mark.parametrize("language", GPUS)
def test_naga_translates_the_kernels(language, dry_device):
    if not NAGA.exists() and not os.environ.get("CI"):
        pytest.skip("needs naga, which `make test-compilers` installs")
    options, features = GPUS[language]
    adapter = SimpleNamespace(info={"adapter_type": "DiscreteGPU", "vendor_id": 0x10DE})
    gpu = capabilities_of(
        SimpleNamespace(adapter=adapter, features=features, limits=DEFAULT_LIMITS)
    )
    device, sources = dry_device(gpu.target, lambda kernel, _: wgsl.render(kernel, gpu.dialect))
    runtime = device._backend.runtime
    runtime.supported, runtime.matmul_dtypes = gpu.supported, [ingle.float32]
    device._backend.families = ("wgpu", *device._backend.families[1:])
    run_the_table(device)
    job = json.dumps({"to": language, "options": options, "sources": sorted(sources)})
    command = ["node", "--input-type=module", "--eval", _TRANSLATE]
    outcomes = json.loads(subprocess.check_output(command, input=job, cwd=NAGA, text=True))
    assert len(outcomes) > 200
    assert list(filter(None, outcomes)) == []
