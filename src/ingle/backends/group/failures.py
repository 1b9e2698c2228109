"""Errors that wait until every rank can raise them at the same point of the program."""

from __future__ import annotations

import pickle
from collections.abc import Iterable
from typing import Any

from ingle.core.errors import DeviceError, IndexingError, IngleError, OutOfMemoryError
from ingle.core.signals import reraise_if_signalled
from ingle.device.backend import Handle, Kernel


class Failure:
    """An error as data, which holds no tensor and can go to another rank.

    It is also a poison value: it stands in for its op's results, and ops that use it pass it on.
    """

    __slots__ = ("_pickled",)

    def __init__(self, error: Exception) -> None:
        if isinstance(error, MemoryError) and not isinstance(error, IngleError):
            error = OutOfMemoryError(f"the host has no room for a group's data: {error}")
        try:
            self._pickled = pickle.dumps(error)
            self.error()
        except Exception as refusal:  # An extension's kernel can raise anything.
            reraise_if_signalled(refusal)
            self._pickled = pickle.dumps(DeviceError(f"an op failed: {error!r}"))

    def error(self) -> Exception:
        error: Exception = pickle.loads(self._pickled)
        return error


class DeferredErrors:
    """Keeps a rank going past an op that fails there, so that it stays in step with the others."""

    def __init__(self) -> None:
        self._unreported: Failure | None = None

    def guard(self, kernel: Kernel, results: int, is_replicated: bool) -> Kernel:
        """`kernel`, returning a `Failure` in place of raising.

        If `is_replicated`, a bad index is the same on every rank, so all can raise it at once.
        """

        def run(*operands: Any) -> Any:
            for failure in operands:
                if type(failure) is Failure:
                    break
            else:
                try:
                    return kernel(*operands)
                except Exception as error:
                    if is_replicated and isinstance(error, IndexingError):
                        raise
                    reraise_if_signalled(error)
                    failure = Failure(error)
                    self._unreported = self._unreported or failure
            return failure if results == 1 else [failure] * results

        return run

    def forget(self) -> None:
        self._unreported = None

    def raise_unreported(self) -> None:
        failure, self._unreported = self._unreported, None
        if failure:
            raise failure.error()


def raise_failed(parts: Iterable[Handle]) -> None:
    for part in parts:
        if type(part) is Failure:
            raise part.error()
