"""`x[key]` and `x[key] = value`."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ingle.core import dtypes
from ingle.core.boxes import Box, unboxed
from ingle.core.errors import DTypeError, IndexingError, ShapeError
from ingle.core.host_data import python_array
from ingle.core.modes import DETOURS
from ingle.core.promotion import promote
from ingle.core.shapes import (
    Shape,
    broadcast,
    check_broadcasts_to,
    inverse_permutation,
    with_size,
    wrap_index,
)
from ingle.core.symbolic import probably_less
from ingle.ir import ops
from ingle.tensor import views
from ingle.tensor.dispatch import apply, create, filled
from ingle.tensor.host import as_tensor, check_tensor, number_type
from ingle.tensor.index_keys import ARRAY, Part, Selection, basic_parts, bound, is_basic, select
from ingle.tensor.layout_ops import broadcasted as broadcasted
from ingle.tensor.layout_ops import converted as converted
from ingle.tensor.layout_ops import permuted as permuted
from ingle.tensor.layout_ops import reshaped as reshaped
from ingle.tensor.layout_ops import sliced
from ingle.tensor.masks import true_positions
from ingle.tensor.placement import compacted
from ingle.tensor.recording import RECORDERS, resolve, takes_detour
from ingle.tensor.tensor import Tensor, make
from ingle.tensor.updates import (
    apart_from,
    change,
    in_shape,
    owner_of,
    put,
    rebind_alone,
    update_alone,
)
from ingle.tensor.views import link
from ingle.tensor.windows import SELECT, Step, after

_NUMBER_OF_KIND = {"bool": bool, "float": float, "complex": complex}
_new_tuple = tuple.__new__
_CHEAP_TO_COPY = 1 << 17
"""In elements. Copying so small a tensor costs less than queueing a copy of one element."""


def _single_index(x: Tensor, key: Any) -> tuple[Tensor, int] | None:
    """The index and its axis, if the key is whole slices and then one integer tensor."""
    index = key[-1] if type(key) is tuple and key else key
    if not isinstance(index, Tensor) or not index._type.dtype.is_integer:
        return None
    before = () if index is key else key[:-1]
    for part in before:
        if type(part) is not slice or not part.start is part.stop is part.step is None:
            return None
    return (index, len(before)) if len(before) < x.ndim else None


def _along_axis(index: Tensor, axis: int, ndim: int) -> Tensor:
    return reshaped(index, (1,) * axis + (index.size,) + (1,) * (ndim - axis - 1))


def slices_at(x: Tensor, index: Tensor, axis: int) -> Tensor:
    """The slices of `x` along an axis, which the axes of `index` replace."""
    shape = x.shape
    taken = apply(ops.gather, x, _along_axis(index, axis, len(shape)), axis=axis)
    return reshaped(taken, shape[:axis] + index.shape + shape[axis + 1 :])


def get_item(x: Tensor, key: Any, /) -> Tensor:
    if (short := x._type.short) and (out := short.read(x, key)) is not None:
        return out if type(out) is Tensor else short.tensor(out)
    if is_basic(key):
        family = x._type.family
        if not family.tracked and type(x) is Tensor and not (DETOURS and takes_detour()):  # noqa: SIM102
            if found := family.backend.slice_at_once(x._handle, key):
                out = make(family.of(found[1]), found[0])
                is_a_view = found[1] or key is ... or (type(key) is tuple and ... in key)
                return link(out, x, key) if is_a_view else _element(out, x)
    elif single := _single_index(x, key):
        return slices_at(x, *single)
    if (parts := _basic_key(key)) is None:
        source, selection, arrays = _read_array_key(x, key)
        lookup = _Lookup(sliced(source, selection), selection, arrays)
        taken = apply(ops.gather, lookup.merged, lookup.indices, axis=lookup.axis)
        return reshaped(taken, lookup.shape)
    selection = select(x._type.shape, parts)
    if (out := sliced(x, selection)) is x:
        out = views.whole_view(x)
    if selection.shape or ... in parts:
        return link(out, x, _new_tuple(Step, (SELECT, parts)))
    return out if out.is_quantized else _element(out, x)


def _element(part: Tensor, x: Tensor) -> Tensor:
    """One element is no view, so it mustn't keep a write to `x` from being in place."""
    if x._type.family.backend.defers_errors and probably_less(x.size, _CHEAP_TO_COPY):
        return part
    return compacted(part, x.shape)


def is_written_back(x: Tensor, key: Any, value: Any) -> bool:
    """Whether this is the last step of `x[key] += y`. It leaves the view stale, which is free."""
    if type(value) is not views.Stale or value._views is not x._views or RECORDERS:
        return False
    if not value._steps or value._steps[:-1] != x._steps or not is_basic(key):
        return False
    step = value._steps[-1]
    return step is key or (type(step) is Step and step == (SELECT, basic_parts(key)))


