"""Calls and graphs as plain data, for JSON or MessagePack, and back.

Backends trust a `Call`, so decoding checks everything again: the types here, and the rest by the
op's own rule. Saved graphs use this form, so a change to it needs a new version of that format.
"""

from __future__ import annotations

import contextlib
import inspect
import reprlib
import types
import typing
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from ingle.core.cache import cached
from ingle.core.dtypes import Array, DType, Number, as_dtype
from ingle.core.errors import DataError, IngleError, UnsupportedError
from ingle.core.promotion import number_converter
from ingle.core.shapes import check_shape
from ingle.ir import ops
from ingle.ir.control import CONTROL_OPS, Region
from ingle.ir.graph import Constant, Graph, Node
from ingle.ir.op import OPS, Call, Op, Spec

Plain: TypeAlias = Any
"""`None`, a bool, an integer, a string, or a list or dict of plain data."""

_NUMBERS = (bool, int, float, complex)
_NUMBERS_TAKEN = {"float": 3, "complex": 4}
_INTEGERS = range(-(2**63), 2**64)


def encode_spec(spec: Spec) -> Plain:
    return [spec.dtype.name, None if spec.scalar else list(spec.shape)]


def decode_spec(record: Plain) -> Spec:
    match record:
        case [str(dtype), None]:
            return Spec((), as_dtype(dtype), True)
        case [str(dtype), [*shape]]:
            return Spec(check_shape("record", tuple(shape)), as_dtype(dtype))
    raise _malformed("a dtype and a shape", record)


def encode_value(value: Any) -> Plain:
    """An attribute or a number. Floats are text, because JSON has no infinity."""
    match value:
        case None | bool():
            return value
        case str():
            return str(value)
        case int():
            return int(value) if int(value) in _INTEGERS else encode_value(float(value))
        case float():
            return {"float": value.hex()}
        case complex():
            return {"complex": [value.real.hex(), value.imag.hex()]}
        case DType():
            return {"dtype": value.name}
        case Region():
            record, arrays = encode_graph(value)
            return {"region": record, "arrays": [to_bytes(x).tobytes().hex() for x in arrays]}
        case tuple():
            return [encode_value(each) for each in value]
    raise UnsupportedError(
        f"attributes are None, numbers, strings, dtypes and tuples of them, not {value!r}"
    )


def decode_value(record: Plain) -> Any:
    match record:
        case None | bool() | str():
            return record
        case int() if record in _INTEGERS:
            return record
        case {"float": str(text)}:
            return float.fromhex(text)
        case {"complex": [str(real), str(imaginary)]}:
            return complex(float.fromhex(real), float.fromhex(imaginary))
        case {"dtype": str(name)}:
            return as_dtype(name)
        case {"region": dict(graph), "arrays": [*texts]}:
            buffers = [np.frombuffer(bytes.fromhex(text), np.uint8) for text in texts]
            return Region.of(decode_graph(graph, buffers))
        case [*items]:
            return tuple(map(decode_value, items))
    raise _malformed("an attribute or a number", record)


def encode_call(call: Call) -> Plain:
    if OPS.get(call.op.name, call.op) is not call.op:
        raise UnsupportedError(
            f"{call.op} can't be stored or sent: its name now means an op that was declared later"
        )
    attrs = {name: encode_value(value) for name, value in call.attr_items}
    return [call.op.name, [encode_spec(spec) for spec in call.inputs], attrs]


def decode_call(record: Plain) -> Call:
    match record:
        case [str(name), [*inputs], dict(attrs)]:
            if name not in OPS:
                raise UnsupportedError(
                    f"there is no op named {reprlib.repr(name)}; import the extension that has it"
                )
            with _as_data_error(name):
                values = {key: decode_value(value) for key, value in attrs.items()}
                return _checked_call(OPS[name], [decode_spec(each) for each in inputs], values)
    raise _malformed("an op", record)


def _checked_call(op: Op, inputs: Sequence[Spec], attrs: dict[str, Any]) -> Call:
    scalars = [spec.scalar for spec in inputs]
    if any(scalars) and (not op.takes_scalars or (all(scalars) and op is not ops.full)):
        raise DataError(f"{op}: a number stands where a tensor is needed")
    for name, value in attrs.items():
        is_misplaced = op not in CONTROL_OPS and _holds_region(value)
        if is_misplaced or not _fits(value, _attribute_types(op).get(name, Any)):
            raise DataError(f"{op}: the attribute {name} can't be {reprlib.repr(value)}")
    return op.call(*inputs, **attrs)


def _holds_region(value: Any) -> bool:
    return any(map(_holds_region, value)) if type(value) is tuple else type(value) is Region


@cached
def _attribute_types(op: Op) -> dict[str, Any]:
    """The annotations of the rule's keywords. Those of its operands may not be importable."""
    rule = inspect.unwrap(op.rule)
    annotations = {
        name: each.annotation
        for name, each in inspect.signature(rule).parameters.items()
        if each.kind is each.KEYWORD_ONLY and each.annotation is not each.empty
    }
    holder = types.SimpleNamespace(__annotations__=annotations)
    return typing.get_type_hints(holder, getattr(rule, "__globals__", {}))


