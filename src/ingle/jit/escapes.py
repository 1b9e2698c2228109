"""Finds the symbolic tensors that a recorded function left somewhere, such as in a global."""

from __future__ import annotations

import gc
from collections.abc import Iterable
from typing import Any

from ingle.backend.tracer import TRACER
from ingle.ir.graph import Symbol
from ingle.tensor.tensor import Tensor


def _symbolic(objects: Iterable[Any]) -> list[Tensor]:
    return [
        each
        for each in objects
        if type(each) is Tensor
        and isinstance(getattr(each, "_handle", None), Symbol)
        and each.device._backend is not TRACER
        and not each._type.spec.scalar
    ]


class Escapes:
    """Its `with` block pauses the cycle collector, so that all that is made there stays young.

    Searching only the young objects takes microseconds, and a whole heap may take a second.
    """

    def __enter__(self) -> Escapes:
        self._was_enabled = gc.isenabled()
        gc.disable()
        self._strangers = _symbolic(gc.get_objects(0))
        """From before, such as a capture device's. They are held, so their ids stay theirs."""
        self._suspects: set[int] = set()
        gc.callbacks.append(self._before_ageing)
        return self

    def __exit__(self, *error: Any) -> None:
        gc.callbacks.remove(self._before_ageing)
        if self._was_enabled:
            gc.enable()

    def _before_ageing(self, phase: str, details: Any = None) -> None:
        if phase == "start":
            self._suspects |= {*map(id, _symbolic(gc.get_objects(0)))} - {*map(id, self._strangers)}

    def find(self) -> list[Tensor]:
        self._before_ageing("start")
        if not self._suspects:
            return []
        gc.collect()
        instances = gc.get_referrers(Tensor)  # Every instance refers to its class.
        return [each for each in _symbolic(instances) if id(each) in self._suspects]
