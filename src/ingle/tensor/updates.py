"""Updates in place. A tensor gets a new value, in its old memory if nothing else holds that."""

from __future__ import annotations

from typing import Any

from ingle.core.dtypes import Array, Number
from ingle.core.errors import AutodiffError, DTypeError, ShapeError
from ingle.core.modes import ACTIVE, is_tracking
from ingle.core.ownership import other_holders
from ingle.ir.commit import commit
from ingle.ir.op import Op
from ingle.tensor import placement
from ingle.tensor.dispatch import apply, handle_of, type_of
from ingle.tensor.host import as_tensor
from ingle.tensor.recording import RECORDERS, current, resolve
from ingle.tensor.route_tables import ROUTES, resized_route
from ingle.tensor.routes import merge_devices
from ingle.tensor.tensor import Tensor, make


def update(target: Tensor, op: Op, *operands: Any, **attrs: Any) -> None:
    """`target = op(target, *operands)`, in its own memory if nothing else holds that."""
    if not other_holders(target, "_handle") and not (RECORDERS and current()):
        key = (op, target._type, *map(type_of, operands), *attrs.items())
        route = ROUTES.get(key) or resized_route(key)
        if route and route.run_in_place and route.type is target._type:
            target._handle = route.run_in_place(target._handle, *map(handle_of, operands))
            return
    replace(op.name, target, apply(op, target, *operands, **attrs))


def replace(op: str, target: Tensor, result: Tensor) -> Tensor:
    """Finish an update in place, which may change neither shape nor dtype."""
    if result.shape != target.shape:
        raise ShapeError(f"{op}: a result of shape {result.shape} can't update {target.shape}")
    if result.dtype is not target.dtype:
        raise DTypeError(f"{op}: a {result.dtype} result can't update a {target.dtype} tensor")
    rebind(target, result)
    return target


def rebind(target: Tensor, source: Tensor) -> None:
    """Make `target` stand for `source`'s value and history. No other tensor sees it."""
    if RECORDERS:
        target, source = resolve(target), resolve(source)
    if ACTIVE and target._node is not None and not is_tracking():
        source = make(target._type, source._handle, target._node)  # Only the value changes.
    if target._node is not None and target._node.step is None and source._node is not target._node:
        raise AutodiffError(
            "updating a tracked leaf in place would lose its gradient; use x.assign(value) or "
            "no_grad() to replace its value, or x = x + y to go on from it"
        )
    handle, plain = source._handle, source._type.plain
    if plain.device._backend.defers_errors:
        handle = apply(commit, make(plain, target._handle), make(plain, handle))._handle
    target._handle, target._type, target._node = handle, source._type, source._node
    target._recipe = getattr(source, "_recipe", None)


def assign(x: Tensor, value: Tensor | Array | Number, /) -> None:
    """Replace the value, with no history. A leaf stays the same leaf."""
    if not isinstance(value, Tensor):
        value = as_tensor(value, x.dtype, x.device)
    if value._type.plain is not x._type.plain:
        merge_devices("assign", (x._type.plain, value._type.plain))
        if value.shape != x.shape:
            raise ShapeError(f"assign: shape {value.shape} can't replace {x.shape}")
        raise DTypeError(f"assign: {value.dtype} can't replace {x.dtype}; use astype")
    leaf = x._node if x.is_leaf else None
    rebind(x, placement.assigned(value, x.device._context, leaf))
    if leaf is not None:
        placement.shard_gradient(x)
