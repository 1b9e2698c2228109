"""The hook by which `jit` sees every op that a thread runs, at no cost while nothing records."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from ingle.device.device import Device
from ingle.ir.op import Op
from ingle.tensor.routes import Route
from ingle.tensor.tensor import Tensor
from ingle.tensor.types import TensorType

MAX_ROUTES = 16384
ROUTES: dict[tuple[Any, ...], Route] = {}
"""Dispatch's cache. It stays empty during a recording, so that every op takes the slow path."""

OPERATOR_ROUTES: dict[Op, dict[Any, dict[Any, Route]]] = {}
"""The same routes by op, left type and right type, so that `x + y` builds no key."""


def forget_routes() -> None:
    ROUTES.clear()
    for table in OPERATOR_ROUTES.values():
        table.clear()


class Recorder(Protocol):
    undos: list[Callable[[], None]]
    kept: list[Any]
    """Symbols that a replay computes even if nothing uses them."""

    def stand_in(self, tensor: Tensor) -> Tensor:
        """The symbolic tensor that takes a real one's place."""

    def is_varying(self, number: Any) -> bool:
        """Whether it is a symbolic number."""

    def scalar(self, number: Any, type_: TensorType) -> Tensor:
        """A symbolic number as an operand."""


RECORDERS: dict[int, Recorder] = {}
"""The active recorder of each thread."""

_lock = threading.Lock()


def current() -> Recorder | None:
    return RECORDERS.get(threading.get_ident()) if RECORDERS else None


@contextlib.contextmanager
def recording(recorder: Recorder) -> Iterator[None]:
    try:
        with _lock:
            RECORDERS[threading.get_ident()] = recorder
            forget_routes()
        yield
    finally:
        RECORDERS.pop(threading.get_ident(), None)


def remember(key: tuple[Any, ...], route: Route) -> None:
    with _lock:
        if len(ROUTES) >= MAX_ROUTES:
            forget_routes()
        if not RECORDERS:
            ROUTES[key] = route
            if len(key) == 3 and key[0].elementwise:  # Its operator may not be bound yet.
                OPERATOR_ROUTES.setdefault(key[0], {}).setdefault(key[1], {})[key[2]] = route


def resolve(tensor: Tensor) -> Tensor:
    """`tensor`, or its stand-in during a recording. Call this before touching a handle."""
    recorder = current()
    return recorder.stand_in(tensor._dense()) if recorder else tensor


def finish_step(device: Device, undo: Callable[[], None]) -> None:
    """Launch a step's work. `undo` takes back what the host has counted, if the step fails."""
    recorder = current()
    if recorder:
        recorder.undos.append(undo)
    else:
        device._backend.finish_step(undo)


def _forget_other_threads() -> None:
    """A forked child has only the thread that forked."""
    global _lock
    _lock = threading.Lock()
    for thread in RECORDERS.keys() - {threading.get_ident()}:
        del RECORDERS[thread]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
