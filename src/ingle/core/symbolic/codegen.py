"""From a trace to a Python function. Its source holds only made-up names and integers."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from ingle.core.signals import reraise_if_signalled
from ingle.core.symbolic.numbers import Comparison, Operation, Symbolic, Trace
from ingle.core.symbolic.polynomials import Terms
from ingle.core.symbolic.structures import items_of, symbols_in

_OPERATORS = {operator.floordiv: "//", operator.mod: "%"}


def compiled(
    trace: Trace, parameters: Sequence[Any], result: Any, explains: bool = False
) -> Callable[..., Any]:
    """A function from arguments like `parameters` to a structure like `result`, or to `None`.

    The parameters are nested tuples that hold each of the trace's inputs. Whatever else is in them
    must be matched. If it `explains`, a failed guard gives its place instead of `None`.
    """
    writer = _Writer(trace, explains)
    names = [f"p{position}" for position in range(len(parameters))]
    for name, pattern in zip(names, parameters, strict=True):
        writer.unpack(name, pattern)
    for step in trace.steps:
        writer.compare(step) if isinstance(step, Comparison) else writer.compute(step)
    for name, number in writer.derived:
        writer.require(f"{name} == {writer.expression(number)}")
    returned = writer.expression(result)
    lines = [
        f"def bind({', '.join(names)}):",
        " try:",
        *(f"  {line}" for line in writer.lines),
        f"  return {returned}",
        " except (ArithmeticError, TypeError, ValueError) as error:",
        "  reraise_if_signalled(error)",
    ]
    exec("\n".join(lines), writer.globals)
    return writer.globals.pop("bind")  # type: ignore[no-any-return]


class _Writer:
    def __init__(self, trace: Trace, explains: bool) -> None:
        self.lines: list[str] = []
        self.globals: dict[str, Any] = {
            "__name__": __name__,
            "new": tuple.__new__,
            "reraise_if_signalled": reraise_if_signalled,
        }
        self.derived: list[tuple[str, Symbolic]] = []
        """The arguments that must equal an expression of the others."""
        self._explains = explains
        computed = {step.variable for step in trace.steps if isinstance(step, Operation)}
        self._unread = {id(x): i for i, x in enumerate(trace.variables) if i not in computed}
        self._names: dict[str, str] = {}
        """The variable that holds each expression's value."""
        self._constants: dict[int, str] = {}
        self._structures: dict[int, tuple[Any, str | None]] = {}

    def unpack(self, name: str, pattern: Any) -> None:
        if type(pattern) is Symbolic:
            if id(pattern) in self._unread:
                self.lines.append(f"v{self._unread.pop(id(pattern))} = {name}")
            else:
                self.derived.append((name, pattern))
        elif next(symbols_in(pattern), None) is None:
            self.require(f"{name} == {self._constant(pattern)}")
        else:
            names = [f"{name}_{position}" for position in range(len(pattern))]
            self.lines.append(f"{', '.join(names)}, = {name}")
            for each, item in zip(names, pattern, strict=True):
                self.unpack(each, item)

    def require(self, condition: str, place: Any = None) -> None:
        failure = self._constant(place) if self._explains else "None"
        self.lines.append(f"if not {condition}: return {failure}")

    def compare(self, step: Comparison) -> None:
        left = self._polynomial(step.terms)
        self.require(f"{left} {step.relation} {self._constant(step.limit)}", step.place)

    def compute(self, step: Operation) -> None:
        name, operands = f"v{step.variable}", [*map(self.expression, step.operands)]
        if step.function in _OPERATORS:
            self.lines.append(f"{name} = {f' {_OPERATORS[step.function]} '.join(operands)}")
        else:
            self.lines.append(f"{name} = {self._constant(step.function)}({', '.join(operands)})")
        if step.check == "type":
            self.require(f"type({name}) is {self._constant(type(step.result))}")
        elif step.check == "value":  # By its text, which tells -0.0 from 0.0, and matches a NaN.
            self.require(f"repr({name}) == {self._constant(repr(step.result))}", step.place)

    def expression(self, value: Any) -> str:
        return self._varying(value) or self._constant(value)

    def _varying(self, value: Any) -> str | None:
        """The name of a value that holds symbolic numbers."""
        if type(value) is Symbolic:
            return self._polynomial(value.terms)
        if value is None or type(value) is int:
            return None
        if id(value) not in self._structures:  # The value is kept, so that its id stays its own.
            self._structures[id(value)] = value, self._structure(value)
        return self._structures[id(value)][1]

    def _structure(self, value: Any) -> str | None:
        items, kind = items_of(value), type(value)
        names = [*map(self._varying, items)]
        if not any(names):
            return None
        listed = "".join(f"{n or self._constant(x)}, " for n, x in zip(names, items, strict=True))
        if kind in (tuple, list):
            return self._named(f"({listed})" if kind is tuple else f"[{listed}]")
        if issubclass(kind, tuple):
            return self._named(f"new({self._constant(kind)}, ({listed}))")
        return self._named(f"{self._constant(kind)}({listed})")

    def _polynomial(self, terms: Terms) -> str:
        products = (
            [*(f"v{number}" for number in monomial), *[self._constant(factor)] * (factor != 1)]
            for monomial, factor in terms
        )
        text = " + ".join(" * ".join(factors) or "1" for factors in products)
        return text if text.isidentifier() else self._named(text)

    def _named(self, text: str) -> str:
        if text not in self._names:
            self._names[text] = f"e{len(self._names)}"
            self.lines.append(f"{self._names[text]} = {text}")
        return self._names[text]

    def _constant(self, value: Any) -> str:
        if value is None or (type(value) is int and value.bit_length() <= 64):
            return repr(value)
        if id(value) not in self._constants:
            self._constants[id(value)] = f"c{len(self._constants)}"
            self.globals[self._constants[id(value)]] = value
        return self._constants[id(value)]
