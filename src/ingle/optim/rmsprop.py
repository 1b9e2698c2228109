"""RMSprop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ingle.functions.elementwise.arithmetic import maximum
from ingle.functions.elementwise.transcendental import sqrt
from ingle.functions.precision import widened
from ingle.optim.adam import running_square
from ingle.optim.groups import Group, Parameters
from ingle.optim.optimizer import PARAMETER_AND_STATE, Optimizer
from ingle.optim.schedules import Schedule
from ingle.tensor.composite import composite
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor


@composite(elementwise=True, replaces=PARAMETER_AND_STATE)
def _rmsprop_update(
    parameter: Tensor, gradient: Tensor, *operands: Tensor, centered: bool, has_momentum: bool
) -> tuple[Tensor, ...]:
    *state, lr, rate, eps, decay, momentum = operands
    value = widened(parameter)
    gradient = widened(gradient) + value * decay
    variance = state[0] = running_square(state[0], gradient, rate)
    if centered:
        mean = state[1] = state[1] + (gradient - state[1]) * rate
        variance = maximum(variance - mean * mean, 0)  # Rounding can make it negative.
    direction = gradient / (sqrt(variance) + eps)
    if has_momentum:
        direction = state[-1] = state[-1] * momentum + direction
    return converted(value - direction * lr, parameter.dtype), *state


class RMSprop(Optimizer):
    """Steps along the gradient over the root of its running square, or variance if `centered`."""

    _update = _rmsprop_update

    def __init__(
        self,
        parameters: Parameters,
        lr: float | Schedule = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
    ) -> None:
        super().__init__(
            parameters,
            lr=lr,
            alpha=alpha,
            eps=eps,
            weight_decay=weight_decay,
            momentum=momentum,
            centered=centered,
        )

    def _check(self, group: Group) -> None:
        self._check_range("alpha", group["alpha"], 1)
        for setting in ("eps", "weight_decay", "momentum"):
            self._check_range(setting, group[setting])

    def _state_names(self, group: Group) -> Sequence[str]:
        kept = {
            "square_avg": 1,
            "grad_avg": group["centered"],
            "momentum_buffer": group["momentum"],
        }
        return [name for name, needed in kept.items() if needed]

    def _options(self, group: Group) -> dict[str, Any]:
        return {"centered": bool(group["centered"]), "has_momentum": bool(group["momentum"])}

    def _scalars(self, group: Group, lr: float, step: int) -> tuple[float, ...]:
        return lr, 1 - group["alpha"], group["eps"], group["weight_decay"], group["momentum"]
