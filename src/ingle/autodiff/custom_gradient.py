"""Functions whose gradient their author gives."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar

from ingle.autodiff.backward import CustomStep, saved_values, unbroadcast, zeros_of
from ingle.core.errors import ArgumentError, AutodiffError
from ingle.core.modes import current_modes, is_tracking
from ingle.core.shapes import check_broadcasts_to
from ingle.core.trees import Structure, flatten
from ingle.tensor.placement import in_context, with_history
from ingle.tensor.recording import resolve
from ingle.tensor.routes import merge_devices
from ingle.tensor.tape import TapeNode
from ingle.tensor.tensor import Tensor
from ingle.tensor.types import TensorType

P = ParamSpec("P")
R = TypeVar("R")


def custom_gradient(rule: Callable[..., Any]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """A decorator that makes `rule` a function's gradient, in place of its ops' own.

    The rule's first parameter is the result's gradient. It asks for anything else by name: `out`
    for the result, and the function's own parameters. Only those are kept for the backward pass.
    It returns a gradient, or `None`, for each parameter that isn't keyword-only: a tuple of them
    if there are several. Arguments and results may be tuples, lists, dicts or dataclasses.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        checked = _check_rule(function, rule)

        @functools.wraps(function)
        def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
            result: R = _call(function, checked, args, kwargs)
            return result

        return wrapper

    return decorate


class _Rule(NamedTuple):
    name: str
    function: Callable[..., Any]
    signature: inspect.Signature
    """The signature of the differentiated function."""
    wanted: tuple[str, ...]


def _check_rule(function: Callable[..., Any], rule: Callable[..., Any]) -> _Rule:
    name, signature = getattr(function, "__name__", "function"), inspect.signature(function)
    wanted = tuple(inspect.signature(rule).parameters)[1:]
    known = ["out", *signature.parameters]
    for unknown in (each for each in wanted if each not in known):
        raise ArgumentError(
            f"the gradient of {name} asks for {unknown!r}; it can ask for {', '.join(known)}"
        )
    return _Rule(name, rule, signature, wanted)


def _plain(leaves: Sequence[Any]) -> list[Any]:
    return [x.inner() if isinstance(x, Tensor) else x for x in leaves]


