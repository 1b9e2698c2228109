"""Activation functions, as modules."""

from __future__ import annotations

from typing import Literal

from ingle.functions import activations
from ingle.functions.transcendental import tanh
from ingle.nn.module import Module
from ingle.tensor.tensor import Tensor


class ReLU(Module):
    """`ingle.relu`."""

    def forward(self, x: Tensor) -> Tensor:
        return activations.relu(x)


class GELU(Module):
    """`ingle.gelu`."""

    def __init__(self, approximate: Literal["none", "tanh"] = "none") -> None:
        self.approximate = approximate

    def forward(self, x: Tensor) -> Tensor:
        return activations.gelu(x, approximate=self.approximate)


class SiLU(Module):
    """`ingle.silu`."""

    def forward(self, x: Tensor) -> Tensor:
        return activations.silu(x)


class Sigmoid(Module):
    """`ingle.sigmoid`."""

    def forward(self, x: Tensor) -> Tensor:
        return activations.sigmoid(x)


class Tanh(Module):
    """`ingle.tanh`."""

    def forward(self, x: Tensor) -> Tensor:
        return tanh(x)


class Softmax(Module):
    """`ingle.softmax`."""

    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def forward(self, x: Tensor) -> Tensor:
        return activations.softmax(x, self.axis)


class LogSoftmax(Module):
    """`ingle.log_softmax`."""

    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def forward(self, x: Tensor) -> Tensor:
        return activations.log_softmax(x, self.axis)
