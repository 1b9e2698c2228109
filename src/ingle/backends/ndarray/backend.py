"""The ndarray backend. A handle is a NumPy array that nothing writes to."""

from __future__ import annotations

from typing import Any

import numpy as np

from ingle.backends.ndarray import elementwise, layout, reductions
from ingle.core import dtypes
from ingle.core.dtypes import Array, DType
from ingle.core.errors import OutOfMemoryError
from ingle.core.host_data import QUIET_NUMPY
from ingle.device.backend import Kernel, checked_results
from ingle.device.eager import EagerBackend, Function
from ingle.device.host_memory import host_hardware, memory_of
from ingle.device.ledger import SMALLEST_COUNTED
from ingle.device.records import Hardware, Memory
from ingle.device.selector import Selector
from ingle.device.settings import Settings
from ingle.ir.op import Call, Spec

BUILDERS = elementwise.BUILDERS | layout.BUILDERS | reductions.BUILDERS


class NdarrayBackend(EagerBackend):
    def __init__(self, selector: Selector, settings: Settings | None = None) -> None:
        super().__init__(selector, settings or Settings(int_dtype=dtypes.int64))
        self.families = (selector.name, "ndarray", "numpy")

    def prepare(self, call: Call) -> Kernel | None:
        builder = BUILDERS.get(call.op.name)
        return None if builder is None else self.launcher(builder(call), call)

    def prepare_extension(self, call: Call, implementation: Any) -> Kernel:
        def run(*handles: Any) -> Any:
            operands = [_read_only(h) if isinstance(h, np.ndarray) else h for h in handles]
            # Copies, since the implementation may fill the same arrays on its next call.
            results = [np.array(each) for each in implementation(*operands, **call.attrs)]
            return checked_results(call, results, lambda x: (x.shape, str(x.dtype)))

        return self.launcher(run, call)

    def launcher(self, function: Function, call: Call) -> Kernel:
        if call.op.layout and call.op.name != "reshape":
            return function
        if len(call.outputs) == 1 and not call.output.shape:  # NumPy would return a scalar.
            function = _as_array(function)
        function = self._counting_memory(function, call)
        stats, quiet, count = self.stats, QUIET_NUMPY.copy, int(not call.op.layout)
        log, windows = self.kernel_log, self.kernel_log.windows

        def run(*handles: Any) -> Any:
            stats.kernels_launched += count
            try:
                if windows and count:
                    return log.timed(call.op.name, quiet().run, function, *handles)
                return quiet().run(function, *handles)
            except MemoryError as error:
                raise self._out_of_memory(str(call.op), call.output) from error

        def run_pair(x: Any, y: Any) -> Any:  # The commonest case, without the cost of `*handles`.
            if windows:
                return run(x, y)
            stats.kernels_launched += 1
            try:
                return quiet().run(function, x, y)
            except MemoryError as error:
                raise self._out_of_memory(str(call.op), call.output) from error

        return run_pair if len(call.inputs) == 2 else run

    def _counted(self, array: Array) -> Array:
        owner = array.base if isinstance(array.base, np.ndarray) else array
        # Skip another library's memory, which is the only kind that is read-only.
        if owner.nbytes >= SMALLEST_COUNTED and array.flags.writeable:
            self._ledger.add(owner, owner.nbytes)
        return array

    def upload(self, array: Array) -> Array:
        try:
            return self._counted(array.copy())
        except MemoryError as error:
            raise self._out_of_memory("asarray", memory_of(array).spec) from error

    def share(self, array: Array) -> Array | None:
        is_whole = all(stride % array.itemsize == 0 for stride in array.strides)
        if not (array.dtype.isnative and is_whole):
            return None
        self.shared.add(self.allocation(array), _base_of(array))
        return _read_only(array)

    def allocation(self, handle: Array) -> int:
        return id(_base_of(handle))

    def copy(self, handle: Array, spec: Spec) -> Array:
        return self.upload(handle)

    def download(self, handle: Array, spec: Spec) -> Array:
        try:
            return handle.copy()
        except MemoryError as error:
            raise OutOfMemoryError(f"the host has no room for {spec.nbytes:,} bytes") from error

    def export_memory(self, handle: Array, spec: Spec, stream: int | None) -> Memory:
        return memory_of(handle)._replace(owner=(self.shared.lend(self.allocation(handle)), handle))

    def supports_dtype(self, dtype: DType) -> bool:
        return True

    def hardware(self) -> Hardware:
        return host_hardware(f"NumPy {np.__version__}")


def _as_array(function: Function) -> Function:
    return lambda *handles: np.asarray(function(*handles))


def _base_of(array: Any) -> Any:
    """The array that owns the memory. `as_strided` puts an object that is no array in the chain."""
    while isinstance(base := array.base, np.ndarray) or hasattr(base, "base"):
        array = base
    return array


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
