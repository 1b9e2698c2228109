"""The table from ONNX's ops to Ingle's functions, which the files in `ops/` fill.

A translation takes the `Context`, the node's inputs by position and its attributes by name. What
older opsets give as an attribute and newer ones as an input is one parameter. By naming them, a
translation may also ask for the op's `version`, the number of its `outputs`, and `narrow`: the
narrow element type of each input that has one, by position.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

Placement = Literal["device", "either", "grows", "as given"]
"""Where an op runs.

- "device": its operands become tensors.
- "either": on the host if its operands are there, and are small or lead to a shape.
- "grows": likewise, but only if it leads to a shape, since small operands may give a large result.
- "as given": it only passes values on, wherever they are.
"""

Use = Literal["data", "number", "read", "array", "type"]
"""What an op does with an input.

- "data": computes with it.
- "number": the same, but a 0-d host array may arrive as a Python number.
- "read": needs it on the host, so it arrives as a Python number or list.
- "array": the same, but as a host array.
- "type": looks only at its shape and dtype.
"""


class Translation(NamedTuple):
    function: Callable[..., Any]
    placement: Placement
    signature: inspect.Signature
    uses: tuple[Use, ...]
    """For each named input. Any further ones are data."""
    fixed: frozenset[int]
    """The inputs that aren't trained: statistics, bounds, the scales of quantized values."""

    def use(self, position: int) -> Use:
        return self.uses[position] if position < len(self.uses) else "data"

    @property
    def can_run_on_host(self) -> bool:
        return self.placement in ("either", "grows")


TABLE: dict[str, Translation] = {}


def translation_of(
    function: Callable[..., Any],
    placement: Placement,
    *,
    reads: str = "",
    arrays: str = "",
    numbers: str = "",
    types: str = "",
    fixed: str = "",
) -> Translation:
    """Each keyword lists parameters by name, with spaces between them."""
    signature = inspect.signature(function)
    parameters = signature.parameters.values()
    inputs = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD][1:]
    uses: list[Use] = ["data"] * len(inputs)
    listed: dict[Use, str] = {"read": reads, "array": arrays, "number": numbers, "type": types}
    for use, names in listed.items():
        for name in names.split():
            uses[inputs.index(name)] = use
    untrained = frozenset(map(inputs.index, fixed.split()))
    return Translation(function, placement, signature, tuple(uses), untrained)


def op(name: str, placement: Placement = "device", **inputs: str) -> Callable[[F], F]:
    """A decorator that enters a function in the table. The keywords are `translation_of`'s."""

    def enter(function: F) -> F:
        TABLE[name] = translation_of(function, placement, **inputs)
        return function

    return enter
