"""`reduce`, `accumulate`, `reduceat`, `outer` and `at`, for any ufunc of two operands."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import ingle
from ingle.core import dtypes
from ingle.core.boxes import all_unboxed
from ingle.core.cache import cached
from ingle.core.dtypes import Array, DType, as_dtype
from ingle.core.errors import ArgumentError, ArgumentTypeError, IndexingError
from ingle.core.host_data import QUIET_NUMPY
from ingle.core.symbolic import Symbolic
from ingle.functions.reduce import statistics
from ingle.numpy.arrays import ArrayLike, Result, ndarray, wrap
from ingle.numpy.conversion import (
    as_mask,
    cast,
    common_dtype,
    deliver,
    destination,
    host_array,
    is_number,
    tensor,
    tensors,
)
from ingle.numpy.defaults import default_int, narrowed, to_dtype
from ingle.numpy.errors import checked_by_numpy, one_axis, some_axes
from ingle.tensor.indexing import reshaped
from ingle.tensor.tensor import Tensor

_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "add": lambda x, axes, keepdims: statistics.sum(x, axes, dtype=x.dtype, keepdims=keepdims),
    "multiply": lambda x, axes, keepdims: ingle.prod(x, axes, dtype=x.dtype, keepdims=keepdims),
    "maximum": statistics.max,
    "minimum": statistics.min,
    "logical_and": statistics.all,
    "logical_or": statistics.any,
}
_SCANS: dict[str, Callable[..., Tensor]] = {
    "add": lambda x, axis: ingle.cumulative_sum(x, axis, dtype=x.dtype),
    "multiply": lambda x, axis: ingle.cumulative_prod(x, axis, dtype=x.dtype),
    "maximum": ingle.cumulative_max,
    "minimum": ingle.cumulative_min,
}
_SCATTER_MODES: dict[str, Any] = {
    "add": "add",
    "multiply": "prod",
    "maximum": "max",
    "minimum": "min",
}
_ON_BOOLS = dict.fromkeys(("add", "maximum"), "logical_or")
_ON_BOOLS |= dict.fromkeys(("multiply", "minimum"), "logical_and")
_ASSOCIATIVE_WITHOUT_IDENTITY = ("maximum", "minimum", "fmax", "fmin")


def _is_associative(function: Any) -> bool:
    return function.identity is not None or function.__name__ in _ASSOCIATIVE_WITHOUT_IDENTITY


@cached
def _numpy_total(function: np.ufunc, own: DType, wanted: DType | None) -> DType:
    with checked_by_numpy(function.__name__):
        total = function.reduce(np.ones(1, own.numpy), 0, wanted.numpy if wanted else None)
    return as_dtype(total.dtype)


def _in_total_dtype(function: Any, array: ArrayLike, dtype: Any, out: Any) -> Tensor:
    x = tensor(array)
    wanted = None if dtype is None else to_dtype(dtype)
    total = _numpy_total(function._numpy, x.dtype, wanted)
    if wanted is None:
        total = narrowed(total, [x.dtype])
        if hasattr(out, "dtype") and np.can_cast(total.numpy, to_dtype(out.dtype).numpy):
            total = _numpy_total(function._numpy, to_dtype(out.dtype), None)
    return cast(x, total)


def _host_numbers(items: Any) -> Array | None:
    """As in `np.prod(shape)`, which must give a number on any device and under any transform."""
    if type(items) not in (list, tuple) or not items:
        return None
    if type(items) is tuple:  # Under `jit`, a shape's sizes may be symbolic.
        items = [int(x) if type(x) is Symbolic and type(x.value) is int else x for x in items]
    if not all(isinstance(each, int | float | np.number) for each in items):
        return None
    numbers = np.array(items)
    return numbers if numbers.dtype.kind in "biuf" else None


def _neutral(function: Any, x: Tensor, initial: Any) -> Tensor:
    """A value that changes nothing, in a reduction that starts from `initial`."""
    if function.identity is not None:
        return tensor(np.array(function.identity).astype(x.dtype.numpy), x.dtype, x.device.inner())
    if initial is None:
        raise ArgumentError(
            f"{function.__name__}: a reduction without an identity needs an initial value, "
            "since it has a where mask or a zero-size array"
        )
    return initial


def reduce(
    self: Any,
    array: ArrayLike,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: ArrayLike = True,
) -> Result:
    """Combine the elements along some axes."""
    is_plain = dtype is None and out is None and initial is None and where is True
    is_whole = is_plain and (axis is None or axis == 0)
    if is_whole and not keepdims and (numbers := _host_numbers(array)) is not None:
        kind = narrowed(_numpy_total(self._numpy, as_dtype(numbers.dtype), None))
        return QUIET_NUMPY.copy().run(self._numpy.reduce, numbers).astype(kind.numpy)
    total = reduced(self, _in_total_dtype(self, array, dtype, out), axis, keepdims, initial, where)
    return deliver(self.__name__, total, out, "unsafe")


def reduced(
    function: Any, x: Tensor, axis: Any, keepdims: bool, initial: Any = None, where: Any = True
) -> Tensor:
    name = function.__name__
    axes = () if not x.ndim and axis in (0, -1) else some_axes(name, axis, x.ndim)
    if not _is_associative(function) and (len(axes) > 1 or where is not True):
        raise ArgumentError(f"{name}: isn't reorderable, so it reduces one whole axis at most")
    if initial is not None:
        initial = tensor(initial, x.dtype, x.device.inner())
    if where is not True:
        mask = as_mask(name, where, x.device).broadcast_to(x.shape)
        x = ingle.where(mask, x, _neutral(function, x, initial))
    is_empty = any(x.shape[each] == 0 for each in axes)
    native = _REDUCTIONS.get(_ON_BOOLS.get(name, name) if x.dtype is dtypes.bool_ else name)
    if native and not is_empty and (x.dtype.kind != "complex" or function.identity is not None):
        total = native(x, axes, keepdims=keepdims) if axes else x.copy()
        return total if initial is None else function.on_tensors(initial, total)
    kept = [1 if i in axes else n for i, n in enumerate(x.shape) if keepdims or i not in axes]
    if is_empty:
        start = _neutral(function, x, None) if initial is None else initial
        return start.broadcast_to(tuple(kept)).copy()
    count = math.prod(x.shape[each] for each in axes)
    rows = reshaped(ingle.moveaxis(x, axes, tuple(range(len(axes)))), (count, *kept))
    if initial is not None:
        rows = ingle.concat([initial.broadcast_to((1, *kept)), rows])
    return _folded(function, rows).copy()


def _folded(function: Any, rows: Tensor) -> Tensor:
    combine = functools.partial(function.on_tensors, dtype=rows.dtype)
    if not _is_associative(function):
        return functools.reduce(combine, rows)
    while (count := len(rows)) > 1:
        half = count // 2
        paired = combine(rows[:half], rows[half : 2 * half])
        rows = ingle.concat([paired, rows[-1:]]) if count % 2 else paired
    return rows[0]


def accumulate(
    self: Any, array: ArrayLike, axis: int = 0, dtype: Any = None, out: Any = None
) -> Result:
    """The running results along an axis."""
    name, x = self.__name__, _in_total_dtype(self, array, dtype, out)
    if not x.ndim:
        raise ArgumentTypeError(f"{name}: can't accumulate on a scalar")
    axis = one_axis(name, axis, x.ndim)
    if name in _SCANS and x.dtype is not dtypes.bool_ and x.size:
        return deliver(name, _SCANS[name](x, axis), out, "unsafe")
    rows = ingle.moveaxis(x, axis, 0).copy()
    combine = functools.partial(self.on_tensors, dtype=x.dtype)
    if _is_associative(self):
        for power in range(max(len(rows) - 1, 0).bit_length()):
            step = 1 << power
            rows = ingle.concat([rows[:step], combine(rows[:-step], rows[step:])])
    elif len(rows):
        totals = [rows[0]]
        for row in rows[1:]:
            totals.append(combine(totals[-1], row))
        rows = ingle.stack(totals)
    return deliver(name, ingle.moveaxis(rows, 0, axis), out, "unsafe")


def reduceat(
    self: Any,
    array: ArrayLike,
    indices: ArrayLike,
    axis: int = 0,
    dtype: Any = None,
    out: Any = None,
) -> Result:
    """Reduce the stretches of an axis that start at `indices`."""
    name, x = self.__name__, _in_total_dtype(self, array, dtype, out)
    axis = one_axis(name, axis, x.ndim)
    rows, starts = ingle.moveaxis(x, axis, 0), host_array(indices).astype(np.int64)
    if starts.ndim != 1 or ((starts < 0) | (starts >= len(rows))).any():
        raise IndexingError(f"{name}.reduceat: needs a vector of indices from 0 to {len(rows) - 1}")
    # Each result starts as its stretch's first element, and the others are combined into it.
    counts = np.maximum(np.append(starts[1:], len(rows))[: len(starts)] - starts, 1) - 1
    owners = np.repeat(np.arange(len(starts)), counts)
    others = np.arange(len(owners)) + (starts + 1 - (np.cumsum(counts) - counts))[owners]
    totals = rows[starts]
    at(self, wrap(totals), owners, wrap(rows[others]))
    return deliver(name, ingle.moveaxis(totals, 0, axis), out, "unsafe")


def outer(self: Any, A: ArrayLike, B: ArrayLike, /, **options: Any) -> Result:
    """The function of each element of `A` with each element of `B`."""
    if self.nin != 2:
        raise ArgumentError(f"{self.__name__}: outer needs a function of two operands")
    if type(A) is type(B) is ndarray:
        return self(A[..., *[None] * B.ndim], B, **options)
    x, y = tensors(A, B)
    return self(wrap(reshaped(x, x.shape + (1,) * y.ndim)), wrap(y), **options)


def at(self: Any, a: Any, indices: Any, b: ArrayLike = None, /) -> None:
    """Update `a[indices]` in place, once for each time that an element is named."""
    name, target = self.__name__, destination(f"{self.__name__}.at", a)
    if (b is None) != (self.nin == 1):
        raise ArgumentError(f"{name}.at: the function has {self.nin} operands")
    device, index = target.device.inner(), default_int()
    places = ingle.arange(target.size, dtype=index, device=device).reshape(target.shape)
    places = places[all_unboxed(indices)]
    flat, others = target.flatten(), []
    if b is not None:
        dtype = common_dtype(flat, b) if is_number(b) else None
        others = [tensor(b, dtype, device).broadcast_to(places.shape).flatten()]
    updated = _scattered(name, flat, places.flatten(), *others) if others else None
    if updated is None:
        updated = _in_rounds(self, flat.copy(), places.flatten(), others)
    target[...] = updated.reshape(target.shape)


def _scattered(name: str, flat: Tensor, places: Tensor, values: Tensor) -> Tensor | None:
    """The update as one scatter, if there is a mode for it."""
    if flat.dtype is dtypes.bool_ or common_dtype(flat, values) is not flat.dtype:
        return None
    values = cast(values, flat.dtype)
    if name == "subtract":
        name, values = "add", -values
    if name not in _SCATTER_MODES or (flat.dtype.kind == "complex" and name != "add"):
        return None
    return ingle.scatter(flat, places, values, axis=0, mode=_SCATTER_MODES[name])


def _in_rounds(function: Any, flat: Tensor, places: Tensor, others: list[Tensor]) -> Tensor:
    """Round `k` updates each element for the `k`-th time, so that no round repeats an index."""
    order = ingle.argsort(places)
    ordered = places[order]
    turns = ingle.arange(places.size, device=places.device) - ingle.searchsorted(ordered, ordered)
    for turn in range(int(turns.max()) + 1 if places.size else 0):
        chosen = order[turns == turn]
        updated = function.on_tensors(flat[places[chosen]], *[each[chosen] for each in others])
        flat[places[chosen]] = cast(updated, flat.dtype)
    return flat
