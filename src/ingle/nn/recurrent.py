"""LSTM and GRU layers, and their single steps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from ingle.core.dtypes import DTypeLike
from ingle.core.errors import ShapeError
from ingle.core.shapes import Shape
from ingle.device.device import DeviceLike
from ingle.functions.creation import zeros
from ingle.functions.elementwise.transcendental import tanh
from ingle.functions.neural.activations import sigmoid
from ingle.functions.neural.dropout import dropout
from ingle.functions.shape.manipulation import concat, split, stack, unstack
from ingle.nn import init
from ingle.nn.checks import check_features, check_probability, check_sizes
from ingle.nn.layers import project
from ingle.nn.module import Module
from ingle.tensor.tensor import Tensor

State = Sequence[Tensor]


def _lstm_step(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    take, keep, new, show = split(from_input + from_hidden, 4, axis=-1)
    cell = sigmoid(keep) * state[1] + sigmoid(take) * tanh(new)
    return sigmoid(show) * tanh(cell), cell


def _gru_step(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    inputs, hiddens = split(from_input, 3, axis=-1), split(from_hidden, 3, axis=-1)
    reset, keep = sigmoid(inputs[0] + hiddens[0]), sigmoid(inputs[1] + hiddens[1])
    new = tanh(inputs[2] + reset * hiddens[2])
    return (new + keep * (state[0] - new),)


class _Recurrent(Module):
    """Weights are named by a suffix for each layer and direction. An LSTM's state is a pair."""

    _is_lstm: ClassVar[bool]

    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        check_sizes(self, input_size=input_size, hidden_size=hidden_size)
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias

    def _add_weights(
        self, suffix: str, inputs: int, dtype: DTypeLike | None, device: DeviceLike | None
    ) -> None:
        hidden = self.hidden_size
        gates = (4 if self._is_lstm else 3) * hidden
        shapes: dict[str, Shape] = {"weight_ih": (gates, inputs), "weight_hh": (gates, hidden)}
        shapes |= {"bias_ih": (gates,), "bias_hh": (gates,)} if self.bias else {}
        for name, shape in shapes.items():
            setattr(self, name + suffix, init.layer_weight(shape, hidden, dtype, device))

    def _project(self, x: Tensor, name: str) -> Tensor:
        return project(x, getattr(self, f"weight_{name}"), getattr(self, f"bias_{name}", None))

    def _step(self, from_input: Tensor, state: State, suffix: str) -> State:
        step = _lstm_step if self._is_lstm else _gru_step
        return step(from_input, self._project(state[0], f"hh{suffix}"), state)

    def _initial(self, given: Tensor | State | None, shape: Shape, x: Tensor) -> State:
        count = 1 + self._is_lstm
        if given is None:
            return [zeros(shape, dtype=x.dtype, device=x.device)] * count
        state = [given] if isinstance(given, Tensor) else list(given)
        if (shapes := [getattr(each, "shape", None) for each in state]) != [shape] * count:
            raise ShapeError(
                f"{type(self).__name__}: the state's shapes must be {[shape] * count}, not {shapes}"
            )
        return state

    def _as_result(self, state: State) -> Any:
        return tuple(state) if self._is_lstm else state[0]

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
        return self._as_result(self._step(self._project(x, "ih"), state, ""))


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
        order = -1 if suffix.endswith("_reverse") else 1
        outputs = []
        for from_input in unstack(self._project(x, f"ih{suffix}"))[::order]:
            state = self._step(from_input, state, suffix)
            outputs.append(state[0])
        return stack(outputs[::order]), state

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

    _is_lstm = True


class GRU(_Layers):
    """Gated recurrent units over a sequence."""

    _is_lstm = False


class LSTMCell(_Cell):
    """One step of an `LSTM`."""

    _is_lstm = True


class GRUCell(_Cell):
    """One step of a `GRU`."""

    _is_lstm = False