def _fits(value: Any, hint: Any) -> bool:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return any(_fits(value, each) for each in arguments)
    if origin is typing.Literal:
        return any(type(value) is type(each) and value == each for each in arguments)
    if origin in (tuple, Sequence):
        if type(value) is not tuple:
            return False
        if origin is Sequence or arguments[-1:] == (...,):
            arguments = arguments[:1] * len(value)
        return len(value) == len(arguments) and all(map(_fits, value, arguments))
    if hint is float:
        return type(value) in (int, float)
    if hint in (DType, Region):
        return isinstance(value, hint)
    return type(value) is hint or hint not in (bool, int, str, types.NoneType)


def check_number(value: Any, dtype: DType) -> Number:
    """A scalar operand, as a number of `dtype`'s kind."""
    if type(value) not in _NUMBERS[: _NUMBERS_TAKEN.get(dtype.kind, 2)]:
        raise _malformed(f"a number for {dtype}", value)
    return number_converter(dtype)(value)


def encode_graph(graph: Graph) -> tuple[Plain, list[Array]]:
    """The graph's record, and the arrays of its constants, which travel beside it."""
    calls: dict[Call, int] = {}
    nodes = [[calls.setdefault(call, len(calls)), *operands] for call, operands in graph.nodes]
    record = {
        "inputs": [encode_spec(spec) for spec in graph.inputs],
        "constants": [
            [encode_spec(spec), encode_value(value) if spec.scalar else None]
            for spec, value in graph.constants
        ],
        "calls": [encode_call(call) for call in calls],
        "nodes": nodes,
        "outputs": list(graph.outputs),
    }
    return record, [typing.cast(Array, value) for spec, value in graph.constants if not spec.scalar]


def decode_graph(record: Plain, buffers: Sequence[Array]) -> Graph:
    """`buffers` holds the bytes of each array that `encode_graph` gave."""
    with _as_data_error("graph"):
        calls = [decode_call(each) for each in record["calls"]]
        remaining = iter(buffers)
        graph = Graph(
            tuple(map(decode_spec, record["inputs"])),
            tuple([_decode_constant(each, remaining) for each in record["constants"]]),
            tuple(Node(calls[_index(n, len(calls))], tuple(rest)) for n, *rest in record["nodes"]),
            tuple(record["outputs"]),
        )
        _check_edges(graph)
    return graph


def _decode_constant(record: Plain, buffers: Iterator[Array]) -> Constant:
    spec, value = decode_spec(record[0]), decode_value(record[1])
    if not spec.scalar:
        return Constant(spec, from_bytes(next(buffers), spec))
    if type(value) not in _NUMBERS:
        raise _malformed("a number", value)
    return Constant(spec, value)


def _check_edges(graph: Graph) -> None:
    known = len(graph.inputs) + len(graph.constants)
    for call, operands in graph.nodes:
        for number, wanted in zip(operands, call.inputs, strict=True):
            found = graph.specs[_index(number, known)]
            # A number takes the dtype of each op that uses it.
            if found != wanted and not (found.scalar and wanted.scalar):
                raise DataError(f"{call.op}: an operand is {found}, but the op needs {wanted}")
        known += len(call.outputs)
    for number, uses in scalar_uses(graph).items():
        for dtype in uses if number >= len(graph.inputs) else ():
            check_number(graph.constants[number - len(graph.inputs)].value, dtype)
    if any(graph.specs[_index(number, known)].scalar for number in graph.outputs):
        raise DataError("graph: an output is a number, not a tensor")


def scalar_uses(graph: Graph) -> dict[int, set[DType]]:
    """For each value that is a number, the dtypes that the graph's ops round it to."""
    uses: dict[int, set[DType]] = {}
    for call, operands in graph.nodes:
        for number, spec in zip(operands, call.inputs, strict=True):
            if spec.scalar:
                uses.setdefault(number, set()).add(spec.dtype)
    return uses


def to_bytes(array: Array) -> Array:
    """An array's elements as flat bytes, with no copy if it is contiguous."""
    return array.ravel().view("uint8")


def from_bytes(buffer: Array, spec: Spec) -> Array:
    """The array that `to_bytes` gave `buffer` for, on the same memory."""
    if buffer.size != spec.nbytes:
        raise DataError(f"{buffer.size} bytes aren't {spec.dtype} of shape {spec.shape}")
    if spec.dtype.kind == "bool" and buffer.max(initial=0) > 1:
        buffer = (buffer != 0).view("uint8")  # Kernels rely on a bool being 0 or 1.
    return buffer.view(spec.dtype.numpy).reshape(spec.shape)


def _index(number: Any, count: int) -> int:
    if type(number) is not int or not 0 <= number < count:
        raise _malformed(f"a position below {count}", number)
    return number


def _malformed(wanted: str, found: Any) -> DataError:
    return DataError(f"a record has {reprlib.repr(found)} where it needs {wanted}")


@contextlib.contextmanager
def _as_data_error(subject: str) -> Iterator[None]:
    try:
        yield
    except IngleError:
        raise
    except Exception as error:  # A rule can fail in any way on what dispatch would never pass.
        raise DataError(f"{subject}: the record is malformed: {error!r}") from error
