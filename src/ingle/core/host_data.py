"""Python data to NumPy arrays, and conversion between dtypes on the host."""

from __future__ import annotations

import contextvars
import itertools
import reprlib
from typing import Any

import numpy as np

from ingle.core import dtypes
from ingle.core.dtypes import Array, DType
from ingle.core.errors import DataError, DTypeError, OutOfMemoryError, RangeError, ShapeError
from ingle.core.promotion import Defaults, number_converter
from ingle.core.shapes import MAX_RANK, check_shape
from ingle.core.torch_tensors import through_numpy

_NUMBER_OF_KIND = {"b": bool, "i": int, "u": int, "f": float, "c": complex}
_FEW = MAX_RANK
"""The most items, at all depths, for the fast path. So few can't nest past the rank limit."""

QUIET_NUMPY = contextvars.Context()
"""In a copy of this, overflow and NaN are results and not warnings. `np.errstate` costs more."""
QUIET_NUMPY.run(np.seterr, all="ignore")


def convert(array: Array, dtype: DType) -> Array:
    """A new array, by the rules of the `cast` op."""
    source = dtypes.as_dtype(array.dtype)
    if source.kind == "complex" and dtype.kind not in ("complex", "bool"):
        raise DTypeError(f"converting {source} to {dtype} would drop the imaginary part")
    with np.errstate(all="ignore"):
        if source.kind == "float" and dtype.is_integer:
            return _saturate(array.astype(dtypes.accumulator(source).numpy, copy=False), dtype)
        if dtypes.bfloat16 in (source, dtype) and source is not dtype:
            array = array.astype(np.float32, copy=False)
        return array.astype(dtype.numpy)


def _saturate(array: Array, dtype: DType) -> Array:
    low, high = dtypes.integer_range(dtype)
    result = array.astype(dtype.numpy)
    # Both bounds are powers of two, or 0, so any float dtype holds them exactly.
    above = array >= float(high + 1)
    if above.any() or not (array >= float(low)).all():
        result[above] = high
        result[array < float(low)] = low
        result[np.isnan(array)] = 0
    return result


def to_array(data: Any, dtype: DType | None, defaults: Defaults) -> Array:
    """A contiguous array, which may share `data`'s memory.

    An array keeps its dtype, and Python numbers take the defaults, unless `dtype` is given.
    """
    is_python = isinstance(data, int | float | complex | list | tuple | range)
    if is_python and not isinstance(data, np.generic):
        return _from_python(data, dtype, defaults)
    array = np.asarray(memoryview(data) if isinstance(data, bytes) else through_numpy(data))
    if array.dtype.kind in "OSU":
        raise DataError(f"asarray: needs numbers, not {type(data).__name__} of {array.dtype}")
    dtype = dtype or dtypes.as_dtype(array.dtype)
    return np.asarray(array if array.dtype == dtype.numpy else convert(array, dtype), order="C")


def few_numbers(data: Any) -> type | None:
    """`int` or `float`, if `data` is a few plain numbers of that type, which float32 can hold."""
    items, budget = [data], _FEW
    while (kinds := set(map(type, items))) == {list}:
        if (budget := budget - sum(map(len, items))) < 0:
            return None
        items = items[0] if len(items) == 1 else [*itertools.chain(*items)]
    if kinds == {float}:
        return float if max(map(abs, items)) < 1e38 else None
    return int if kinds == {int} else None


def small_array(data: Any, kind: type, dtype: DType | None, defaults: Defaults) -> Array:
    """`to_array` for what `few_numbers` found, at a fraction of the cost."""
    dtype = dtype or (defaults.int if kind is int else defaults.float)
    if dtype.is_integer if kind is int else dtype in (dtypes.float32, dtypes.float64):
        try:
            return np.array(data, dtype.numpy)
        except (OverflowError, ValueError):
            pass  # `_from_python` raises the proper error.
    return _from_python(data, dtype, defaults)


def _from_python(data: Any, dtype: DType | None, defaults: Defaults) -> Array:
    first, _ = _first_item(data)
    try:
        array = python_array(data)
    except ValueError as error:
        raise ShapeError(f"asarray: the nested lists are ragged: {_raggedness(data)}") from error
    if hasattr(first, "dtype") and array.dtype.kind != "O":
        return to_array(array, dtype, defaults)
    number_type = _NUMBER_OF_KIND.get(array.dtype.kind)
    if number_type is None or (number_type is float and type(first) is int):
        # Integers past 63 bits come back as floats or objects.
        number_type = _widest_number(np.array(data, dtype=object))
        array = np.array(data, dtype=object if number_type is int else number_type)
    dtype = dtype or defaults.of(number_type)
    if dtype.is_integer and number_type is int and array.size:
        low, high = dtypes.integer_range(dtype)
        for extreme in (int(array.min()), int(array.max())):
            if not low <= extreme <= high:
                raise RangeError(f"asarray: {extreme} doesn't fit {dtype}; pass a wider dtype=")
        return array.astype(dtype.numpy)
    if array.dtype.kind == "O":
        array = np.vectorize(number_converter(dtype))(array)
    return convert(array, dtype)


def nesting_depth(data: Any) -> int:
    """How many lists enclose the first item."""
    return _first_item(data)[1]


def _first_item(data: Any) -> tuple[Any, int]:
    """The first item and its depth. The implied shape is checked before any list is walked."""
    lengths: list[int] = []
    while isinstance(data, list | tuple) and data:
        if len(lengths) == MAX_RANK:
            raise ShapeError(f"asarray: lists are nested deeper than the limit of {MAX_RANK} axes")
        lengths.append(len(data))
        data = data[0]
    check_shape("asarray", (*lengths, _length(data)) if type(data) is range else tuple(lengths))
    return data, len(lengths)


def _length(numbers: range) -> int:
    """`len` overflows at 2**63."""
    return max(-((numbers.start - numbers.stop) // numbers.step), 0)


def python_array(data: Any) -> Array:
    """NumPy's reading of numbers, lists and ranges. Ragged ones raise its `ValueError`."""
    try:
        if type(data) is range and max(map(abs, (data.start, data.stop, data.step))) < 2**62:
            return np.arange(_length(data), dtype=np.int64) * data.step + data.start
        return np.array(data)
    except MemoryError as error:
        raise OutOfMemoryError(f"the host has no room for {reprlib.repr(data)}") from error


def _widest_number(items: Array) -> type:
    found = {type(item.item() if isinstance(item, np.generic) else item) for item in items.flat}
    for other in found - {bool, int, float, complex}:
        raise DataError(f"asarray: needs numbers, but found {other.__name__}")
    return next(each for each in (complex, float, int, bool) if each in found)


def _raggedness(data: Any) -> str:
    level = [data]
    for depth in range(MAX_RANK):
        lengths = {len(x) if isinstance(x, list | tuple) or np.ndim(x) else -1 for x in level}
        if len(lengths) > 1:
            kinds = ("a number" if n < 0 else f"a list of {n}" for n in sorted(lengths))
            return f"depth {depth} has {' and '.join(kinds)}"
        if lengths <= {-1}:
            break
        level = [item for items in level for item in items]
    return "their items differ in shape"
