"""Reads an ONNX file: checks it, resolves its names and inlines its functions."""

from __future__ import annotations

import contextlib
import itertools
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TypeProto, helper

from ingle.core.dtypes import Array
from ingle.core.errors import DataError, OutOfMemoryError, UnsupportedError
from ingle.core.files import MALFORMED, brief, reading, reason
from ingle.formats.onnx import schemas, wire
from ingle.formats.onnx.model import Model, Node, Subgraph, ValueType
from ingle.formats.onnx.ordering import in_order
from ingle.formats.onnx.tensors import TensorReader, numpy_dtype

MAX_FILE_BYTES = 2**31 - 1
"""Protobuf's limit. A larger model keeps its weights in external files."""
MAX_NODES = 500_000
"""With functions inlined, which a few nested calls could otherwise multiply without bound."""

Objection = Callable[[Node], str | None]
"""Names a node's op if it can't be run."""

_LITERALS = {"value_float": np.float32, "value_int": np.int64, "value_string": object}


def read(path: Path, objection: Objection) -> Model:
    with blaming(path):
        proto, size = _decoded(path)
        return parse(proto, objection, TensorReader(path, size))


def _decoded(path: Path) -> tuple[ModelProto, int]:
    with reading(path), path.open("rb") as file:
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise DataError("it has 2 GiB or more, which protobuf doesn't allow")
        data = file.read(size)
    wire.check_size(data)
    try:
        return ModelProto.FromString(data), size
    except DecodeError:
        raise DataError("it is damaged, or another kind of file") from None


@contextlib.contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Turns what goes wrong in making sense of a model into errors that name its file."""
    try:
        yield
    except UnsupportedError as error:
        raise UnsupportedError(f"{path} {error}") from None
    except MemoryError as error:
        raise OutOfMemoryError(f"the host has no room for {path}") from error
    except MALFORMED as error:
        raise DataError(f"{path} is no valid ONNX model: {_why(error)}") from error


def _why(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "its functions call themselves, or nest too deeply"
    return str(error) if isinstance(error, DataError) else reason(error)


def parse(proto: ModelProto, objection: Objection, tensors: TensorReader) -> Model:
    if not proto.graph.output or not proto.opset_import:
        raise DataError("it has no outputs or names no opset")
    reader = _Reader(proto, objection, tensors)
    if reader.inlined_size(proto.graph.node) > MAX_NODES:
        raise DataError(f"it has more than {MAX_NODES:,} nodes, with its functions inlined")
    graph = reader.graph(proto.graph, _Scope(ChainMap(), _opsets(proto), {}))
    input_types = tuple(reader.value_type(each.type) for each in _real_inputs(proto.graph))
    if reader.unsupported:
        listed = ", ".join(map(brief, sorted(reader.unsupported)))
        raise UnsupportedError(f"uses what Ingle doesn't support: {listed}")
    used = set(graph.captures)
    constants = {name: array for name, array in reader.constants.items() if name in used}
    metadata = {entry.key: entry.value for entry in proto.metadata_props}
    return Model(graph, input_types, constants, frozenset(reader.initializers & used), metadata)


class _Scope(NamedTuple):
    names: ChainMap[str, str]
    """From a name in the file to the value's unique name."""
    opsets: Mapping[str, int]
    arguments: Mapping[str, AttributeProto]
    """In a function's body, the attributes of its call."""

    def find(self, name: str) -> str:
        if name and name not in self.names:
            raise DataError(f"nothing defines the value '{brief(name)}'")
        return name and self.names[name]


