"""What all optimizers share: groups of parameters, their state, and the step."""

from __future__ import annotations

import contextlib
import copy
import functools
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ingle.autodiff.gradients import Gradients
from ingle.core import dtypes
from ingle.core.dtypes import Array
from ingle.core.errors import ArgumentError, ArgumentTypeError, AutodiffError
from ingle.core.host_state import OBSERVERS, afresh, observed, unrepeatable, unwatched
from ingle.core.modes import ACTIVE, PLAIN, current_modes
from ingle.core.signals import HeldSignals
from ingle.core.spellings import explaining
from ingle.device.device import Device
from ingle.functions.creation import zeros_like
from ingle.functions.quantized.tensor import become
from ingle.ir.op import Op
from ingle.optim.groups import Group, Parameters, as_group, as_groups, check_parameters, listed
from ingle.optim.overlap import overlap_reductions
from ingle.optim.schedules import Schedule
from ingle.optim.skipping import StepFlag, skippable
from ingle.store.restoring import Source, restore
from ingle.tensor.dispatch import apply_many, handles_after
from ingle.tensor.notes import name_of, role_of
from ingle.tensor.recording import RECORDERS, after_launch, current, finish_step, resolve
from ingle.tensor.tensor import Tensor
from ingle.tensor.types import TensorType
from ingle.tensor.updates import set_handle

PARAMETER_AND_STATE = (0, 2, 3, 4)
"""The operands that an update op's results replace. The gradient is the second."""

_steps_of = operator.attrgetter("steps")


@dataclass(slots=True, eq=False)
class Slot:
    """A parameter, what the optimizer remembers of it, and how often it was updated."""

    parameter: Tensor
    state: dict[str, Tensor]
    steps: int = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Optimizer._restore_slot, (self.parameter, self.state, self.steps)

    def follow(self) -> None:
        """Move and convert the state to match the parameter's device and dtype."""
        device, wide = self.parameter.device.inner(), dtypes.accumulator(self.parameter.dtype)
        for x in self.state.values():
            if x.dtype is not wide or x.device != device:
                # Convert on the side that has both dtypes.
                narrowed = x.astype(wide) if wide.bits < x.dtype.bits else x
                become(x, narrowed.to_device(device).astype(wide))
                device.flush()

    def follow_sharding(self) -> None:
        """`follow`, and split the state as the parameter is. A step would, but it may be loaded."""
        self.follow()
        if self.parameter.device._backend.rows and not current():
            wanted = self.parameter.sharding
            for x in self.state.values():
                if x.sharding != wanted and wanted.kind != "partial_sum":
                    x.assign(x.with_sharding(wanted))


_Buckets: TypeAlias = list[tuple[int, list[tuple[Slot, Tensor]]]]


