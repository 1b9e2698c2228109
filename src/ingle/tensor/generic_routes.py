"""Routes for sizes that dispatch hasn't met, from one that was worked out on symbolic sizes."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from ingle.core.signals import reraise_if_signalled
from ingle.core.symbolic import Trace, compiled
from ingle.device.backend import Kernel, Resizable
from ingle.ir.op import SIZE_ATTRIBUTES, Call
from ingle.tensor.routes import Route, converting
from ingle.tensor.types import TensorType

RouteKey: TypeAlias = tuple[Any, ...]
"""The op, each operand's type or else the device, and the attributes as (name, value)."""

_FIRST_WAIT = 3
"""Tracing costs about ten routes, so it waits for a family's sizes to change more than once."""
_MOST_VARIANTS = 16


def split_key(key: RouteKey) -> tuple[RouteKey, list[Any], list[Any], dict[str, Any]]:
    """What the routes of all sizes share; then this one's sizes, operands' types and attributes."""
    shared: list[Any] = []
    sizes, types, attrs = [], [], {}
    for item in key:
        if type(item) is TensorType:
            shared += item.family, len(item.shape)
            sizes.append(item.shape)
            types.append(item)
        elif type(item) is tuple:
            name, attrs[name] = item
            if name in SIZE_ATTRIBUTES:
                shared += name, type(item[1]) is tuple and len(item[1])
                sizes.append(item[1])
            else:
                shared.append(item)
        else:
            shared.append(item)
    return tuple(shared), sizes, types, attrs


class RouteFamily:
    """The generic routes of one op, for all keys that differ only in their sizes."""

    __slots__ = ("_traced", "_variants", "_wait")

    def __init__(self) -> None:
        self._variants: list[_GenericRoute] = []
        self._wait, self._traced = _FIRST_WAIT, 0

    def resized(self, sizes: list[Any], types: list[Any], attrs: dict[str, Any]) -> Route | None:
        for variant in self._variants:
            if bound := variant.bind(*sizes):
                return variant.resized(types, attrs, *bound)
        return None

    def note_miss(self, route: Route, operands: Sequence[Any]) -> None:
        """No variant served `route`, so trace it. That gets rarer, in case none ever does."""
        self._wait -= 1
        if self._wait <= 0:
            self._wait, self._traced = int(math.exp2(self._traced - 4)), self._traced + 1
            try:
                variant = _GenericRoute(route, operands)
            except Exception as error:  # The op needs real sizes, or its kernel does.
                reraise_if_signalled(error)
                self._wait = 256 * self._traced
            else:
                self._variants = [variant, *self._variants[: _MOST_VARIANTS - 1]]


class _GenericRoute:
    def __init__(self, example: Route, operands: Sequence[Any]) -> None:
        trace = Trace()
        types = [_symbolic_type(trace, x) if type(x) is TensorType else x for x in operands]
        attrs = {
            name: _symbolic(trace, value, 0) if name in SIZE_ATTRIBUTES else value
            for name, value in example.attrs.items()
        }
        route = self._route = Route(example.op, types, attrs, example.type.device)
        self._numbers = [
            (position, route.operand_types[position])
            for position, each in enumerate(operands)
            if type(each) is not TensorType
        ]
        self._kernels = None if route.tape.inline else _Kernels(route, types)
        parameters = [each.shape for each in types if type(each) is TensorType]
        parameters += [value for name, value in attrs.items() if name in SIZE_ATTRIBUTES]
        shapes = tuple(each.shape for each in route.types)
        self.bind = compiled(trace, parameters, (shapes, route.call.sizes))

    def resized(
        self, types: list[Any], attrs: Mapping[str, Any], shapes: Sequence[Any], sizes: Any
    ) -> Route:
        for position, type_ in self._numbers:
            types.insert(position, type_)
        route = self._route.resized(types, attrs, shapes)
        if kernels := self._kernels:
            route.run, route.run_in_place = kernels.for_sizes(sizes) if sizes else kernels.sizeless
        return route


class _Kernels:
    def __init__(self, route: Route, operands: Sequence[Any]) -> None:
        backend = route.type.device._backend

        def resizable(call: Call) -> Resizable:
            found = backend.prepare_resizable(call)
            if found is None:
                raise NotImplementedError
            return found

        self._run = resizable(route.call)
        self._in_place = backend.prepare_resizable(route.call, True) if route.ordinary else None
        self._converters = route.converters(operands, lambda call: resizable(call)(call.sizes))

    @functools.cached_property
    def sizeless(self) -> tuple[Kernel, Kernel | None]:
        """Most ops have no attribute that is a size, so all their routes share these."""
        return self.for_sizes(())

    def for_sizes(self, sizes: Any) -> tuple[Kernel, Kernel | None]:
        run, in_place = self._run(sizes), self._in_place and self._in_place(sizes)
        if not self._converters:
            return run, in_place
        return converting(run, self._converters), in_place and converting(
            in_place, self._converters
        )


def _symbolic_type(trace: Trace, type_: TensorType) -> TensorType:
    # Sizes of 0 and 1 broadcast and reduce in their own ways, so they stay as they are.
    return type_.family.of(_symbolic(trace, type_.shape, 2))


def _symbolic(trace: Trace, value: Any, least: int) -> Any:
    if type(value) is tuple:
        return tuple(_symbolic(trace, each, least) for each in value)
    if type(value) is float:
        return trace.input(value)
    return trace.input(value, least) if type(value) is int and value >= least else value