class _Reader:
    def __init__(self, proto: ModelProto, objection: Objection, tensors: TensorReader) -> None:
        self.constants: dict[str, Array] = {}
        self.initializers: set[str] = set()
        self.unsupported: set[str] = set()
        self._objection, self._tensors = objection, tensors
        self._functions = {(f.domain, f.name, f.overload): f for f in proto.functions}
        self._sizes: dict[int, int] = {}
        self._taken: set[str] = set()
        self._serials = itertools.count(1)

    def _function_for(self, node: NodeProto) -> FunctionProto | None:
        return self._functions.get((node.domain, node.op_type, node.overload))

    def inlined_size(self, nodes: Sequence[NodeProto]) -> int:
        """How many nodes these stand for, found without inlining."""
        size = len(nodes)
        for node in nodes if size <= MAX_NODES else ():
            within = sum(self.inlined_size(a.g.node) for a in node.attribute if a.HasField("g"))
            if function := self._function_for(node):
                if id(function) not in self._sizes:
                    defaults = sum(self.inlined_size(a.g.node) for a in function.attribute_proto)
                    self._sizes[id(function)] = self.inlined_size(function.node) * (1 + defaults)
                # Each of the body's nodes may use a graph that the call passes.
                within = self._sizes[id(function)] * (1 + within)
            size += within
        return size

    def _define(self, name: str, scope: _Scope) -> str:
        if not isinstance(name, str):
            raise DataError("a value's name isn't text")
        if name in scope.names.maps[0]:
            raise DataError(f"the value '{brief(name)}' is defined twice")
        unique = name
        while unique in self._taken or not unique:
            unique = f"{name}_{next(self._serials)}"
        self._taken.add(unique)
        scope.names[name] = unique
        return unique

    def graph(self, proto: GraphProto, outer: _Scope) -> Subgraph:
        scope = outer._replace(names=outer.names.new_child())
        inputs = tuple(self._define(each.name, scope) for each in _real_inputs(proto))
        stored = [(each.name, self._tensors.dense(each)) for each in proto.initializer]
        stored += [(x.values.name, self._tensors.sparse(x)) for x in proto.sparse_initializer]
        for name, array in dict(stored).items():
            self._store(self._define(name, scope), array)
            self.initializers.add(scope.find(name))
        unsorted = self._nodes(proto.node, scope)
        outputs = tuple(scope.find(each.name) for each in proto.output)
        nodes = in_order(unsorted, outputs)
        defined = {*inputs, *(name for node in nodes for name in node.outputs)}
        used = dict.fromkeys([*(name for node in nodes for name in node.uses()), *outputs])
        if "" in used:
            raise DataError("an output has no name")
        types = tuple(self.value_type(each.type) for each in proto.output)
        return Subgraph(inputs, nodes, outputs, types, tuple(x for x in used if x not in defined))

    def _store(self, name: str, array: Array) -> None:
        if array.dtype.hasobject:
            self.unsupported.add("tensors of strings")
        self.constants[name] = array

    def _nodes(self, protos: Iterable[NodeProto], scope: _Scope) -> list[Node]:
        for name in (name for proto in protos for name in proto.output if name):
            self._define(name, scope)
        return [node for proto in protos for node in self._node(proto, scope)]

    def _node(self, proto: NodeProto, scope: _Scope) -> list[Node]:
        inputs, outputs = (tuple(map(scope.find, each)) for each in (proto.input, proto.output))
        given = {
            each.name: scope.arguments[each.ref_attr_name] if each.ref_attr_name else each
            for each in proto.attribute
            if not each.ref_attr_name or each.ref_attr_name in scope.arguments
        }
        if function := self._function_for(proto):
            return self._inlined(function, inputs, outputs, given, scope)
        op, opset = schemas.full_name(proto), scope.opsets.get(schemas.domain_of(proto.domain), 0)
        if not schemas.is_known_version(op, opset):
            self.unsupported.add(f"{op} of opset {opset}")
            return []
        if schema := schemas.schema_of(op, opset):
            given = schemas.checked_attributes(proto, given, schema)
        attrs = {name: self._attribute(each, scope) for name, each in given.items()}
        if op == "Constant":
            ((kind, value),) = attrs.items()
            self._store(outputs[0], np.asarray(value, _LITERALS.get(kind.removesuffix("s"))))
            return []
        while inputs and not inputs[-1]:
            inputs = inputs[:-1]
        node = Node(op, proto.name, schema.since_version if schema else 0, inputs, outputs, attrs)
        if objection := self._objection(node):
            self.unsupported.add(objection)
        return [node]

    def _inlined(
        self,
        function: FunctionProto,
        inputs: tuple[str, ...],
        outputs: tuple[str, ...],
        given: dict[str, AttributeProto],
        caller: _Scope,
    ) -> list[Node]:
        if len(inputs) > len(function.input) or len(outputs) > len(function.output):
            raise DataError(f"a call of {brief(function.name)} has too many inputs or outputs")
        names = dict(itertools.zip_longest(function.input, inputs, fillvalue=""))
        defaults = {each.name: each for each in function.attribute_proto}
        scope = _Scope(ChainMap(names), {**caller.opsets, **_opsets(function)}, defaults | given)
        nodes = self._nodes(function.node, scope)
        results = zip(function.output, outputs, strict=False)
        copies = [((scope.find(inner),), (outer,)) for inner, outer in results if outer]
        return nodes + [Node("Identity", "", 1, *pair, {}) for pair in copies]

    def _attribute(self, proto: AttributeProto, scope: _Scope) -> Any:
        match proto.type:
            case AttributeProto.GRAPH:
                return self.graph(proto.g, scope)
            case AttributeProto.TENSOR:
                return self._tensors.dense(proto.t)
            case AttributeProto.SPARSE_TENSOR:
                return self._tensors.sparse(proto.sparse_tensor)
            case AttributeProto.STRING:
                return proto.s.decode(errors="replace")
            case AttributeProto.STRINGS:
                return [each.decode(errors="replace") for each in proto.strings]
            case AttributeProto.TYPE_PROTO:
                return self.value_type(proto.tp)
        return helper.get_attribute_value(proto)

    def value_type(self, proto: TypeProto) -> ValueType:
        match kind := proto.WhichOneof("value"):
            case None:
                return ValueType()
            case "optional_type":
                return self.value_type(proto.optional_type.elem_type)._replace(is_optional=True)
            case "sequence_type":
                return self.value_type(proto.sequence_type.elem_type)._replace(is_sequence=True)
            case "tensor_type":
                tensor = proto.tensor_type
                dtype = numpy_dtype(tensor.elem_type) if tensor.elem_type else None
                if dtype is not None and dtype.hasobject:
                    self.unsupported.add("tensors of strings")
                shape = tuple(
                    size.dim_value if size.dim_value > 0 else brief(size.dim_param, 40) or "?"
                    for size in tensor.shape.dim
                )
                return ValueType(dtype, shape if tensor.HasField("shape") else None)
        self.unsupported.add(f"values of {kind}")
        return ValueType()


def _opsets(owner: ModelProto | FunctionProto) -> dict[str, int]:
    return {schemas.domain_of(each.domain): each.version for each in owner.opset_import}


def _real_inputs(graph: GraphProto) -> list[Any]:
    """Older files list their weights among the inputs too."""
    stored = {each.name for each in graph.initializer}
    stored |= {each.values.name for each in graph.sparse_initializer}
    return [each for each in graph.input if each.name not in stored]
