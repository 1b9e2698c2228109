"""What people try on a tensor because it works on a list, a number or another library's array."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ingle.core import trees
from ingle.tensor.host import download
from ingle.tensor.methods import namespace
from ingle.tensor.placement import alias
from ingle.tensor.value import Value

if TYPE_CHECKING:
    from ingle.tensor.tensor import Tensor

_NEED_NO_VALUES = frozenset({"shape", "ndim", "size", "result_type", "iscomplexobj", "isrealobj"})


class Habits:
    __slots__ = ()

    def copy(self: Any) -> Tensor:
        """A tensor that updates of this one leave alone. No memory moves until one is updated."""
        return alias(self)

    def __contains__(self: Any, value: Any, /) -> bool:
        found = self == value
        return found is not False and bool(found.any())

    def __round__(self: Any, digits: int | None = None, /) -> Any:
        """A Python number, as `round` of one is."""
        return round(self._real_item("a rounded number"), digits)

    def __divmod__(self: Any, other: Any, /) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self: Any, other: Any, /) -> tuple[Tensor, Tensor]:
        return namespace.floor_divide(other, self), namespace.remainder(other, self)

    def __array_function__(
        self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any
    ) -> Any:
        """NumPy's functions get the values. Left alone, `np.mean` would call our own `mean`."""

        def on_host(x: Any) -> Any:
            if function.__name__ in _NEED_NO_VALUES:
                return np.broadcast_to(np.zeros((), x.dtype.numpy), x.shape)
            array = download(x)
            array.flags.writeable = False  # A write to this copy would be lost.
            return array

        leaves, structure = trees.flatten((args, kwargs))
        if not any(isinstance(each, Value) for each in leaves):
            return NotImplemented
        args, kwargs = structure.build(on_host(x) if isinstance(x, Value) else x for x in leaves)
        result = function(*args, **kwargs)
        is_locked = isinstance(result, np.ndarray) and not result.flags.writeable
        return result.copy() if is_locked and all(result.strides) else result
