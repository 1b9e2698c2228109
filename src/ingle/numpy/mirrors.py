"""Host copies for loops that read an array's elements, on devices where each read would wait."""

from __future__ import annotations

from typing import Any

from ingle.numpy.arrays import has_values, is_in_host_memory, ndarray
from ingle.tensor.index_keys import INTEGERS
from ingle.tensor.recording import RECORDERS

_READS_IN_A_LOOP = 16
_MOST_BYTES = 1 << 20


def mirrored(a: ndarray, key: Any) -> Any:
    """An element from the host's copy, once several have been read with no write in between."""
    x, parts = a._tensor, key if type(key) is tuple else (key,)
    if len(parts) != len(x._type.shape) or not INTEGERS.issuperset(map(type, parts)):
        return None
    if x._type.tracked or x.nbytes > _MOST_BYTES or RECORDERS or not has_values(x):
        return None
    if is_in_host_memory(x) or x._type.family.backend.shared:
        return None
    handle, reads, values = getattr(a, "_mirror", (None, 0, None))
    if values is not None and handle is x._handle:
        try:
            return values[key]
        except IndexError:
            return None
    # Only a copy holds its handle. While reads are counted, that would keep writes out of place.
    reads = reads + 1 if values is None and handle == id(x._handle) else 1
    is_a_loop = reads == _READS_IN_A_LOOP
    a._mirror = (x._handle, 0, x.numpy()) if is_a_loop else (id(x._handle), reads, None)
    return None
