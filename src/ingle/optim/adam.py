"""Adam (Kingma and Ba, 2015) and AdamW (Loshchilov and Hutter, 2019)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ingle.core.errors import ArgumentError
from ingle.functions.elementwise.transcendental import sqrt
from ingle.functions.precision import widened
from ingle.optim.groups import Group, Parameters
from ingle.optim.optimizer import PARAMETER_AND_STATE, Optimizer
from ingle.optim.schedules import Schedule
from ingle.tensor.composite import composite
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor


def running_square(square: Tensor, gradient: Tensor, rate: Tensor) -> Tensor:
    """In this order nothing overflows before the result does, and an infinity never makes NaN."""
    return square * (1 - rate) + gradient * rate * gradient


@composite(elementwise=True, replaces=PARAMETER_AND_STATE)
def _adam_update(
    parameter: Tensor,
    gradient: Tensor,
    mean: Tensor,
    square: Tensor,
    mean_rate: Tensor,
    square_rate: Tensor,
    step_size: Tensor,
    eps: Tensor,
    decay: Tensor,
    *,
    decoupled: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    value, gradient = widened(parameter), widened(gradient)
    if decoupled:
        value = value * decay
    else:
        gradient = gradient + value * decay
    mean = mean + (gradient - mean) * mean_rate
    square = running_square(square, gradient, square_rate)
    value = value - mean * step_size / (sqrt(square) + eps)
    return converted(value, parameter.dtype), mean, square


class Adam(Optimizer):
    """Steps along the gradient's running mean, over the root of its running square.

    `weight_decay` times the parameter is added to the gradient.
    """

    _update = _adam_update
    _decoupled = False

    def __init__(
        self,
        parameters: Parameters,
        lr: float | Schedule = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(parameters, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)

    def _check(self, group: Group) -> None:
        if not isinstance(group["betas"], Sequence) or len(group["betas"]) != 2:
            raise ArgumentError(f"{type(self).__name__}: needs two betas, not {group['betas']!r}")
        for beta in group["betas"]:
            self._check_range("each beta", beta, 1)
        for setting in ("eps", "weight_decay"):
            self._check_range(setting, group[setting])

    def _state_names(self, group: Group) -> Sequence[str]:
        return "exp_avg", "exp_avg_sq"

    def _options(self, group: Group) -> dict[str, Any]:
        return {"decoupled": self._decoupled}

    def _scalars(self, group: Group, lr: float, step: int) -> tuple[float, ...]:
        (first, second), decay = group["betas"], group["weight_decay"]
        # The square's bias correction moves into the step size and eps, saving a division.
        root = math.sqrt(1 - second**step)
        step_size = lr * root / (1 - first**step)
        decay = 1 - lr * decay if self._decoupled else decay
        return 1 - first, 1 - second, step_size, group["eps"] * root, decay


class AdamW(Adam):
    """Adam, with the parameter shrunk by `lr * weight_decay` apart from the gradient."""

    _decoupled = True

    def __init__(
        self,
        parameters: Parameters,
        lr: float | Schedule = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(parameters, lr, betas, eps, weight_decay)
