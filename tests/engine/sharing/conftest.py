"""Other libraries behind one small interface, each with the device that it shares memory with."""

import contextlib
import itertools
import os

import numpy as np
import pytest

import ingle
from ingle import Device
from ingle.device import capsules
from ingle.device.host_memory import array_of, memory_of
from ingle.device.selector import Selector

DEVICES = os.environ.get("INGLE_TEST_DEVICES", "ndarray,flex,cpu,libtorch,cuda,libtorch:cuda")
_numbers = itertools.count()


class Numpy:
    """A read returns a function that gives the values, since a GPU's may still be queued."""

    def __init__(self, device):
        self.device = device

    def full(self, size, value):
        return np.full(size, value, "f")

    def give(self, array):
        return ingle.from_dlpack(array, device=self.device, copy=False)

    def take(self, x):
        return np.from_dlpack(x)

    def write(self, array, value):
        array[...] = value

    def read(self, array):
        return array.copy().view


class Torch(Numpy):
    """Its stream is busy ahead of each read and write. That may not be the one that DLPack saw."""

    def __init__(self, device, streams):
        self.device, self.torch = device, pytest.importorskip("torch")
        if not self.torch.cuda.is_available():
            pytest.skip("this PyTorch has no CUDA")
        default, side = self.torch.cuda.default_stream(), self.torch.cuda.Stream()
        self.named, self.used = {
            "default": (default, default),
            "side": (side, side),
            "unnamed": (default, side),
        }[streams]

    @contextlib.contextmanager
    def working(self):
        self.used.wait_stream(self.named)
        with self.torch.cuda.stream(self.used):
            self.torch.cuda._sleep(10_000_000)
            yield

    def full(self, size, value):
        with self.torch.cuda.stream(self.used):
            array = self.torch.full((size,), float(value), device="cuda")
        self.named.wait_stream(self.used)
        return array

    def give(self, array):
        with self.torch.cuda.stream(self.named):
            return super().give(array)

    def take(self, x):
        with self.torch.cuda.stream(self.named):
            return self.torch.from_dlpack(x)

    def write(self, array, value):
        with self.working():
            array.fill_(value)

    def read(self, array):
        with self.working():
            copied = array.clone()
        return lambda: self.used.synchronize() or copied.cpu().numpy()


class Cupy(Numpy):
    """It works on a busy stream of its own, which no default stream waits for."""

    def __init__(self, device):
        self.device, self.cupy = device, pytest.importorskip("cupy")
        self.stream = self.cupy.cuda.Stream(non_blocking=True)
        self.spin = self.cupy.RawKernel(
            """extern "C" __global__ void spin() {
                for (long long start = clock64(); clock64() - start < 10000000;) {}
            }""",
            "spin",
        )

    def full(self, size, value):
        with self.stream:
            return self.cupy.full(size, value, "f")

    def give(self, array):
        with self.stream:
            return super().give(array)

    def take(self, x):
        with self.stream:
            return self.cupy.from_dlpack(x)

    def write(self, array, value):
        with self.stream:
            self.spin((1,), (1,), ())
            array.fill(value)

    def read(self, array):
        with self.stream:
            self.spin((1,), (1,), ())
            copied = array.copy()
        return lambda: copied.get(self.stream)


class Mocked(Numpy):
    """A library on the mock driver, with a stream of its own and a caching allocator."""

    def __init__(self, device, cu):
        self.device, self.cu, self.spare = device, cu, {}
        self.number = cu.new_stream(device._backend.place[1])
        self.stream = cu.streams[self.number]

    def full(self, size, value):
        if not self.spare.setdefault(size, []):
            self.cu.thread.contexts.append(self.device._backend.place[1])
            self.spare[size].append(self.cu.cuMemAlloc(4 * size)[1])
            self.cu.thread.contexts.pop()
        memory = memory_of(np.empty(size, "f"))._replace(address=self.spare[size].pop(), owner=None)
        array = MockArray(self, memory._replace(place=self.device._backend.place), self.spare[size])
        self.write(array, value)
        return array

    def take(self, x):
        capsule = x.__dlpack__(stream=self.number, max_version=(1, 0))
        return MockArray(self, capsules.from_capsule(capsule), [])

    def write(self, array, value):
        target = array.bytes()
        self.stream.pending.append(lambda: target.fill(value))

    def read(self, array):
        source, copied = array.bytes(), np.empty(array.memory.spec.shape, "f")
        self.stream.pending.append(lambda: np.copyto(copied, source))
        return lambda: self.stream.run() or copied


class MockArray:
    def __init__(self, library, memory, spare):
        self.library, self.memory, self.spare = library, memory, spare

    def __del__(self):
        self.spare.append(self.memory.address)

    def bytes(self):
        return array_of(self.memory._replace(owner=None))

    def __dlpack_device__(self):
        return self.memory.place

    def __dlpack__(self, stream, **options):
        """Like PyTorch's, it needs its GPU to be the current one."""
        self.library.cu.own(stream).wait([self.library.stream.mark()])
        return capsules.to_capsule(self.memory._replace(owner=self), True, False)


@pytest.fixture
def mock_driver(monkeypatch):
    """A function that puts a mock in the CUDA driver's place, and returns it."""
    driver = pytest.importorskip("ingle.runtimes.cuda.driver")
    from .mock_cuda import MockCuda

    def install(**machine):
        monkeypatch.setattr(driver, "cu", MockCuda(**machine))
        monkeypatch.setattr(driver.api, "bindings", driver.cu)
        return driver.cu

    return install


@pytest.fixture
def mock_gpus(mock_driver):
    """A library on each of two mock GPUs."""
    pytest.importorskip("llvmlite")
    from ingle.backends.cube.backend import CubeBackend
    from ingle.runtimes.cuda.driver import CudaDriver

    from .mock_cuda import MockRuntime

    cu, name = mock_driver(), f"mock {next(_numbers)}"
    backends = [
        CubeBackend(Selector("cpu", ordinal, name), MockRuntime(CudaDriver(ordinal), cu))
        for ordinal in range(2)
    ]
    yield [Mocked(Device._of(backend), cu) for backend in backends]
    assert cu.thread.contexts == []


def _libraries():
    for name in DEVICES.split(","):
        if name in ("cuda", "libtorch:cuda"):
            yield from (f"{name} {streams}" for streams in ("default", "side", "unnamed", "cupy"))
        elif name in ("ndarray", "flex", "cpu", "libtorch"):
            yield f"{name} numpy"
        if name == "cpu":
            yield "cpu mock"


@pytest.fixture(params=list(_libraries()))
def other(request, open_device):
    name, kind = request.param.split()
    if kind == "mock":
        return request.getfixturevalue("mock_gpus")[1]
    device = open_device(name)
    library = {"numpy": Numpy, "cupy": Cupy}.get(kind)
    return library(device) if library else Torch(device, kind)
