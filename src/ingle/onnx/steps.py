"""A node that is bound to its translation, ready to run."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from ingle.core.errors import DataError, IndexingError, IngleError, OutOfMemoryError
from ingle.core.files import MALFORMED, brief
from ingle.core.host_data import QUIET_NUMPY
from ingle.formats.onnx.model import Node
from ingle.onnx.context import HOST, SMALL, Context, Value, to_host
from ingle.onnx.table import Translation


def keywords(
    translation: Translation, node: Node, narrow: Mapping[str, np.dtype[Any]]
) -> dict[str, Any]:
    """The node's attributes, and those facts about it that the translation asks for."""
    facts = {
        "version": node.version,
        "outputs": max((i + 1 for i, name in enumerate(node.outputs) if name), default=0),
        "narrow": {i: narrow[name] for i, name in enumerate(node.inputs) if name in narrow},
    }
    asked = translation.signature.parameters
    return node.attrs | {name: fact for name, fact in facts.items() if name in asked}


class Step:
    def __init__(
        self, node: Node, translation: Translation, attrs: dict[str, Any], makes_shape: bool
    ) -> None:
        self.node = node
        self._function = functools.partial(translation.function, **attrs)
        self._placement = translation.placement
        self._makes_shape = makes_shape
        uses = [(i, translation.use(i)) for i, name in enumerate(node.inputs) if name]
        self._reads = [(i, use == "array") for i, use in uses if use in ("read", "array")]
        self._operands = [(i, use == "number") for i, use in uses if use in ("data", "number")]

    def folded(self, constants: Mapping[str, Value]) -> dict[str, Value] | None:
        """Its results, if they are small and follow from constants alone."""
        is_pure = self._placement == "either" or self.node.op == "Identity"
        if not is_pure or not all(name in constants for name in self.node.uses()):
            return None
        # Broadcasting may multiply the sizes, and reducing an empty axis reveals the others.
        extents = [math.prod(filter(None, constants[name].shape)) for name in self.node.uses()]
        if max(extents, default=1) > SMALL or sum(map(math.log2, extents)) > math.log2(SMALL**2):
            return None
        context = Context(None, {name: constants[name] for name in self.node.uses()}, {})
        try:
            self.run(context)
        except IngleError:
            return None  # It may be in a branch that is never taken.
        results = {name: context.values[name] for name in self.node.outputs if name}
        return results if all(each.size <= SMALL for each in results.values()) else None

    def run(self, context: Context) -> None:
        values, names = context.values, self.node.outputs
        try:
            results = self._compute(context, [values.get(name) for name in self.node.inputs])
        except (IngleError, MemoryError, *MALFORMED) as error:
            self._blame(error)
        if any(names[len(results) :]):
            raise DataError(f"{self.node} has {len(names)} outputs, but gives {len(results)}")
        for name, result in zip(names, results, strict=False):
            if name:
                values[name] = result

    def _compute(self, context: Context, inputs: list[Value]) -> tuple[Value, ...]:
        for i, as_array in self._reads:
            inputs[i] = to_host(inputs[i]) if as_array else to_host(inputs[i]).tolist()
        if self._runs_on_host(inputs):
            results = QUIET_NUMPY.copy().run(self._function, HOST, *inputs)
            return tuple(map(np.asarray, results if type(results) is tuple else (results,)))
        if self._placement != "as given":
            for i, takes_number in self._operands:
                inputs[i] = (context.operand if takes_number else context.tensor)(inputs[i])
        results = self._function(context, *inputs)
        return results if type(results) is tuple else (results,)

    def _runs_on_host(self, inputs: list[Value]) -> bool:
        if self._placement != "either" and not (self._placement == "grows" and self._makes_shape):
            return False
        for i, _ in self._operands:
            x = inputs[i]
            if type(x) is not np.ndarray or (x.size > SMALL and not self._makes_shape):
                return False
        return True

    def _blame(self, error: BaseException) -> NoReturn:
        """Raise the error as one of Ingle's, which names the node."""
        if isinstance(error, IngleError):
            error.add_note(f"in {self.node}")
            raise error
        if isinstance(error, MemoryError):
            raise OutOfMemoryError(f"the host has no room for the result of {self.node}") from error
        kind = IndexingError if isinstance(error, IndexError) else DataError
        raise kind(f"{self.node} can't use its inputs and attributes: {brief(error)}") from error
