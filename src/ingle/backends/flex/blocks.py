"""Runs a big composite op on a few rows at a time, so that its temporaries stay in the cache."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ingle.backends.ndarray.elementwise import Function
from ingle.device.backend import Kernel
from ingle.ir.op import Call, Spec

_BLOCK_ELEMENTS = 1 << 15
_ROW_WISE = {"softmax", "softmax_backward", "log_softmax", "normalization"}
_ALWAYS_ROW_WISE = {"class_losses", "class_losses_backward"}


def _is_shared(call: Call, spec: Spec) -> bool:
    """Whether every block gets all of an operand, as of a number or a layer's weight."""
    return spec.scalar or (call.op.name == "normalization" and spec.ndim == 1)


def _width(call: Call, shape: tuple[int, ...]) -> int | None:
    """The length of the rows that the op treats independently, if it has such rows."""
    shapes = [spec.shape for spec in (*call.inputs, *call.outputs) if not _is_shared(call, spec)]
    if call.op.elementwise:
        return 1 if set(shapes) == {shape} else None
    last = len(shape) - 1
    along_rows = call.attrs.get("axis") == last or call.attrs.get("axes") == (last,)
    if call.op.name in _ALWAYS_ROW_WISE or (call.op.name in _ROW_WISE and along_rows):
        return shape[-1] if all(each[:-1] == shape[:-1] for each in shapes) else None
    return None


def in_blocks(call: Call, kernel_for: Callable[[Call], Kernel]) -> Function | None:
    if call.op.expand is None or not call.inputs:
        return None
    biggest = max(call.inputs, key=lambda spec: spec.size)
    width = _width(call, biggest.shape) if biggest.size > 4 * _BLOCK_ELEMENTS else None
    if width is None or width == biggest.size:
        return None
    rows, rows_per_block = biggest.size // width, max(_BLOCK_ELEMENTS // width, 1)
    renamed = {"axis": 1, "axes": (1,)}
    attrs = {name: renamed.get(name, value) for name, value in call.attr_items}

    shared = [_is_shared(call, spec) for spec in call.inputs]

    @functools.cache
    def kernel(count: int) -> Kernel:
        inputs = [
            spec if whole else spec._replace(shape=(count, spec.size // rows))
            for spec, whole in zip(call.inputs, shared, strict=True)
        ]
        return kernel_for(call.op.call(*inputs, **attrs))

    def run(*handles: Any) -> Any:
        operands = [
            x if whole else x.reshape(rows, -1) for x, whole in zip(handles, shared, strict=True)
        ]
        results = [np.empty(spec.shape, spec.dtype.numpy) for spec in call.outputs]
        tables = [result.reshape(rows, -1) for result in results]
        for start in range(0, rows, rows_per_block):
            block = slice(start, min(start + rows_per_block, rows))
            given = [x if whole else x[block] for x, whole in zip(operands, shared, strict=True)]
            parts = kernel(block.stop - start)(*given)
            for table, part in zip(tables, parts if len(tables) > 1 else [parts], strict=True):
                table[block] = part
        return results if len(results) > 1 else results[0]

    return run