def set_item(x: Tensor, key: Any, value: Any, /) -> None:
    if (short := x._type.short) and short.write(x, key, value):
        return
    if is_written_back(x, key, value):
        return
    x, value = resolve(x) if RECORDERS else x, unboxed(value)
    value = resolve(value) if RECORDERS and isinstance(value, Tensor) else value
    parts = _basic_key(key)
    if parts is None:
        value = _as_value(x, apart_from(x, value))
        key = tuple([apart_from(x, part) for part in key]) if type(key) is tuple else key
        key = apart_from(x, key)
        change(x, lambda target: _set_by_arrays(target, key, value))
        return
    selection = select(x.shape, parts)
    with (group := views.settled(x)).lock:
        base, window = owner_of(x)
        if getattr(value, "_views", None) is group and _is_there(value, x, parts):
            return  # The last step of `x[key] += y`, whose view has done the write.
        value = _fitted(_as_value(x, apart_from(x, value)), selection.shape)
        if window is not None:
            put(group, base, after(window, Step(SELECT, parts)), value)  # type: ignore[arg-type]
            return
        if group and not x._steps:
            views.expire(group, x)
        value = reshaped(value, selection.sizes)
        update_alone(x, ops.set_slice, value, starts=selection.starts, steps=selection.steps)


def _is_there(value: Tensor, x: Tensor, parts: tuple[Part, ...]) -> bool:
    return views.window_of(value) == after(views.window_of(x), Step(SELECT, parts))


def _set_by_arrays(x: Tensor, key: Any, value: Tensor) -> None:
    if (single := _single_index(x, key)) and single[0].ndim == 1:
        index, axis = single
        value = _fitted(value, with_size(x.shape, axis, index.size))
        indices = _along_axis(index, axis, x.ndim)
        update_alone(x, ops.scatter, indices, value, axis=axis, mode="set")
        return
    if _is_mask(key) and key.shape == x.shape[: key.ndim] and value.size == 1:
        # The common `x[mask] = number` needs no count of the mask, and so no read.
        mask = reshaped(key, key.shape + (1,) * (x.ndim - key.ndim))
        rebind_alone(x, apply(ops.where, mask, reshaped(value, ()), x))
        return
    target, selection, arrays = _read_array_key(x, key)
    lookup = _Lookup(sliced(target, selection), selection, arrays)
    value = reshaped(_fitted(value, lookup.shape), lookup.merged_result_shape)
    attrs = {"axis": lookup.axis, "mode": "set"}
    if lookup.merged is x:
        update_alone(x, ops.scatter, lookup.indices, value, **attrs)
        return
    is_a_view = x._views is not None and x._steps
    if target is x and selection.is_whole and lookup.is_in_order and not is_a_view:
        shape, indices = lookup.merged.shape, lookup.indices
        del lookup  # Its reshape of `x` would keep the update from being in place.
        in_shape(
            x, shape, lambda merged: update_alone(merged, ops.scatter, indices, value, **attrs)
        )
        return
    value = lookup.unmerged(apply(ops.scatter, lookup.merged, lookup.indices, value, **attrs))
    del lookup  # Its slice of `x` would keep the update from being in place.
    value = reshaped(value, selection.sizes)
    update_alone(target, ops.set_slice, value, starts=selection.starts, steps=selection.steps)
    if target is not x:
        rebind_alone(x, reshaped(target, x.shape))


def _as_value(x: Tensor, value: Any) -> Tensor:
    """What is assigned takes the tensor's dtype, unless that would change its kind."""
    if isinstance(value, Tensor) and value._type.dtype is x.dtype:
        return value
    number = number_type(value)
    if number is None and not isinstance(value, Tensor):
        exact = x.dtype.is_inexact and isinstance(value, list | tuple)
        value = as_tensor(value, x.dtype if exact else None, x.device.inner())
    check_assignable("assignment", x, value)
    return filled((), value, x.dtype, x.device) if number else converted(value, x.dtype)


def check_assignable(op: str, x: Tensor, value: Any) -> None:
    given = number_type(value) or _NUMBER_OF_KIND.get(check_tensor(op, value).dtype.kind, int)
    is_flag = x.dtype is dtypes.bool_ and type(value) is int and value in (0, 1)
    if not is_flag and promote([x.dtype, given], x.device.settings.defaults) is not x.dtype:
        raise DTypeError(
            f"{op}: a tensor of {x.dtype} can't take {given.__name__} values; use astype first"
        )


def _fitted(value: Tensor, shape: Shape) -> Tensor:
    if value.shape == shape:
        return value
    extra = value.ndim - len(shape)
    if extra > 0 and math.prod(value.shape[:extra]) == 1:
        value = reshaped(value, value.shape[extra:])
    check_broadcasts_to("assignment", value.shape, shape)
    return broadcasted(value, shape)


def _is_mask(part: Any) -> bool:
    return isinstance(part, Tensor) and part._type.dtype is dtypes.bool_


def _basic_key(key: Any) -> tuple[Part, ...] | None:
    """The key's parts, unless it has an array."""
    parts: list[Part] = []
    for part in key if type(key) is tuple else (key,):
        if part.__class__ is int or part is None or part is ...:
            parts.append(part)
        elif type(part) is slice:
            parts.append((bound(part.start), bound(part.stop), bound(part.step)))
        elif hasattr(part, "__index__") and not isinstance(part, Tensor | Box | np.ndarray | bool):
            parts.append(operator.index(part))
        else:
            return None
    return tuple(parts)


