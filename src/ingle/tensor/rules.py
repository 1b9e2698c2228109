"""Each op's gradient rules.

A rule is a function of tensors, and asks for what it needs by the names of its parameters:

- `g`, the gradient of the result (a tuple, if there are several results);
- `g_first`, that of the first result alone, where the others only serve the backward pass;
- `wanted`, a bool for each operand: whether its gradient will be used;
- the op's operands and attributes, by their own names, or all operands as `operands`;
- `out`, the result, and `call`, the op record with every shape.

The tape keeps only the values that a rule names. Autodiff undoes broadcasting and promotion.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from ingle.core.shapes import Shape
from ingle.core.upcalls import Upcalls
from ingle.ir.op import Op


class Rule(NamedTuple):
    function: Callable[..., Any]
    parameters: tuple[str, ...]
    operand: int | None
    """Whose gradient it gives. `None` means a sequence with one for each operand."""


class PartialGradient(NamedTuple):
    """What a rule gives for an operand of which only a part was read, such as a row."""

    dense: Callable[[], Any]
    """Gives it as a tensor, with zeros elsewhere."""
    add_to: Callable[[Any], tuple[Op, tuple[Any, ...], dict[str, Any]]]
    """From a gradient of the whole, the op that adds it there, its operands and attributes."""
    as_slice: tuple[Any, Shape, Shape] | None = None
    """Its values, starts and steps, if the part is a slice."""


GRADIENTS: dict[Op, tuple[Rule, ...]] = {}
DECOMPOSITIONS: dict[Op, Callable[..., Any]] = {}
INTEGER_BESIDE_FLOAT: dict[Op, Callable[..., Any]] = {}
"""Replaces an op that has an integer and a float operand, where promotion would round the first."""


def _rule(function: Callable[..., Any], operand: int | None) -> Rule:
    code = function.__code__  # `inspect.signature` would take most of a module's import time.
    return Rule(function, code.co_varnames[: code.co_argcount], operand)


def rules_of(op: Op) -> tuple[Rule, ...] | None:
    Upcalls.primitive_rules  # noqa: B018  An operator may run before their modules are imported.
    return GRADIENTS.get(op)


def mixed_rule_of(op: Op) -> Callable[..., Any] | None:
    Upcalls.primitive_rules  # noqa: B018
    return INTEGER_BESIDE_FLOAT.get(op)


def gradient(op: Op, *functions: Callable[..., Any] | None) -> None:
    """Give an op one rule for each operand; `None` where nothing flows back."""
    GRADIENTS[op] = tuple(_rule(f, operand) for operand, f in enumerate(functions) if f)


def joint_gradient(op: Op, function: Callable[..., Any]) -> None:
    """Give an op one rule for all operands, when they share work or vary in number."""
    GRADIENTS[op] = (_rule(function, None),)
