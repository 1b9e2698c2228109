"""A runtime for tests of planning and code generation that need no device."""

import numpy as np

from ingle import Device
from ingle.backends.cube.backend import CubeBackend
from ingle.core import dtypes
from ingle.device.implementations import implements
from ingle.device.records import Hardware
from ingle.device.selector import Selector
from ingle.engine import gpu  # noqa: F401 (it registers the routines)
from ingle.engine.runtime import Routine, Runtime
from ingle.ir import ops
from ingle.runtimes.blocks import RawBlock


class _Skipped(Routine):
    name = "matmul"

    def bind(self, layouts):
        return lambda buffers, scalars: None


implements("plan", "dry", ops.matmul)(lambda engine, call: _Skipped())


class DryRuntime(Runtime):
    """Plans and renders for a GPU, keeps the sources, and runs nothing. Every value reads as 0."""

    name = toolchain = "dry"
    matmul_dtypes = dtypes.FLOATS

    def __init__(self, target, render):
        self.target, self._render, self.sources = target, render, set()

    def render(self, kernel):
        source = self._render(kernel, self.target)
        self.sources.add(source)
        return source

    def read(self, requests):
        for _, array in requests:
            array[...] = np.zeros((), array.dtype)

    def hardware(self):
        return Hardware("nothing", "gpu")

    def allocate(self, nbytes):
        return RawBlock(0)

    def compile(self, source):
        return b""

    def launcher(self, loaded, geometry, numbers):
        return lambda buffers, scalars: None

    free = load = write = copy = lambda self, *arguments: None


def open_dry(name, target, render):
    runtime = DryRuntime(target, render)
    return Device._of(CubeBackend(Selector("cpu", 0, f"dry {name}"), runtime)), runtime.sources
