"""A loop or a branch from a stored graph, on tracked tensors: its regions are traced again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ingle.ir import control
from ingle.ir.control import Region
from ingle.tensor.rules import DECOMPOSITIONS
from ingle.tensor.tensor import Tensor
from ingle.transforms.control.branches import cond
from ingle.transforms.control.loops import scan, while_loop
from ingle.transforms.control.regions import run


def _scan(*operands: Tensor, body: Region, carried: int, sliced: int, **attrs: Any) -> Any:
    end = carried + sliced

    def step(carry: Sequence[Tensor], rows: Sequence[Tensor]) -> Any:
        results = run(body, [*carry, *rows, *operands[end:]])
        return results[:carried], results[carried:]

    carry, stacks = scan(step, operands[:carried], operands[carried:end], **attrs)
    return *carry, *stacks


def _while_loop(predicate: Tensor, *operands: Tensor, body: Region) -> Any:
    count = len(body.outputs) - 1
    _, *carry = while_loop(
        lambda state: state[0],
        lambda state: run(body, [*state[1:], *operands[count:]]),
        [predicate, *operands[:count]],
    )
    return tuple(carry)


def _cond(predicate: Tensor, *operands: Tensor, true: Region, false: Region) -> Any:
    return tuple(cond(predicate, lambda: run(true, operands), lambda: run(false, operands)))


DECOMPOSITIONS.update({control.scan_loop: _scan, control.while_loop: _while_loop})
DECOMPOSITIONS[control.cond] = _cond
