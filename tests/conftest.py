"""The devices that tests run on.

`INGLE_TEST_DEVICES` (comma-separated) picks some of them. A device that is missing skips with
the reason; in CI, that is a failure unless the device needs a GPU.
"""

import contextlib
import gc
import itertools
import os
import signal
import subprocess
import sys
import textwrap

import pytest

from ingle import Device, DeviceError, IngleError, cache_stats
from ingle.core import cache
from ingle.engine.plan_cache import PlanCache

ALL_DEVICES = "ndarray,flex,cpu,cuda,rocm,wgpu,libtorch,libtorch:cuda"
NEED_A_GPU = ("cuda", "rocm", "libtorch:cuda")
DEVICES = os.environ.get("INGLE_TEST_DEVICES", ALL_DEVICES).split(",")
MOST_KERNELS = 300
SLOW_FIXTURES = {"open_device", "run_python", "run_example", "serving", "process", "mpiexec"}

# On the tests' small data, optimising a kernel costs Mesa's software driver more than it saves.
os.environ.setdefault("GALLIVM_PERF", "nopt")
# Or each of the tests' many child processes would compile Ingle's source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# A shell's background job ignores Ctrl-C, and so would the processes that the tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers():
    """As many as fit: 2 GiB each, after 3 GiB for the system and the one test of 2 GiB tensors."""
    cores = yield
    if not hasattr(os, "sysconf"):
        return cores
    gibibytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return max(1, min(cores, int((gibibytes - 3) / 2)))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks `slow` the tests that start processes, or compile what `flex` checks as well."""
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if SLOW_FIXTURES & set(item.fixturenames) or parameters.get("device", "flex") != "flex":
            item.add_marker("slow")


@pytest.fixture(scope="module", autouse=True)
def small_heap():
    """Imports and caches live for good, so the many tests that collect garbage can skip them."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def few_kernels():
    """Unloads kernels between tests: the suite has thousands, and Mesa takes 0.4 MB for each."""
    yield
    loaded = cache_stats().get("kernels")
    if not loaded or loaded.size < MOST_KERNELS:
        return
    for reference, name in cache._LIVING.copy().items():
        # The others hold on to their kernels.
        if name in ("kernels", "plans", "schedules", "bind groups") and (each := reference()):
            each.clear()


def _open_device(name):
    try:
        device = Device(name)
        device.sync()
    except DeviceError as error:
        if os.environ.get("CI") and not name.startswith(NEED_A_GPU):
            raise
        pytest.skip(str(error))
    return device


@pytest.fixture(scope="session")
def open_device():
    """A function from a name to a working device, for tests of one particular backend."""
    return _open_device


@pytest.fixture(params=DEVICES)
def device(request):
    """Each local device that executes."""
    return _open_device(request.param)


@pytest.fixture(params=[name for name in DEVICES if name in ("cpu", "cuda", "rocm", "wgpu")])
def fusing(request):
    """Each device that fuses."""
    return _open_device(request.param)


@contextlib.contextmanager
def _planning_everything(device):
    inspectors = device._backend.queue.inspectors if hasattr(device._backend, "queue") else []
    inspectors.append(mark := object())
    try:
        yield device
    finally:
        inspectors.remove(mark)


@pytest.fixture(scope="session")
def planning_everything():
    """A context in which a device plans and compiles even work that is small and seen once."""
    return _planning_everything


@pytest.fixture
def cube(fusing):
    """Each device that fuses, with `planning_everything`."""
    with _planning_everything(fusing):
        yield fusing


@pytest.fixture(autouse=True)
def no_failed_traces(monkeypatch):
    """A plan that can't be made generic is still right, so nothing else would show it."""
    errors = []
    monkeypatch.setattr(PlanCache, "on_failed_trace", staticmethod(errors.append))
    yield
    assert [each for each in errors if not isinstance(each, IngleError)] == []


_ordinals = itertools.count(1000)


@pytest.fixture
def fresh_flex():
    """A flex device that has made no tensor: each index has its own settings and counters."""
    return Device(f"flex:{next(_ordinals)}")


@pytest.fixture(scope="session")
def run_python():
    """A function from a program to what it prints in a new process, where no device is chosen."""

    def run(program, **variables):
        chosen = ("INGLE_DEVICE", "INGLE_BACKENDS")
        environment = {k: v for k, v in os.environ.items() if k not in chosen} | variables
        command = [sys.executable, "-c", textwrap.dedent(program)]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


@pytest.fixture
def dry_device(request, monkeypatch, tmp_path):
    """A function from a target and a renderer to a device, and the set of its kernels' sources."""
    from .dry_runtime import open_dry

    monkeypatch.setenv("INGLE_CACHE_DIR", str(tmp_path))
    return lambda target, render: open_dry(request.node.nodeid, target, render)


@pytest.fixture(scope="session")
def flex():
    return Device.flex()


@pytest.fixture(scope="session")
def capture():
    """A function that records another on example tensors, and gives the graph."""

    def record(function, *examples):
        device = Device.capture()
        with device.capture_scope() as scope:
            inputs = [each.to_device(device) for each in examples]
            return scope.complete(inputs, function(*inputs))

    return record


@pytest.fixture
def run_in_onnxruntime(tmp_path):
    """A function that exports a graph, checks the model, and runs it on arrays."""
    onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4

    def run(graph, *arrays):
        path = tmp_path / "model.onnx"
        graph.to_onnx(path)
        onnx.checker.check_model(path, full_check=True)
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        return session.run(None, {f"input_{i}": array for i, array in enumerate(arrays)})

    return run
