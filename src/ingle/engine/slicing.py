"""`x[key]` for integers and slices, straight from a value's layout. No op is queued."""

from __future__ import annotations

import math
from typing import Any

from ingle.compiler.layout import ALIGNMENT, layout_of
from ingle.engine.lazy_buffer import LazyBuffer

_SMALLEST_ALIGNED = 64 << 10
"""In bytes. A smaller view that is aligned only by chance isn't said to be, or a loop over such
would need a plan for each combination."""


def sliced(x: LazyBuffer, key: tuple[Any, ...]) -> LazyBuffer | None:
    """A view, or `None` for a key that has other parts or is at fault."""
    layout = x.layout
    sizes, steps, itemsize = layout.shape, layout.strides, layout.dtype.itemsize
    if len(key) > len(sizes):
        return None
    shape, strides, offset, unit = [], [], 0, 0
    for part, size, stride in zip(key, sizes, steps):  # noqa: B905
        if type(part) is int and -size <= part < size:
            offset, unit = offset + part % size * stride, unit | stride
        elif type(part) is slice:
            try:
                start, _, step = bounds = part.indices(size)
            except (TypeError, ValueError):
                return None
            if not (count := len(range(*bounds))):
                return None
            shape.append(count)
            strides.append(stride * step if count > 1 else stride)
            if start:
                offset, unit = offset + start * stride, unit | stride
        else:
            return None
    offset, rest = offset * itemsize, len(key)
    own, dtype = ((*shape, *sizes[rest:]), (*strides, *steps[rest:])), layout.dtype
    aligned = layout.aligned and not offset % ALIGNMENT
    if aligned and unit * itemsize % ALIGNMENT:
        aligned = math.prod(own[0]) * itemsize >= _SMALLEST_ALIGNED
    view = layout_of(*own, dtype, aligned, True)
    storage: Any = x.storage
    return LazyBuffer(storage.window(offset) if offset else storage, view, x.pending_checks)
