"""Activation functions, as modules."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, Literal

from ingle.core.dtypes import DTypeLike
from ingle.device.device import DeviceLike
from ingle.functions.elementwise import transcendental
from ingle.functions.neural import activations
from ingle.nn.checks import check_sizes
from ingle.nn.init import new_weight
from ingle.nn.module import Module
from ingle.nn.parameters import like_input
from ingle.tensor.tensor import Tensor


class FunctionLayer(Module):
    """Calls a function, with its settings as keywords. They are attributes, and may be changed."""

    _function: ClassVar[Callable[..., Any]]
    _settings: tuple[str, ...] = ()

    def _keep(self, **settings: Any) -> None:
        vars(self).update(settings, _settings=tuple(settings))

    def forward(self, x: Tensor) -> Any:
        settings = {}
        for name in self._settings:  # A line of its own, so that `jit` sees which are read.
            settings[name] = getattr(self, name)
        return type(self)._function(x, **settings)

    def extra_repr(self) -> str:
        shown = {name: getattr(self, name) for name in self._settings}
        return ", ".join(f"{k}={v!r}" for k, v in shown.items() if v is not None and v is not False)


class ReLU(FunctionLayer):
    """`ingle.relu`."""

    _function = activations.relu


class GELU(FunctionLayer):
    """`ingle.gelu`."""

    _function = activations.gelu

    def __init__(self, approximate: Literal["none", "tanh"] = "none") -> None:
        self._keep(approximate=approximate)


class SiLU(FunctionLayer):
    """`ingle.silu`."""

    _function = activations.silu


class Sigmoid(FunctionLayer):
    """`ingle.sigmoid`."""

    _function = activations.sigmoid


class Tanh(FunctionLayer):
    """`ingle.tanh`."""

    _function = transcendental.tanh


class Softmax(FunctionLayer):
    """`ingle.softmax`."""

    _function = activations.softmax

    def __init__(self, axis: int = -1) -> None:
        self._keep(axis=axis)


class LogSoftmax(FunctionLayer):
    """`ingle.log_softmax`."""

    _function = activations.log_softmax

    def __init__(self, axis: int = -1) -> None:
        self._keep(axis=axis)


class LeakyReLU(FunctionLayer):
    """`ingle.leaky_relu`."""

    _function = activations.leaky_relu

    def __init__(self, negative_slope: float = 0.01) -> None:
        self._keep(negative_slope=negative_slope)


class ReLU6(FunctionLayer):
    """`ingle.relu6`."""

    _function = activations.relu6


class ELU(FunctionLayer):
    """`ingle.elu`."""

    _function = activations.elu

    def __init__(self, alpha: float = 1.0) -> None:
        self._keep(alpha=alpha)


class SELU(FunctionLayer):
    """`ingle.selu`."""

    _function = activations.selu


class Hardsigmoid(FunctionLayer):
    """`ingle.hardsigmoid`."""

    _function = activations.hardsigmoid


class Hardswish(FunctionLayer):
    """`ingle.hardswish`."""

    _function = activations.hardswish


class Mish(FunctionLayer):
    """`ingle.mish`."""

    _function = activations.mish


class Softplus(FunctionLayer):
    """`ingle.softplus`."""

    _function = activations.softplus

    def __init__(self, beta: float = 1.0) -> None:
        self._keep(beta=beta)


class GLU(FunctionLayer):
    """`ingle.glu`."""

    _function = activations.glu

    def __init__(self, axis: int = -1) -> None:
        self._keep(axis=axis)


class PReLU(Module):
    """`ingle.prelu`, with one learned slope, or one for each channel."""

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        *,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        check_sizes(self, num_parameters=num_parameters)
        self.weight = new_weight((num_parameters,), dtype, device, init)

    def forward(self, x: Tensor) -> Tensor:
        return activations.prelu(x, like_input(self.weight, x))
