"""Updates in place. A tensor gets a new value, in its old memory if nothing else holds that.

A write through a view is an update of its base.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from ingle.core import dtypes
from ingle.core.boxes import unboxed
from ingle.core.dtypes import Array, Number
from ingle.core.errors import ArgumentError, AutodiffError, DTypeError, ShapeError
from ingle.core.modes import ACTIVE, DETOURS, NOT_TRACKING, TRACKING, current_modes, is_tracking
from ingle.core.ownership import other_holders
from ingle.core.shapes import Shape
from ingle.ir import ops
from ingle.ir.commit import commit
from ingle.ir.op import Op
from ingle.tensor import placement, views
from ingle.tensor.dispatch import apply, filled, handle_of, route_for, type_of
from ingle.tensor.host import as_tensor
from ingle.tensor.layout_ops import as_in_base, in_window, positions_of, reshaped
from ingle.tensor.recording import RECORDERS, current, nested, resolve, takes_detour
from ingle.tensor.route_tables import ROUTES, resized_route
from ingle.tensor.routes import merge_devices
from ingle.tensor.tensor import Tensor, make
from ingle.tensor.windows import Window, locate

Change = Callable[[Tensor], None]
"""Updates a tensor, as if it neither had views nor were one."""


def update(target: Tensor, op: Op, *operands: Any, **attrs: Any) -> None:
    """`target = op(target, *operands)`, in its own memory if nothing else holds that."""
    if RECORDERS:
        target = resolve(target)
    if target._views is None or not (target._views or target._steps):
        update_alone(target, op, *operands, **attrs)
        return
    with views.settled(target).lock:
        base, window = owner_of(target)
        if window is None or _is_a_reshape(base, window):
            operands = tuple([apart_from(target, each) for each in operands])
            _change(target, base, window, lambda x: update_alone(x, op, *operands, **attrs))
        else:
            result = _checked(op.name, target, apply(op, target, *operands, **attrs))
            put(target._views, base, window, result)


def update_alone(target: Tensor, op: Op, *operands: Any, **attrs: Any) -> None:
    if not other_holders(target, "_handle") and not (DETOURS and takes_detour()):
        key = (op, target._type, *map(type_of, operands), *attrs.items())
        route = ROUTES.get(key) or resized_route(key)
        if not route and op in (ops.set_slice, ops.scatter):  # Even the first must be in place.
            route = route_for(key, op, (target, *operands), attrs, None)
        if route and route.run_in_place and route.type is target._type:
            target._handle = route.run_in_place(target._handle, *map(handle_of, operands))
            return
    rebind_alone(target, _checked(op.name, target, apply(op, target, *operands, **attrs)))


def replace(op: str, target: Tensor, result: Tensor) -> Tensor:
    """Finish an update in place, which may change neither shape nor dtype."""
    rebind(target, _checked(op, target, result))
    return target


def _checked(op: str, target: Tensor, result: Tensor) -> Tensor:
    if result.shape != target.shape:
        raise ShapeError(f"{op}: a result of shape {result.shape} can't update {target.shape}")
    if ACTIVE and result.dtype.kind == target.dtype.kind == "float" and current_modes().autocast:
        result = apply(ops.cast, result, dtype=target.dtype)  # The program didn't choose either.
    if result.dtype is not target.dtype:
        raise DTypeError(f"{op}: a {result.dtype} result can't update a {target.dtype} tensor")
    return result


def rebind(target: Tensor, source: Tensor) -> None:
    """Make `target` stand for `source`'s value and history. Only its base and views see that."""
    if RECORDERS:
        target = resolve(target)
    if target._views is None:
        rebind_alone(target, source)
        return
    source = apart_from(target, source)
    with views.settled(target).lock:
        base, window = owner_of(target)
        if window is None:
            _change(target, base, None, lambda x: rebind_alone(x, source))
        else:
            put(target._views, base, window, source)


def rebind_alone(target: Tensor, source: Tensor) -> None:
    if RECORDERS:
        target, source = resolve(target), resolve(source)
    if ACTIVE and target._node is not None and not is_tracking():
        source = make(target._type, source._handle, target._node)  # Only the value changes.
    if target._node is not None and target._node.step is None and source._node is not target._node:
        raise AutodiffError(
            "updating a tracked leaf in place, or a view of one, would lose its gradient; use "
            "x.assign(value) or no_grad() to replace its value, or x = x + y to go on from it"
        )
    handle, plain = source._handle, source._type.plain
    if plain.device._backend.defers_errors and not (RECORDERS and nested()):
        handle = apply(commit, make(plain, target._handle), make(plain, handle))._handle
    target._handle, target._type, target._node = handle, source._type, source._node
    target._recipe = getattr(source, "_recipe", None)


def assign(x: Tensor, value: Tensor | Array | Number, /) -> None:
    """Replace the value, with no history. A leaf stays the same leaf."""
    if not isinstance(value := unboxed(value), Tensor):
        value = as_tensor(value, x.dtype, x.device)
    if value._type.plain is not x._type.plain:
        merge_devices("assign", (x._type.plain, value._type.plain))
        if value.shape != x.shape:
            raise ShapeError(f"assign: shape {value.shape} can't replace {x.shape}")
        raise DTypeError(f"assign: {value.dtype} can't replace {x.dtype}; use astype")
    base = views.base_of(resolve(x) if RECORDERS else x)
    value = placement.assigned(value, x.device._context, x._node if x.is_leaf else None)
    if base.is_leaf and not x.is_leaf:
        with NOT_TRACKING:
            rebind(x, value)
    else:
        rebind(x, value)
    if base.is_leaf:
        placement.shard_gradient(base)


