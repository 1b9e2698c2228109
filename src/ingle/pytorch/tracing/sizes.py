"""Symbolic sizes, as steps that compute them from the inputs' shapes."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import sympy
import torch

from ingle.pytorch.tracing.builder import Builder, Slot

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

_OPERATORS = {
    "Add": "add",
    "Mul": "mul",
    "Max": "max",
    "Min": "min",
    "And": "and_",
    "Or": "or_",
    "Not": "not_",
    "Abs": "abs",
    "Equality": "eq",
    "Unequality": "ne",
    "LessThan": "le",
    "GreaterThan": "ge",
    "StrictLessThan": "lt",
    "StrictGreaterThan": "gt",
    "Identity": "pos",
    "ToFloat": "sym_float",
    "OpaqueUnaryFn_sqrt": "sqrt",
    "OpaqueUnaryFn_log2": "log2",
    "RoundToInt": "round",
    **dict.fromkeys(("FloorDiv", "CleanDiv"), "floordiv"),
    **dict.fromkeys(("Mod", "PythonMod"), "mod"),
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), "pow"),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), "truediv"),
    **dict.fromkeys(("TruncToInt", "TruncToFloat"), "trunc"),
    **dict.fromkeys(("FloorToInt", "floor"), "floor"),
    **dict.fromkeys(("CeilToInt", "ceiling"), "ceil"),
}


def expression_of(size: Any) -> Any:
    return size.node.expr if isinstance(size, SYMBOLIC) else sympy.sympify(size)


def fixed(size: Any) -> int | None:
    expression = expression_of(size)
    return None if expression.free_symbols else int(expression)


class Sizes:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._known: dict[Any, Slot] = {}
        self._seen: list[tuple[Any, Slot, str]] = []
        self._names: dict[Any, Any] = {}
        """What each symbol is, in terms of the sizes that the user passes."""
        self._named: dict[str, Slot] = {}

    def learn(self, value: Any, slot: Slot, name: str = "") -> None:
        """Note the symbols that a tensor's shape, or a number, gives a value to."""
        if isinstance(value, SYMBOLIC):
            self._learn(expression_of(value), slot, name)
        elif isinstance(value, torch.Tensor):
            for axis, size in enumerate(value.shape):
                is_new = fixed(size) is None and expression_of(size) not in self._known
                if is_new or (name and fixed(size) is None):
                    found = self._builder.step("sym_size.int", slot, axis)
                    self._learn(expression_of(size), found, name and f"{name}.shape[{axis}]")

    def _learn(self, expression: Any, slot: Slot, name: str) -> None:
        label = sympy.Symbol(name)
        if name:
            self._seen.append((expression, slot, name))
            self._named[name] = slot
        if expression.is_Symbol and expression not in self._known:
            self._known[expression], self._names[expression] = slot, label
        elif not name:
            self._known.setdefault(expression, slot)

    def _solve_the_rest(self) -> None:
        """A symbol may be seen only in a size such as `2 * n + 1`."""
        for expression, slot, name in self._seen:
            unknown = expression.free_symbols - self._known.keys()
            if len(unknown) == 1 and expression.is_polynomial(symbol := unknown.pop()):
                offset, factor = expression.subs(symbol, 0), expression.coeff(symbol)
                rest = self._builder.step("python.sub", slot, self.value(offset))
                self._known[symbol] = self._builder.step(
                    "python.floordiv", rest, self.value(factor)
                )
                self._names[symbol] = sympy.floor((sympy.Symbol(name) - offset) / factor)

    def check_inputs(self, shapes: Any, ranges: Mapping[Any, Any]) -> None:
        """Add checks of all that the trace assumed about the sizes that have names."""
        self._solve_the_rest()
        for expression, slot, name in self._seen:
            if self._known.get(expression) is not slot:
                holds = self._builder.step("python.eq", slot, self.value(expression))
                self._require(holds, sympy.Eq(sympy.Symbol(name), expression, evaluate=False))
        rules = [shapes.replace(guard.expr) for guard in shapes.guards]
        for size, bounds in ranges.items():
            # Tracing takes every size for 2 or more. Like PyTorch, this allows 0 and 1 even so.
            if bounds.lower > 2:
                rules.append(sympy.Ge(size, bounds.lower, evaluate=False))
            if isinstance(bounds.upper, sympy.Integer):
                rules.append(sympy.Le(size, bounds.upper, evaluate=False))
        for rule in dict.fromkeys(rules):
            if rule.free_symbols and rule.free_symbols <= self._names.keys():
                self._require(self.value(rule), rule)

    def _require(self, holds: Any, rule: Any) -> None:
        with sympy.evaluate(False):
            sides = [each.xreplace(self._names) for each in rule.args]
        names = sorted({str(each) for side in sides for each in side.free_symbols})
        joint = getattr(rule, "rel_op", type(rule).__name__.lower())
        text = f" {joint} ".join(map(str, sides))
        self._builder.check("ingle.check_sizes", holds, text, names, *map(self._named.get, names))

    def value(self, expression: Any) -> Any:
        """A number, or the slot of one."""
        if isinstance(expression, sympy.logic.boolalg.BooleanAtom):
            return bool(expression)
        if expression.is_Number:
            return int(expression) if expression.is_Integer else float(expression)
        if expression in self._known:
            return self._known[expression]
        kind = type(expression).__name__
        op = f"python.{_OPERATORS[kind]}" if kind in _OPERATORS else f"sympy.{kind}"
        operands = [self.value(each) for each in expression.args]
        if len(operands) < 2:
            return self._builder.step(op, *operands)
        return functools.reduce(functools.partial(self._builder.step, op), operands)
