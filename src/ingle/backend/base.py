"""The `Backend` protocol."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ingle.backend.generator import Generator
from ingle.backend.records import MemoryUsage, Stats
from ingle.backend.selector import Selector
from ingle.backend.settings import Settings
from ingle.core import dtypes
from ingle.core.dtypes import Array, DType
from ingle.core.errors import UnsupportedError
from ingle.ir.graph import Graph
from ingle.ir.op import Call, Spec

Handle: TypeAlias = Any
"""A backend's own object for one value. The value never changes, and is freed with the handle."""

Kernel: TypeAlias = Callable[..., Handle]
"""Takes a handle for each operand, or a Python number for a scalar one. Returns the result's
handle, or a sequence of them if there are several results."""


class Backend(ABC):
    """One opened device. A subclass provides `prepare`, `upload` and `download`.

    The constructor acquires the hardware, and raises `DeviceError` if there is none.
    """

    def __init__(self, selector: Selector, settings: Settings | None = None) -> None:
        self.selector = selector
        self.settings = settings or Settings()
        self.settings_locked = False
        self.stats = Stats()
        self.generator = Generator()

    @abstractmethod
    def prepare(self, call: Call) -> Kernel | None:
        """The kernel for a checked call, or `None` to have the op's decomposition run instead.

        Dispatch keeps the kernel for each signature, so this is the place for every decision
        that doesn't need the operands' values.
        """

    @abstractmethod
    def upload(self, array: Array) -> Handle:
        """Put a contiguous array on the device. The caller may change it afterwards."""

    @abstractmethod
    def download(self, handle: Handle, spec: Spec) -> Array:
        """Wait for a value, and return it as an array that the caller owns."""

    def download_all(self, values: Sequence[tuple[Handle, Spec]]) -> list[Array]:
        """Like `download`, for several values with one wait."""
        return [self.download(handle, spec) for handle, spec in values]

    def share(self, array: Array) -> Handle | None:
        """A handle on the array's own memory, if the device can compute from there."""
        return None

    def receive(self, source: Backend, handle: Handle, spec: Spec) -> Handle:
        """Bring a value here from another device."""
        return self.upload(source.download(handle, spec))

    def prepare_in_place(self, call: Call) -> Kernel | None:
        """A kernel for when the first operand's handle has no other holder, and may be reused."""
        return None

    def prepare_graph(self, graph: Graph) -> Kernel:
        """A kernel that runs a whole graph. By default it runs one node at a time."""
        constants = [c.value if c.spec.scalar else self.upload(c.value) for c in graph.constants]  # type: ignore[arg-type]
        steps = [
            (self.kernel_for(call), operands, len(call.outputs) == 1, finished)
            for (call, operands), finished in zip(graph.nodes, graph.last_uses, strict=True)
        ]
        outputs = graph.outputs

        def run(*inputs: Handle) -> Handle:
            values = [*inputs, *constants]
            for kernel, operands, single, finished in steps:
                if single:
                    values.append(kernel(*[values[number] for number in operands]))
                else:
                    values += kernel(*[values[number] for number in operands])
                for number in finished:
                    values[number] = None
            return values[outputs[0]] if len(outputs) == 1 else [values[n] for n in outputs]

        return run

    def kernel_for(self, call: Call) -> Kernel:
        """The backend's own kernel, or else the op's decomposition."""
        kernel = self.prepare(call)
        if kernel is not None:
            return kernel
        if call.op.expand is None:
            operands = ", ".join(str(spec.dtype) for spec in call.inputs)
            raise UnsupportedError(f"{call.op}: not available on {self.selector} for {operands}")
        return self.prepare_graph(call.op.expand(call))

    def supports_dtype(self, dtype: DType) -> bool:
        return dtype in dtypes.REAL

    def flush(self) -> None:  # noqa: B027
        """Launch every queued op whose result is still held."""

    def sync(self) -> None:
        """Flush, wait for the device, and raise what failed."""
        self.flush()

    def memory_usage(self) -> MemoryUsage:
        raise UnsupportedError(f"{self.selector} doesn't report its memory")

    def memory_cleanup(self) -> None:  # noqa: B027
        """Give spare memory back to the system, and start a new peak."""
