"""Steps that the device takes or skips by itself, so that a replay can hold them."""

from __future__ import annotations

import functools
from typing import Any

from ingle.core import dtypes
from ingle.device.device import Device
from ingle.functions.creation import ones
from ingle.functions.elementwise.logic import where
from ingle.ir.op import Op
from ingle.tensor.composite import composite
from ingle.tensor.rules import DECOMPOSITIONS
from ingle.tensor.tensor import Tensor


@functools.cache
def skippable(update: Op) -> Op:
    """An update op with a last operand, which says whether it takes effect."""

    def function(*operands: Tensor, **attrs: Any) -> tuple[Tensor, ...]:
        *operands, is_taken = operands  # type: ignore[assignment]
        results = zip(DECOMPOSITIONS[update](*operands, **attrs), update.replaces, strict=False)
        return tuple(where(is_taken, new, operands[position]) for new, position in results)

    function.__name__ = f"skippable_{update.name}"
    return composite(elementwise=True, replaces=update.replaces)(function)


class StepFlag:
    """Whether the last step was taken. It is true between steps, and so after one that failed."""

    def __init__(self, device: Device) -> None:
        self._flag = ones((), dtype=dtypes.bool_, device=device)
        device.flush()

    def set(self, is_taken: Tensor) -> None:
        if is_taken.device != self._flag.device:
            self._flag = self._flag.to_device(is_taken.device)
        self._flag.assign(is_taken)

    def take(self) -> bool:
        was_taken = bool(self._flag)
        if not was_taken:
            self._flag.assign(True)
        return was_taken
