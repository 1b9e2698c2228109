"""Runs an op on tensors: find the route, call its kernel, wrap the result, extend the tape.

A route holds all that the op, the operands' types and the attributes decide, so that a repeated
call costs one dict look-up and the kernel.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ingle.core.boxes import unboxed
from ingle.core.dtypes import DType
from ingle.core.errors import ArgumentTypeError
from ingle.core.modes import ACTIVE, DETOURS, NOT_CASTING, current_modes, is_tracking
from ingle.core.promotion import number_converter
from ingle.core.shapes import Shape
from ingle.core.symbolic import Symbolic
from ingle.device.backend import Handle, Kernel
from ingle.device.device import Device
from ingle.ir import ops
from ingle.ir.op import Op, Spec
from ingle.tensor import aliases, recording
from ingle.tensor.host import as_tensor, number_type
from ingle.tensor.recording import resolve, takes_detour
from ingle.tensor.route_tables import OPERATOR_ROUTES, ROUTES, add_route, resized_route
from ingle.tensor.routes import Route
from ingle.tensor.rules import DECOMPOSITIONS, mixed_rule_of
from ingle.tensor.tape import MAX_RECIPE_DEPTH, Recipe, TapeNode
from ingle.tensor.tensor import Tensor, make
from ingle.tensor.tracer import TRACER, symbolic_scalar
from ingle.tensor.types import tensor_type

_new = object.__new__
_find = ROUTES.get
_type_of, _handle_of = operator.attrgetter("_type"), operator.attrgetter("_handle")
_CONTAINERS = (Tensor, np.ndarray, list, tuple)


def apply(op: Op, *operands: Any, **attrs: Any) -> Tensor:
    """Run an op on tensors and Python numbers."""
    cls, count = Tensor, len(operands)
    key: tuple[Any, ...]
    handles: Sequence[Handle]
    if count == 1 and type(x := operands[0]) is cls:
        if (short := x._type.small) and (out := short.single(op, x, attrs)) is not None:
            return out  # type: ignore[no-any-return]
        key, handles = (op, x._type), (x._handle,)
    elif count == 2 and type(x := operands[0]) is type(y := operands[1]) is cls:
        if short := x._type.small:
            out = short.apply(op, operands, attrs) if attrs else short.pair(op, x, y)
            if out is not None:
                return out  # type: ignore[no-any-return]
        key, handles = (op, x._type, y._type), (x._handle, y._handle)
    else:
        for x in operands:
            if type(x) is cls:
                if short := x._type.small:
                    is_pair = count == 2 and not attrs
                    out = short.pair(op, *operands) if is_pair else short.apply(op, operands, attrs)
                    if out is not None:
                        return out  # type: ignore[no-any-return]
                break
        parts: list[Any] = [op]
        handles = []
        for operand in operands:
            if type(operand) is cls:
                parts.append(operand._type)
                handles.append(operand._handle)
            else:
                parts.append(type(operand))
                handles.append(operand)
        key = tuple(parts)
    if attrs:
        key += tuple(attrs.items())
    if (DETOURS and takes_detour()) or not (route := _find(key) or resized_route(key)):
        return _apply_slowly(op, operands, attrs, key, handles)  # type: ignore[no-any-return]
    if not route.ordinary:
        return _follow(route, operands, handles)  # type: ignore[no-any-return]
    out = _new(cls)
    out._handle = route.run(*handles)
    out._type = route.type
    out._node = out._views = None
    return out


def apply_many(op: Op, *operands: Any, **attrs: Any) -> tuple[Tensor, ...]:
    """`apply` for an op with several results."""
    results: Any = apply(op, *operands, **attrs)
    return results if isinstance(results, tuple) else (results,)


def handles_after(
    op: Op, x: Tensor, others: Sequence[Tensor], numbers: Sequence[Any], attrs: Mapping[str, Any]
) -> Sequence[Handle]:
    """The results of an op on `x` without its history. An optimizer needs no tensors for them."""
    if type(x) is Tensor and not (DETOURS and takes_detour()):
        key = op, x._type.plain, *map(_type_of, others), *map(type, numbers), *attrs.items()
        if (route := _find(key)) and not route.tape.tracked:
            found = route.run(x._handle, *map(_handle_of, others), *numbers)
            return [found] if route.ordinary else found
    return [each._handle for each in apply_many(op, x.inner(), *others, *numbers, **attrs)]


def create(op: Op, device: Device, *numbers: Any, **attrs: Any) -> Tensor:
    """Run an op that has no tensor to take its device from."""
    key = (op, device._selector, device._context, *map(type, numbers), *attrs.items())
    route = route_for(key, op, numbers, attrs, device)
    out = make(route.type, route.run(*numbers))
    if DETOURS:
        _tell_listeners(route, numbers, (out,))
    return out


def filled(shape: Shape, number: Any, dtype: DType, device: Device) -> Tensor:
    """A tensor of one number."""
    return apply(ops.full, scalar(number, dtype, device), shape=shape)


def scalar(number: Any, dtype: DType, device: Device) -> Tensor:
    """A Python number as an operand of exactly `dtype`. Never hand one to users."""
    type_ = tensor_type(Spec((), dtype, True), device)
    if type(number) is Symbolic:
        return make(type_, symbolic_scalar(number, dtype))
    return make(type_, number_converter(dtype)(number))


def binary_method(op: Op, reflected: bool = False) -> Callable[[Any, Any], Tensor]:
    """`apply` for an operator: the hottest path, so it is written out."""

    routes = OPERATOR_ROUTES.setdefault(op, {})

    def method(self: Any, other: Any, /) -> Any:
        if (short := self._type.small) and (out := short.pair(op, self, other)) is not None:
            return out
        cls = Tensor
        try:
            if type(other) is cls:
                route, handle = routes[self._type][other._type], other._handle
            else:
                route, handle = routes[self._type][type(other)], other
        except KeyError:
            route = None
        if route is None or (DETOURS and takes_detour()):
            return apply(op, self, other) if _is_operand(other) else NotImplemented
        out = _new(cls)
        out._handle = route.run(self._handle, handle)
        out._type = route.type
        out._views = None
        if route.ordinary:
            out._node = None
        elif ACTIVE and not is_tracking():
            out._type, out._node = route.type.untracked, None
        elif route.keeps_nothing:
            out._node = TapeNode(route, (self._node, None if handle is other else other._node))
        else:
            _extend_tape(route, (self, other), out)
        return out

    def reflected_method(self: Any, other: Any, /) -> Any:
        if (short := self._type.small) and (out := short.pair(op, other, self)) is not None:
            return out
        return apply(op, other, self) if _is_operand(other) else NotImplemented

    return reflected_method if reflected else method


def _is_operand(operand: Any) -> bool:
    return isinstance(operand, _CONTAINERS) or bool(number_type(operand))


def type_of(operand: Any) -> Any:
    return operand._type if isinstance(operand, Tensor) else type(operand)


def handle_of(operand: Any) -> Handle:
    return operand._handle if isinstance(operand, Tensor) else operand


def _apply_slowly(
    op: Op, operands: Sequence[Any], attrs: Mapping[str, Any], key: Any, handles: Sequence[Handle]
) -> Any:
    if not recording.current() and (route := _find(key)) and is_tracking():  # For a listener.
        return _follow_and_tell(route, operands, handles)
    return _apply_first_time(op, operands, attrs)


def _apply_first_time(op: Op, operands: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
    operands = [*map(unboxed, operands)]
    tensors = [each for each in operands if isinstance(each, Tensor)]
    if not tensors:
        names = ", ".join(type(each).__name__ for each in operands)
        raise ArgumentTypeError(f"{op}: needs a tensor, got {names}; make one with asarray")
    for each in tensors:
        if type(each) is not Tensor and each.is_quantized:  # It has its own dispatch.
            return each._dispatch(op, operands, attrs)  # type: ignore[attr-defined]
    given, operands = (
        operands,
        [_as_operand(op, each, tensors[0]._type.device) for each in operands],
    )
    if ACTIVE and not is_tracking():
        operands = [*map(_untracked, operands)]
    if _mixes_integers_and_floats(operands) and (rule := mixed_rule_of(op)):
        pairs = zip(given, operands, strict=True)
        return rule(op, *[number if type(number) is Symbolic else each for number, each in pairs])
    key = (op, *map(type_of, operands), *attrs.items())
    route = route_for(key, op, operands, attrs, None)
    if Symbolic in map(type, given):
        operands = [
            scalar(number, type_.dtype, type_.device) if type(number) is Symbolic else operand
            for number, operand, type_ in zip(given, operands, route.operand_types, strict=True)
        ]
    return _follow_and_tell(route, operands, [handle_of(each) for each in operands])


def _follow_and_tell(route: Route, operands: Sequence[Any], handles: Sequence[Handle]) -> Any:
    result = _follow(route, operands, handles)
    if DETOURS and not route.tape.inline:
        _tell_listeners(route, operands, result if type(result) is tuple else (result,))
    return result


def _tell_listeners(route: Route, operands: Sequence[Any], results: Sequence[Tensor]) -> None:
    modes = current_modes()
    for checkpoint in modes.checkpoints:
        checkpoint.after_op(route, operands, results)
    if modes.debugger:
        modes.debugger.after_op(route, operands, results)


def _untracked(operand: Any) -> Any:
    is_tracked = type(operand) is Tensor and operand._type.tracked
    return make(operand._type.untracked, operand._handle) if is_tracked else operand


def has_mixed_rule(op: Op, operands: Sequence[Any]) -> bool:
    return _mixes_integers_and_floats(operands) and mixed_rule_of(op) is not None


def _mixes_integers_and_floats(operands: Sequence[Any]) -> bool:
    kinds = {x._type.dtype.kind if isinstance(x, Tensor) else type(x).__name__ for x in operands}
    return "float" in kinds and not kinds.isdisjoint(("signed", "unsigned"))


def _as_operand(op: Op, operand: Any, device: Device) -> Any:
    if isinstance(operand, Tensor):
        return resolve(operand)
    if kind := number_type(operand):
        return kind() if type(operand) is Symbolic else kind(operand)  # Only its type counts.
    if not _is_operand(operand):
        raise ArgumentTypeError(f"{op}: operands are tensors or numbers, not {operand!r}")
    return as_tensor(operand, None, device.inner())


def route_for(
    key: tuple[Any, ...],
    op: Op,
    operands: Sequence[Any],
    attrs: Mapping[str, Any],
    device: Device | None,
) -> Route:
    recorder = recording.current()
    if route := recorder.routes.get(key) if recorder else _find(key) or resized_route(key):
        return route
    types = [type_of(each) for each in operands]
    route = Route(op, types, attrs, device)
    backend = route.type.device._backend
    if not route.tape.inline:
        route.prepare(TRACER if recorder else backend, types)
        if recorder and backend.runs_unused_ops:
            route.run = _keeping(route.run, recorder.kept)
    if recorder:
        recorder.routes[key] = route
    else:
        add_route(key, route, types)
    return route


def _keeping(run: Kernel, kept: list[Any]) -> Kernel:
    """`run`, noting each result so that the recorded graph computes it even if it is unused."""

    def run_and_keep(*operands: Any) -> Any:
        result = run(*operands)
        kept.append(result[0] if isinstance(result, list) else result)
        return result

    return run_and_keep


def _follow(route: Route, operands: Sequence[Any], handles: Sequence[Handle]) -> Any:
    tape = route.tape
    if ACTIVE and tape.tracked and not is_tracking():
        return apply(route.op, *map(_untracked, operands), **route.attrs)
    if tape.inline:
        tensors = [
            each if isinstance(each, Tensor) else make(type_, each)
            for each, type_ in zip(operands, route.operand_types, strict=True)
        ]
        with NOT_CASTING if ACTIVE else contextlib.nullcontext():
            return _as_values(DECOMPOSITIONS[route.op](*tensors, **route.attrs))
    result = route.run(*handles)
    if len(route.types) == 1:
        out = make(route.type, result)
        if tape.tracked:
            _extend_tape(route, operands, out)
        return out
    outs = []
    for type_, handle in zip(route.types, result):  # noqa: B905
        outs.append(out := _new(Tensor))
        out._type, out._handle, out._node, out._views = type_, handle, None, None
    if tape.tracked:
        node = _node_for(route, operands, tuple(result))
        for position, out in enumerate(outs):
            out._node = TapeNode(position, (node,)) if out._type.tracked else None
    return tuple(outs)


def _as_values(results: Any) -> Any:
    """An op's results are never views, though its decomposition's may be."""
    if not isinstance(results, Tensor):
        return tuple(map(_as_values, results))
    is_view = results._views is not None and results._steps
    return make(results._type, results._handle, results._node) if is_view else results


def _extend_tape(route: Route, operands: Sequence[Any], out: Tensor) -> None:
    result = out._handle
    if route.tape.balanced and (route.op.elementwise or route.op.layout):
        recipe = Recipe(route.run, [_to_save(each) for each in operands])
        if recipe.depth <= MAX_RECIPE_DEPTH:
            result = out._recipe = recipe
    out._node = _node_for(route, operands, result)


def _node_for(route: Route, operands: Sequence[Any], result: Any) -> TapeNode:
    tape = route.tape
    is_plain = not (tape.balanced or route.type.device._backend.shared)
    keep = handle_of if is_plain else _to_save
    saved, parents = [], []  # For so few items, loops are faster than comprehensions.
    for position, _ in tape.kept:
        saved.append(keep(operands[position]))
    if tape.keeps_result:
        saved.append(result)
    for operand in operands:
        parents.append(getattr(operand, "_node", None))
    return TapeNode(route, parents, saved)


def _to_save(operand: Any) -> Handle | Recipe:
    """What the tape saves of an operand: its recipe or handle, or a copy of exported memory."""
    if not isinstance(operand, Tensor):
        return operand
    handle = aliases.unshared_handle(operand)
    return (handle is operand._handle and getattr(operand, "_recipe", None)) or handle
