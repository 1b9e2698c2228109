"""Failures that come to light after the call at fault has returned."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from ingle.backend.tenancy import TENANT, Tenant
from ingle.backends.cube.memory import Storage
from ingle.backends.cube.runtime import Runtime
from ingle.core.dtypes import Array
from ingle.core.errors import DeviceError, IngleError
from ingle.core.shapes import out_of_range

MOST_FLAGS = 512
"""More than one kernel can have."""
_MOST_UNREPORTED = 16
_MOST_UNSETTLED_RUNS = 256


class Check:
    """Whether one launch went well. Every value that depends on it carries it until it passes."""

    __slots__ = ("causes", "error", "passed", "reported", "size", "tenant")

    def __init__(self, tenant: object, size: int = 0) -> None:
        self.tenant = tenant
        self.size = size
        self.passed = False
        self.reported = False
        self.error: IngleError | None = None
        self.causes: Doubts = ()
        """If it stands for several checks, those that failed."""


Doubts: TypeAlias = tuple[Check, ...]
_Masked: TypeAlias = list[tuple[Check, int]]
"""Checks, each with the bits of a plan that it hangs over."""


class Checks:
    """Kernels report a bad index to a word of device memory, which the next wait brings back."""

    def __init__(self, runtime: Runtime) -> None:
        self.tenant: Tenant | None = None
        """Whose ops are being launched."""
        self._runtime = runtime
        self._flags = Storage(runtime.allocate(4 * MOST_FLAGS), 0, self)
        self._words = [self._flags.window(4 * word) for word in range(MOST_FLAGS)]
        self._pending: list[Check] = []
        self._joints: list[tuple[_Masked, dict[int, Doubts]]] = []
        """For each run, its unsettled checks, and by bits the one check that stands for those."""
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
        return checks, self._words[start : start + len(sizes)]

    def inherited(self, doubts: dict[Doubts, int], sources: Sequence[int]) -> list[Doubts]:
        """The doubts of a run's outputs, given the bits that each doubt and each output has.

        Which checks an output depends on is worked out only if one of them fails.
        """
        checks = [(c, bits) for some, bits in doubts.items() for c in some if not c.passed]
        if not checks:
            return [()] * len(sources)
        unsettled = [pair for pair in checks if pair[0].error is None]
        in_doubt = functools.reduce(operator.or_, [bits for _, bits in unsettled], 0)
        keys = [each & in_doubt for each in sources]
        joints: dict[int, Doubts] = {key: (Check(None),) for key in set(keys) if key}
        if joints:
            self._joints.append((unsettled, joints))
        found = [joints.get(key, ()) for key in keys]
        if failed := [pair for pair in checks if pair[0].error]:
            return [
                _failures(failed, bits) + rest for bits, rest in zip(sources, found, strict=True)
            ]
        return found

    def read(self, requests: Iterable[tuple[Storage, Array]]) -> None:
        """Wait for the device, fill the arrays, and settle every check."""
        if not self._pending:
            self._runtime.read(list(requests))
            return
        flags = np.empty(len(self._pending), np.int32)
        self._runtime.read([*requests, (self._flags, flags)])
        indices = flags.tolist()
        for check, index in zip(self._pending, indices, strict=True):
            if index and not check.error:
                beyond = " or beyond" if index in (-(2**31), 2**31 - 1) else ""
                self.fail(out_of_range(f"{index}{beyond}", check.size), check)
            check.passed = not check.error
        self._settle_joints()
        if any(indices):
            self.clear_flags()
        self._pending, self._joints = [], []

    def _settle_joints(self) -> None:
        for checks, joints in self._joints:
            failed = [pair for pair in checks if pair[0].error]
            for bits, (joint,) in joints.items():
                if failed and (causes := _failures(failed, bits)):
                    joint.causes, joint.error = causes, causes[0].error
                else:
                    joint.passed = True

    def settle(self) -> None:
        if self._pending:
            self.read(())

    def settle_if_due(self) -> None:
        is_due = self._runtime.is_synchronous or len(self._joints) >= _MOST_UNSETTLED_RUNS
        if self._pending and is_due:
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


def _failures(failed: _Masked, sources: int) -> Doubts:
    """The launches behind those failed checks that hang over any of these bits."""
    causes = (c for check, bits in failed if bits & sources for c in check.causes or (check,))
    return tuple(dict.fromkeys(causes))[:_MOST_UNREPORTED]


def raise_failure(checks: Iterable[Check]) -> None:
    """Raise the first failure, which stands for them all."""
    errors = []
    for check in checks:
        if check.error is not None:
            for cause in check.causes or (check,):
                cause.reported = True
            errors.append(check.error)
    if errors:
        raise type(errors[0])(*errors[0].args) from errors[0].__cause__
