"""The base of backends that run each op at once, by an array library that allocates for itself."""

from __future__ import annotations

import contextlib
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from ingle.core.errors import OutOfMemoryError
from ingle.device.backend import Backend, Handle, Kernel
from ingle.device.implementations import implements
from ingle.device.ledger import SMALLEST_COUNTED, Ledger
from ingle.device.records import MemoryUsage
from ingle.device.selector import Selector
from ingle.device.settings import Settings
from ingle.device.shortcuts import Test, guarded
from ingle.ir.op import Call, Op, Spec

Function: TypeAlias = Callable[..., Any]
"""The library's code for one call, from handles to handles."""
B = TypeVar("B", bound=Callable[[Any, Call], Function | None])


class EagerBackend(Backend):
    def __init__(self, selector: Selector, settings: Settings) -> None:
        super().__init__(selector, settings)
        self._ledger = Ledger()

    @abstractmethod
    def launcher(self, function: Function, call: Call) -> Kernel:
        """A function as a kernel: counted, profiled, and with Ingle's errors."""

    @abstractmethod
    def _counted(self, handle: Handle) -> Handle:
        """Enter a new handle's memory in the ledger, and return the handle."""

    def _counting_memory(self, function: Function, call: Call) -> Function:
        if all(spec.nbytes < SMALLEST_COUNTED for spec in call.outputs):
            return function
        if len(call.outputs) == 1:
            return lambda *handles: self._counted(function(*handles))
        return lambda *handles: [self._counted(each) for each in function(*handles)]

    def _in_place(self, write: Function, call: Call, owns_its_memory: Function) -> Kernel:
        """A kernel that writes over its first operand, unless a view or an operand shares it."""
        overwrite, copy = self.launcher(write, call), self.kernel_for(call)

        def run(x: Handle, *operands: Any) -> Handle:
            reusable = owns_its_memory(x) and all(each is not x for each in operands)
            return (overwrite if reusable else copy)(x, *operands)

        return run

    def _out_of_memory(self, op: str, spec: Spec) -> OutOfMemoryError:
        return OutOfMemoryError(
            f"{op}: {self.selector} has no room for {spec.dtype} of shape {spec.shape} "
            f"({spec.nbytes:,} bytes, with {self.memory_usage().bytes_in_use:,} in use)"
        )

    def memory_usage(self) -> MemoryUsage:
        return self._ledger.usage()

    def memory_cleanup(self) -> None:
        self._ledger.start_new_peak()

    def persistent_allocations(self) -> contextlib.AbstractContextManager[None]:
        return self._ledger.persistent()


def eager_kernel(
    family: str, *ops: Op, when: Callable[[Call], bool] | None = None, is_sound: Test | None = None
) -> Callable[[B], B]:
    """`implements`, for a builder that gives a `Function`, or `None` to decline.

    A result that fails `is_sound` is computed again by the op's decomposition.
    """

    def register(build: B) -> B:
        @implements("dispatch", family, *ops, when=when)
        def build_kernel(backend: EagerBackend, call: Call) -> Kernel | None:
            if (function := build(backend, call)) is None:
                return None
            kernel = backend.launcher(function, call)
            return guarded(backend, call, kernel, is_sound) if is_sound else kernel

        return build

    return register
