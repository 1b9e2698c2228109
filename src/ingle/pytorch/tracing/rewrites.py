"""Takes out of a functional graph what a model does only to suit PyTorch's kernels, or twice."""

from __future__ import annotations

from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ingle.pytorch.tracing.decompositions import name_of
from ingle.pytorch.tracing.graphs import arguments_of, traced

_VIEWS = ("view", "_unsafe_view")


def simplify(graph: fx.Graph) -> None:
    """Nodes that this leaves unused stay in the graph, and get no step in its program."""
    first_with: dict[str, fx.Node] = {}
    for node in list(graph.nodes):
        if node.op != "call_function":
            continue
        if rewrite := _REWRITES.get(name_of(node.target)):
            rewrite(node)
        if _is_repeatable(node):
            # Keyed by their text, since 1, 1.0 and True are equal, and so are 0.0 and -0.0.
            first = first_with.setdefault(repr((node.target, node.args, node.kwargs)), node)
            if first is not node:
                node.replace_all_uses_with(first)


def _is_repeatable(node: fx.Node) -> bool:
    """Whether equal arguments give one value, as when each layer makes the same mask."""
    op = node.target
    if not (isinstance(op, torch._ops.OpOverload) and op.namespace == "aten"):
        return False
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    return not (is_random or op._schema.is_mutable or node.meta.get("unbacked_bindings"))


def _operand_of(node: Any, *names: str) -> Any:
    """The first argument of `node`, if its op is one of these. Copies are looked through."""
    while isinstance(node, fx.Node) and name_of(node.target) == "clone":
        node = node.args[0]
    return node.args[0] if isinstance(node, fx.Node) and name_of(node.target) in names else None


def _are_equal(sizes: Any, others: Any) -> bool:
    pairs = zip(sizes, others, strict=False)
    return len(sizes) == len(others) and all(statically_known_true(a == b) for a, b in pairs)


def _before_repeating_heads(node: fx.Node) -> Any:
    """What `node` repeats each head of, if it does only that."""
    expanded = _operand_of(node, *_VIEWS)
    single = _operand_of(expanded, "expand")
    source = _operand_of(single, "unsqueeze")
    if source is None or traced(source).ndim < 3:
        return None
    *batch, heads, length, width = traced(source).shape
    repeats = traced(expanded).shape[-3]
    steps = {single: (heads, 1), expanded: (heads, repeats), node: (heads * repeats,)}
    fits = (_are_equal(traced(x).shape, (*batch, *own, length, width)) for x, own in steps.items())
    return source if all(fits) else None


def _group_heads(node: fx.Node) -> None:
    """Ingle's attention lets a group of query heads share a key head with any mask."""
    q, k, v = node.args[0], *map(_before_repeating_heads, node.args[1:3])
    if k is None or v is None:
        return
    pairs = (q, node.args[1]), (k, v)
    if all(_are_equal(traced(a).shape[:-2], traced(b).shape[:-2]) for a, b in pairs):
        node.args = (q, k, v, *node.args[3:])


def _fold_padding(node: fx.Node) -> None:
    """A convolution can add the zeros itself, if each axis gets as many on both sides."""
    x, weight, bias, stride, padding, dilation, transposed, *rest = node.args
    if transposed or name_of(x.target) != "constant_pad_nd":
        return
    source, widths, value = arguments_of(x).values()
    rank = traced(weight).ndim - 2
    if value != 0 or len(widths) > 2 * rank or not all(type(n) is int for n in (*widths, *padding)):
        return
    if widths[::2] == widths[1::2] and min(widths, default=0) >= 0:
        added = [*widths[::2], *[0] * rank][:rank][::-1]
        padding = [a + b for a, b in zip(added, [*padding] * rank, strict=False)]
        node.args = (source, weight, bias, stride, padding, dilation, transposed, *rest)


_REWRITES = {"scaled_dot_product_attention": _group_heads, "convolution": _fold_padding}
