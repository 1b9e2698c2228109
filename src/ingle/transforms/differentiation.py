"""`grad` and `value_and_grad`: derivatives as functions, on any device and to any order."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ingle.autodiff.backward import backpropagate
from ingle.core.boxes import unboxed
from ingle.core.errors import ArgumentError, ArgumentTypeError, DTypeError, ShapeError
from ingle.core.modes import TRACKING, is_tracking
from ingle.core.shapes import as_integers
from ingle.core.trees import flatten
from ingle.device.device import Checkpointing
from ingle.tensor.dispatch import filled
from ingle.tensor.placement import in_context
from ingle.tensor.recording import resolve
from ingle.tensor.tape import TapeNode
from ingle.tensor.tensor import Tensor


def value_and_grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """A function that returns `f`'s value, and its gradient for the argument at `argnums`.

    That argument may be a tensor, or tuples, lists, dicts and dataclasses of them; its gradient
    has the same form. Several `argnums` give a tuple. `f` returns one element, or with `has_aux`,
    a pair of that and anything else.
    """
    if not callable(f):
        raise ArgumentTypeError(f"grad: needs a function, not {type(f).__name__}")
    positions = as_integers("grad", "argnums", argnums)

    @functools.wraps(f, updated=())
    def with_gradient(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        if not is_tracking():  # It tracks for itself, but its results are constants.
            with TRACKING:
                leaves, structure = flatten(with_gradient(*args, **kwargs))
            return structure.build(x.detach() if isinstance(x, Tensor) else x for x in leaves)  # type: ignore[no-any-return]
        chosen = chosen_positions(positions, len(args))
        leaves, structure = flatten(tuple(args[position] for position in chosen))
        context = context_of(flatten((args, kwargs))[0])
        watched = _watch(leaves, context or Checkpointing.DISABLED)
        replaced = dict(zip(chosen, structure.build(watched), strict=True))
        # `f` may update its arguments in place, so note what they are first.
        targets = [(x._node, x.inner()) if _has_gradient(x) else None for x in watched]
        result = f(*[replaced.get(i, arg) for i, arg in enumerate(args)], **kwargs)
        result, gradients = _differentiate(result, has_aux, targets, context)
        trees = structure.build(gradients)
        return result, trees if isinstance(argnums, Sequence) else trees[0]

    return with_gradient


def grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., Any]:
    """Like `value_and_grad`, for the gradient alone; with `has_aux`, for `(gradient, aux)`."""
    both = value_and_grad(f, argnums, has_aux=has_aux)

    @functools.wraps(f, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, found = both(*args, **kwargs)
        return (found, value[1]) if has_aux else found

    return gradient


def chosen_positions(positions: Sequence[int], count: int, op: str = "grad") -> list[int]:
    for position in positions:
        if not -count <= position < count:
            raise ArgumentError(
                f"{op}: argnums has {position}, but the call has {count} positional arguments"
            )
    chosen = [position % count for position in positions]
    if len(set(chosen)) < len(chosen):
        raise ArgumentError(f"{op}: argnums {positions} names an argument twice")
    return chosen


def _has_gradient(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and leaf.dtype.kind == "float"


def context_of(leaves: Sequence[Any]) -> Checkpointing | None:
    return next(filter(None, (x.device._context for x in leaves if isinstance(x, Tensor))), None)


def _watch(leaves: Sequence[Any], context: Checkpointing) -> list[Any]:
    """Give each float tensor a new tape node, which passes gradients on to an enclosing `grad`."""
    if not any(map(_has_gradient, leaves)):
        kinds = (str(x.dtype) if isinstance(x, Tensor) else type(x).__name__ for x in leaves)
        raise DTypeError(
            f"grad: only float tensors have gradients, not {', '.join(kinds) or 'nothing'}; make "
            "one with asarray, or for a module's weights, call backward() on the loss"
        )

    def watch(x: Tensor) -> Tensor:
        node = TapeNode(lambda g: (g,), (resolve(x)._node,))
        return in_context(x, x.device._context or context, node)

    return [watch(x) if _has_gradient(x) else x for x in leaves]


def _loss_of(result: Any, has_aux: bool) -> Tensor:
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise ArgumentTypeError(f"grad: has_aux needs a pair, not a {type(result).__name__}")
    loss = unboxed(result[0] if has_aux else result)
    if not isinstance(loss, Tensor):
        raise ArgumentTypeError(
            f"grad: the function must return a tensor, not a {type(loss).__name__}; "
            "to return more, pass has_aux=True"
        )
    if loss.size != 1:
        raise ShapeError(f"grad: the function must return one element, not shape {loss.shape}")
    if loss.dtype.kind != "float":
        raise DTypeError(f"grad: the function must return a real float, not {loss.dtype}")
    return resolve(loss)


def _differentiate(
    result: Any, has_aux: bool, targets: Sequence[Any], context: Checkpointing | None
) -> tuple[Any, list[Tensor | None]]:
    loss = _loss_of(result, has_aux)
    leaves, structure = flatten(result)
    leaves = [resolve(x) if isinstance(x, Tensor) else x for x in leaves]
    nodes = {node for node, _ in filter(None, targets)}
    outputs = [x._node for x in leaves if isinstance(x, Tensor) and x._node]
    inner, outer = dependence(outputs, nodes)
    found: dict[TapeNode, Tensor] = {}
    if loss._node is not None and loss._node in inner:
        found = backpropagate(
            loss._node,
            filled(loss.shape, 1, loss.dtype, loss.device.inner()),
            retain=not outer.isdisjoint(outputs),
            differentiable=loss._node in outer,
            targets=nodes,
            within=inner,
        )

    def gradient(node: TapeNode, x: Tensor) -> Tensor:
        g = found[node] if node in found else filled(x.shape, 0, x.dtype, x.device)
        return in_context(g, g.device._context, g._node) if loss._node in outer else g.inner()

    def released(x: Any) -> Any:
        is_ours = isinstance(x, Tensor) and x._node not in outer
        return in_context(x, x.device._context and context, None) if is_ours else x

    gradients = [target and gradient(*target) for target in targets]
    return structure.build(map(released, leaves)), gradients


def dependence(
    outputs: Sequence[TapeNode], targets: set[TapeNode]
) -> tuple[set[TapeNode], set[TapeNode]]:
    """The nodes behind `outputs` that depend on a target, and those that an outer pass tracks."""
    oldest = min(target.serial for target in targets)
    seen, pending = set(outputs), list(outputs)
    while pending:
        node = pending.pop()
        fresh = set(filter(None, node.parents)) - seen if node.serial >= oldest else set()
        seen |= fresh
        pending += fresh
    inner = set(targets)
    outer: set[TapeNode] = set()
    for node in sorted(seen, key=lambda node: node.serial):
        if not inner.isdisjoint(node.parents):
            inner.add(node)
        if node.serial < oldest or node.step is None or not outer.isdisjoint(node.parents):
            outer.add(node)
    return inner, outer
