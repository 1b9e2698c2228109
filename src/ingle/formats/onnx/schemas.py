"""What the standard says of an op: its signature, and for some, a body made of other ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto, TypeProto, defs, helper
from onnx.shape_inference import InferenceError

from ingle.core.cache import cached
from ingle.core.errors import DataError
from ingle.core.files import brief
from ingle.formats.onnx.model import Node

OLDEST_OPSET, NEWEST_OPSET = 7, 29
"""Before the first, ops broadcast by other rules. The second is the last that Ingle knows."""

Operand = tuple[np.dtype[Any], tuple[int, ...]] | None
"""A dtype and a shape, unless the input is left out."""


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def full_name(node: NodeProto) -> str:
    return f"{node.domain}::{node.op_type}" if domain_of(node.domain) else node.op_type


@cached
def schema_of(op: str, opset: int) -> Any:
    """The op's definition in an opset, or `None`."""
    domain, _, name = op.rpartition("::")
    return defs.get_schema(name, opset, domain) if defs.has(name, opset, domain) else None


def is_known_version(op: str, opset: int) -> bool:
    """Whether the op means in this opset what it does in one that Ingle knows."""
    known = min(max(opset, OLDEST_OPSET), NEWEST_OPSET)
    if "::" in op or opset == known:
        return True
    if opset > defs.onnx_opset_version():
        return False
    here, there = schema_of(op, opset), schema_of(op, known)
    return bool(here and there and here.since_version == there.since_version)


def checked_attributes(
    node: NodeProto, given: dict[str, AttributeProto], schema: Any
) -> dict[str, AttributeProto]:
    """The attributes with their defaults, if the node fits its op's signature."""
    label = f"the {node.op_type} node '{brief(node.name)}'"
    if not schema.min_input <= len(node.input) <= schema.max_input:
        raise DataError(f"{label} can't have {len(node.input)} inputs")
    if len(node.output) > schema.max_output:
        raise DataError(f"{label} can't have {len(node.output)} outputs")
    for name, formal in zip(node.input, schema.inputs, strict=False):
        if not name and formal.option == formal.option.Single:
            raise DataError(f"{label} lacks its input {formal.name}")
    attributes = dict(given)
    for name, formal in schema.attributes.items():
        if name in given:
            if given[name].type != int(formal.type):
                raise DataError(f"{label} needs its attribute {name} as {formal.type.name}")
        elif formal.required:
            raise DataError(f"{label} lacks its attribute {name}")
        elif formal.default_value.name:
            attributes[name] = formal.default_value
    return attributes


def has_body(node: Node) -> bool:
    if not node.version or node.subgraphs():
        return False
    schema = schema_of(node.op, node.version)
    is_function = schema.has_function or schema.has_context_dependent_function
    return bool(is_function) and node.attrs.keys() <= schema.attributes.keys()


def body_as_model(node: Node, operands: Sequence[Operand]) -> ModelProto:
    """A model that computes the node with simpler ops. Its inputs are those not left out."""
    schema = schema_of(node.op, node.version)
    inputs = [f"x{i}" if name else "" for i, name in enumerate(node.inputs)]
    outputs = [f"y{i}" if name else "" for i, name in enumerate(node.outputs)]
    call = helper.make_node(schema.name, inputs, outputs, domain=schema.domain)
    for name, value in node.attrs.items():
        kind: Any = int(schema.attributes[name].type)
        call.attribute.append(helper.make_attribute(name, value, attr_type=kind))
    types = [_type_proto(each) for each in operands]
    body = FunctionProto.FromString(_encoded_body(schema, call, types))
    body.domain = call.domain = "ingle"
    graph = helper.make_graph(
        [call],
        schema.name,
        [helper.make_value_info(*pair) for pair in zip(inputs, types, strict=True) if pair[0]],
        [helper.make_empty_tensor_value_info(name) for name in outputs if name],
    )
    return helper.make_model(graph, functions=[body], opset_imports=body.opset_import)


def _encoded_body(schema: Any, call: NodeProto, types: list[TypeProto]) -> Any:
    if not schema.has_context_dependent_function:
        oldest = min(schema.function_opset_versions)
        return schema.get_function_with_opset_version(oldest)
    try:
        encoded = schema.get_context_dependent_function_with_opset_version(
            min(schema.context_dependent_function_opset_versions),
            call.SerializeToString(),
            [each.SerializeToString() for each in types],
        )
    except InferenceError as error:
        raise DataError(f"{schema.name}: {brief(error)}") from None
    if not encoded:
        raise DataError(f"{schema.name}: its attributes don't fit its inputs")
    return encoded


def _type_proto(operand: Operand) -> TypeProto:
    if operand is None:
        return TypeProto()
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(operand[0]), operand[1])
