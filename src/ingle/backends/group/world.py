"""This process's place in an MPI job, and the checks that keep a job from hanging."""

from __future__ import annotations

import atexit
import functools
import struct
import sys
import time
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from types import TracebackType
from typing import NamedTuple, TypeVar

from mpi4py import MPI

from ingle.backends.group.failures import Failure
from ingle.core.errors import GroupError

T = TypeVar("T")

_SECONDS_TO_FORWARD_OUTPUT = 2
"""An abort makes the launcher drop whatever output it hasn't yet passed on."""
_SUMMARY = struct.Struct("Iq?")


class _Report(NamedTuple):
    """The details that ranks exchange only after their short summaries have shown a problem."""

    action: str
    fingerprint: int
    failure: Failure | None


class World:
    """All the ranks, on a communicator that the program's own MPI calls can't disturb."""

    def __init__(self) -> None:
        self.comm = MPI.COMM_WORLD.Dup()
        self.second_comm = MPI.COMM_WORLD.Dup()
        self.mover = ThreadPoolExecutor(1, "ingle-collectives")
        """Runs collectives on `second_comm`, in order, while the program goes on."""
        self.rank: int = self.comm.Get_rank()
        self.size: int = self.comm.Get_size()
        self._disagreement: str | None = None

    def agree(self, action: str, fingerprint: int = 0, error: Exception | None = None) -> None:
        """A barrier that checks that every rank names the same action and the same fingerprint.

        Otherwise a rank that has left, or has taken another branch, would hang the rest, or
        exchange the wrong data with them. If any rank brings an error, they all raise it.
        """
        if self._disagreement is not None:
            raise GroupError(self._disagreement)
        mine = _SUMMARY.pack(zlib.crc32(action.encode()), fingerprint, error is not None)
        everyones = bytearray(len(mine) * self.size)
        self.comm.Allgather(mine, everyones)
        if error is None and everyones == mine * self.size:
            return
        failure = None if error is None else Failure(error)
        reports = self.comm.allgather(_Report(action, fingerprint, failure))
        self._disagreement = _disagreement(reports)
        if self._disagreement is not None:
            raise GroupError(self._disagreement)
        raise _first_error(reports) from None

    def broadcast(self, value: T) -> T:
        """Rank 0's value."""
        shared: T = self.comm.bcast(value)
        return shared

    def leave(self) -> None:
        """At exit, join one last check, so that ranks in a collective raise and don't hang."""
        if not MPI.Is_finalized() and self._disagreement is None:
            try:
                self.agree("exit")
            except GroupError:
                return


def _disagreement(reports: Sequence[_Report]) -> str | None:
    first = reports[0]
    for rank, other in enumerate(reports):
        if other.action != first.action:
            return (
                f"the ranks went different ways: rank 0 was about to {first.action}, but rank "
                f"{rank} to {other.action}. Every rank must run the same ops on a group, and "
                "read the same tensors"
            )
        if other.fingerprint != first.fingerprint:
            return (
                f"the ranks went different ways: ranks 0 and {rank} were about to {first.action}, "
                "but had computed that from different data or by different ops. One may have "
                "skipped a batch, or taken another branch. Every rank must give the group the "
                "same whole arrays and numbers, so seed whatever makes them alike on each"
            )
    return None


def _first_error(reports: Sequence[_Report]) -> Exception:
    rank, failure = next((i, each.failure) for i, each in enumerate(reports) if each.failure)
    error = failure.error()
    error.add_note(f"An op failed on rank {rank}, so every rank raises this.")
    return error


@functools.cache
def join() -> World:
    """From here on, an uncaught error on any rank ends the job."""
    world = World()
    if world.size > 1:
        sys.excepthook = functools.partial(_report_and_abort, sys.excepthook)
        atexit.register(world.leave)
    return world


def _report_and_abort(
    report: Callable[..., object],
    kind: type[BaseException],
    error: BaseException,
    trace: TracebackType | None,
) -> None:
    try:
        print(f"Rank {MPI.COMM_WORLD.Get_rank()} failed:", file=sys.stderr)
        report(kind, error, trace)
        sys.stdout.flush()
        sys.stderr.flush()
        time.sleep(_SECONDS_TO_FORWARD_OUTPUT)
    finally:
        MPI.COMM_WORLD.Abort(1)
