"""Recurrent layers. They stay whole so that the length of a sequence can vary."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import ingle
from ingle.nn.recurrent import State, sweep, take_step
from ingle.pytorch.aten.table import Results, define
from ingle.tensor.tensor import Tensor

_STEPS: dict[str, Callable[[Tensor, Tensor, State], State]] = {
    "lstm": functools.partial(take_step, "lstm"),
    "gru": functools.partial(take_step, "gru"),
    "rnn_tanh": lambda x, hidden, _state: (ingle.tanh(x + hidden),),
    "rnn_relu": lambda x, hidden, _state: (ingle.relu(x + hidden),),
}


def _direction(
    cell: str, x: Tensor, state: State, weights: Sequence[Tensor], has_biases: bool, reverse: bool
) -> tuple[Tensor, State]:
    """The weights are two matrices, then perhaps their biases, then perhaps a projection."""
    biases = weights[2:4] if has_biases else (None, None)
    projections = weights[4 if has_biases else 2 :]
    from_inputs = ingle.linear(x, weights[0], biases[0])
    if cell in ("lstm", "gru") and not projections:
        return sweep(cell, from_inputs, state, weights[1], biases[1], reverse)
    step, inputs, outputs = _STEPS[cell], ingle.unstack(from_inputs), []
    for from_input in inputs[::-1] if reverse else inputs:
        hidden, *rest = step(from_input, ingle.linear(state[0], weights[1], biases[1]), state)
        state = ingle.linear(hidden, projections[0]) if projections else hidden, *rest
        outputs.append(state[0])
    return ingle.stack(outputs[::-1] if reverse else outputs), state


def _layers(cell: str) -> Callable[..., Results]:
    def run(x: Tensor, initial: Any, weights: Sequence[Tensor], *settings: Any) -> Results:
        has_biases, layers, p, training, is_bidirectional, is_batch_first = settings
        initial = (initial,) if isinstance(initial, Tensor) else initial
        directions, finals = 1 + is_bidirectional, []
        count = len(weights) // (layers * directions)
        x = x.swapaxes(0, 1) if is_batch_first else x
        for layer in range(layers):
            x, outputs = ingle.dropout(x, p, training=training) if layer else x, []
            for at in range(layer * directions, (layer + 1) * directions):
                state, own = [each[at] for each in initial], weights[at * count : (at + 1) * count]
                output, final = _direction(cell, x, state, own, has_biases, at % directions == 1)
                outputs.append(output)
                finals.append(final)
            x = ingle.concat(outputs, axis=-1)
        states = map(ingle.stack, zip(*finals, strict=True))
        return x.swapaxes(0, 1) if is_batch_first else x, *states

    return run


for _cell in _STEPS:
    define(f"{_cell}.input", _layers(_cell))