@explaining
class Optimizer(ABC):
    """Updates parameters from their gradients.

    It takes tensors, or groups: dicts of `"params"` and the settings that differ for them.
    `param_groups` may be edited between steps. `lr` is a number, or a function of `steps`.
    """

    _update: Op
    """From a parameter, its gradient, its state and the numbers, to the parameter and state."""
    _skippable_update: Op
    _defaults: Group | None = None
    _was_taken: StepFlag | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "_update" in vars(cls):
            cls._skippable_update = skippable(cls._update)

    def __init__(self, parameters: Parameters, **defaults: Any) -> None:
        self.steps, self._defaults = 0, defaults
        self.param_groups = as_groups(type(self).__name__, parameters, defaults)
        self._slots: list[list[Slot]] = []
        self._assign_slots()

    @classmethod
    def _restore_slot(cls, *fields: Any) -> Slot:
        """Pickles name this method."""
        return Slot(*fields)

    def _assign_slots(self) -> None:
        """Give each parameter of `param_groups` a slot, which is its old one if it has one."""
        for group in self.param_groups:
            self._check(group)
            self._rate(group)
        known = {id(slot.parameter): slot for slot in self._all_slots()}

        def slot_for(x: Tensor, group: Group) -> Slot:
            slot = known.get(id(x))
            fits = slot and list(slot.state) == list(self._state_names(group))
            return slot if slot and fits else Slot(x, self._new_state(x, group))

        self._slots = [[slot_for(x, group) for x in group["params"]] for group in self.param_groups]
        for device in self._devices():
            device._backend.optimizers.put(id(self), self)
            device.flush()  # Materialize the new state, which a failing first step would poison.
        # The update op's attributes are fixed here. Its scalars are read at every step.
        self._attributes = [self._options(group) for group in self.param_groups]

    def add_param_group(self, group: Mapping[str, Any]) -> None:
        """Train more parameters: a dict of `"params"`, and any settings of their own."""
        name = type(self).__name__
        if not isinstance(group, Mapping):
            raise ArgumentTypeError(
                f"{name}.add_param_group: needs a dict such as {{'params': layer.parameters()}}, "
                f"not a {type(group).__name__}"
            )
        unrepeatable("adds a group to an optimizer")
        added = as_group(name, group, self._defaults or self.param_groups[0])
        check_parameters(name, [*self.param_groups, added])
        self._check(added)
        self._rate(added)
        self.param_groups.append(added)
        self._follow_groups()

    def _follow_groups(self) -> None:
        """Take in the parameters and groups that were added, removed or moved."""
        given = [[*map(id, listed(group))] for group in self.param_groups]
        if given == [[id(slot.parameter) for slot in slots] for slots in self._slots]:
            return
        name = type(self).__name__
        check_parameters(name, self.param_groups)
        try:
            self._assign_slots()
        except KeyError as error:
            raise ArgumentError(
                f"{name}: a group in param_groups lacks {error}; start a new one from a copy of "
                "another"
            ) from None

    @abstractmethod
    def _check(self, group: Group) -> None:
        """Refuse settings that are out of range."""

    @abstractmethod
    def _state_names(self, group: Group) -> Sequence[str]:
        """The tensors kept for each parameter."""

    @abstractmethod
    def _options(self, group: Group) -> dict[str, Any]:
        """The attributes of the update op."""

    @abstractmethod
    def _scalars(self, group: Group, lr: float, step: int) -> tuple[float, ...]:
        """The update op's scalar operands for a parameter's `step`-th update, from 1."""

    def _new_state(self, parameter: Tensor, group: Group) -> dict[str, Tensor]:
        wide = dtypes.accumulator(parameter.dtype)
        return {
            name: zeros_like(parameter, dtype=wide, device=parameter.device.inner())
            for name in self._state_names(group)
        }

    @property
    def lr(self) -> float:
        """The first group's learning rate for the next step. Setting it sets every group's."""
        return self._rate(self.param_groups[0])

    @lr.setter
    def lr(self, value: float | Schedule) -> None:
        if callable(value):
            self._rate({"lr": value})
        else:
            self._check_range("lr", value)
        for group in self.param_groups:
            group["lr"] = value

    def _rate(self, group: Group) -> float:
        rate = group["lr"]
        if callable(rate):
            rate = rate(self.steps)
        self._check_range("lr", rate)
        return float(rate)

    def _check_range(self, setting: str, value: Any, below: float = math.inf) -> None:
        if isinstance(value, Tensor) or not hasattr(value, "__float__"):
            raise ArgumentTypeError(f"{type(self).__name__}: {setting} is a number, not {value!r}")
        if not 0 <= value < below:
            raise ArgumentError(
                f"{type(self).__name__}: {setting} must be at least 0 and below {below}, "
                f"not {value}"
            )

    @unwatched
    def step(self, grads: Gradients) -> None:
        """Update every parameter that has a gradient in `grads`, and launch the work."""
        self._follow_groups()
        buckets, is_taken = self._buckets(grads), grads._are_finite
        if buckets[0][1][0][1].device._backend.overlaps_collectives:
            overlap_reductions(self._trained())
        if ACTIVE and current_modes().debugger and is_taken is None:
            self._check_for_nans(buckets)
        # Ctrl-C mustn't leave only some parameters updated, and nor must a mode's error.
        with HeldSignals(), PLAIN if ACTIVE else contextlib.nullcontext():
            stepped = self._apply(buckets, is_taken)
            if is_taken is not None:
                self._was_taken = flag = self._was_taken or StepFlag(is_taken.device)
                flag.set(is_taken)
        for position, (device, slots) in enumerate(stepped.items()):
            finish_step(device, functools.partial(self._roll_back, slots, position == 0))
        if is_taken is not None:
            slots = [slot for each in stepped.values() for slot in each]
            after_launch(self, functools.partial(self._roll_back_if_skipped, flag, slots))

    def _roll_back_if_skipped(self, flag: StepFlag, slots: Sequence[Slot]) -> None:
        if not flag.take():
            self._roll_back(slots, whole_step=True)

    def _check_for_nans(self, buckets: _Buckets) -> None:
        """Try the updates first, so that the error leaves every parameter as it was."""
        debugger: Any = current_modes().debugger
        for index, pairs in buckets:
            group = self.param_groups[index]
            numbers = [*map(float, self._scalars(group, self._rate(group), pairs[0][0].steps + 1))]
            for slot, gradient in pairs:
                slot.follow()
                operands = slot.parameter.inner(), gradient, *slot.state.values(), *numbers
                with PLAIN:
                    results = apply_many(self._update, *operands, **self._attributes[index])
                name = name_of(slot.parameter) or f"a parameter of group {index}"
                debugger.check_results(f"{type(self).__name__}'s update of {name}", results)

    def _apply(self, buckets: _Buckets, is_taken: Tensor | None) -> dict[Device, list[Slot]]:
        stepped: dict[Device, list[Slot]] = {}
        device, condition = None, []
        update = self._update if is_taken is None else self._skippable_update
        if OBSERVERS:
            members = [[slot for slot, _ in pairs] for _, pairs in buckets]
            observed(
                functools.partial(self._step_structure, members),
                "which parameters an optimizer steps",
            )
        for index, pairs in buckets:
            slots = [slot for slot, _ in pairs]
            numbers = afresh(functools.partial(self._advance, index, slots), (self, "steps"))
            attributes = self._attributes[index]
            for done, (slot, gradient) in enumerate(pairs):
                parameter, state = slot.parameter, slot.state.values()
                if state and not _matches(next(iter(state))._type, gradient._type):
                    slot.follow()
                if gradient._type.device is not device:
                    on_device = stepped.setdefault(device := gradient._type.device, [])
                    condition = [] if is_taken is None else [is_taken.to_device(device)]
                on_device.append(slot)
                try:
                    results = handles_after(
                        update, parameter, (gradient, *state), (*numbers, *condition), attributes
                    )
                except Exception:  # A group device raises an earlier op's deferred error here.
                    self._roll_back(slots[done:], whole_step=False)
                    raise
                # `assign`, without the checks that the op's own output rule has made.
                targets = map(resolve, (parameter, *state)) if RECORDERS else (parameter, *state)
                for target, handle in zip(targets, results, strict=True):
                    if target._views is None:
                        target._handle = handle
                    else:
                        set_handle(target, handle)
        afresh(self._count_step, (self, "steps"))
        return stepped

    def _step_structure(self, buckets: list[list[Slot]]) -> list[Any]:
        """What decides a step's ops: the groups' members, and that each bucket shares a count."""
        members = [[*map(id, listed(group))] for group in self.param_groups]
        return [self._slots, members, [len({*map(_steps_of, slots)}) for slots in buckets]]

    def _all_slots(self) -> list[Slot]:
        return [slot for slots in self._slots for slot in slots]

    def _devices(self) -> set[Device]:
        return {slot.parameter.device for slot in self._all_slots()}

    def _roll_back(self, slots: Sequence[Slot], whole_step: bool) -> None:
        """Undo the step counts of a step that failed."""
        self.steps -= whole_step
        for slot in slots:
            slot.steps -= 1

    def _buckets(self, grads: Gradients) -> _Buckets:
        """Parameters and gradients, bucketed by group and step count, which decide the scalars."""
        name = type(self).__name__
        if not isinstance(grads, Gradients):
            raise ArgumentTypeError(f"{name}.step: needs what backward() gave, not {grads!r}")
        buckets: dict[tuple[int, int], list[tuple[Slot, Tensor]]] = {}
        untrainable = []
        for index, slots in enumerate(self._slots):
            for place, slot in enumerate(slots):
                if (gradient := slot.parameter.grad(grads)) is not None:
                    gradient = gradient if gradient._node is None else gradient.inner()
                    buckets.setdefault((index, slot.steps), []).append((slot, gradient))
                elif _lacks_autodiff(slot.parameter):
                    untrainable.append(
                        name_of(slot.parameter) or f"parameter {place} of group {index}"
                    )
        if not buckets:
            raise AutodiffError(
                f"{name}.step: none of the parameters has a gradient. They must be unfrozen, made "
                "on device.autodiff(), and used in computing the loss"
            )
        if untrainable:
            more = f" and {len(untrainable) - 4} more" if len(untrainable) > 4 else ""
            raise AutodiffError(
                f"{name}.step: {', '.join(untrainable[:4])}{more} would never train, being on a "
                "device without autodiff. Pass the autodiff device as device= where each is made, "
                "or freeze() its module to keep it fixed"
            )
        return [(index, pairs) for (index, _), pairs in buckets.items()]

    def _advance(self, index: int, slots: Sequence[Slot]) -> tuple[float, ...]:
        group = self.param_groups[index]
        if self._options(group) != self._attributes[index]:
            raise ArgumentError(
                f"{type(self).__name__}: the settings {self._attributes[index]} can't change to "
                f"{self._options(group)} after construction; make a new optimizer"
            )
        numbers = self._scalars(group, self._rate(group), slots[0].steps + 1)
        for slot in slots:
            slot.steps += 1
        return tuple(map(float, numbers))

    def _count_step(self) -> None:
        self.steps += 1

    def _state(self) -> dict[str, Tensor | Array]:
        """The state's own tensors, and the counts and numeric settings as host arrays."""
        self._follow_groups()
        for device in self._devices():
            device._backend.settle_steps()
        slots = self._all_slots()
        state: dict[str, Tensor | Array] = {
            "steps": np.array(self.steps, np.int64),
            "parameter_steps": np.array([slot.steps for slot in slots], np.int64),
        }
        for index, slot in enumerate(slots):
            slot.follow_sharding()
            state |= {f"state.{index}.{name}": tensor for name, tensor in slot.state.items()}
        for name, group, setting in self._settings():
            state[name] = np.array(math.nan if callable(group[setting]) else group[setting], float)
        return state

    def _activations(self) -> dict[str, Tensor]:
        return {}

    def _trained(self) -> list[Tensor]:
        return [slot.parameter for slot in self._all_slots()]

    def _settings(self) -> list[tuple[str, Group, str]]:
        return [
            (f"groups.{index}.{setting}", group, setting)
            for index, group in enumerate(self.param_groups)
            for setting in group
            if setting != "params" and setting not in self._attributes[index]
        ]

    def _adopt(self, state: Mapping[str, Any]) -> None:
        """Take the host arrays of `_state`, once they are filled. A schedule is code, and stays."""
        self.steps = int(state["steps"])
        slots = self._all_slots()
        for slot, steps in zip(slots, state["parameter_steps"].tolist(), strict=True):
            slot.steps = steps
        for name, group, setting in self._settings():
            if not callable(group[setting]) and not np.isnan(state[name]).any():
                value = state[name].tolist()
                group[setting] = tuple(value) if isinstance(value, list) else value

    def state_dict(self) -> dict[str, Tensor | Array]:
        """The moments, step counts and numeric settings now, in a form that `store.save` takes."""
        return {name: copy.copy(value) for name, value in self._state().items()}

    def load_state_dict(self, state: Mapping[str, Source]) -> None:
        """Take all of `state`, or raise a `StateError` and take none of it."""
        restore(mine := self._state(), state)
        self._adopt(mine)

    def __repr__(self) -> str:
        count = len(self._all_slots())
        return f"{type(self).__name__}({count} parameters, lr={self.lr:g}, steps={self.steps})"


def _matches(state: TensorType, gradient: TensorType) -> bool:
    """Whether the state has the device and dtype to be updated. It runs for every parameter."""
    return state is gradient or (
        state.device is gradient.device and state.dtype is dtypes.accumulator(gradient.dtype)
    )


def _lacks_autodiff(x: Tensor) -> bool:
    """Whether `x` is meant to train but can't. A model's unmarked tensors are constants."""
    if x.device.is_autodiff or x.is_quantized:
        return False
    role = role_of(x)
    return role == "trained" or (role is None and name_of(x) is None)
