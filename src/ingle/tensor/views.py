"""Which tensors are views of which, and how a view follows its base.

A view is an ordinary tensor with its own handle, so reading one costs nothing extra. It also has
the steps that lead to it from its base. A write to the base makes its views *stale*: they give up
their handles, so that the write can be in place, and take the steps again when they are next used.

Only a stale view holds its base. Otherwise a lazy backend would have to store every temporary that
was reshaped or sliced.
"""

from __future__ import annotations

import contextlib
import threading
import weakref
from typing import Any

from ingle.core.modes import ACTIVE, TRACKING
from ingle.core.shapes import Shape
from ingle.ir.graph import Symbol
from ingle.tensor import recording
from ingle.tensor.layout_ops import after_step, reshaped, without_repeats
from ingle.tensor.placement import snapshot
from ingle.tensor.recording import RECORDERS, resolve
from ingle.tensor.tensor import Tensor, make
from ingle.tensor.windows import DETACH, RESHAPE, SELECT, WINDOW, Step, Window, after, whole

_MOST_STEPS = 8
"""More are merged into one, or `x = x[1:]` in a loop would keep them all."""
_DETACH = Step(DETACH, None)
_HANDLE, _TYPE, _NODE = (vars(Tensor)[name] for name in ("_handle", "_type", "_node"))
_NO_CHANGE = contextlib.nullcontext()
_ref = weakref.ref


class _View(weakref.ref[Tensor]):
    __slots__ = ()
    __hash__ = object.__hash__  # So that the set never compares tensors, whose `==` is an op.


class Views(set[_View]):
    """One base's views that aren't stale. The base and all its views have it as `_views`."""

    __slots__ = ("_lock", "base", "is_reshaped", "shape")
    base: Any
    """Gives the base, or `None` once nothing holds that."""
    shape: Shape
    is_reshaped: bool
    """Whether a reshape was taken to give a view, or not, on the grounds of a row-major base."""
    _lock: Any

    @property
    def lock(self) -> Any:
        """Threads may each write their own part of a base, as they can in NumPy."""
        if self._lock is None:
            made = threading.RLock()
            self._lock = self._lock or made
        return self._lock

    def fresh(self) -> list[Tensor]:
        return [view for each in tuple(self) if (view := each()) is not None]


def views_of(x: Tensor) -> Views:
    if x._views is None:
        views = Views()
        views.base, views.shape = _ref(x), x._type.shape
        views.is_reshaped, views._lock = False, None
        if x._views is None:  # Another thread may have come first.
            x._steps, x._views = (), views
    return x._views  # type: ignore[no-any-return]


def without_base(shape: Shape) -> Views:
    """For views of a value that no tensor stands for."""
    views = Views()
    views.base, views.shape, views.is_reshaped, views._lock = type(None), shape, False, None
    return views


def link(view: Tensor, parent: Tensor, step: Any) -> Tensor:
    """Make a new tensor a view of `parent`. It already has the value that `step` gives."""
    if RECORDERS and not parent.is_quantized:
        parent = resolve(parent)
    views = parent._views
    if views is None:
        views = views_of(parent)
    steps = view._steps = parent._steps + (step,)  # noqa: RUF005  It builds no list.
    view._views = views
    views.add(_View(view, views.discard))
    if len(steps) > _MOST_STEPS:
        _merge_steps(view)
    return view


def join(view: Tensor, views: Views, steps: tuple[Any, ...]) -> None:
    view._views, view._steps = views, steps
    views.add(_View(view, views.discard))
    if len(steps) > _MOST_STEPS:
        _merge_steps(view)


def _merge_steps(view: Tensor) -> None:
    if _follow(view)[1] is not None:
        settle(view._views)
    detached = (_DETACH,) if _DETACH in view._steps else ()
    view._steps = Step(WINDOW, window_of(view)), *detached


def _follow(view: Tensor) -> tuple[Window, int | None]:
    """Its window, and the position of the last step that copies. The window is on that copy."""
    views = view._views
    window, copied = whole(views.shape), None
    for position, step in enumerate(view._steps):
        if type(step) is Step and step.kind == RESHAPE and not views.is_reshaped:
            views.is_reshaped = _long_sizes(step.argument) != _long_sizes(window.shape)
        if (found := after(window, step)) is None:
            found, copied = whole(step.argument), position
        window = found
    return window, copied


def _long_sizes(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]


def window_of(x: Tensor) -> Window:
    """Where a tensor lies in its base, once their views are settled."""
    return _follow(x)[0]


