"""A kernel on CUDA or HIP, which takes all its arguments as one struct."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

from ingle.compiler.kernel.ir import Geometry, Kernel
from ingle.compiler.render.arguments import argument_codes, packer
from ingle.compiler.render.cuda import dynamic_shared_bytes
from ingle.engine.memory import Storage
from ingle.engine.runtime import Held


class LoadedKernel:
    """Its launches share one struct, since the driver copies that before a launch returns."""

    def __init__(self, module: Held, function: Any, kernel: Kernel) -> None:
        layout = packer(argument_codes(kernel))
        arguments = ctypes.create_string_buffer(layout.size)
        self._module, self._pointer = module, ctypes.c_void_p(ctypes.addressof(arguments))
        self.function, self.parameters = function, ctypes.addressof(self._pointer)
        """`parameters` is the address of a pointer to the kernel's one argument."""
        self.shared_bytes, self.starts_early = dynamic_shared_bytes(kernel), kernel.starts_early
        self.pack = functools.partial(layout.pack_into, arguments, 0)


class KernelLaunch:
    __slots__ = ("geometry", "kernel", "numbers", "start")

    def __init__(
        self,
        kernel: LoadedKernel,
        geometry: Geometry,
        numbers: Sequence[int],
        start: Callable[[], Any],
    ) -> None:
        self.kernel, self.geometry, self.numbers, self.start = kernel, geometry, numbers, start

    def run(self, buffers: Sequence[Storage], scalars: Sequence[Any]) -> None:
        self.kernel.pack(*[buffer.address for buffer in buffers], *scalars, *self.numbers)
        self.start()
