"""Opens the first release's pickles of graphs, whose composite ops have since changed signature."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ingle.core import dtypes
from ingle.core.dtypes import Array
from ingle.ir import codec
from ingle.ir.graph import Graph, Symbol, apply_symbolically, build_graph
from ingle.ir.op import OPS, Spec


def decode(record: codec.Plain, buffers: Sequence[Array]) -> Graph:
    """The same graph in today's ops."""
    leaves = codec.decode_graph(record | {"calls": [], "nodes": [], "outputs": []}, buffers)
    inputs = [Symbol(spec) for spec in leaves.inputs]
    values = inputs + [Symbol(spec, constant=value) for spec, value in leaves.constants]
    for number, *positions in record["nodes"]:
        name, _, attrs = call = record["calls"][number]
        operands = [values[position] for position in positions]
        if name in _CHANGED:
            decoded = {key: codec.decode_value(value) for key, value in attrs.items()}
            values += _CHANGED[name](name, *operands, **decoded)
        else:
            values += apply_symbolically(codec.decode_call(call), operands)
    return build_graph(inputs, [values[number] for number in record["outputs"]])


def _apply(name: str, *operands: Symbol, **attrs: Any) -> list[Symbol]:
    return apply_symbolically(OPS[name].call(*(x.spec for x in operands), **attrs), operands)


def _filled(like: Symbol, number: float) -> Symbol:
    scalar = Symbol(Spec((), like.spec.dtype, True), constant=number)
    return _apply("full", scalar, shape=like.spec.shape)[0]


def _with_log_total(name: str, *operands: Symbol, **attrs: Any) -> list[Symbol]:
    losses, total, peak = _apply(name, *operands, **attrs)
    return [losses, *_apply("add", *_apply("log", total), peak)]


def _from_log_total(name: str, *operands: Symbol, **attrs: Any) -> list[Symbol]:
    """The op took a log-sum-exp. It now takes a sum and a maximum: give 1 and the log-sum-exp."""
    return _apply(name, *operands[:-1], _filled(operands[-1], 1.0), operands[-1], **attrs)


def _normalization(name: str, *operands: Symbol, **attrs: Any) -> list[Symbol]:
    results = _apply(name, *operands, **attrs, careful=True)
    return results[:3] + results[4:]


def _normalization_backward(name: str, *operands: Symbol, **attrs: Any) -> list[Symbol]:
    residue = [_filled(operands[3], 0.0)] if attrs["centred"] else []
    return _apply(name, *operands[:4], *residue, *operands[4:], **attrs)


def _sum_of_squares(name: str, x: Symbol) -> list[Symbol]:
    if x.spec.dtype.is_half:
        (x,) = _apply("cast", x, dtype=dtypes.float32)
    return _apply("sum", *_apply("multiply", x, x), axes=tuple(range(x.spec.ndim)), keepdims=False)


_CHANGED: dict[str, Callable[..., list[Symbol]]] = {
    "class_losses": _with_log_total,
    "class_losses_backward": _from_log_total,
    "cross_entropy": _with_log_total,
    "cross_entropy_backward": _from_log_total,
    "logsumexp": lambda *operands, **attrs: _apply(*operands, **attrs)[:1],
    "normalization": _normalization,
    "normalization_backward": _normalization_backward,
    "sum_of_squares": _sum_of_squares,
}
