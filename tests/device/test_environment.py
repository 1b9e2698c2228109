"""What depends on the process: its variables, and what is installed."""

import importlib.util
import json
import os

import pytest

import ingle
from ingle import Device
from ingle.cli import main

pytestmark = pytest.mark.minimums

DEFAULT = """
import ingle
try:
    print(ingle.ones(1).device)
except ingle.DeviceError as error:
    print("error:", error)
"""


def needs(*modules):
    missing = [name for name in modules if importlib.util.find_spec(name) is None]
    return pytest.mark.skipif(bool(missing), reason=f"needs {missing}")


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"INGLE_DEVICE": " NdArray\n"}, "ndarray"),
        ({"INGLE_DEVICE": "", "INGLE_BACKENDS": "ndarray, FLEX,"}, "flex"),
        ({"INGLE_BACKENDS": "ndarray"}, "ndarray"),
        pytest.param({"INGLE_BACKENDS": "flex,cpu"}, "cpu", marks=needs("llvmlite")),
        pytest.param({"INGLE_BACKENDS": "ndarray,libtorch"}, "libtorch", marks=needs("torch")),
    ],
)
def test_the_default(run_python, variables, expected):
    assert run_python(DEFAULT, **variables) == expected


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"INGLE_DEVICE": "tpu"}, ["INGLE_DEVICE='tpu'", "no device named"]),
        ({"INGLE_DEVICE": "cuda:99"}, ["INGLE_DEVICE='cuda:99' can't be used"]),
        ({"INGLE_DEVICE": "capture"}, ["never the default"]),
        ({"INGLE_DEVICE": "flex", "INGLE_BACKENDS": "ndarray"}, ["flex is disabled"]),
        ({"INGLE_BACKENDS": "flex,cdua"}, ["INGLE_BACKENDS", "'cdua'"]),
        ({"INGLE_BACKENDS": "capture"}, ["no backend", "INGLE_BACKENDS=flex", "Device.capture()"]),
    ],
)
def test_the_default_never_falls_back(run_python, variables, words):
    printed = run_python(DEFAULT, **variables)
    assert printed.startswith("error:")
    assert all(word in printed for word in words), printed


@needs("wgpu")
def test_only_a_real_gpu_is_a_default(run_python):
    program = "from ingle import Device; d = Device.default(); print(d, d.hardware().kind)"
    assert run_python(program, INGLE_BACKENDS="wgpu,flex") in ("wgpu gpu", "flex cpu")


def test_models_are_defined_and_captured_with_no_backend(run_python):
    program = """
        import ingle
        from ingle import Device, nn

        class Double(nn.Module):
            def forward(self, x):
                return x * 2

        device = Device.capture()
        with device.capture_scope() as scope:
            x = ingle.asarray([1.0], device=device)
            graph = scope.complete(inputs=[x], outputs=[Double()(x)])
        print("multiply" in graph.to_dot(), Device.enumerate())
    """
    assert run_python(program, INGLE_BACKENDS="none") == "True []"


def test_importing_loads_no_backend(run_python):
    program = """
        import sys, ingle
        heavy = ("ingle.backends.", "torch", "llvmlite", "wgpu", "cuda", "rich", "ml_dtypes")
        heavy += ("asyncio",)
        print([name for name in sys.modules if name.startswith(heavy)])
    """
    assert run_python(program) == "[]"


def test_a_missing_extra_names_the_install_command(run_python):
    program = """
        import sys
        sys.modules.update(dict.fromkeys(["torch", "llvmlite", "cuda", "wgpu", "hip"]))
        from ingle import Device, DeviceError
        for make in (Device.libtorch, Device.cpu, Device.cuda, Device.vulkan, Device.rocm):
            try:
                make()
            except DeviceError as error:
                print(str(error).partition(": ")[2])
        print(Device.default())
    """
    extras = ("torch", "cpu", "cuda", "wgpu", "rocm")
    expected = [*(f"pip install 'ingle[{extra}]'" for extra in extras), "flex"]
    assert run_python(program).splitlines() == expected


def test_broken_dependencies_spoil_only_their_own_backends(run_python, tmp_path):
    for name in ("torch", "llvmlite", "cuda", "wgpu", "hip"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("raise OSError('[/bad] library')")
    program = """
        import ingle
        from ingle.cli import main
        print(ingle.ones(2).sum().item(), ingle.Device.default(), *ingle.Device.enumerate())
        main(["devices"])
    """
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    printed = run_python(program, PYTHONPATH=path, COLUMNS="200")
    assert printed.splitlines()[0] == "2.0 flex flex ndarray"
    assert "libtorch failed to start: OSError('[/bad] library')" in printed


def test_the_devices_command(capsys, monkeypatch):
    monkeypatch.setenv("INGLE_BACKENDS", "flex,ndarray")
    monkeypatch.delenv("INGLE_DEVICE", raising=False)
    assert main(["devices"]) == 0
    assert "flex (default)" in capsys.readouterr().out
    assert main(["devices", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    backends = {each["name"]: each for each in report["backends"]}
    (flex,) = backends["flex"]["devices"]
    assert (report["default"], flex["default"], flex["id"]) == ("flex", True, [1024, 0])
    assert "bfloat16" in flex["dtypes"]
    assert flex["hardware"]["memory_bytes"] > 2**20
    assert not backends["cuda"]["available"]
    assert "disabled" in backends["cuda"]["reason"]
    assert backends["cuda"]["install"] == "pip install 'ingle[cuda]'"


def test_the_devices_command_fails_for_a_bad_name(capsys, monkeypatch):
    monkeypatch.setenv("INGLE_BACKENDS", "flex")
    assert main(["devices", "tpu"]) == 1
    assert "no device named 'tpu'" in capsys.readouterr().err
    assert main(["devices", "ndarray"]) == 1


@pytest.mark.slow
def test_the_devices_command_measures(capsys):
    assert main(["devices", "flex", "--measure", "--json"]) == 0
    peaks = json.loads(capsys.readouterr().out)["backends"][0]["devices"][0]["performance"]
    assert min(peaks["bytes_per_second"], peaks["flops"]["float32"], peaks["launch_seconds"]) > 0


def test_a_disabled_backend_fails_at_construction(monkeypatch):
    monkeypatch.setenv("INGLE_BACKENDS", "flex")
    with pytest.raises(ingle.DeviceError, match="ndarray is disabled"):
        Device.ndarray()
