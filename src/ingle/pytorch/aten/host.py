"""What runs in Python: arithmetic on sizes, checks, control flow, and custom gradients."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import ingle
from ingle.core import host_state
from ingle.core.errors import ArgumentError, RangeError, ShapeError, UnsupportedError
from ingle.pytorch.aten.table import aten, cast, define, forced
from ingle.tensor.tensor import Tensor

Subprogram: TypeAlias = Callable[..., Sequence[Any]]
"""It takes a device, and then its inputs."""

READING = "ingle.reading"
"""The step before an op that reads values. `jit` then runs the model plainly."""
_MOST_BITS = 1024

for _name in (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "neg", "pos", "abs", "rshift"),
    *("eq", "ne", "lt", "le", "gt", "ge", "and_", "or_", "xor", "not_"),
):
    define(f"python.{_name}", getattr(operator, _name))
for _name in ("ceil", "floor", "trunc", "sqrt", "log2"):
    define(f"python.{_name}", getattr(math, _name))

define("python._sym_sqrt python.sym_sqrt", math.sqrt)
define("python.sym_not", operator.not_)
define("python.sym_max python.max", max)
define("python.sym_min python.min", min)
define("python.sym_sum", lambda *terms: sum(terms[0] if len(terms) == 1 else terms))
define("python.sym_int", int)
define("python.sym_float", float)
define("python.round", round)
define("python.sym_ite", lambda condition, a, b: a if condition else b)
define("python.getitem", lambda results, index: forced(results[index]))
define("python.tuple", lambda *items: items)

define(READING, lambda: host_state.unrepeatable("runs a model that reads values on the host"))
define("sym_size.int", lambda x, axis: x.shape[axis])
define("sym_numel", lambda x: x.size)
define("_local_scalar_dense item", lambda x: x.item())
define("ingle.cast prims.convert_element_type", cast)


@aten("python.pow")
def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and base.bit_length() * exponent > _MOST_BITS and abs(base) > 1:
        raise RangeError(f"a size overflows: it is a power with the exponent {exponent}")
    return base**exponent


define("python.lshift", lambda x, bits: x * _power(2, bits))


@aten("ingle.check_sizes")
def _check_sizes(holds: bool, rule: str, names: Sequence[str], *sizes: int) -> None:
    if not holds:
        found = " and ".join(f"{name} is {size}" for name, size in zip(names, sizes, strict=True))
        raise ShapeError(f"the imported model was traced for {rule}, but {found}")


@aten("_assert_scalar")
def _check(holds: bool, message: str) -> None:
    if not holds:
        raise ArgumentError(f"the imported model fails its own check: {message}")


@aten("higher_order.cond")
def _cond(device: Any, test: Any, true: Subprogram, false: Subprogram, operands: Any) -> Any:
    return (true if test else false)(device, *operands)


@aten("higher_order.while_loop")
def _while_loop(device: Any, test: Subprogram, body: Subprogram, state: Any, others: Any) -> Any:
    while test(device, *state, *others)[0]:
        state = body(device, *state, *others)
    return state


@aten("higher_order.scan")
def _scan(device: Any, body: Subprogram, state: Any, xs: Any, others: Any) -> Any:
    count, rows = len(state), []
    for items in zip(*map(ingle.unstack, xs), strict=True):
        results = body(device, *state, *items, *others)
        state = results[:count]
        rows.append(results[count:])
    return *state, *(ingle.stack(column) for column in zip(*rows, strict=True))


define(
    "higher_order.map_impl", lambda device, body, xs, others: _scan(device, body, (), xs, others)
)


@aten("ingle.straight_through")
@ingle.custom_gradient(lambda g: (None, g))
def _straight_through(value: Tensor, history: Tensor) -> Tensor:
    """`value`, whose gradient goes to `history`: what a write under `no_grad` leaves."""
    return value.inner()


def _custom_rule(g: Sequence[Tensor], saved: Sequence[Any], backward: Any) -> Any:
    return None, tuple(backward(*g, *saved)), None, None


@ingle.custom_gradient(_custom_rule)
def _with_rule(outputs: Any, inputs: Any, saved: Any, backward: Any) -> Any:
    return tuple(x.inner() for x in outputs)


@aten("ingle.custom_function")
def _custom_function(
    device: Any, name: str, outputs: Any, inputs: Any, backward: Subprogram | None, saved: Any
) -> Any:
    """The outputs of an `autograd.Function`, with the gradient that its `backward` gives."""

    def rule(*arguments: Any) -> Sequence[Any]:
        if backward is None:
            raise UnsupportedError(f"backward: PyTorch couldn't trace {name}.backward")
        return backward(device, *arguments)

    return _with_rule(tuple(x.detach() for x in outputs), inputs, saved, rule)
