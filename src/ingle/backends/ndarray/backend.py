"""The backend itself. A handle is a NumPy array that nothing writes to."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from typing import Any

import numpy as np

from ingle.backend.base import Backend, Kernel
from ingle.backend.selector import Selector
from ingle.backend.settings import Settings
from ingle.backends.ndarray import elementwise, layout, reductions
from ingle.core import dtypes
from ingle.core.dtypes import Array, DType
from ingle.core.errors import OutOfMemoryError
from ingle.ir.op import Call, Spec

_BUILDERS = elementwise.BUILDERS | layout.BUILDERS | reductions.BUILDERS

# Overflow and NaN are results, not warnings. Entering `np.errstate` would cost more than a small
# op, so each kernel runs in a copy of a context that has it set.
_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")


class NdarrayBackend(Backend):
    def __init__(self, selector: Selector, settings: Settings | None = None) -> None:
        super().__init__(selector, settings or Settings(int_dtype=dtypes.int64))

    def prepare(self, call: Call) -> Kernel | None:
        builder = _BUILDERS.get(call.op.name)
        return None if builder is None else self.launcher(builder(call), call)

    def launcher(self, function: Callable[..., Any], call: Call) -> Kernel:
        """A NumPy function as a kernel: quiet, counted, and with Ingle's errors."""
        if call.op.layout and call.op.name != "reshape":
            return function
        if len(call.outputs) == 1 and not call.output.shape:  # NumPy would return a scalar.
            function = _as_array(function)
        stats, quiet, count = self.stats, _QUIET.copy, int(not call.op.layout)

        def run(*handles: Any) -> Any:
            stats.kernels_launched += count
            try:
                return quiet().run(function, *handles)
            except MemoryError as error:
                raise self._out_of_memory(call) from error

        def run_pair(x: Any, y: Any) -> Any:
            stats.kernels_launched += 1
            try:
                return quiet().run(function, x, y)
            except MemoryError as error:
                raise self._out_of_memory(call) from error

        return run_pair if len(call.inputs) == 2 else run

    def _out_of_memory(self, call: Call) -> OutOfMemoryError:
        shape, dtype, _ = call.output
        return OutOfMemoryError(
            f"{call.op}: {self.selector} has no room for {dtype} of shape {shape} "
            f"({call.output.nbytes:,} bytes)"
        )

    def upload(self, array: Array) -> Array:
        return array.copy()

    def share(self, array: Array) -> Array | None:
        if not array.dtype.isnative:
            return None
        view = array.view()
        view.flags.writeable = False
        return view

    def download(self, handle: Array, spec: Spec) -> Array:
        try:
            return handle.copy()
        except MemoryError as error:
            raise OutOfMemoryError(f"the host has no room for {spec.nbytes:,} bytes") from error

    def supports_dtype(self, dtype: DType) -> bool:
        return True


def _as_array(function: Callable[..., Any]) -> Callable[..., Array]:
    return lambda *handles: np.asarray(function(*handles))