def _read_array_key(x: Tensor, key: Any) -> tuple[Tensor, Selection, list[Any]]:
    """The tensor to index, the selection, and the integer arrays, on the host or the device."""
    items = [_as_key_item(part) for part in (key if type(key) is tuple else (key,))]
    spanned = x.ndim - sum(map(_axes_used, items))
    parts: list[Part] = []
    arrays: list[Any] = []
    axis = 0
    for item in items:
        if _is_any_mask(item):
            x = _merged_under(item, x, axis)
            item = np.flatnonzero(item) if isinstance(item, np.ndarray) else true_positions(item)
        if isinstance(item, np.ndarray | Tensor):
            arrays.append(item)
        parts.append(ARRAY if isinstance(item, np.ndarray | Tensor) else item)
        axis += spanned if item is ... else _axes_used(item)
    return x, select(x.shape, tuple(parts)), arrays


def _is_any_mask(item: Any) -> bool:
    return _is_mask(item) or (isinstance(item, np.ndarray) and item.dtype == bool)


def _merged_under(mask: Any, x: Tensor, axis: int) -> Tensor:
    """`x` with the axes that a mask covers as one. A lone bool covers a new axis of size 1."""
    end = axis + mask.ndim
    covered = x.shape[axis:end]
    # As in NumPy, an empty axis of a mask fits any other.
    if len(covered) < mask.ndim or any(
        m not in (0, n) for m, n in zip(mask.shape, covered, strict=True)
    ):
        raise IndexingError(
            f"a mask of shape {mask.shape} doesn't match shape {x.shape} at axis {axis}"
        )
    return reshaped(x, (*x.shape[:axis], math.prod(covered), *x.shape[end:]))


def _axes_used(item: Any) -> int:
    if _is_any_mask(item):
        return int(item.ndim)
    return 0 if item is None or item is ... else 1


def _as_key_item(part: Any) -> Any:
    part = unboxed(part)
    if part is None or part is ... or part.__class__ is int:
        return part
    if isinstance(part, slice):
        return bound(part.start), bound(part.stop), bound(part.step)
    if isinstance(part, Tensor):
        if part._type.dtype.is_integer or _is_mask(part):
            return part
    elif isinstance(part, bool | np.bool_ | list | tuple | range | np.ndarray):
        try:
            array = part if type(part) is np.ndarray else python_array(part)
        except ValueError:
            raise IndexingError(f"the nested lists of an index are ragged: {part!r}") from None
        if array.dtype.kind in "biu":
            return array
        if array.size == 0:
            return array.astype(int)
    elif hasattr(part, "__index__"):
        return operator.index(part)
    what = getattr(part, "dtype", type(part).__name__)
    raise IndexingError(
        f"indices are integers, slices, None, ... or integer or bool arrays: {what}"
    )


class _Lookup:
    """Indexing by several arrays, as one gather along their axes merged."""

    def __init__(self, x: Tensor, selection: Selection, arrays: Sequence[Any]) -> None:
        indexed, self.axis = selection.array_axes, selection.array_position
        others = [axis for axis in range(x.ndim) if axis not in indexed]
        self._order = (*others[: self.axis], *indexed, *others[self.axis :])
        self.is_in_order = self._order == tuple(range(x.ndim))
        self._permuted_shape = tuple(x.shape[axis] for axis in self._order)
        extents = [x.shape[axis] for axis in indexed]
        before = self._permuted_shape[: self.axis]
        after = self._permuted_shape[self.axis + len(indexed) :]
        try:
            shape = broadcast("index arrays", [array.shape for array in arrays])
        except ShapeError as error:
            raise IndexingError(str(error)) from None
        flat = flat_index(x, arrays, extents)
        self.shape = (*before, *shape, *after)
        self.merged = reshaped(permuted(x, self._order), (*before, math.prod(extents), *after))
        self.merged_result_shape = (*before, flat.size, *after)
        self.indices = reshaped(flat, with_size((1,) * self.merged.ndim, self.axis, flat.size))

    def unmerged(self, merged: Tensor) -> Tensor:
        return permuted(reshaped(merged, self._permuted_shape), inverse_permutation(self._order))


def flat_index(x: Tensor, arrays: Sequence[Any], extents: Sequence[int]) -> Tensor:
    device, dtype = x.device.inner(), dtypes.index_dtype(math.prod(extents))
    flat = None
    for array, extent in zip(arrays, extents, strict=True):
        if isinstance(array, np.ndarray):
            for extreme in (array.min(), array.max()) if array.size else ():
                wrap_index(int(extreme), extent)
            index = as_tensor(array.astype(np.int64) % max(extent, 1), dtype, device)
        elif len(arrays) > 1:
            # Looking each index up checks and wraps it against its own axis.
            positions = create(ops.iota, device, size=extent, dtype=dtype)
            index = apply(ops.gather, positions, reshaped(array, (array.size,)), axis=0)
            index = reshaped(index, array.shape)
        else:
            index = array
        flat = index if flat is None else flat * extent + index
    assert flat is not None
    return flat
