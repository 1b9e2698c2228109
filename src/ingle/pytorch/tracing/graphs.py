"""From a functional graph of ATen ops to a program."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._prims_common import (
    ELEMENTWISE_TYPE_PROMOTION_KIND,
    elementwise_dtypes,
    is_non_overlapping_and_dense_or_false,
)

from ingle.core.dtypes import as_dtype
from ingle.core.errors import DTypeError
from ingle.pytorch.aten import PROMOTED
from ingle.pytorch.aten.host import READING
from ingle.pytorch.forms import PLAIN
from ingle.pytorch.program import Program
from ingle.pytorch.tracing.builder import Builder, Slot
from ingle.pytorch.tracing.decompositions import OF_LAYOUT, SKIPPED, name_of
from ingle.pytorch.tracing.sizes import Sizes, expression_of

_IGNORED_ARGUMENTS = ("layout", "pin_memory", "memory_format", "non_blocking", "generator")
_READERS = (
    *("higher_order.cond", "higher_order.while_loop", "_local_scalar_dense"),
    *("_grouped_mm", "transformers.grouped_mm_fallback"),
)


def traced(node: Any) -> Any:
    """The fake tensor or symbolic number that a node stood for. A constant stands for itself."""
    return node.meta.get("val") if isinstance(node, fx.Node) else node


def arguments_of(node: fx.Node) -> dict[str, Any]:
    """An ATen call's arguments in the table's order, by name, with their defaults."""
    found = {}
    for at, each in enumerate(node.target._schema.arguments):
        if each.name not in _IGNORED_ARGUMENTS:
            default = node.kwargs.get(each.name, each.default_value)
            found[each.name] = node.args[at] if at < len(node.args) else default
    return found


def is_view(node: fx.Node) -> bool:
    """Whether PyTorch would give it the memory of its first argument."""
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return getattr(node.target, "is_view", False) or name_of(node.target) == "_unsafe_view"


def memory_order(x: torch.Tensor) -> tuple[int, ...]:
    """Its axes, from the largest stride to the smallest."""
    strides = [_typical(each) for each in x.stride()]
    return tuple(sorted(range(x.ndim), key=lambda axis: -strides[axis]))


def _typical(number: int | torch.SymInt) -> int:
    """Its value in the example. Where values decide it, any large size will do for ordering."""
    if isinstance(number, int):
        return number
    if number.node.hint is not None:
        return int(number.node.hint)
    expression = number.node.expr
    return int(expression.xreplace(dict.fromkeys(expression.free_symbols, 4096)))


def _is_a_half_statistic(node: fx.Node) -> bool:
    """Ours are float32. So are PyTorch's, except on its CPU when all operands have a half type."""
    source, position = node.args
    if not (isinstance(source, fx.Node) and "_norm" in str(source.target) and position in (1, 2)):
        return False
    dtypes = {x.dtype for x in map(traced, (node, *source.args)) if isinstance(x, torch.Tensor)}
    return dtypes in ({torch.float16}, {torch.bfloat16})


def _reads_values(name: str, node: fx.Node) -> bool:
    """Whether the host needs a tensor's values for this op: to branch, or to size a result."""
    if name in ("index_put", "_unsafe_index_put"):
        indices, values = [traced(each) for each in node.args[1]], traced(node.args[2])
        is_masked = any(x is not None and x.dtype in (torch.bool, torch.uint8) for x in indices)
        return is_masked and (len(indices) > 1 or values.ndim > 0)
    return name in _READERS or bool(node.meta.get("unbacked_bindings"))


class _UntranslatableError(Exception):
    """The table has the op, but not with these arguments."""


