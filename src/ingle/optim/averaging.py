"""An exponential moving average of a model's weights (Polyak and Juditsky, 1992)."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ingle.core import dtypes
from ingle.core.dtypes import Array
from ingle.core.errors import ArgumentError, ArgumentTypeError
from ingle.core.host_state import afresh, unwatched
from ingle.core.signals import HeldSignals
from ingle.functions.arguments import as_real
from ingle.functions.elementwise.logic import where
from ingle.functions.precision import widened
from ingle.nn.module import Module
from ingle.nn.stateless import functional_call
from ingle.optim.groups import check_parameters
from ingle.optim.optimizer import Slot
from ingle.optim.schedules import Schedule
from ingle.store.restoring import Source, restore
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply
from ingle.tensor.indexing import converted
from ingle.tensor.notes import role_of
from ingle.tensor.recording import finish_step, resolve
from ingle.tensor.tensor import Tensor
from ingle.tensor.updates import set_handle


@composite(elementwise=True, replaces=(0,))
def _average_update(average: Tensor, parameter: Tensor, decay: Tensor, rate: Tensor) -> Tensor:
    value = widened(parameter)
    # Each form is exact at its own end, and both are for a weight that doesn't move.
    return where(rate < 0.5, average + (value - average) * rate, value - (value - average) * decay)


class EMA:
    """Keeps `decay * average + (1 - decay) * weight` for each weight, in float32 at least.

    It takes a module, whose parameters it averages unless they are frozen now, or some tensors.
    The averages start as the weights. `decay` is a number, or a function of `steps`.
    """

    def __init__(self, model: Module | Iterable[Tensor], decay: float | Schedule = 0.999) -> None:
        self.steps, self.decay = 0, decay
        self._model = model if isinstance(model, Module) else None
        if isinstance(model, Module):
            named = [(n, x) for n, x in model.named_parameters() if role_of(x) != "frozen"]
        elif isinstance(model, Iterable) and not isinstance(model, Tensor | Mapping):
            named = [(str(place), x) for place, x in enumerate(model)]
        else:
            raise ArgumentTypeError(
                f"EMA: needs a module or a list of tensors, not a {type(model).__name__}"
            )
        check_parameters("EMA", [{"params": [x for _, x in named]}])
        self._decay()
        self._slots = {name: Slot(x, {"average": _wide_copy(x)}) for name, x in named}
        for device in {x.device for _, x in named}:
            device.flush()  # Materialize the averages, which a failing first step would poison.

    def _decay(self) -> float:
        decay = self.decay(self.steps) if callable(self.decay) else self.decay
        if not 0 <= as_real("EMA", "decay", decay) <= 1:
            raise ArgumentError(f"EMA: decay must be from 0 to 1, not {decay}")
        return float(decay)

    def _advance(self) -> tuple[float, float]:
        decay = self._decay()
        self.steps += 1
        return decay, 1 - decay

    def _roll_back(self) -> None:
        self.steps -= 1

    @unwatched
    def update(self) -> None:
        """Move the averages towards the weights. Call it after each step of the optimizer."""
        averages = self._averages().values()
        with HeldSignals():
            numbers = afresh(self._advance, (self, "steps"))
            try:
                for slot, average in zip(self._slots.values(), averages, strict=True):
                    result = apply(_average_update, average, slot.parameter.inner(), *numbers)
                    set_handle(resolve(average), result._handle)
            except Exception:
                self._roll_back()
                raise
        finish_step(result.device, self._roll_back)

    def _averages(self) -> dict[str, Tensor]:
        for slot in self._slots.values():
            slot.follow()
        return {name: slot.state["average"] for name, slot in self._slots.items()}

    def weights(self) -> dict[str, Tensor]:
        """The averages in the weights' dtypes, by name, or by position if tensors were given."""
        return {
            name: converted(average, self._slots[name].parameter.dtype).copy()
            for name, average in self._averages().items()
        }

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the model with the averaged weights, and its own buffers and mode."""
        if self._model is None:
            raise ArgumentTypeError("EMA: it was given tensors, so it has no model to call")
        return functional_call(self._model, self.weights(), args, kwargs)

    def copy_to(self, model: Module | None = None) -> None:
        """Give the averages to the weights themselves, or to another model's of the same names."""
        if model is None:
            targets = {name: slot.parameter for name, slot in self._slots.items()}
        else:
            targets = {name: x for name, x in model._state().items() if name in self._slots}
        restore(targets, self._averages())

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """A context in which the weights are the averages, for evaluating or saving the model."""
        own = [(slot.parameter, slot.parameter.inner()) for slot in self._slots.values()]
        try:
            self.copy_to()
            yield
        finally:
            for parameter, value in own:
                parameter.assign(value)

    def _state(self) -> dict[str, Tensor | Array]:
        for device in {slot.parameter.device for slot in self._slots.values()}:
            device._backend.settle_steps()
        for slot in self._slots.values():
            slot.follow_sharding()
        averages = {f"average.{name}": x for name, x in self._averages().items()}
        return {"steps": np.array(self.steps, np.int64), **averages}

    def _activations(self) -> dict[str, Tensor]:
        return {}

    def _adopt(self, state: Mapping[str, Any]) -> None:
        self.steps = int(state["steps"])

    def state_dict(self) -> dict[str, Tensor | Array]:
        """The averages and the count of steps now, in a form that `store.save` takes."""
        return {name: copy.copy(value) for name, value in self._state().items()}

    def load_state_dict(self, state: Mapping[str, Source]) -> None:
        """Take all of `state`, or raise a `StateError` and take none of it."""
        restore(mine := self._state(), state)
        self._adopt(mine)


def _wide_copy(x: Tensor) -> Tensor:
    return converted(x.inner()._dense(), dtypes.accumulator(x.dtype)).copy()
