"""This process's place in an MPI job, and the checks that keep a job from hanging."""

from __future__ import annotations

import atexit
import functools
import sys
import time
import zlib
from collections.abc import Callable
from types import TracebackType
from typing import TypeVar

import numpy as np
from mpi4py import MPI

from ingle.core.group_errors import GroupError

T = TypeVar("T")

_SECONDS_TO_FORWARD_OUTPUT = 2
"""An abort makes the launcher drop whatever output it hasn't yet passed on."""


class World:
    """All the ranks, on a communicator that the program's own MPI calls can't disturb."""

    def __init__(self) -> None:
        self.comm = MPI.COMM_WORLD.Dup()
        self.rank: int = self.comm.Get_rank()
        self.size: int = self.comm.Get_size()
        self._disagreement: str | None = None

    def agree(self, action: str) -> None:
        """Wait until every rank is about to do something, and refuse unless it is the same thing.

        Otherwise a rank that has left, or has taken another branch, would hang the rest, or
        exchange the wrong data with them.
        """
        if self._disagreement is None:
            digests = np.empty(self.size, np.uint32)
            self.comm.Allgather(np.array([zlib.crc32(action.encode())], np.uint32), digests)
            if (digests == digests[0]).all():
                return
            actions = self.comm.allgather(action)
            other = next(rank for rank, each in enumerate(actions) if each != actions[0])
            self._disagreement = (
                f"the ranks went different ways: rank 0 was about to {actions[0]}, but rank "
                f"{other} to {actions[other]}. Every rank must run the same ops on a group, and "
                "read the same tensors"
            )
        raise GroupError(self._disagreement)

    def broadcast(self, value: T) -> T:
        """Rank 0's value."""
        shared: T = self.comm.bcast(value)
        return shared

    def leave(self) -> None:
        """Tell the ranks that still wait for this one. They raise the error."""
        if not MPI.Is_finalized() and self._disagreement is None:
            try:
                self.agree("exit")
            except GroupError:
                return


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
