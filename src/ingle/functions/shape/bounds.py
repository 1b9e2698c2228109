"""Indices that may not count from the end, such as classes and lengths."""

from __future__ import annotations

from ingle.core import dtypes
from ingle.functions.creation import positions
from ingle.functions.elementwise.logic import where
from ingle.functions.shape.selection import take
from ingle.tensor.composite import composite
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor


def signed(indices: Tensor) -> Tensor:
    """Integers as int32 or int64, so that they compare with any size and with negative numbers."""
    return converted(indices, dtypes.sized("signed", max(indices.dtype.itemsize, 4)))


@composite(elementwise=True)
def checked_index(indices: Tensor, *, size: int) -> Tensor:
    """Signed `indices` as they are, or an `IndexingError` if one isn't from 0 up to `size`.

    The backends that execute have a kernel for this, whose error names a negative index as it was
    given. A graph of primitives can only push that index out of `gather`'s range.
    """
    pushed = where((indices < 0) & (indices >= -size), indices - size, indices)
    return converted(take(positions(size, indices.device), pushed), indices.dtype)
