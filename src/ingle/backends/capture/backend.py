"""The backend of a capture device: the tracer, with scopes and a random key."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Sequence
from dataclasses import dataclass

from ingle.core import dtypes
from ingle.core.dtypes import Array, Number
from ingle.core.errors import IngleError
from ingle.core.public import public
from ingle.core.signals import WeakValues
from ingle.device.generator import Generator
from ingle.device.selector import Selector
from ingle.device.settings import Settings
from ingle.formats.graph.recorded import KEY
from ingle.functions.random import _threefry
from ingle.ir.graph import Symbol
from ingle.ir.op import Call, Spec
from ingle.tensor.tracer import Tracer


@public("ingle")
class CaptureError(IngleError, RuntimeError):
    """A program can't be recorded as asked."""


@dataclass(slots=True, eq=False)
class ScopedSymbol:
    """A handle. One that holds data outlives its scope, so a model can be recorded many times."""

    symbol: Symbol
    scope: object | None
    """The scope that made it, or that last used its data."""


class _WatchedGenerator(Generator):
    def restore(self, seed: int, draws: int, forks: int = 0) -> None:
        super().restore(seed, draws, forks)
        self.was_seeded = True


class CaptureBackend(Tracer):
    generator: _WatchedGenerator

    def __init__(self, selector: Selector) -> None:
        super().__init__(selector, Settings(int_dtype=dtypes.int64))
        self.scope: object | None = None
        self.generator = _WatchedGenerator()
        self.key = [Symbol(spec) for spec in KEY]
        """The graph's hidden inputs: a random key, which is new in each run."""
        self._lock = threading.Lock()

    def begin(self, scope: object) -> None:
        with self._lock:
            if self.scope is not None:
                raise CaptureError(
                    f"capture_scope: {self.selector} already has an active scope; finish that "
                    "one, or use another Device.capture()"
                )
            self.scope, self.generator.was_seeded = scope, False

    def end(self, scope: object) -> None:
        with self._lock:
            if self.scope is scope:
                self.scope = None

    def record(self, call: Call, operands: Sequence[ScopedSymbol | Number]) -> list[ScopedSymbol]:
        scope = self.scope
        if scope is None:
            raise CaptureError(
                f"{call.op}: {self.selector} records only inside an active scope; "
                "put the op under `with device.capture_scope() as scope:`"
            )
        for position, operand in enumerate(operands, 1):
            if isinstance(operand, ScopedSymbol):
                if operand.symbol.source is not None and operand.scope is not scope:
                    raise CaptureError(
                        f"{call.op}: operand {position} was computed in an earlier scope; "
                        "compute it again in this one"
                    )
                operand.scope = scope
        symbols = [each.symbol if isinstance(each, ScopedSymbol) else each for each in operands]
        # A program that seeds the device means to draw the same numbers in every run.
        if call.op is _threefry and call.inputs[1].scalar and not self.generator.was_seeded:
            call, symbols[1:3] = call.op.call(call.inputs[0], *KEY, call.inputs[3]), self.key
        return [ScopedSymbol(symbol, scope) for symbol in super().record(call, symbols)]

    def upload(self, array: Array) -> ScopedSymbol:
        return ScopedSymbol(super().upload(array), self.scope)

    def download(self, handle: ScopedSymbol, spec: Spec) -> Array:
        if handle.symbol.source is not None:
            raise CaptureError(
                f"the result of {handle.symbol.source.call.op} has no value to read, because "
                f"{self.selector} only records; make it an output, and run the graph"
            )
        return handle.symbol.constant.copy()  # type: ignore[union-attr]


_ordinals = itertools.count(1)
_alive: WeakValues[Selector, CaptureBackend] = WeakValues()


def new_backend() -> CaptureBackend:
    while _alive.get(selector := Selector("capture", next(_ordinals))):
        pass  # Taken by a device that was opened by name, as "capture:1".
    return open_device(selector)


def open_device(selector: Selector) -> CaptureBackend:
    return _alive.setdefault(selector, CaptureBackend(selector))
