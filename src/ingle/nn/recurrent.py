"""LSTM and GRU layers, and their single steps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from ingle.core.dtypes import DTypeLike
from ingle.core.errors import ShapeError
from ingle.core.modes import ACTIVE, current_modes
from ingle.core.shapes import Shape
from ingle.device.device import DeviceLike
from ingle.functions.autocasting import to_half
from ingle.functions.creation import zeros
from ingle.functions.neural.dropout import dropout
from ingle.functions.neural.recurrence import CELLS, ON_TENSORS, recurrence
from ingle.functions.shape.manipulation import concat, split, stack, unstack
from ingle.nn import init
from ingle.nn.checks import check_features, check_probability, check_sizes
from ingle.nn.layers import project
from ingle.nn.module import Module
from ingle.nn.parameters import like_input
from ingle.tensor.dispatch import apply_many
from ingle.tensor.tensor import Tensor

State = Sequence[Tensor]


def take_step(cell: str, from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    own = CELLS[cell]
    inputs, recalled = (split(each, own.gates, axis=-1) for each in (from_input, from_hidden))
    return tuple(own.forward(ON_TENSORS, inputs, recalled, state[-1])[: len(state)])


def sweep(
    cell: str, from_inputs: Tensor, state: State, weight: Tensor, bias: Tensor | None, reverse: bool
) -> tuple[Tensor, State]:
    """The hidden state after each step of an "lstm" or a "gru", and the last state."""
    # Only a compiled device has a routine for the op. Others would have to trace each length.
    if "cube" in from_inputs.device._backend.families and from_inputs.size:
        return _sweep_at_once(cell, from_inputs, state, weight, bias, reverse)
    order, outputs = -1 if reverse else 1, []
    for from_input in unstack(from_inputs)[::order]:
        state = take_step(cell, from_input, project(state[0], weight, bias), state)
        outputs.append(state[0])
    return stack(outputs[::order]), state


def _sweep_at_once(
    cell: str, x: Tensor, state: State, weight: Tensor, bias: Tensor | None, reverse: bool
) -> tuple[Tensor, State]:
    if x.ndim == 2:
        batch = [each[None] for each in state]
        outputs, state = _sweep_at_once(cell, x[:, None], batch, weight, bias, reverse)
        return outputs[:, 0], [each[0] for each in state]
    bias = zeros(weight.shape[0], dtype=x.dtype, device=x.device) if bias is None else bias
    operands = [x, like_input(weight, x), like_input(bias, x), state[0], state[-1]]
    operands = to_half(*operands) if ACTIVE else operands
    saves = any(each.requires_grad for each in operands) and current_modes().tracks
    outputs, carry, *_ = apply_many(recurrence, *operands, cell=cell, reverse=reverse, saves=saves)
    return outputs, [outputs[0 if reverse else -1], carry] if cell == "lstm" else [carry]


class _Recurrent(Module):
    """Weights are named by a suffix for each layer and direction. An LSTM's state is a pair."""

    _cell: ClassVar[str]

    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        check_sizes(self, input_size=input_size, hidden_size=hidden_size)
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias

    def _add_weights(
        self, suffix: str, inputs: int, dtype: DTypeLike | None, device: DeviceLike | None
    ) -> None:
        hidden = self.hidden_size
        gates = CELLS[self._cell].gates * hidden
        shapes: dict[str, Shape] = {"weight_ih": (gates, inputs), "weight_hh": (gates, hidden)}
        shapes |= {"bias_ih": (gates,), "bias_hh": (gates,)} if self.bias else {}
        for name, shape in shapes.items():
            setattr(self, name + suffix, init.layer_weight(shape, hidden, dtype, device))

    def _project(self, x: Tensor, name: str) -> Tensor:
        return project(x, getattr(self, f"weight_{name}"), getattr(self, f"bias_{name}", None))

    def _initial(self, given: Tensor | State | None, shape: Shape, x: Tensor) -> State:
        count = 2 if self._cell == "lstm" else 1
        if given is None:
            return [zeros(shape, dtype=x.dtype, device=x.device)] * count
        state = [given] if isinstance(given, Tensor) else list(given)
        if (shapes := [getattr(each, "shape", None) for each in state]) != [shape] * count:
            raise ShapeError(
                f"{type(self).__name__}: the state's shapes must be {[shape] * count}, not {shapes}"
            )
        return state

    def _as_result(self, state: State) -> Any:
        return tuple(state) if self._cell == "lstm" else state[0]

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}"


class _Cell(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        *,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self._add_weights("", input_size, dtype, device)

    def forward(self, x: Tensor, hx: Tensor | State | None = None) -> Any:
        """The next state. The first defaults to zeros."""
        check_features(self, x, self.input_size)
        state = self._initial(hx, (*x.shape[:-1], self.hidden_size), x)
        projections = self._project(x, "ih"), self._project(state[0], "hh")
        return self._as_result(take_step(self._cell, *projections, state))


class _Layers(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        check_sizes(self, num_layers=num_layers)
        check_probability(self, dropout)
        self.num_layers, self.batch_first, self.dropout = num_layers, batch_first, dropout
        self.bidirectional = bidirectional
        self._directions = ("", "_reverse") if bidirectional else ("",)
        for layer in range(num_layers):
            inputs = hidden_size * len(self._directions) if layer else input_size
            for direction in self._directions:
                self._add_weights(f"_l{layer}{direction}", inputs, dtype, device)

    def _run_direction(self, x: Tensor, state: State, suffix: str) -> tuple[Tensor, State]:
        weight, bias = getattr(self, f"weight_hh{suffix}"), getattr(self, f"bias_hh{suffix}", None)
        from_inputs = self._project(x, f"ih{suffix}")
        return sweep(self._cell, from_inputs, state, weight, bias, suffix.endswith("_reverse"))

    def forward(self, x: Tensor, hx: Tensor | State | None = None) -> tuple[Tensor, Any]:
        """The last layer's output at every step, and the final state.

        `x` is `(length, batch, input_size)` unless `batch_first`, and may lack the batch axis. A
        state's tensors are `(layers * directions, batch, hidden_size)`.
        """
        check_features(self, x, self.input_size)
        swaps = self.batch_first and x.ndim == 3
        if x.ndim not in (2, 3) or x.shape[swaps] == 0:
            raise ShapeError(f"{type(self).__name__}: needs 2 or 3 axes and a step, not {x.shape}")
        x = x.swapaxes(0, 1) if swaps else x
        runs = self.num_layers * len(self._directions)
        initial = self._initial(hx, (runs, *x.shape[1:-1], self.hidden_size), x)
        finals: list[State] = []
        for layer in range(self.num_layers):
            x = dropout(x, self.dropout, training=self.training and layer > 0)
            outputs = []
            for direction in self._directions:
                start = [each[len(finals)] for each in initial]
                output, final = self._run_direction(x, start, f"_l{layer}{direction}")
                outputs.append(output)
                finals.append(final)
            x = concat(outputs, axis=-1) if self.bidirectional else outputs[0]
        state = [stack(each) for each in zip(*finals, strict=True)]
        return x.swapaxes(0, 1) if swaps else x, self._as_result(state)


class LSTM(_Layers):
    """Long short-term memory over a sequence. Its state is the pair `(hidden, cell)`."""

    _cell = "lstm"


class GRU(_Layers):
    """Gated recurrent units over a sequence."""

    _cell = "gru"


class LSTMCell(_Cell):
    """One step of an `LSTM`."""

    _cell = "lstm"


class GRUCell(_Cell):
    """One step of a `GRU`."""

    _cell = "gru"
