"""A tensor's autodiff methods: make a leaf, run the backward pass, and read the gradients."""

from __future__ import annotations

from typing import Any

from ingle.autodiff.backward import backpropagate
from ingle.autodiff.repeats import backward_pass
from ingle.core.errors import ArgumentTypeError, AutodiffError, DTypeError
from ingle.core.public import public
from ingle.tensor import aliases, placement
from ingle.tensor.dispatch import filled
from ingle.tensor.recording import resolve
from ingle.tensor.tape import TapeNode
from ingle.tensor.tensor import Tensor


@public("ingle")
class Gradients:
    """What `backward` found. Ask it through a leaf: `x.grad(grads)`."""

    __slots__ = ("_are_finite", "_by_leaf")

    def __init__(self, by_leaf: dict[TapeNode, Tensor], are_finite: Tensor | None = None) -> None:
        self._by_leaf = by_leaf
        self._are_finite = are_finite
        """Set once a `LossScaler` has unscaled them. An optimizer skips its step if it is false."""
        seen: set[int] = set()
        for gradient in by_leaf.values():
            if id(gradient) in seen:  # `x + y` gives both leaves the same tensor.
                aliases.note(gradient)
            seen.add(id(gradient))

    def __len__(self) -> int:
        return len(self._by_leaf)

    def __copy__(self) -> Gradients:
        return Gradients(dict(self._by_leaf), self._are_finite)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled tensors come back as new leaves, so the old ones are left out."""
        return Gradients, (dict(enumerate(self._by_leaf.values())),)

    def __repr__(self) -> str:
        return f"Gradients({len(self)} leaves)"


def require_grad(x: Tensor) -> Tensor:
    """A tracked leaf with this value: `backward` will find its gradient."""
    if not x.device.is_autodiff:
        raise AutodiffError(
            f"require_grad: {x.device!r} doesn't track gradients; "
            "make the tensor on device.autodiff(), or use asarray(x, device=device.autodiff())"
        )
    if x.dtype.kind != "float":
        raise DTypeError(f"require_grad: only real floats have gradients, not {x.dtype}")
    leaf = placement.in_context(x, x.device._context, x._node if x.is_leaf else TapeNode(None))
    placement.shard_gradient(leaf)
    return leaf


def backward(
    x: Tensor, *, retain_graph: bool | None = None, create_graph: bool = False
) -> Gradients:
    """The gradient of this tensor's sum for each leaf that it depends on.

    With `create_graph`, the gradients are tracked, and so can be differentiated in their turn. The
    values that the tape kept are freed on the way unless `retain_graph`, which defaults to that.
    """
    root = resolve(x)._node
    if root is None:
        raise AutodiffError(
            "backward: this tensor depends on no tracked leaf; make its inputs on "
            "device.autodiff() and call require_grad() on them, or call a module's unfreeze(). "
            "Nothing is tracked inside no_grad()"
        )
    if x.dtype.kind == "complex":
        raise AutodiffError(f"backward: needs a real loss, not {x.dtype}; take abs or real first")
    seed = filled(x.shape, 1, x.dtype, x.device.inner())
    retain = create_graph if retain_graph is None else retain_graph
    if create_graph:
        return Gradients(backpropagate(root, seed, retain=retain, differentiable=True))
    return Gradients(backward_pass(root, seed, retain))


def grad(x: Tensor, grads: Gradients, /) -> Tensor | None:
    """This leaf's gradient, or `None` if nothing reached it. It is plain, unless `create_graph`."""
    found = _by_leaf("grad", grads).get(resolve(x)._node) if x._node else None  # type: ignore[arg-type]
    if found is None:
        return None
    return found.inner() if found._node is None else placement.snapshot(found)


def grad_remove(x: Tensor, grads: Gradients, /) -> Tensor | None:
    """Like `grad`, and takes the gradient out of `grads`."""
    by_leaf, found = _by_leaf("grad_remove", grads), grad(x, grads)
    if x._node is not None:
        by_leaf.pop(resolve(x)._node, None)  # type: ignore[arg-type]
    return found


def grad_replace(x: Tensor, grads: Gradients, gradient: Tensor, /) -> None:
    """Put `gradient` in `grads` as this leaf's."""
    if x._node is None or x._node.step is not None:
        raise AutodiffError("grad_replace: only a tracked leaf has a gradient")
    checked = x.inner()
    checked.assign(gradient)
    by_leaf = _by_leaf("grad_replace", grads)
    is_tracked = x._node in by_leaf and by_leaf[x._node].requires_grad
    keeps_history = is_tracked and isinstance(gradient, Tensor)
    by_leaf[x._node] = placement.snapshot(gradient) if keeps_history else checked


def _by_leaf(op: str, grads: Gradients) -> dict[TapeNode, Tensor]:
    if not isinstance(grads, Gradients):
        raise ArgumentTypeError(f"{op}: needs what backward() returned, not {type(grads).__name__}")
    return grads._by_leaf
