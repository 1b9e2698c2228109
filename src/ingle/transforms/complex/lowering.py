"""Rewrites a graph so that each complex value is two real ones."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ingle.core import dtypes
from ingle.core.cache import cached
from ingle.core.dtypes import DType
from ingle.ir import ops
from ingle.ir.graph import Constant, Graph, Symbol, apply_symbolically, build_graph
from ingle.ir.op import Call, Op, Spec, private
from ingle.tensor.dispatch import apply
from ingle.tensor.tensor import Tensor
from ingle.tensor.tracer import symbolic
from ingle.transforms.complex.arithmetic import Parts
from ingle.transforms.complex.rules import RULES


def has_complex(specs: Iterable[Spec]) -> bool:
    return any(spec.dtype.kind == "complex" for spec in specs)


def part_specs(specs: Iterable[Spec]) -> list[Spec]:
    """A spec for each real value, and two for each complex one."""
    return [
        spec._replace(dtype=dtypes.real_part(spec.dtype))
        for spec in specs
        for _ in range(2 if spec.dtype.kind == "complex" else 1)
    ]


def can_lower(graph: Graph) -> bool:
    """Library ops such as the FFT have no rule: they take their complex operands whole."""
    return all(
        call.op in RULES or (call.op.expand is not None and can_lower(call.op.expand(call)))
        for call, _ in graph.nodes
        if has_complex((*call.inputs, *call.outputs))
    )


def _value(symbols: Sequence[Symbol]) -> Tensor | Parts:
    return Parts(*map(symbolic, symbols)) if len(symbols) == 2 else symbolic(symbols[0])


def _symbols(values: Iterable[Tensor | Parts]) -> list[Symbol]:
    return [x._handle for each in values for x in (each if isinstance(each, Parts) else (each,))]


def _constant(constant: Constant) -> Tensor | Parts:
    specs, value = part_specs([constant.spec]), constant.value
    parts = [value] if len(specs) == 1 else [value.real, value.imag]
    owned = [part.copy() if isinstance(part, np.ndarray) else part for part in parts]
    return _value([Symbol(spec, constant=part) for spec, part in zip(specs, owned, strict=True)])


def _whole(x: Tensor, spec: Spec) -> Tensor:
    """Broadcast a part to the result's shape: it may be just one operand, or a scalar."""
    is_whole = x.shape == spec.shape and not x._type.spec.scalar
    return x if is_whole else apply(ops.broadcast_to, x, shape=spec.shape)


def _apply(call: Call, operands: list[Any]) -> Sequence[Tensor | Parts]:
    if not has_complex((*call.inputs, *call.outputs)):
        return [symbolic(each) for each in apply_symbolically(call, _symbols(operands))]
    if call.op not in RULES and call.op.expand is not None:
        decomposition: Graph = call.op.expand(call)
        return decomposition.evaluate(operands, _constant, _apply)
    result = RULES[call.op](*operands, **call.attrs)
    if isinstance(result, Parts):
        return [Parts(*(_whole(part, call.output) for part in result))]
    return [_whole(result, call.output)]


def lower(graph: Graph) -> Graph:
    """The same program on real values. Inputs and outputs are in the order of `part_specs`."""
    inputs = [_value([Symbol(part) for part in part_specs([spec])]) for spec in graph.inputs]
    return build_graph(_symbols(inputs), _symbols(graph.evaluate(inputs, _constant, _apply)))


def _whole_call(*parts: Spec, of: tuple[Op, tuple[DType, ...]], **attrs: Any) -> Call:
    (op, given), rest, inputs = of, iter(parts), []
    for dtype in given:
        inputs.append(next(rest)._replace(dtype=dtype))
        if dtype.kind == "complex":
            next(rest)
    return op.call(*inputs, **attrs)


def _lowered(call: Call) -> Graph:
    return lower(Graph.of_call(_whole_call(*call.inputs, **call.attrs)))


_on_parts = private(
    Op(
        "on_parts",
        lambda *parts, **attrs: tuple(part_specs(_whole_call(*parts, **attrs).outputs)),
        takes_scalars=True,
        expand=cached(_lowered, 1024, "complex decompositions"),
    )
)


def on_parts(call: Call) -> Call:
    """A call with complex values, as a composite of their parts."""
    given = tuple(spec.dtype for spec in call.inputs)
    return _on_parts.call(*part_specs(call.inputs), of=(call.op, given), **call.attrs)
