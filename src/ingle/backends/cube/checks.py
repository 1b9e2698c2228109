"""Failures that come to light after the call at fault has returned."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from ingle.backend.tenancy import TENANT
from ingle.backends.cube.memory import Storage
from ingle.backends.cube.runtime import Runtime
from ingle.core.dtypes import Array
from ingle.core.errors import DeviceError, IngleError
from ingle.core.shapes import out_of_range

MOST_FLAGS = 512
"""More than one kernel can have."""
_MOST_UNREPORTED = 16


class Check:
    """Whether one launch went well. Every value that depends on it carries it until it passes."""

    __slots__ = ("error", "passed", "reported", "size", "tenant")

    def __init__(self, tenant: object, size: int = 0) -> None:
        self.tenant = tenant
        self.size = size
        self.passed = False
        self.reported = False
        self.error: IngleError | None = None


class Checks:
    """Kernels report a bad index to a word of device memory, which the next wait brings back."""

    def __init__(self, runtime: Runtime) -> None:
        self.tenant: object = None
        """Whose ops are being launched."""
        self._runtime = runtime
        self._flags = Storage(runtime.allocate(4 * MOST_FLAGS), 0, self)
        self._pending: list[Check] = []
        self._failed: dict[object, list[Check]] = {}
        self.clear_flags()

    def clear_flags(self) -> None:
        self._runtime.write(self._flags, np.zeros(MOST_FLAGS, np.int32))

    def begin(self, sizes: Sequence[int]) -> tuple[list[Check], list[Storage]]:
        """A check and its flag, for each axis size that a launch checks indices against."""
        if len(self._pending) + len(sizes) > MOST_FLAGS:
            self.read(())
        checks, start = [Check(self.tenant, size) for size in sizes], len(self._pending)
        self._pending += checks
        return checks, [self._flags.window(4 * (start + i)) for i in range(len(sizes))]

    def read(self, requests: Iterable[tuple[Storage, Array]]) -> None:
        """Wait for the device, fill the arrays, and settle every check."""
        if not self._pending:
            self._runtime.read(list(requests))
            return
        flags = np.empty(len(self._pending), np.int32)
        self._runtime.read([*requests, (self._flags, flags)])
        for check, index in zip(self._pending, flags.tolist(), strict=True):
            check.passed = not index
            if index:
                beyond = " or beyond" if index in (-(2**31), 2**31 - 1) else ""
                self.fail(out_of_range(f"{index}{beyond}", check.size), check)
        self._pending = []
        if flags.any():
            self.clear_flags()

    def settle_if_free(self) -> None:
        if self._pending and self._runtime.is_synchronous:
            self.read(())

    def fail(self, error: BaseException, check: Check | None = None) -> Check:
        check = check or Check(self.tenant)
        if isinstance(error, IngleError):
            check.error = error.with_traceback(None)  # The frames would hold buffers.
        else:
            check.error = DeviceError(f"a kernel failed on {self._runtime.name}: {error!r}")
            check.error.__cause__ = error
        earlier = [c for c in self._failed.get(check.tenant, ()) if not c.reported]
        self._failed[check.tenant] = [*earlier, check][:_MOST_UNREPORTED]
        return check

    def raise_unreported(self) -> None:
        failed = self._failed.pop(TENANT.get(), [])
        raise_failure(check for check in failed if not check.reported)


def raise_failure(checks: Iterable[Check]) -> None:
    """Raise the first failure, which stands for them all."""
    errors = []
    for check in checks:
        if check.error is not None:
            check.reported = True
            errors.append(check.error)
    if errors:
        raise type(errors[0])(*errors[0].args) from errors[0].__cause__
