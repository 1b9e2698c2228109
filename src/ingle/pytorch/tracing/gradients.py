"""Keeping what `torch.export` forgets about gradients: `no_grad`, and custom backward functions."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch.autograd.function import FunctionCtx, _is_setup_context_defined, _SingleLevelFunction

from ingle.pytorch.tracing.graphs import is_view, traced

# These ops only mark places in a graph, so they need no kernels.
_LIBRARY = torch.library.Library("ingle", "FRAGMENT")
for _schema, _fake in {
    "seed(Tensor output) -> Tensor": torch.empty_like,
    "straight_through(Tensor value, Tensor history) -> Tensor": lambda x, _: torch.empty_like(x),
    "custom_function(str name, Tensor[] outputs, Tensor[] inputs, Tensor[] seeds, "
    "Tensor?[] gradients) -> Tensor[]": lambda _, outputs, *__: list(
        map(torch.empty_like, outputs)
    ),
}.items():
    torch.library.register_fake(f"ingle::{_LIBRARY.define(_schema)}", _fake, lib=_LIBRARY)

_aten, _ours = torch.ops.aten, torch.ops.ingle


def _has_gradient(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and (x.is_floating_point() or x.is_complex())


def detach_untracked(module: fx.GraphModule, is_tracked: bool = True) -> None:
    """Put the meaning of `no_grad` blocks into ops, since decomposing a graph inlines them."""
    graph = module.graph
    for node in list(graph.nodes):
        if node.target is torch.ops.higher_order.wrap_with_set_grad_enabled:
            detach_untracked(getattr(module, node.args[1].target), node.args[0])
        elif node.target is torch.ops.higher_order.wrap_with_autocast:
            detach_untracked(getattr(module, node.args[4].target), is_tracked)
        elif not is_tracked and node.op == "call_function" and _has_gradient(traced(node)):
            _cut_off(graph, node)
    module.recompile()


def _cut_off(graph: fx.Graph, node: fx.Node) -> None:
    schema = getattr(node.target, "_schema", None)
    written = schema and schema.arguments and schema.arguments[0].alias_info
    if written and written.is_write:  # The tensor keeps its history, under a new value.
        with graph.inserting_before(node):
            history = graph.call_function(_aten.clone.default, (node.args[0],))
        with graph.inserting_before(node.next):
            marked = graph.call_function(_ours.straight_through.default, (node, history))
            graph.call_function(_aten.copy_.default, (node, marked))
        return
    # A view may be written to inside the block, and that must leave its base's history alone.
    users = [user for user in node.users if user.op == "output" or not is_view(node)]
    with graph.inserting_after(node):
        detached = graph.call_function(_aten.detach.default, (node,))
    detached.meta = dict(node.meta)
    for user in users:
        user.replace_input_with(node, detached)


class _Context(FunctionCtx):  # type: ignore[misc]
    to_save: Sequence[Any] = ()
    non_differentiable: Sequence[Any] = ()

    @property
    def saved_tensors(self) -> Sequence[Any]:
        return self.to_save


def _traced_both_ways(cls: Any, *args: Any, **kwargs: Any) -> Any:
    """Run a function's `backward` right after its `forward`, so that the graph holds both."""
    context = _Context()
    context.needs_input_grad = tuple(map(_has_gradient, args))
    if _is_setup_context_defined(cls.setup_context):
        result = cls.forward(*args, **kwargs)
        cls.setup_context(context, args, result)
    else:
        result = cls.forward(context, *args, **kwargs)
    results = result if isinstance(result, tuple) else (result,)
    fixed = set(map(id, context.non_differentiable))
    places = [at for at, x in enumerate(results) if _has_gradient(x) and id(x) not in fixed]
    inputs = [at for at, x in enumerate(args) if _has_gradient(x)]
    final = [x.detach() if id(x) in fixed else x for x in results]
    if places and inputs:
        seeds = {at: _ours.seed(results[at].detach()) for at in places}
        gradients = _gradients(cls, context, results, seeds)
        marked = _ours.custom_function(
            cls.__name__,
            [results[at] for at in places],
            [args[at] for at in inputs],
            list(seeds.values()) if gradients else [],
            [gradients[at] for at in inputs] if gradients else [],
        )
        for at, x in zip(places, marked, strict=True):
            final[at] = x
    return tuple(final) if isinstance(result, tuple) else final[0]


def _gradients(cls: Any, context: Any, results: Any, seeds: dict[int, Any]) -> Sequence[Any]:
    """Nothing, if `backward` can't be traced. That is an error only if a gradient reaches it."""
    zeros = [torch.zeros_like(x) if isinstance(x, torch.Tensor) else None for x in results]
    try:
        found = cls.backward(context, *(seeds.get(at, zero) for at, zero in enumerate(zeros)))
    except Exception:
        return ()
    return found if isinstance(found, tuple) else (found,)


@contextlib.contextmanager
def tracing_custom_functions() -> Iterator[None]:
    """`torch.export` would differentiate a function's `forward`, and ignore its `backward`."""
    thread = threading.get_ident()

    def apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
        is_users = not cls.__module__.startswith("torch.")
        if threading.get_ident() == thread and is_users:
            return _traced_both_ways(cls, *args, **kwargs)
        return super(_SingleLevelFunction, cls).apply(*args, **kwargs)

    _SingleLevelFunction.apply = classmethod(apply)
    try:
        yield
    finally:
        del _SingleLevelFunction.apply
