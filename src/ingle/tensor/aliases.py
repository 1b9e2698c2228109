"""Tensors that are separate values in the same memory, such as `x` and `x.copy()`.

An update never writes to memory that has another holder. Another library's write would, so an
export first gives the tensor memory of its own.
"""

from __future__ import annotations

import weakref
from typing import Any

from ingle.device.backend import Backend
from ingle.ir.graph import Symbol
from ingle.tensor.tensor import Tensor


class _Alias(weakref.ref[Tensor]):
    __slots__ = ()
    __hash__ = object.__hash__  # So that the set never compares tensors, whose `==` is an op.


_ALIASES: set[_Alias] = set()
_forget = _ALIASES.discard


def note(x: Tensor) -> None:
    """Record that `x` may now share its memory with another tensor."""
    _ALIASES.add(_Alias(x, _forget))


def unshared_handle(x: Tensor) -> Any:
    """`x`'s handle, or a copy if another library can write to its memory."""
    backend, spec = x._type.device._backend, x._type.spec
    if not backend.shared or spec.scalar or isinstance(x._handle, Symbol):
        return x._handle
    return backend.unshared(x._handle, spec)


def separated(x: Tensor) -> Any:
    """A handle for `x` on memory of its own, if an alias may lie in the same."""
    backend = x._type.device._backend
    others = {
        ref: other
        for ref in _ALIASES.copy()
        if type(other := ref()) is type(x) and other is not None and _is_on(other, backend)
    }
    if not others:
        return None
    backend.flush()
    allocation = backend.allocation(x._handle)
    if allocation is None or allocation in backend.shared:
        return None
    is_shared = any(backend.allocation(other._handle) == allocation for other in others.values())
    _ALIASES.difference_update(ref for ref, other in others.items() if other is x)
    return backend.copy(x._handle, x._type.spec) if is_shared else None


def _is_on(x: Tensor, backend: Backend) -> bool:
    return x._type.device._backend is backend and not isinstance(x._handle, Symbol)