class Translator:
    """What can't be translated becomes a step that the table lacks, so one error lists it all."""

    def __init__(self, module: fx.GraphModule, names: Mapping[str, str] | None = None) -> None:
        """`names` are the user's names for the placeholders whose sizes will be checked."""
        self.builder = Builder()
        self.sizes = Sizes(self.builder)
        self.slots: dict[fx.Node, Any] = {}
        self._module = module
        self.inputs = list(module.graph.find_nodes(op="placeholder"))
        for node in self.inputs:
            self.slots[node] = self.builder.input()
            self.sizes.learn(traced(node), self.slots[node], (names or {}).get(node.name, ""))

    def program(self, outputs: Sequence[Any] | None = None) -> Program:
        """By default, its outputs are the graph's."""
        for node in self._module.graph.nodes:
            if node.op == "get_attr":
                self.slots[node] = self._attribute(node)
            elif node.op == "call_function":
                self._add(node)
        if outputs is None:
            (results,) = self._module.graph.output_node().args
            outputs = results if isinstance(results, tuple | list) else [results]
        inputs = [self.slots[node] for node in self.inputs]
        return self.builder.finish(inputs, [self._operand(each) for each in outputs])

    def _attribute(self, node: fx.Node) -> Any:
        value = operator.attrgetter(node.target)(self._module)
        if isinstance(value, fx.GraphModule):
            return Translator(value).program()
        if isinstance(value, torch.Tensor):
            with torch._subclasses.fake_tensor.unset_fake_temporarily():
                numbers = value.tolist()
            dtype, shape = self._operand(value.dtype), tuple(value.shape)
            return self.builder.step("ingle.constant", numbers, shape, dtype, self.builder.device)
        return self.builder.step(f"a constant {type(value).__name__}")

    def _add(self, node: fx.Node) -> None:
        name = name_of(node.target)
        if name in SKIPPED:
            return
        if _reads_values(name, node):
            self.builder.check(READING)
        try:
            self.slots[node] = self._translated(name, node)
        except _UntranslatableError as error:
            self.slots[node] = self.builder.step(f"{name} with {error}")
        if isinstance(self.slots[node], Slot):
            self.sizes.learn(traced(node), self.slots[node])

    def _translated(self, name: str, node: fx.Node) -> Any:
        if name in OF_LAYOUT:
            return self._size(traced(node))
        if name == "higher_order.with_effects":  # It passes on a token, which orders effects.
            token, effect = self._operand(node.args[0]), name_of(node.args[1])
            return self.builder.step("python.tuple" if effect in SKIPPED else effect, token)
        if name.startswith("higher_order."):
            return self.builder.step(name, self.builder.device, *self._operand(node.args))
        if name == "python.getitem" and _is_a_half_statistic(node):
            found = self.builder.step(name, *self._operand(node.args))
            return self.builder.step("ingle.cast", found, self._operand(traced(node).dtype))
        if name.startswith("python."):
            return self.builder.step(name, *self._operand(node.args))
        if name == "ingle.custom_function":
            return self._custom_function(*node.args)
        arguments = arguments_of(node)
        if name in ("as_strided", "as_strided_scatter"):
            arguments = self._in_memory(name, node, arguments)
        if "device" in arguments:
            arguments["device"] = self.builder.device
            if "dtype" in arguments and "self" not in arguments:
                arguments["dtype"] = traced(node).dtype
        operands = self._promoted(node, list(arguments.values()), PROMOTED.get(name, ()))
        if traced(node) is None and not node.target._schema.returns:
            return self.builder.check(name, *operands)
        return self.builder.step(name, *operands)

    def _size(self, size: Any) -> Any:
        return self.sizes.value(expression_of(size))

    def _operand(self, value: Any) -> Any:
        if isinstance(value, fx.Node):
            return self.slots[value]
        if isinstance(value, list | tuple):
            return [self._operand(each) for each in value]
        if isinstance(value, torch.dtype):
            try:
                return as_dtype(str(value).removeprefix("torch."))
            except DTypeError:
                raise _UntranslatableError(value) from None
        if not isinstance(value, (Slot, *PLAIN)):
            raise _UntranslatableError(f"a {type(value).__name__}")
        return value

    def _promoted(self, node: fx.Node, arguments: list[Any], promoted: Sequence[int]) -> list[Any]:
        """The operands, with those that PyTorch would promote converted to their common dtype."""
        operands: list[Any] = self._operand(arguments)
        promoted = [at for at in promoted if at < len(arguments) and arguments[at] is not None]
        if not promoted:
            return operands
        dtype = traced(node).dtype
        if dtype is torch.bool or name_of(node.target).startswith(("searchsorted", "bucketize")):
            kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
            values = torch.utils._pytree.tree_leaves([arguments[at] for at in promoted])
            dtype = elementwise_dtypes(*map(traced, values), type_promotion_kind=kind)[1]

        def converted(argument: Any) -> Any:
            if isinstance(argument, list | tuple):
                return [converted(each) for each in argument]
            if getattr(traced(argument), "dtype", dtype) is dtype:
                return self._operand(argument)
            return self.builder.step("ingle.cast", *self._operand([argument, dtype]))

        for at in promoted:
            operands[at] = converted(arguments[at])
        return operands

    def _in_memory(self, name: str, node: fx.Node, arguments: dict[str, Any]) -> dict[str, Any]:
        """Strides refer to the memory under a view, so find the tensor that owns that memory."""
        base = view = node.args[0]
        while name == "as_strided" and is_view(base):
            base = base.args[0]
        if not is_non_overlapping_and_dense_or_false(traced(base)):
            raise _UntranslatableError("an operand that has gaps in its memory")
        offset = arguments["storage_offset"]
        offset = self._size(traced(view).storage_offset()) if offset is None else offset
        start = self._size(traced(base).storage_offset())
        offset = self.builder.step("python.sub", self._operand(offset), start)
        order = memory_order(traced(base))
        return arguments | {"self": base, "storage_offset": offset, "order": order}

    def _custom_function(self, name: str, *lists: Any) -> Slot:
        """The nodes between the seeds and the gradients become a program of their own."""
        outputs, inputs, seeds, gradients = self._operand(lists)
        backward, saved = self.builder.extract(seeds, gradients) if seeds else (None, [])
        operands = self.builder.device, name, outputs, inputs, backward, saved
        return self.builder.step("ingle.custom_function", *operands)
