"""Loops and branches for any backend that has none of its own: the host takes the steps."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ingle.core.errors import DeviceError
from ingle.device.backend import Backend, Handle, Kernel
from ingle.device.clients import CLIENT
from ingle.device.implementations import implements
from ingle.functions.shape.manipulation import _concat
from ingle.ir import control, ops
from ingle.ir.control import PREDICATE, Region
from ingle.ir.op import Call, Spec

_PARTS = 8
"""Rows are joined so many at a time, so that a long loop needs only a few kernels."""


def _stepper(backend: Backend, region: Region) -> Callable[..., Sequence[Handle]]:
    kernel, is_single = backend.prepare_replay(region), len(region.outputs) == 1

    def step(*operands: Handle) -> Sequence[Handle]:
        if (client := CLIENT.get()) and client.has_left:
            raise DeviceError("the client that asked for this has left")
        results = kernel(*operands)
        return [results] if is_single else results

    return step


def _returned(handles: Sequence[Handle]) -> Any:
    return handles[0] if len(handles) == 1 else list(handles)


def _reader(backend: Backend, stack: Spec) -> Callable[[Handle, int], Handle]:
    rank, row = stack.ndim, control.row_of(stack)
    part = Spec((1, *row.shape), row.dtype)
    drop_axis = backend.kernel_for(ops.reshape.call(part, shape=row.shape))

    def read(handle: Handle, index: int) -> Handle:
        if found := backend.slice_at_once(handle, slice(index, index + 1)):
            return drop_axis(found[0])
        starts = (index, *(0,) * (rank - 1))
        call = ops.slice_.call(stack, starts=starts, sizes=part.shape, steps=(1,) * rank)
        return drop_axis(backend.kernel_for(call)(handle))

    return read


def _stacker(backend: Backend, stack: Spec) -> Callable[[list[Handle]], Handle]:
    row = control.row_of(stack)
    add_axis = backend.kernel_for(ops.reshape.call(row, shape=(1, *row.shape)))

    @functools.cache
    def joiner(counts: tuple[int, ...]) -> Kernel:
        specs = (Spec((count, *row.shape), row.dtype) for count in counts)
        return backend.kernel_for(_concat.call(*specs, axis=0))

    def stacked(rows: list[Handle]) -> Handle:
        if not rows:
            return backend.upload(np.empty(stack.shape, stack.dtype.numpy))
        parts = [(1, add_axis(each)) for each in rows]
        rows.clear()
        while len(parts) > 1:
            groups = [
                zip(*parts[i : i + _PARTS], strict=True) for i in range(0, len(parts), _PARTS)
            ]
            parts = [(sum(counts), joiner(counts)(*handles)) for counts, handles in groups]
        return parts[0][1]

    return stacked


@implements("fallback", "any", control.scan_loop)
def _scan(backend: Backend, call: Call) -> Kernel:
    attrs, step = call.attrs, _stepper(backend, call.attrs["body"])
    carried, end = attrs["carried"], attrs["carried"] + attrs["sliced"]
    readers = [_reader(backend, spec) for spec in call.inputs[carried:end]]
    stackers = [_stacker(backend, spec) for spec in call.outputs[carried:]]
    order = -1 if attrs["reverse"] else 1

    def run(*operands: Handle) -> Any:
        carry: Sequence[Handle] = operands[:carried]
        columns: list[list[Handle]] = [[] for _ in stackers]
        for index in range(attrs["length"])[::order]:
            rows = [read(x, index) for read, x in zip(readers, operands[carried:end], strict=True)]
            results = step(*carry, *rows, *operands[end:])
            carry = results[:carried]
            for column, row in zip(columns, results[carried:], strict=True):
                column.append(row)
        if order < 0:
            for column in columns:
                column.reverse()
        return _returned([*carry, *(f(rows) for f, rows in zip(stackers, columns, strict=True))])

    return run


@implements("fallback", "any", control.while_loop)
def _while_loop(backend: Backend, call: Call) -> Kernel:
    step, count = _stepper(backend, call.attrs["body"]), len(call.outputs)

    def run(predicate: Handle, *operands: Handle) -> Any:
        if not backend.download(predicate, PREDICATE):
            return _returned([*map(backend.copy, operands[:count], call.outputs)])
        predicate, *carry = step(*operands)
        while backend.download(predicate, PREDICATE):
            predicate, *carry = step(*carry, *operands[count:])
        return _returned(carry)

    return run


@implements("fallback", "any", control.cond)
def _cond(backend: Backend, call: Call) -> Kernel:
    true, false = (_stepper(backend, call.attrs[name]) for name in ("true", "false"))

    def run(predicate: Handle, *operands: Handle) -> Any:
        return _returned((true if backend.download(predicate, PREDICATE) else false)(*operands))

    return run
