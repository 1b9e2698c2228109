"""Branches and loops as Python's own, and the sequences and optionals that they carry."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

import ingle
from ingle.core.errors import DataError, IndexingError, ShapeError
from ingle.core.shapes import wrap_axis, wrap_index
from ingle.formats.onnx.model import Subgraph, ValueType
from ingle.onnx.context import Context, Value, to_host
from ingle.onnx.ops.shapes import pieces, single
from ingle.onnx.ops.windows import Ints
from ingle.onnx.table import op


class Body(Protocol):
    graph: Subgraph

    def __call__(self, context: Context, inputs: Sequence[Value]) -> list[Value]: ...


@op("Identity", "as given")
def identity(on: Context, x: Value) -> Value:
    return x


@op("If", "as given", reads="condition")
def if_(on: Context, condition: Any, *, then_branch: Body, else_branch: Body) -> tuple[Value, ...]:
    return tuple((then_branch if single(condition) else else_branch)(on, ()))


def _stacked(on: Context, items: Sequence[Value], type_: ValueType, axis: int = 0) -> Value:
    """What the iterations gave. If there were none, only the declared type tells the shape."""
    if items:
        return ingle.stack([on.tensor(each) for each in items], axis=axis)
    shape = [size if isinstance(size, int) else 0 for size in type_.shape or ()]
    shape.insert(wrap_axis("Scan", axis, len(shape) + 1), 0)
    return np.empty(shape, on.dtype(np.dtype(type_.dtype or np.float32)).numpy)


@op("Loop", "as given", reads="trips condition")
def loop(
    on: Context, trips: Any = None, condition: Any = None, *carried: Value, body: Body
) -> tuple[Value, ...]:
    state, types = list(carried), body.graph.output_types[1 + len(carried) :]
    collected: list[list[Value]] = [[] for _ in types]
    goes_on = condition is None or bool(single(condition))
    for count in itertools.count() if trips is None else range(single(trips)):
        if not goes_on:
            break
        again, *results = body(on, [np.array(count, np.int64), np.array(True), *state])
        state = results[: len(carried)]
        for items, item in zip(collected, results[len(carried) :], strict=True):
            items.append(item)
        if condition is not None or trips is None:  # A plain counted loop ignores it.
            goes_on = bool(to_host(again).item())
    return *state, *(_stacked(on, *pair) for pair in zip(collected, types, strict=True))


@op("Scan", "as given")
def scan(
    on: Context,
    *inputs: Value,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Ints = None,
    scan_input_directions: Ints = None,
    scan_output_axes: Ints = None,
    scan_output_directions: Ints = None,
) -> tuple[Value, ...]:
    kept = len(inputs) - num_scan_inputs
    state, types = list(inputs[:kept]), body.graph.output_types[kept:]
    scanned = zip(inputs[kept:], _each(scan_input_axes), _each(scan_input_directions), strict=False)
    sequences = [
        ingle.unstack(on.tensor(x), axis=axis)[:: -1 if backward else 1]
        for x, axis, backward in scanned
    ]
    if len(lengths := set(map(len, sequences))) != 1:
        raise ShapeError(f"Scan: its inputs must have one length, not {sorted(lengths)}")
    collected: list[list[Value]] = [[] for _ in types]
    for slices in zip(*sequences, strict=True):
        results = body(on, [*state, *slices])
        state = results[:kept]
        for items, item in zip(collected, results[kept:], strict=True):
            items.append(item)
    ways = zip(
        collected, types, _each(scan_output_axes), _each(scan_output_directions), strict=False
    )
    stacks = (_stacked(on, xs[:: -1 if back else 1], type_, axis) for xs, type_, axis, back in ways)
    return *state, *stacks


def _each(given: Ints) -> Any:
    return given or itertools.repeat(0)


@op("SequenceMap", "as given")
def sequence_map(on: Context, first: list[Value], *others: Value, body: Body) -> tuple[Value, ...]:
    columns = (each if isinstance(each, list) else [each] * len(first) for each in others)
    rows = [body(on, items) for items in zip(first, *columns, strict=True)]
    return tuple([row[i] for row in rows] for i in range(len(body.graph.outputs)))


@op("SequenceEmpty", "as given")
def sequence_empty(on: Context, *, dtype: int = 1) -> list[Value]:
    return []


@op("SequenceConstruct", "as given")
def sequence_construct(on: Context, *items: Value) -> list[Value]:
    return list(items)


@op("SequenceLength", "either", types="items")
def sequence_length(on: Context, items: list[Value]) -> Value:
    return np.array(len(items), np.int64)


@op("SequenceAt", "as given", reads="position")
def sequence_at(on: Context, items: list[Value], position: Any) -> Value:
    return items[wrap_index(single(position), len(items))]


@op("SequenceInsert", "as given", reads="position")
def sequence_insert(on: Context, items: list[Value], x: Value, position: Any = None) -> list[Value]:
    at = len(items) if position is None else single(position)
    if abs(at) > len(items):
        raise IndexingError(f"SequenceInsert: position {at} is outside {len(items)} items")
    return [*items[:at], x, *items[at:]]


@op("SequenceErase", "as given", reads="position")
def sequence_erase(on: Context, items: list[Value], position: Any = None) -> list[Value]:
    at = wrap_index(-1 if position is None else single(position), len(items))
    return [*items[:at], *items[at + 1 :]]


@op("SplitToSequence", "as given", reads="split")
def split_to_sequence(
    on: Context, x: Value, split: Any = None, *, axis: int, keepdims: int
) -> list[Value]:
    axis = wrap_axis("SplitToSequence", axis, x.ndim)
    extent, sizes = x.shape[axis], 1 if split is None else split
    if isinstance(sizes, int):
        sizes = [min(sizes, extent - start) for start in range(0, extent, sizes)]
    parts = pieces(x, sizes, axis)
    return [each.squeeze(axis) for each in parts] if split is None and not keepdims else parts


@op("ConcatFromSequence", "as given")
def concat_sequence(on: Context, items: list[Value], *, axis: int, new_axis: int) -> Value:
    return (ingle.stack if new_axis else ingle.concat)([on.tensor(x) for x in items], axis=axis)


@op("Optional", "as given")
def optional(on: Context, x: Value = None, *, type: ValueType | None = None) -> Value:
    return x


@op("OptionalHasElement", "either", types="x")
def has_element(on: Context, x: Value = None) -> Value:
    return np.array(x is not None)


@op("OptionalGetElement", "as given")
def get_element(on: Context, x: Value) -> Value:
    if x is None:
        raise DataError("OptionalGetElement: the optional is empty")
    return x