def set_handle(target: Tensor, handle: Any) -> None:
    """Give a tensor a value of its own type that has been through `commit`. Its history stays."""
    if target._views is not None and target._steps:
        with NOT_TRACKING:
            rebind(target, make(target._type.plain, handle))
        return
    if target._views:
        views.expire(views.settled(target), target)
    target._handle = handle


def apart_from(target: Tensor, operand: Any) -> Any:
    """An operand that a write to `target` leaves alone, and that doesn't hold the memory."""
    if not isinstance(operand, Tensor):
        return operand
    value = resolve(operand) if RECORDERS else operand
    if value._views is not target._views or value._views is None:
        return operand
    return placement.compacted(placement.snapshot(value), value._views.shape)


def change(target: Tensor, how: Change) -> None:
    """Update a tensor in any way. Through a view, it costs that view's elements."""
    with views.settled(target).lock:
        _change(target, *owner_of(target), how)


def _change(target: Tensor, base: Tensor, window: Window | None, how: Change) -> None:
    group = target._views
    if window is None:
        if not target._steps:
            views.expire(group, base)
        how(base)
    elif _is_a_reshape(base, window):
        views.expire(group, base)
        in_shape(base, window.shape, how)
    else:
        how(part := placement.snapshot(target))
        put(group, base, window, part)


def _is_a_reshape(base: Tensor, window: Window) -> bool:
    return window.is_contiguous and window.size == base.size and not base.is_quantized


def owner_of(x: Tensor) -> tuple[Tensor, Window | None]:
    """The tensor that a write to `x` updates, and where in it, unless that is `x` itself.

    The caller has settled `x`'s views, and holds their lock.
    """
    if not x._steps:
        return x, None
    group, window = x._views, views.window_of(x)
    if window.is_read_only:
        raise ArgumentError(
            "a broadcast view can't be written, since its elements share memory; use copy() first"
        )
    if (base := group.base()) is not None:
        return base, window
    if len(group) > 1:
        base = _rebuilt(group, x)
        group.base = lambda: base
        return base, window
    if window.is_contiguous:  # Nothing else is left of the base, so this view takes its place.
        group.base, group.shape, x._steps = weakref.ref(x), x.shape, ()
        group.clear()
    return x, None


def _rebuilt(group: views.Views, x: Tensor) -> Tensor:
    """A base for views that have outlived theirs. Between them, they have all that can be seen."""
    parts = [(views.window_of(each), each._dense()) for each in group.fresh()]
    parts.sort(key=lambda pair: (pair[1].requires_grad, pair[0].size), reverse=True)
    has_parts = any(window.part is not None for window, _ in parts)
    real = dtypes.real_part(x.dtype)
    dtype = dtypes.sized("complex", 2 * real.itemsize) if has_parts else x.dtype
    base = filled(group.shape, 0, dtype, x.device)
    with TRACKING:
        for window, value in reversed(parts[: _needed(parts, base)]):
            _put(base, *views.without_broadcast(window, value))
    return x._like(base) if x.is_quantized else base  # type: ignore[attr-defined]


def _needed(parts: list[tuple[Window, Tensor]], base: Tensor) -> int:
    window = parts[0][0]
    covers_all = window.size == base.size and window.part is None and not window.is_read_only
    return 1 if covers_all else len(parts)


def put(group: views.Views, base: Tensor, window: Window, value: Tensor) -> None:
    """Write a value of a window's shape there."""
    if base.is_quantized:
        _put(dense := base._dense(), window, value)
        base.assign(dense)
        views.follow(group)
    elif window.size:
        views.expire(group, base)
        _put(base, window, value)


def _put(base: Tensor, window: Window, value: Tensor) -> None:
    if not window.size:
        return
    if window.part is not None:
        other = in_window(base, window._replace(part=1 - window.part))
        value = apply(ops.to_complex, *((other, value) if window.part else (value, other)))
        window = window._replace(part=None)
        del other  # It would keep the write from being in place.
    if region := locate(base.shape, window):
        shape, op, operands = region.shape, ops.set_slice, (as_in_base(value, region),)
        attrs: dict[str, Any] = {"starts": region.starts, "steps": region.steps}
    else:
        shape, op, attrs = (base.size,), ops.scatter, {"axis": 0, "mode": "set"}
        operands = positions_of(window, base), reshaped(value, (window.size,))  # type: ignore[assignment]
    in_shape(base, shape, lambda x: update_alone(x, op, *operands, **attrs))


def in_shape(base: Tensor, shape: Shape, how: Change) -> None:
    """Update a tensor that is no view as if it had another shape."""
    other = reshaped(base, shape)
    if other is base:
        how(base)
    elif base.requires_grad or (RECORDERS and current()):
        how(other)
        rebind_alone(base, reshaped(other, base.shape))
    else:
        try:
            views.lend(base, other)  # Or its own handle would keep the write from being in place.
            how(other)
        finally:
            views.refresh(base)
