"""Tensors that are separate values in the same memory, such as `x` and `x.copy()`.

An update parts them by itself. Another library's write wouldn't, so an export parts them first.
"""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

from ingle.ir.graph import Symbol
from ingle.tensor.value import Value

if TYPE_CHECKING:
    from ingle.device.backend import Backend


class _Twin(weakref.ref[Value]):
    __slots__ = ()
    __hash__ = object.__hash__  # Tensors have no hash.


_TWINS: set[_Twin] = set()
_forget = _TWINS.discard


def note(x: Value) -> None:
    """`x` has just been given memory that another value has, or has given its own."""
    _TWINS.add(_Twin(x, _forget))


def unshared_handle(x: Value) -> Any:
    """`x`'s handle, or a copy if another library can write to its memory."""
    backend, spec = x._type.device._backend, x._type.spec
    if not backend.shared or spec.scalar or isinstance(x._handle, Symbol):
        return x._handle
    return backend.unshared(x._handle, spec)


def separate(x: Value) -> None:
    """Move `x` to memory of its own, if a twin may lie in the same."""
    backend = x._type.device._backend
    twins = {
        ref: twin
        for ref in _TWINS.copy()
        if type(twin := ref()) is type(x) and twin is not None and _is_on(twin, backend)
    }
    if not twins:
        return
    backend.flush()
    allocation = backend.allocation(x._handle)
    if allocation is None or allocation in backend.shared:
        return
    if any(backend.allocation(twin._handle) == allocation for twin in twins.values()):
        x._handle = backend.copy(x._handle, x._type.spec)
    _TWINS.difference_update(ref for ref, twin in twins.items() if twin is x)


def _is_on(x: Value, backend: Backend) -> bool:
    return x._type.device._backend is backend and not isinstance(x._handle, Symbol)
