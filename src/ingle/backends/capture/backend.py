"""The backend whose ops only extend a graph."""

from __future__ import annotations

import itertools
import threading
from dataclasses import dataclass

from ingle.backends.capture.errors import CaptureError
from ingle.core import dtypes
from ingle.core.dtypes import Array, DType, Number
from ingle.core.signals import WeakValues
from ingle.device.backend import Backend, Kernel
from ingle.device.generator import Generator
from ingle.device.selector import Selector
from ingle.device.settings import Settings
from ingle.formats.graph.program import KEY
from ingle.ir.graph import Symbol, apply_symbolically
from ingle.ir.op import Call, Spec


@dataclass(slots=True, eq=False)
class Recorded:
    """A handle. One that holds data outlives its scope, so a model can be recorded many times."""

    symbol: Symbol
    scope: object | None
    """The scope that made it, or that last used its data."""

    @property
    def is_computed(self) -> bool:
        return self.symbol.source is not None


class _WatchedGenerator(Generator):
    def restore(self, seed: int, draws: int, forks: int = 0) -> None:
        super().restore(seed, draws, forks)
        self.was_seeded = True


class CaptureBackend(Backend):
    generator: _WatchedGenerator

    def __init__(self, selector: Selector) -> None:
        super().__init__(selector, Settings(int_dtype=dtypes.int64))
        self.scope: object | None = None
        self.generator = _WatchedGenerator()
        self.key = [Symbol(spec) for spec in KEY]
        """Stands for the key that each run supplies."""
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

    def prepare(self, call: Call) -> Kernel:
        if len(call.outputs) == 1:
            return lambda *operands: self._record(call, operands)[0]
        return lambda *operands: self._record(call, operands)

    def _record(self, call: Call, operands: tuple[Recorded | Number, ...]) -> list[Recorded]:
        scope = self.scope
        if scope is None:
            raise CaptureError(
                f"{call.op}: {self.selector} records only inside an active scope; "
                "put the op under `with device.capture_scope() as scope:`"
            )
        for position, operand in enumerate(operands, 1):
            if isinstance(operand, Recorded):
                if operand.is_computed and operand.scope is not scope:
                    raise CaptureError(
                        f"{call.op}: operand {position} was computed in an earlier scope; "
                        "compute it again in this one"
                    )
                operand.scope = scope
        symbols = [each.symbol if isinstance(each, Recorded) else each for each in operands]
        # A program that seeds the device means to draw the same numbers in every run.
        if call.op.name == "threefry" and call.inputs[1].scalar and not self.generator.was_seeded:
            call, symbols[1:3] = call.op.call(call.inputs[0], *KEY, call.inputs[3]), self.key
        return [Recorded(symbol, scope) for symbol in apply_symbolically(call, symbols)]

    def upload(self, array: Array) -> Recorded:
        spec = Spec(array.shape, dtypes.as_dtype(array.dtype))
        return Recorded(Symbol(spec, constant=array.copy()), self.scope)

    def download(self, handle: Recorded, spec: Spec) -> Array:
        if handle.symbol.source is not None:
            raise CaptureError(
                f"the result of {handle.symbol.source.call.op} has no value to read, because "
                f"{self.selector} only records; make it an output, and run the graph"
            )
        return handle.symbol.constant.copy()  # type: ignore[union-attr]

    def supports_dtype(self, dtype: DType) -> bool:
        return True


_ordinals = itertools.count(1)
_alive: WeakValues[Selector, CaptureBackend] = WeakValues()


def new_backend() -> CaptureBackend:
    while _alive.get(selector := Selector("capture", next(_ordinals))):
        pass  # That one was opened by name.
    return open_device(selector)


def open_device(selector: Selector) -> CaptureBackend:
    return _alive.setdefault(selector, CaptureBackend(selector))