def settle(views: Views) -> None:
    """Part from those that came through a reshape which NumPy does by copying.

    Only a write can tell the difference, so a reshape leaves the question open until then.
    """
    parted: dict[int, tuple[Step, Views]] = {}
    for entry in tuple(views):
        view = entry()
        if view is None or not any(type(x) is Step and x.kind == RESHAPE for x in view._steps):
            continue
        if (copied := _follow(view)[1]) is not None:
            step = view._steps[copied]
            if id(step) not in parted:
                parted[id(step)] = step, without_base(step.argument)
            # With no step left it would pass for the base, so it keeps one that changes nothing.
            rest = view._steps[copied + 1 :] or (Step(SELECT, (...,)),)
            views.discard(entry)
            join(view, parted[id(step)][1], rest)


def settled(x: Tensor) -> Views:
    views = views_of(x)
    if views:
        with views.lock:
            settle(views)
    return x._views  # type: ignore[no-any-return]


def shares_base(x: Tensor, y: Tensor) -> bool:
    """Whether two tensors are the same, or views of one base, or one a view of the other."""
    if x._views is None or x._views is not y._views:
        return x is y
    return settled(x) is y._views


def base_of(x: Tensor) -> Tensor:
    """The tensor that `x` is a view of, if something still holds that, or else `x`."""
    if x._views is None or not x._steps:
        return x
    base: Tensor | None = settled(x).base()
    return x if base is None else base


def without_broadcast(window: Window, value: Tensor) -> tuple[Window, Tensor]:
    own = without_repeats(window)
    return own, after_step(value, tuple(map(slice, own.shape)))


def expire(views: Views, base: Tensor) -> None:
    """Call this before a base's value changes, once its views are settled."""
    for entry in tuple(views):
        if (view := entry()) is not None:
            if view._node is None and base._node is not None and view._steps[-1] != _DETACH:
                view._steps += (_DETACH,)  # It was made under `no_grad`.
            _make_stale(view, base)
        views.discard(entry)


def view_at(base: Tensor, window: Window) -> Tensor:
    """A view of a tensor that is no view. If that is real, so is this, even in a recording."""
    view = make(base._type.family.of(window.shape), None)
    view._views, view._steps = views_of(base), (Step(WINDOW, window),)
    _make_stale(view, base)
    return refresh(view)


def lend(base: Tensor, other: Tensor) -> None:
    """Leave a base's value to `other`, a reshape of it, until `refresh`. Ctrl-C can't lose it."""
    views_of(base)
    _make_stale(base, other)


def _make_stale(x: Tensor, source: Tensor) -> None:
    """In place of a handle, it holds the tensor that its value will come from."""
    x._handle, x._node, x._recipe, x.__class__ = source, None, None, Stale


def refresh(x: Tensor) -> Tensor:
    """Give a tensor its value again, if it is stale."""
    if type(x) is Stale:
        with (views := x._views).lock:
            if type(x) is Stale:
                value = _recomputed(x) if x._steps else reshaped(_HANDLE.__get__(x), views.shape)
                state = value._handle, value._type, value._node
                if x._steps:
                    views.add(_View(x, views.discard))
                x.__class__, (x._handle, x._type, x._node) = Tensor, state  # type: ignore[assignment]
    return x


def follow(views: Views) -> None:
    """Bring a quantized base's views up to date. A write to it costs all its elements anyway."""
    for view in views.fresh():
        value = _recomputed(view)
        view.__class__ = type(value)
        _HANDLE.__set__(view, _HANDLE.__get__(value))


def whole_view(x: Tensor) -> Tensor:
    """The value of a view for which no op has run."""
    return x.detach() if x.is_quantized else snapshot(x)


def _recomputed(view: Tensor) -> Tensor:
    """A view's value, from its base's. It is the same whatever the thread is in the middle of."""
    base = value = view._views.base()
    short = type(base) is Tensor and base._type.short
    if short and (found := short.after_steps(base, view._steps)) is not None:
        return found  # type: ignore[no-any-return]
    place: Any = _NO_CHANGE
    if RECORDERS:
        handle = _HANDLE.__get__(base)
        place = recording.where_made(handle) if isinstance(handle, Symbol) else recording.paused()
    with place, TRACKING if ACTIVE else _NO_CHANGE:
        for step in view._steps:
            value = after_step(value, step)
        return whole_view(base) if value is base else value


def release(x: Tensor) -> None:
    """End a tensor's ties to its base or its views. They all keep their values."""
    if (views := refresh(x)._views) is None:
        return
    if x._steps:
        views.difference_update([each for each in tuple(views) if each() is x])
    else:
        heir = x.detach() if x.is_quantized else make(x._type, x._handle, x._node)
        views.base = lambda: heir
    x._views = None


def _refreshing(slot: Any) -> Any:
    def get(x: Tensor) -> Any:
        with x._views.lock:
            return slot.__get__(refresh(x))

    return property(get, slot.__set__)


class Stale(Tensor):
    """The class of a view between a write to its base and its own next use.

    A check in `Tensor` itself, or a `__getattr__`, would slow every op.
    """

    __slots__ = ()
    _handle, _type, _node = map(_refreshing, (_HANDLE, _TYPE, _NODE))
