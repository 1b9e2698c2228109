"""The one way that a layer reaches a function which is built on top of it.

`x.sum()` is such a call, since `sum` is written in terms of `Tensor`. `upcalls.pyi` is the table of
them all. Type checkers read it as a stub, and this module reads it to fill the classes below. Each
entry imports its module on first use and then replaces itself, so later calls cost nothing extra.
"""

from __future__ import annotations

import ast
import importlib
import os
from collections.abc import Mapping
from types import FunctionType
from typing import Any

from ingle.core.public import publish


class TensorMethods:
    __slots__ = ()


class DeviceMethods:
    __slots__ = ()


class Upcalls:
    """Those that are no methods."""


class _Entry:
    """Stands in a class for a value that hasn't been imported yet."""

    def __init__(self, owner: type, name: str, value: ast.expr, modules: Mapping[str, str]) -> None:
        self._owner, self._name, self._value, self._modules = owner, name, value, modules

    def _evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(name):
                return importlib.import_module(self._modules.get(name, name))
            case ast.Attribute(module, name):
                return getattr(self._evaluate(module), name)
            case ast.Call(ast.Name("classmethod"), [function]):
                return classmethod(self._evaluate(function))
            case ast.Tuple(items):
                return tuple(map(self._evaluate, items))
            case ast.Subscript(items, ast.Constant(position)):
                return self._evaluate(items)[position]
        raise SyntaxError(f"upcalls.pyi can't hold {ast.unparse(node)}")

    def _publish(self, function: FunctionType) -> None:
        """Pickles name a method as the public function that it is, or else by its class."""
        if getattr(importlib.import_module("ingle"), function.__name__, None) is not function:
            owner = self._owner.__name__.removesuffix("Methods")
            publish("ingle", function).__qualname__ = f"{owner}.{self._name}"

    def __get__(self, instance: object, cls: type) -> Any:
        value = self._evaluate(self._value)
        setattr(self._owner, self._name, value)
        is_method = self._owner in (TensorMethods, DeviceMethods)
        if is_method and type(value) is FunctionType and self._name[0] != "_":
            self._publish(value)
        return value.__get__(instance, cls) if hasattr(type(value), "__get__") else value


def _fill(owner: type, table: ast.ClassDef, modules: Mapping[str, str]) -> None:
    for statement in table.body:
        match statement:
            case ast.Assign([ast.Name(name)], value):
                setattr(owner, name, _Entry(owner, name, value, modules))
            case ast.Assign([ast.Tuple(names)], values):
                for position, name in enumerate(map(ast.unparse, names)):
                    value = ast.Subscript(values, ast.Constant(position))
                    setattr(owner, name, _Entry(owner, name, value, modules))


def read_table(module: Mapping[str, Any]) -> None:
    """Fill the classes of the module that has these globals, from its stub."""
    modules: dict[str, str] = {}
    with open(os.path.splitext(module["__file__"])[0] + ".pyi", "rb") as file:
        stub = ast.parse(file.read())
    for statement in stub.body:
        match statement:
            case ast.ImportFrom(package, names):
                modules |= {each.asname or each.name: f"{package}.{each.name}" for each in names}
            case ast.ClassDef(name):
                _fill(module[name], statement, modules)


read_table(globals())
