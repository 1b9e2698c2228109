"""The hook by which `jit` sees every op that a thread runs. Other threads go on as usual."""

from __future__ import annotations

import contextlib
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

from ingle.core.modes import DETOURS, current_modes
from ingle.device.device import Device
from ingle.tensor.routes import Route
from ingle.tensor.tensor import Tensor

T = TypeVar("T")


class Recorder(Protocol):
    undos: list[Callable[[], None]]
    afterwards: dict[object, Callable[[], None]]
    """What a replay calls once its work is launched, by the object whose counts that corrects."""
    kept: list[Any]
    """Symbols that a replay computes even if nothing uses them."""
    routes: dict[tuple[Any, ...], Route]
    """Takes the place of dispatch's own cache: these routes' kernels only trace."""

    def stand_in(self, tensor: Tensor) -> Tensor:
        """The symbolic tensor that takes a real one's place."""


class NestedRecorder(ABC):
    """The recorder of a transform such as `vmap`. It may run inside any other."""

    @abstractmethod
    def outside(self, function: Callable[[Tensor], T], x: Tensor) -> T:
        """Call `function` where the transform was called, with `x`'s value if it has just one."""

    @abstractmethod
    def where_made(self, made: Any) -> contextlib.AbstractContextManager[None]:
        """A context in which ops go to the recorder that has made a symbol or a tape node."""

    @abstractmethod
    def random_key(self, draw: Callable[[], Tensor]) -> Sequence[Any]:
        """Three words for one draw, which differ for each example or step. `draw` gives two."""


RECORDERS: dict[int, Recorder] = {}
"""The active recorder of each thread."""


def current() -> Recorder | None:
    return RECORDERS.get(threading.get_ident()) if RECORDERS else None


def takes_detour() -> bool:
    """Whether a recorder or a mode must see this thread's ops. Hot paths test `DETOURS` first."""
    return threading.get_ident() in RECORDERS or current_modes().has_listeners


@contextlib.contextmanager
def recording(recorder: Recorder | None) -> Iterator[None]:
    outer, token = current(), object()
    try:
        _install(recorder)
        DETOURS.add(token)
        yield
    finally:
        DETOURS.discard(token)
        _install(outer)


def _install(recorder: Recorder | None) -> None:
    if recorder is None:
        RECORDERS.pop(threading.get_ident(), None)
    else:
        RECORDERS[threading.get_ident()] = recorder


def where_made(made: Any) -> contextlib.AbstractContextManager[None]:
    transform = nested()
    return transform.where_made(made) if transform else contextlib.nullcontext()


def nested() -> NestedRecorder | None:
    recorder = current()
    return recorder if isinstance(recorder, NestedRecorder) else None


def paused() -> contextlib.AbstractContextManager[None]:
    """Ops run for real, though this thread may be recording."""
    return recording(None)


def resolve(tensor: Tensor) -> Tensor:
    """`tensor`, or its stand-in during a recording. Call this before touching a handle."""
    recorder = RECORDERS and current()
    return recorder.stand_in(tensor._dense()) if recorder else tensor


def finish_step(device: Device, undo: Callable[[], None]) -> None:
    """Launch a step's work. `undo` takes back what the host has counted, if the step fails."""
    recorder = current()
    if recorder:
        recorder.undos.append(undo)
    else:
        device._backend.finish_step(undo)


def after_launch(owner: object, correct: Callable[[], None]) -> None:
    """Call `correct`, which may read values, now or else at the end of each replay."""
    if recorder := current():
        recorder.afterwards[owner] = correct
    else:
        correct()


def _forget_other_threads() -> None:
    """A forked child has only the thread that forked."""
    for thread in RECORDERS.keys() - {threading.get_ident()}:
        del RECORDERS[thread]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
