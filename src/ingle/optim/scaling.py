"""Loss scaling (Micikevicius et al., 2018), which keeps small gradients within `float16`."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ingle.autodiff.gradients import Gradients
from ingle.core import dtypes
from ingle.core.dtypes import Array
from ingle.core.errors import ArgumentError, ArgumentTypeError, AutodiffError
from ingle.core.shapes import as_integer
from ingle.core.spellings import explaining
from ingle.device.device import Device
from ingle.functions.arguments import as_real
from ingle.functions.creation import asarray
from ingle.functions.elementwise.logic import isfinite, where
from ingle.functions.precision import widened
from ingle.optim.optimizer import Optimizer
from ingle.store.restoring import Source, restore
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply_many
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor

_LEAST_SCALE = 2.0**-64
"""A long run of NaN losses mustn't take the scale to zero, from which it could never grow."""


@composite()
def _unscaled(gradient: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    result = converted(widened(gradient) * (1 / scale), gradient.dtype)
    return result, isfinite(result).all()


class _OnDevice(NamedTuple):
    scale: Tensor
    good_steps: Tensor
    """In a row, since the scale last changed."""
    are_finite: Tensor
    """Whether all gradients have been, since the last `update`."""


@explaining
class LossScaler:
    """Multiplies the loss by a scale that it keeps as large as the gradients allow.

    A step whose gradients overflow is skipped, and isn't counted. The scale is then multiplied by
    `backoff_factor`, and after `growth_interval` good steps by `growth_factor`. The state lives
    on the device, so `jit` can replay all of it. With `enabled=False`, it changes nothing.
    """

    def __init__(
        self,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        self._initial = as_real("LossScaler", "init_scale", init_scale), 0
        self.growth_factor = as_real("LossScaler", "growth_factor", growth_factor)
        self.backoff_factor = as_real("LossScaler", "backoff_factor", backoff_factor)
        self.growth_interval = as_integer("LossScaler", "growth_interval", growth_interval)
        is_ordered = 0 < backoff_factor < 1 < growth_factor < math.inf
        if not (is_ordered and 0 < init_scale < 2.0**128 and 0 < growth_interval < 2**31):
            raise ArgumentError(
                "LossScaler: needs a positive init_scale and growth_interval, and 0 < "
                f"backoff_factor < 1 < growth_factor, not {init_scale}, {growth_interval}, "
                f"{backoff_factor} and {growth_factor}"
            )
        self.enabled = enabled
        self._tensors: _OnDevice | None = None
        self._stepped: list[Optimizer] = []
        """Since the last `update`."""

    def _on(self, device: Device) -> _OnDevice:
        """The state, which is made on the first device that asks."""
        if self._tensors is None:
            values = zip((*self._initial, True), ("float32", "int32", "bool"), strict=True)
            plain = device.inner()
            self._tensors = _OnDevice(*[asarray(x, dtype=t, device=plain) for x, t in values])
        return self._tensors

    def get_scale(self) -> float:
        """The scale now. This waits for the device."""
        if not self.enabled:
            return 1.0
        return self._initial[0] if self._tensors is None else float(self._tensors.scale)

    def scale(self, loss: Tensor) -> Tensor:
        """The loss times the scale, to call `backward` on."""
        device = check_tensor("LossScaler.scale", loss).device
        return widened(loss) * self._on(device).scale.to_device(device) if self.enabled else loss

    def unscale(self, grads: Gradients) -> None:
        """Divide the gradients by the scale, in place, as clipping needs. Again does nothing."""
        if not isinstance(grads, Gradients):
            raise ArgumentTypeError(
                f"LossScaler: needs what backward() gave, not {type(grads).__name__}"
            )
        if not self.enabled or grads._are_finite is not None or not len(grads):
            return
        if self._tensors is None:
            raise AutodiffError("LossScaler: call backward() on scaler.scale(loss) first")
        scale, _, are_finite = self._tensors
        checks, by_leaf = [], {}
        for leaf, gradient in grads._by_leaf.items():
            by_leaf[leaf], check = apply_many(_unscaled, gradient, scale.to_device(gradient.device))
            checks.append(check.inner().to_device(scale.device))
        grads._by_leaf, grads._are_finite = by_leaf, functools.reduce(operator.and_, checks)
        are_finite.assign(are_finite & grads._are_finite)

    def step(self, optimizer: Optimizer, grads: Gradients) -> None:
        """`unscale`, and then `optimizer.step` unless a gradient is infinite or NaN."""
        if not isinstance(optimizer, Optimizer):
            raise ArgumentTypeError(
                f"LossScaler.step: needs an optimizer first, not {type(optimizer).__name__}"
            )
        if optimizer in self._stepped:
            raise AutodiffError("LossScaler.step: call update() between an optimizer's steps")
        self.unscale(grads)
        optimizer.step(grads)
        if self.enabled:
            self._stepped.append(optimizer)

    def update(self) -> None:
        """Adjust the scale, once all of an iteration's optimizers have stepped."""
        self._stepped.clear()
        if not self.enabled or self._tensors is None:
            return
        scale, good_steps, are_finite = self._tensors
        count = where(are_finite, good_steps + 1, 0)
        is_due, grown = count >= self.growth_interval, scale * self.growth_factor
        shrunk = (scale * self.backoff_factor).clip(_LEAST_SCALE)
        scale.assign(where(are_finite, where(is_due & isfinite(grown), grown, scale), shrunk))
        good_steps.assign(where(is_due, 0, count))
        are_finite.assign(True)

    def _state(self) -> dict[str, Array]:
        scale, good_steps = self._initial if self._tensors is None else self._tensors[:2]
        return {
            "scale": np.array(float(scale), dtypes.float64.numpy),
            "good_steps": np.array(int(good_steps), dtypes.int64.numpy),
        }

    def _activations(self) -> dict[str, Tensor]:
        return {}

    def _adopt(self, state: Mapping[str, Any]) -> None:
        self._initial = float(state["scale"]), int(state["good_steps"])
        for x, value in zip(self._tensors or (), (*self._initial, True), strict=False):
            x.assign(value)

    def state_dict(self) -> dict[str, Array]:
        """The scale and the count of good steps, in a form that `store.save` takes."""
        return self._state()

    def load_state_dict(self, state: Mapping[str, Source]) -> None:
        """Take all of `state`, or raise a `StateError` and take none of it."""
        restore(mine := self._state(), state)
        self._adopt(mine)
