"""Stochastic gradient descent."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ingle.core.errors import ArgumentError
from ingle.functions.precision import widened
from ingle.optim.groups import Group, Parameters
from ingle.optim.optimizer import PARAMETER_AND_STATE, Optimizer
from ingle.optim.schedules import Schedule
from ingle.tensor.composite import composite
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor


@composite(elementwise=True, replaces=PARAMETER_AND_STATE)
def _sgd_update(
    parameter: Tensor, gradient: Tensor, *operands: Tensor, has_momentum: bool, nesterov: bool
) -> tuple[Tensor, ...]:
    *state, lr, decay, momentum, undamped = operands
    value = widened(parameter)
    direction = widened(gradient) + value * decay
    if has_momentum:
        state = [velocity := state[0] * momentum + direction * undamped]
        direction = direction + velocity * momentum if nesterov else velocity
    return converted(value - direction * lr, parameter.dtype), *state


class SGD(Optimizer):
    """Steps against the gradient, or against its running sum if there is `momentum`."""

    _update = _sgd_update

    def __init__(
        self,
        parameters: Parameters,
        lr: float | Schedule = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(
            parameters,
            lr=lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
        )

    def _check(self, group: Group) -> None:
        for setting in ("momentum", "dampening", "weight_decay"):
            self._check_range(setting, group[setting])
        if group["nesterov"] and (not group["momentum"] or group["dampening"]):
            raise ArgumentError("SGD: nesterov needs a momentum, and no dampening")

    def _state_names(self, group: Group) -> Sequence[str]:
        return ("momentum_buffer",) if group["momentum"] else ()

    def _options(self, group: Group) -> dict[str, Any]:
        return {"has_momentum": bool(group["momentum"]), "nesterov": bool(group["nesterov"])}

    def _scalars(self, group: Group, lr: float, step: int) -> tuple[float, ...]:
        undamped = 1 if step == 1 else 1 - group["dampening"]
        return lr, group["weight_decay"], group["momentum"], undamped
