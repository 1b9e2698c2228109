"""Which ops PyTorch rewrites into others before Ingle sees them: all that the table lacks."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decomposition_table

from ingle.pytorch.aten import TABLE


def name_of(target: Any) -> str:
    """The name that a graph node's target has in the table."""
    if isinstance(target, torch._ops.OpOverload):
        return str(target).removeprefix("aten.").removesuffix(".default")
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order.{target.name()}"
    return f"python.{getattr(target, '__name__', target)}"


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """PyTorch's decompositions to its core set, and those that it has for other ops."""
    others = {op: each for op, each in decomposition_table.items() if _is_functional(op)}
    every = others | torch.export.default_decompositions().materialize()
    return {op: each for op, each in every.items() if name_of(op) not in TABLE}


def _is_functional(op: Any) -> bool:
    is_aten = isinstance(op, torch._ops.OpOverload) and op.namespace == "aten"
    return is_aten and not op._schema.is_mutable and name_of(op) not in (*SKIPPED, *OF_LAYOUT)


SKIPPED = frozenset(
    {"_assert_tensor_metadata", "_assert_async", "_assert_async.msg", "_linalg_check_errors"}
    | {"sym_constrain_range", "sym_constrain_range_for_size", "_print"}
)
"""Ops with no result. Those that check a tensor's values would make the host wait for it."""

OF_LAYOUT = frozenset({"sym_stride.int", "sym_storage_offset", "sym_is_contiguous"})
"""Ops that ask about PyTorch's memory. They get the answer that it would give."""