def _is_tracked(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and leaf.requires_grad


def _resolved(tree: Any) -> tuple[list[Any], Structure]:
    leaves, structure = flatten(tree)
    return [resolve(x) if isinstance(x, Tensor) else x for x in leaves], structure


def _call(function: Callable[..., Any], rule: _Rule, args: Any, kwargs: Any) -> Any:
    if not is_tracking():
        return function(*args, **kwargs)
    bound = rule.signature.bind(*args, **kwargs)
    bound.apply_defaults()
    inputs, structure = _resolved(bound.args)
    if any(map(_is_tracked, flatten(bound.kwargs)[0])):
        raise AutodiffError(f"{rule.name}: a keyword-only argument gets no gradient; detach() it")
    is_tracked = any(map(_is_tracked, inputs))
    result = function(*structure.build(_plain(inputs) if is_tracked else inputs), **bound.kwargs)
    outputs, result_structure = _resolved(result)
    if any(map(_is_tracked, outputs)):
        raise AutodiffError(
            f"{rule.name} uses a tracked tensor that isn't an argument, so that its custom "
            "gradient would miss it; pass it in, or detach() it"
        )
    if not is_tracked:
        return result
    context = merge_devices(rule.name, _same_place(inputs))._context
    asked, asked_structure = _resolved({n: bound.arguments[n] for n in rule.wanted if n != "out"})
    asked = [
        in_context(x, x.device._context, x._node) if isinstance(x, Tensor) else x for x in asked
    ]
    kept = _plain(outputs) if "out" in rule.wanted else None
    step = _Step(
        rule, _TreeType.of(inputs, structure), _TreeType.of(outputs, result_structure), context
    )
    parents = [x._node if isinstance(x, Tensor) else None for x in inputs]
    node = TapeNode(step, parents, (asked_structure.build(asked), kept) if rule.wanted else ())
    if debugger := current_modes().debugger:
        debugger.note_place(node)
    return step.results(node, outputs)


def _same_place(inputs: Sequence[Any]) -> list[Any]:
    """The types on the first tracked input's device. The function may use others too."""
    device = next(filter(_is_tracked, inputs)).device
    return [x._type if isinstance(x, Tensor) and x.device == device else float for x in inputs]


class _TreeType(NamedTuple):
    """A tree without its values. A leaf that is no float tensor has no type."""

    types: list[TensorType | None]
    structure: Structure

    @classmethod
    def of(cls, leaves: Sequence[Any], structure: Structure) -> _TreeType:
        floats = [x if isinstance(x, Tensor) and x.dtype.is_inexact else None for x in leaves]
        return cls([None if x is None else x._type for x in floats], structure)


class _Step(CustomStep):
    def __init__(self, rule: _Rule, inputs: _TreeType, outputs: _TreeType, context: Any) -> None:
        self.rule, self.inputs, self.outputs, self.context = rule, inputs, outputs, context
        self.op = rule.name

    def results(self, node: TapeNode, outputs: Sequence[Any]) -> Any:
        """The function's result, with `node` as its history."""
        nodes = [
            TapeNode(i, (node,)) if type_ else None for i, type_ in enumerate(self.outputs.types)
        ]
        return self.outputs.structure.build(
            with_history(x, self.context, own) if isinstance(x, Tensor) else x
            for x, own in zip(outputs, nodes, strict=True)
        )

    def result_types(self) -> Sequence[TensorType | None]:
        return self.outputs.types

    def parent_grads(self, node: TapeNode, g: dict[int, Tensor], differentiable: bool) -> list[Any]:
        # The rule may update what it is given, and other nodes may hold the same gradient.
        by_output = [
            None if type_ is None else _copy(g[i]) if i in g else zeros_of(type_)
            for i, type_ in enumerate(self.outputs.types)
        ]
        known = self._known(node, differentiable) if self.rule.wanted else {}
        answer = self.rule.function(self.outputs.structure.build(by_output), **known)
        grads = zip(self._per_input(answer), self.inputs.types, node.parents, strict=True)
        return [
            None if grad is None or parent is None else self._checked(grad, type_, differentiable)
            for grad, type_, parent in grads
        ]

    def _known(self, node: TapeNode, differentiable: bool) -> dict[str, Any]:
        asked, outputs = saved_values(node, self.rule.name)
        leaves, structure = flatten(asked)
        with_history = [_copy(x) if isinstance(x, Tensor) else x for x in leaves]
        known: dict[str, Any] = structure.build(with_history if differentiable else _plain(leaves))
        if outputs is not None and differentiable:
            known["out"] = self.results(node, outputs)
        elif outputs is not None:
            known["out"] = self.outputs.structure.build(_plain(outputs))
        return known

    def _per_input(self, answer: Any) -> list[Any]:
        structure = self.inputs.structure
        kinds = [parameter.kind for parameter in self.rule.signature.parameters.values()]
        single = len(structure.children) == 1 and inspect.Parameter.VAR_POSITIONAL not in kinds
        try:
            return structure.pick((answer,) if single else answer)
        except LookupError as error:
            raise AutodiffError(
                f"the gradient of {self.rule.name} must match its arguments: {error}"
            ) from None

    def _checked(self, grad: Any, type_: Any, differentiable: bool) -> Tensor:
        what = f"the gradient of {self.rule.name}"
        if not isinstance(grad, Tensor):
            raise AutodiffError(f"{what} must be a tensor or None, not a {type(grad).__name__}")
        merge_devices(what, (type_.plain, grad._type.plain))
        check_broadcasts_to(f"{what}, for an argument", type_.shape, grad.shape)
        return unbroadcast(_copy(grad) if differentiable else grad.inner(), type_.spec)


def _copy(x: Tensor) -> Tensor:
    """Another tensor with the same value and the very same history."""
    return in_context(x, x.device._context, resolve(x)._node)
