"""An LSTM or a GRU over a whole sequence, as one op, with its backward pass as another.

A step's `from_input` and `from_hidden` are the two projections, cut into gates. The carry is an
LSTM's cell, and a GRU's hidden state. The formulas serve tensors and kernels' registers alike.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from ingle.core.errors import ShapeError
from ingle.core.shapes import Shape
from ingle.functions.arguments import as_choice
from ingle.functions.elementwise.transcendental import tanh
from ingle.functions.linalg.products import _linear, _linear_weight_gradient
from ingle.functions.neural.activations import sigmoid
from ingle.functions.precision import widened
from ingle.functions.shape.manipulation import concat, moveaxis, split, stack, unstack
from ingle.ir import ops
from ingle.ir.checks import FLOAT, check_kind
from ingle.ir.op import Spec, common_inexact
from ingle.tensor.batching import Batch, batching
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply, apply_many
from ingle.tensor.indexing import converted
from ingle.tensor.rules import joint_gradient
from ingle.tensor.tensor import Tensor

Values: TypeAlias = Sequence[Any]
SAVED = 5
"""How many values a step keeps for the backward pass."""


class Activations(NamedTuple):
    sigmoid: Callable[[Any], Any]
    tanh: Callable[[Any], Any]


def _lstm(f: Activations, from_input: Values, from_hidden: Values, carry: Any) -> Values:
    take, keep, new, show = (a + b for a, b in zip(from_input, from_hidden, strict=True))
    take, keep, new, show = f.sigmoid(take), f.sigmoid(keep), f.tanh(new), f.sigmoid(show)
    cell = keep * carry + take * new
    return show * f.tanh(cell), cell, (take, keep, new, show, carry)


def _lstm_backward(f: Activations, saved: Values, g_hidden: Any, g_carry: Any) -> Values:
    take, keep, new, show, carry = saved
    shown = f.tanh(keep * carry + take * new)
    g_cell = g_carry + g_hidden * show * (1 - shown * shown)
    gates = (
        g_cell * new * (take * (1 - take)),
        g_cell * carry * (keep * (1 - keep)),
        g_cell * take * (1 - new * new),
        g_hidden * shown * (show * (1 - show)),
    )
    return gates, gates, g_cell * keep


def _gru(f: Activations, from_input: Values, from_hidden: Values, carry: Any) -> Values:
    reset, keep = (f.sigmoid(from_input[i] + from_hidden[i]) for i in range(2))
    new = f.tanh(from_input[2] + reset * from_hidden[2])
    hidden = new + keep * (carry - new)
    return hidden, hidden, (reset, keep, new, from_hidden[2], carry)


def _gru_backward(f: Activations, saved: Values, g_hidden: Any, g_carry: Any) -> Values:
    (reset, keep, new, recalled, carry), g = saved, g_hidden + g_carry
    g_new = g * (1 - keep) * (1 - new * new)
    shared = g_new * recalled * (reset * (1 - reset)), g * (carry - new) * (keep * (1 - keep))
    return (*shared, g_new), (*shared, g_new * reset), g * keep


class Cell(NamedTuple):
    gates: int
    forward: Callable[[Activations, Values, Values, Any], Values]
    """The next hidden state, the next carry, and what to save."""
    backward: Callable[[Activations, Values, Any, Any], Values]
    """The gradients of `from_input`, `from_hidden` and the carry."""
    projections: int
    """How many different gradients the first two are."""


CELLS = {"lstm": Cell(4, _lstm, _lstm_backward, 1), "gru": Cell(3, _gru, _gru_backward, 2)}
ON_TENSORS = Activations(sigmoid, tanh)


def _cell(name: str) -> Cell:
    return CELLS[as_choice("recurrence", "the cell", name, *CELLS)]


def _sequence(x: Spec) -> Shape:
    check_kind("recurrence", x.dtype, FLOAT)
    if x.ndim != 3 or x.shape[0] < 1:
        raise ShapeError(f"recurrence: needs 3 axes and a step, not shape {x.shape}")
    return x.shape


def _check(operands: Sequence[Spec], shapes: Sequence[Shape]) -> None:
    if list(operands) != [Spec(shape, operands[0].dtype) for shape in shapes]:
        given = [each.shape for each in operands]
        raise ShapeError(f"recurrence: needs one dtype and shapes {list(shapes)}, not {given}")


def _results(
    from_inputs: Spec,
    weight: Spec,
    bias: Spec,
    hidden: Spec,
    carry: Spec,
    *,
    cell: str,
    reverse: bool,
    saves: bool,
) -> tuple[Spec, ...]:
    gates = _cell(cell).gates
    (steps, batch, _), size = _sequence(from_inputs), (0, *weight.shape)[-1]
    shapes = (
        (steps, batch, gates * size),
        (gates * size, size),
        (gates * size,),
        *[(batch, size)] * 2,
    )
    _check((from_inputs, weight, bias, hidden, carry), shapes)
    results = Spec((steps, batch, size), carry.dtype), carry
    return *results, *[Spec((steps, batch, SAVED * size), carry.dtype)] * bool(saves)


def _gradients(
    g: Spec, g_carry: Spec, saved: Spec, weight: Spec, *, cell: str, reverse: bool
) -> tuple[Spec, ...]:
    own, (steps, batch, size) = _cell(cell), _sequence(g)
    shapes = g.shape, (batch, size), (steps, batch, SAVED * size), (own.gates * size, size)
    _check((g, g_carry, saved, weight), shapes)
    return g_carry, g_carry, *[Spec((steps, batch, own.gates * size), g.dtype)] * own.projections


def _recurrence(
    from_inputs: Tensor,
    weight: Tensor,
    bias: Tensor,
    hidden: Tensor,
    carry: Tensor,
    *,
    cell: str,
    reverse: bool,
    saves: bool,
) -> tuple[Tensor, ...]:
    """The hidden state after each step, the last carry and, if it `saves`, each step's values.

    `from_inputs` is `(steps, batch, gates * size)`. `weight` and `bias` project the hidden state.
    """
    (gates, forward, *_), order, dtype = CELLS[cell], -1 if reverse else 1, hidden.dtype
    hiddens, saved = [], []
    for from_input in unstack(from_inputs)[::order]:
        projections = from_input, apply(_linear, hidden, weight, bias)
        inputs, recalled = (split(widened(each), gates, axis=-1) for each in projections)
        hidden, carry, kept = forward(ON_TENSORS, inputs, recalled, widened(carry))
        hidden, carry = converted(hidden, dtype), converted(carry, dtype)
        hiddens.append(hidden)
        saved += [converted(concat(kept, axis=-1), dtype)] if saves else []
    return stack(hiddens[::order]), carry, *([stack(saved[::order])] if saves else [])


recurrence = composite(rule=_results, promotion=common_inexact)(_recurrence)


@composite(rule=_gradients, promotion=common_inexact)
def recurrence_backward(
    g: Tensor, g_carry: Tensor, saved: Tensor, weight: Tensor, *, cell: str, reverse: bool
) -> tuple[Tensor, ...]:
    """The gradients of the first hidden state and carry, then those of the projections."""
    own, order, dtype = CELLS[cell], 1 if reverse else -1, g.dtype
    recalled: Tensor | None = None
    columns: list[list[Tensor]] = [[] for _ in range(own.projections)]
    for g_step, kept in zip(unstack(g)[::order], unstack(saved)[::order], strict=True):
        g_hidden = widened(g_step) if recalled is None else widened(g_step) + recalled
        values = split(widened(kept), SAVED, axis=-1)
        *projections, g_carry = own.backward(ON_TENSORS, values, g_hidden, widened(g_carry))
        for column, gates in zip(columns, projections, strict=False):
            column.append(converted(concat(gates, axis=-1), dtype))
        recalled, g_carry = apply(ops.matmul, columns[-1][-1], weight), converted(g_carry, dtype)
    assert recalled is not None
    return recalled, g_carry, *(stack(column[::order]) for column in columns)


def _gradient(
    g: Sequence[Tensor],
    operands: Sequence[Tensor],
    out: Sequence[Tensor],
    cell: str,
    reverse: bool,
    saves: bool,
) -> list[Tensor]:
    # The saved values have no gradient, so a second derivative takes them from ordinary ops.
    if not saves or any(each.requires_grad for each in operands):
        out = _recurrence(*operands, cell=cell, reverse=reverse, saves=True)
    weight, first, hiddens = operands[1], operands[3][None], out[0]
    found = apply_many(recurrence_backward, *g[:2], out[2], weight, cell=cell, reverse=reverse)
    before = concat([hiddens[1:], first] if reverse else [first, hiddens[:-1]])
    g_weight = apply(_linear_weight_gradient, found[-1], before)
    return [found[2], g_weight, found[-1].sum((0, 1)), found[0], found[1]]


joint_gradient(recurrence, _gradient)


def _batched(batch: Batch, weights: Sequence[int]) -> Sequence[Tensor] | None:
    """Examples that share the weights are more sequences."""
    if any(batch.mapped[position] for position in weights):
        return None

    def operand(position: int) -> Tensor:
        if position in weights:
            return batch.operands[position]
        *steps, sequences, size = batch.call.inputs[position].shape
        return moveaxis(batch.whole(position), 0, -3).reshape(*steps, batch.size * sequences, size)

    found = zip(
        batch.apply(*map(operand, range(len(batch.operands)))), batch.call.outputs, strict=True
    )
    return [
        moveaxis(x.reshape(*spec.shape[:-2], batch.size, *spec.shape[-2:]), -3, 0)
        for x, spec in found
    ]


batching(lambda batch: _batched(batch, (1, 2)), recurrence)
batching(lambda batch: _batched(batch, (3,)), recurrence_backward)
