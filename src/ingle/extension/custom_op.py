"""An op that is declared outside Ingle."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ingle.autodiff.custom_gradient import custom_gradient
from ingle.core.cache import cached
from ingle.core.dtypes import DType, as_dtype
from ingle.core.errors import ArgumentError, ArgumentTypeError, ExtensionError
from ingle.core.host_state import observed
from ingle.core.modes import PLAIN
from ingle.core.shapes import as_integers
from ingle.core.trees import Structure, flatten
from ingle.device import registry
from ingle.device.implementations import implements
from ingle.extension import nesting
from ingle.ir.graph import Graph
from ingle.ir.op import OPS, Call, Op, Spec, keep_dtypes
from ingle.tensor.dispatch import apply_many, scalar
from ingle.tensor.host import number_type
from ingle.tensor.route_tables import forget_routes
from ingle.tensor.rules import DECOMPOSITIONS
from ingle.tensor.tensor import Tensor
from ingle.tensor.tracer import trace

F = TypeVar("F", bound=Callable[..., Any])

_NESTING = "nesting_"
"""The attribute that says how the operands were nested in the arguments, if they were."""
_SPELLING = "spelling_"
"""The attribute that tells apart the numbers that Python calls equal: 1, 1.0 and True; 0 and -0."""


def op(rule: Callable[..., Any]) -> CustomOp:
    """Declare an op, named after its output rule.

    The rule takes the op's arguments with a `Spec` in place of each tensor or number, refuses what
    can't be run, and returns the results' specs. Its keyword-only parameters are attributes.
    """
    return CustomOp(rule)


class CustomOp:
    """A declared op. Call it on tensors and numbers, or tuples, dicts and dataclasses of them."""

    def __init__(self, rule: Callable[..., Any]) -> None:
        self.name: str = getattr(rule, "__name__", "")
        if not (self.name.isidentifier() and self.name.isascii()):
            raise ArgumentError(f"an op's rule is a function with an ASCII name, not {rule!r}")
        functools.update_wrapper(self, rule)
        self._rule, self._signature = rule, inspect.signature(rule)
        self._results = cached(self._work_out_results)
        self._run: Callable[..., Any] = self._apply
        self._revision = 0
        """Counts the implementations and decompositions that it has been given."""

        @functools.wraps(rule)  # The codec checks attributes against the rule's annotations.
        def flat_rule(*operands: Spec, **attrs: Any) -> tuple[Spec, ...]:
            return self._results(operands, *sorted(attrs.items()))[0]

        OPS.pop(f"custom_{self.name}", None)  # A notebook's cell may run twice.
        self._op = Op(f"custom_{self.name}", flat_rule, takes_scalars=True)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        observed(self._current_revision, f"the definition of {self.name}")
        bound = self._bind(args, kwargs)
        return self._run(*bound.args, **bound.kwargs)

    def _current_revision(self) -> int:
        return self._revision

    def _revise(self) -> None:
        self._revision += 1
        forget_routes()

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def implementation(self, *backends: str) -> Callable[[F], F]:
        """A decorator for the function that runs this op on some backends.

        A name is a device's, or "numpy" for flex and ndarray, or "cube" for all of its runtimes.
        The function takes and returns that backend's own values in place of tensors.
        """
        if not backends or not all(isinstance(name, str) for name in backends):
            raise ArgumentTypeError(f"{self.name}.implementation: name a backend, such as 'numpy'")
        names = [name.strip().lower() for name in backends]
        for name in set(names) - {"numpy", "cube"}:
            registry.provider(name)

        def register(function: F) -> F:
            flat = self._flat(function)
            for name in names:
                implements("extension", name, self._op)(lambda backend, call: flat)
            self._revise()
            return function

        return register

    def decomposition(self, function: F) -> F:
        """A decorator for this op in terms of others. It serves where no implementation does."""
        flat = self._flat(function)

        def in_tensors(*operands: Tensor, **attrs: Any) -> Any:
            results = flat(*operands, **attrs)
            specs, _ = self._results(tuple(x._type.spec for x in operands), *sorted(attrs.items()))
            self._check_decomposed(results, specs)
            return tuple(results)

        def expand(call: Call) -> Graph:
            with PLAIN:
                return trace(in_tensors, *call.inputs, **call.attrs)

        self._op.expand, DECOMPOSITIONS[self._op] = expand, in_tensors
        self._revise()
        return function

    def gradient(self, rule: F) -> F:
        """A decorator for this op's gradient, which is written as for `ingle.custom_gradient`."""

        @functools.wraps(self._rule)
        def forward(*args: Any, **attrs: Any) -> Any:
            return self._apply(*args, **attrs)

        self._run = custom_gradient(rule)(forward)
        return rule

    def _bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> inspect.BoundArguments:
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentTypeError(f"{self.name}: {error}") from None
        bound.apply_defaults()
        return bound

    def _checked_rule(self, /, *args: Any, **attrs: Any) -> Any:
        """Check the arguments again: a call from a graph file or a client skips `__call__`."""
        self._bind(args, attrs)
        return self._rule(*args, **attrs)

    def _apply(self, *args: Any, **given: Any) -> Any:
        leaves, structure = flatten(args)
        operands = self._operands(leaves)
        attrs = {name: self._attribute(name, value) for name, value in given.items()}
        if spelling := _spelling(tuple(attrs.values())):
            attrs[_SPELLING] = spelling
        if any(child.container for child in structure.children):
            attrs[_NESTING] = nesting.encode(structure)
        _, results = self._results(tuple(x._type.spec for x in operands), *sorted(attrs.items()))
        return results.build(apply_many(self._op, *operands, **attrs))

    def _operands(self, leaves: Sequence[Any]) -> list[Tensor]:
        """Numbers become scalar operands, so that a new value reuses the prepared kernel."""
        kinds: list[Any] = [x.dtype if isinstance(x, Tensor) else number_type(x) for x in leaves]
        tensors = [x for x in leaves if isinstance(x, Tensor)]
        if None in kinds or not tensors:
            given = ", ".join(type(x).__name__ for x in leaves) or "nothing"
            raise ArgumentTypeError(
                f"{self.name}: needs a tensor, and takes only tensors and numbers; got {given}. "
                "Make anything else a keyword-only attribute"
            )
        device = tensors[0].device.inner()
        return [
            x if isinstance(x, Tensor) else scalar(x, dtype, device)
            for x, dtype in zip(leaves, keep_dtypes(kinds, device.settings.defaults), strict=True)
        ]

    def _attribute(self, name: str, value: Any) -> Any:
        if isinstance(value, tuple | list):
            return tuple(self._attribute(name, item) for item in value)
        if kind := number_type(value):
            return kind(value)
        if value is None or isinstance(value, str | DType):
            return value
        raise ArgumentTypeError(
            f"{self.name}: an attribute is None, a number, a string, a dtype or a tuple of them, "
            f"but {name} is a {type(value).__name__}"
        )

    def _flat(self, function: Callable[..., Any]) -> Callable[..., list[Any]]:
        """`function` for a backend: from flat operands to a flat list of results."""

        @functools.wraps(function)
        def flat(*operands: Any, **attrs: Any) -> list[Any]:
            result = _call_nested(function, operands, attrs)
            return flatten(result, _is_spec, sort_keys=True)[0]

        return flat

    def _work_out_results(
        self, operands: tuple[Spec, ...], *attrs: tuple[str, Any]
    ) -> tuple[tuple[Spec, ...], Structure]:
        result = _call_nested(self._checked_rule, operands, dict(attrs))
        specs, structure = flatten(result, _is_spec, sort_keys=True)
        if not specs or not all(map(_is_spec, specs)):
            raise ExtensionError(f"{self.name}: its rule must return Specs, not {result!r}")
        tidy = [Spec(as_integers(self.name, "a shape", s.shape), as_dtype(s.dtype)) for s in specs]
        return tuple(tidy), structure

    def _check_decomposed(self, results: Sequence[Any], specs: Sequence[Spec]) -> None:
        given = [(x.shape, x.dtype) if isinstance(x, Tensor) else type(x) for x in results]
        if given != (wanted := [spec[:2] for spec in specs]):
            raise ExtensionError(
                f"{self.name}: its decomposition gives {given}, but its rule says {wanted}"
            )


def _is_spec(value: Any) -> bool:
    return isinstance(value, Spec)


def _spelling(value: Any) -> str:
    """The `_SPELLING` of attributes: a letter for each number's type, or '.' if unambiguous."""

    def letters(value: Any) -> str:
        if isinstance(value, tuple):
            return "".join(map(letters, value))
        if isinstance(value, complex):
            return f"c{letters((value.real, value.imag))}"
        if isinstance(value, float) and value.is_integer():
            return "f" if math.copysign(1, value) > 0 else "n"
        return "b" if isinstance(value, bool) else "."

    return letters(value).rstrip(".")


def _call_nested(
    function: Callable[..., Any], operands: tuple[Any, ...], attrs: dict[str, Any]
) -> Any:
    """Call `function` with the operands nested as the caller had them."""
    attrs.pop(_SPELLING, None)
    how = attrs.pop(_NESTING, None)
    return function(*(operands if how is None else nesting.build(how, operands)), **attrs)
