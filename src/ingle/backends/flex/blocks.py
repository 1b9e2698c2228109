"""Runs a big composite op on a few rows at a time, so that its temporaries stay in the cache."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ingle.device.backend import Kernel
from ingle.device.eager import EagerBackend, Function, eager_kernel
from ingle.functions.neural.activations import _log_softmax, _softmax, _softmax_backward
from ingle.functions.neural.classification_losses import _class_losses, _class_losses_backward
from ingle.functions.neural.normalization import _normalization
from ingle.ir.op import Call, Spec

_BLOCK_ELEMENTS = 1 << 15


def _is_shared(call: Call, spec: Spec) -> bool:
    """Whether every block takes the whole operand: a scalar, or a norm's weight or bias."""
    return spec.scalar or (call.op is _normalization and spec.ndim == 1)


def _along_last_axis(call: Call) -> bool:
    """A careful norm is left to `device.shortcuts`, which comes back with the plain one."""
    attrs, last = call.attrs, max(call.inputs, key=lambda spec: spec.size).ndim - 1
    return (attrs.get("axis") == last or attrs.get("axes") == (last,)) and not attrs.get("careful")


def _width(call: Call, shape: tuple[int, ...]) -> int | None:
    """The length of the rows that the op treats independently, unless an operand is broadcast."""
    shapes = [spec.shape for spec in (*call.inputs, *call.outputs) if not _is_shared(call, spec)]
    if call.op.elementwise:
        return 1 if set(shapes) == {shape} else None
    return shape[-1] if all(each[:-1] == shape[:-1] for each in shapes) else None


@eager_kernel("flex", when=lambda call: call.op.elementwise and call.op.expand is not None)
@eager_kernel("flex", _softmax, _softmax_backward, _log_softmax, when=_along_last_axis)
@eager_kernel("flex", _normalization, when=_along_last_axis)
@eager_kernel("flex", _class_losses, _class_losses_backward)
def _in_blocks(backend: EagerBackend, call: Call) -> Function | None:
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
        return backend.kernel_for(call.op.call(*inputs, **attrs))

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
