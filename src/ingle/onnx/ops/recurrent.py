"""RNN, GRU and LSTM. The inputs of all steps are projected in one product."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import ingle
from ingle.core.errors import ArgumentError
from ingle.functions.arguments import as_choice
from ingle.onnx.context import Context
from ingle.onnx.table import op
from ingle.tensor.tensor import Tensor

Activation = Callable[[Tensor], Tensor]
State = Sequence[Tensor]

_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "relu": (ingle.relu, ()),
    "tanh": (ingle.tanh, ()),
    "sigmoid": (ingle.sigmoid, ()),
    "softsign": (ingle.softsign, ()),
    "softplus": (ingle.softplus, ()),
    "elu": (ingle.elu, (1.0,)),
    "leakyrelu": (ingle.leaky_relu, (0.01,)),
    "thresholdedrelu": (lambda x, alpha: ingle.where(x > alpha, x, 0), (1.0,)),
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "scaledtanh": (lambda x, alpha, beta: ingle.tanh(x * beta) * alpha, (1.0, 1.0)),
    "hardsigmoid": (lambda x, alpha, beta: (x * alpha + beta).clip(0, 1), (0.2, 0.5)),
}
"""Each with the defaults of the alpha and beta that it takes."""


class _Direction(NamedTuple):
    """What a cell needs to take a step."""

    index: int  # type: ignore[assignment]
    activations: Sequence[Activation]
    recurrence: Tensor
    bias: Tensor | None
    clip: float | None

    def activate(self, which: int, x: Tensor) -> Tensor:
        return self.activations[which](x if self.clip is None else x.clip(-self.clip, self.clip))

    def project(self, hidden: Tensor, rows: slice = slice(None)) -> Tensor:
        bias = None if self.bias is None else self.bias[rows]
        return ingle.linear(hidden, self.recurrence[rows], bias)


Cell = Callable[[_Direction, Tensor, State], State]


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Activation]:
    """The alphas and betas go, in order, to those activations that take them."""
    sources = iter(alphas), iter(betas)

    def bound(name: str) -> Activation:
        known = as_choice("a recurrent layer", "an activation", name.lower(), *_ACTIVATIONS)
        function, defaults = _ACTIVATIONS[known]
        settings = [next(*pair) for pair in zip(sources, defaults, strict=False)]
        return lambda x: function(x, *settings)

    return [bound(name) for name in names]


def _sweep(
    step: Callable[[Tensor, State], State],
    inputs: Tensor,
    state: State,
    lengths: Tensor | None,
    backward: bool,
) -> tuple[Tensor, ...]:
    """The hidden state after each step, then the last state."""
    steps, hiddens = list(enumerate(ingle.unstack(inputs))), []
    for time, from_input in reversed(steps) if backward else steps:
        new = step(from_input, state)
        if lengths is None:
            hiddens.append(new[0])
            state = new
        else:
            is_live = lengths[:, None] > time
            hiddens.append(ingle.where(is_live, new[0], 0))
            state = [ingle.where(is_live, *pair) for pair in zip(new, state, strict=True)]
    if not hiddens:
        return state[0][None][:0], *state
    return ingle.stack(hiddens[::-1] if backward else hiddens), *state


def _layer(
    cell: Cell,
    usual_activations: list[str],
    x: Tensor,
    weights: tuple[Tensor, Tensor, Tensor | None],
    lengths: Tensor | None,
    initial: Sequence[Tensor | None],
    *,
    direction: str = "forward",
    hidden_size: int = 0,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    weight, recurrence, bias = weights
    choices = "forward", "reverse", "bidirectional"
    count = 1 + (as_choice("a recurrent layer", "the direction", direction, *choices) == choices[2])
    each, names = len(usual_activations), activations or usual_activations * count
    if len(weight) != count or len(names) < count * each:
        raise ArgumentError(f"a {direction} layer needs {count} sets of weights and activations")
    functions = _activations(names, activation_alpha, activation_beta)
    if layout:  # The batch comes first.
        x, initial = x.swapaxes(0, 1), [s if s is None else s.swapaxes(0, 1) for s in initial]
    zeros = ingle.zeros((x.shape[1], recurrence.shape[2]), dtype=x.dtype, device=x.device)

    results = []
    for i in range(count):
        biases = (None, None) if bias is None else ingle.split(bias[i], 2)
        own = _Direction(i, functions[i * each :], recurrence[i], biases[1], clip)
        state = [zeros if given is None else given[i] for given in initial]
        inputs, backward = ingle.linear(x, weight[i], biases[0]), i == 1 or direction == "reverse"
        results.append(_sweep(functools.partial(cell, own), inputs, state, lengths, backward))
    sequences, *states = zip(*results, strict=True)
    y = ingle.stack(sequences, axis=1)
    last = (ingle.stack(each, axis=1 if layout else 0) for each in states)
    return ingle.moveaxis(y, 2, 0) if layout else y, *last


@op("RNN")
def rnn(
    on: Context,
    x: Tensor,
    weight: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    **attrs: Any,
) -> tuple[Tensor, ...]:
    def cell(own: _Direction, from_input: Tensor, state: State) -> State:
        return [own.activate(0, from_input + own.project(state[0]))]

    return _layer(cell, ["tanh"], x, (weight, recurrence, bias), lengths, [hidden], **attrs)


@op("GRU")
def gru(
    on: Context,
    x: Tensor,
    weight: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    linear_before_reset: int,
    **attrs: Any,
) -> tuple[Tensor, ...]:
    gates, rest = slice(2 * recurrence.shape[2]), slice(2 * recurrence.shape[2], None)

    def cell(own: _Direction, from_input: Tensor, state: State) -> State:
        (old,) = state
        from_hidden = own.project(old, slice(None) if linear_before_reset else gates)
        opened = own.activate(0, from_input[:, gates] + from_hidden[:, gates])
        keep, reset = ingle.split(opened, 2, axis=1)
        recalled = (
            reset * from_hidden[:, rest] if linear_before_reset else own.project(reset * old, rest)
        )
        new = own.activate(1, from_input[:, rest] + recalled)
        return [new + keep * (old - new)]

    usual = ["sigmoid", "tanh"]
    return _layer(cell, usual, x, (weight, recurrence, bias), lengths, [hidden], **attrs)


@op("LSTM")
def lstm(
    on: Context,
    x: Tensor,
    weight: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    memory: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int = 0,
    **attrs: Any,
) -> tuple[Tensor, ...]:
    def cell(own: _Direction, from_input: Tensor, state: State) -> State:
        sums = ingle.split(from_input + own.project(state[0]), 4, axis=1)

        def gate(which: int, seen: Tensor) -> Tensor:
            if peepholes is None:
                return own.activate(0, sums[which])
            return own.activate(0, sums[which] + ingle.split(peepholes[own.index], 3)[which] * seen)

        take = gate(0, state[1])
        keep = 1 - take if input_forget else gate(2, state[1])
        kept = keep * state[1] + take * own.activate(1, sums[3])
        return gate(1, kept) * own.activations[2](kept), kept

    usual = ["sigmoid", "tanh", "tanh"]
    return _layer(cell, usual, x, (weight, recurrence, bias), lengths, [hidden, memory], **attrs)
