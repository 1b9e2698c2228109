"""`a[mask]`, put off until its size is needed.

`a[mask] = f(a[mask], b[mask])` and `a[mask].mean()` never need it. They become elementwise work on
the whole arrays, which fuses, doesn't wait for the device to count, and can be replayed by `jit`.
"""

from __future__ import annotations

import contextlib
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ingle.core import host_state
from ingle.core.host_state import OBSERVERS
from ingle.core.modes import DETOURS
from ingle.core.small_work import MOST
from ingle.core.symbolic import Symbolic
from ingle.ir import ops
from ingle.numpy.arrays import Scalar, Value, is_in_host_memory, ndarray, wrap
from ingle.numpy.blocks import NO_BLOCK
from ingle.numpy.conversion import cast
from ingle.numpy.upcalls import Upcalls
from ingle.tensor import recording
from ingle.tensor.dispatch import apply
from ingle.tensor.placement import alias, snapshot
from ingle.tensor.recording import resolve
from ingle.tensor.tensor import Tensor

_HELD: Any = Value._held
_NUMBERS = (int, float, complex, np.number, np.bool_, Symbolic, Scalar)
_MOST_TO_SUM_APART = 1 << 20
"""Up to here, `cpu` selects a few elements and sums them in less time than its masked sum takes."""
_SPARSE = 32
_MOST_WAITING = 4
_waiting: deque[weakref.ref[ndarray]] = deque()
"""Each holds whole arrays, so a program that keeps many selections must get them made."""
_new = object.__new__


class Selection(ndarray):
    """Its slot holds the whole array and the mask, and whether they are from outside any transform.

    Whatever asks for its tensor turns it into an ordinary array.
    """

    __slots__ = ()

    @property
    def _held(self) -> Tensor:
        held = _HELD.__get__(self)
        if type(held) is tuple:
            whole, mask, is_outside = held
            with _unseen() if is_outside and (DETOURS or OBSERVERS) else contextlib.nullcontext():
                held = whole[mask]
            _HELD.__set__(self, held)
            self.__class__ = ndarray  # type: ignore[assignment]
        return held

    @_held.setter
    def _held(self, x: Tensor) -> None:
        _HELD.__set__(self, x)
        self.__class__ = ndarray  # type: ignore[assignment]

    @property
    def dtype(self) -> np.dtype[Any]:
        return _parts(self)[0].dtype.numpy

    @property
    def ndim(self) -> int:
        return 1


@contextlib.contextmanager
def _unseen() -> Iterator[None]:
    with recording.paused(), host_state.unobserved():
        yield


def _parts(a: ndarray) -> tuple[Tensor, Tensor, bool]:
    return _HELD.__get__(a)


def _selection(whole: Tensor, mask: Tensor) -> ndarray:
    made, is_outside = _new(Selection), not (host_state.current() or recording.current())
    made._block, made._host = NO_BLOCK, None
    _HELD.__set__(made, (whole, mask, is_outside))
    if is_outside:
        _waiting.append(weakref.ref(made))
        if len(_waiting) > _MOST_WAITING and (oldest := _waiting.popleft()()) is not None:
            oldest._tensor  # noqa: B018
    return made


def selected(x: Tensor, key: Any) -> ndarray | None:
    """`x[key]`, if the key is a mask of all of it and putting that off is worth while."""
    if type(key) is not ndarray or key.dtype != bool or key.shape != x.shape or not x.ndim:
        return None
    # Where the mask is false, a function may be infinite, which would make its gradient NaN.
    if x.device.is_autodiff or key.device != x.device:
        return None
    is_cheap = is_in_host_memory(x) and (x._type.short is None or x.size <= MOST)
    if is_cheap and not (DETOURS or OBSERVERS):
        return None
    return _selection(_as_it_is_now(x), _as_it_is_now(key._tensor))


def _as_it_is_now(x: Tensor) -> Tensor:
    return alias(x) if x._type.family.backend.shared else snapshot(x)


def _is_plain_number(value: Any) -> bool:
    return isinstance(value, _NUMBERS) and not getattr(value, "requires_grad", False)


def _is_current(a: ndarray) -> bool:
    """One from outside a transform must be made, so that the transform sees it as it is."""
    return not (_parts(a)[2] and (host_state.current() or recording.current()))


def mapped(function: Any, given: Sequence[Any]) -> ndarray | None:
    """A ufunc of numbers and of selections by one mask, as a selection."""
    if function.nout != 1 or function.signature:
        return None
    operands, masks = [], []
    for each in given:
        if type(each) is Selection and _is_current(each):
            operands.append(wrap(_parts(each)[0]))
            masks.append(_parts(each)[1])
        elif _is_plain_number(each):
            operands.append(each)
        else:
            return None
    if any(each._handle is not masks[0]._handle for each in masks):
        return None
    if function.__name__ == "power" and not _is_plain_number(given[1]):
        return None  # It checks the exponents, and only the selected ones count.
    return _selection(function.on_tensors(*operands), masks[0])


def assigned(x: Tensor, key: Any, value: ndarray) -> bool:
    """Whether `x[key] = value` has been done, which it can be if the key is the value's mask."""
    whole, mask, _ = _parts(value)
    if type(key) is not ndarray or not _is_current(value) or x.device.is_autodiff:
        return False
    if resolve(key._tensor)._handle is not mask._handle or not key.shape == mask.shape == x.shape:
        return False
    x[...] = apply(ops.where, mask, cast(whole, x.dtype), x)
    return True


def _operator(name: str, ufunc_name: str, is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: ndarray, *other: Any) -> Any:
        given = (*other, self) if is_reflected else (self, *other)
        if (found := mapped(getattr(Upcalls.namespace, ufunc_name), given)) is not None:
            return found
        _made(given)
        return getattr(ndarray, name)(self, *other)

    return method


def _in_place(name: str, ufunc_name: str) -> Callable[..., Any]:
    def method(self: ndarray, other: Any) -> Any:
        found = mapped(getattr(Upcalls.namespace, ufunc_name), (self, other))
        if type(found) is Selection and type(self) is Selection and found.dtype == self.dtype:
            _HELD.__set__(self, _parts(found))
            return self
        _made((self, other))
        return getattr(ndarray, name)(self, other)

    return method


def _made(given: Sequence[Any]) -> None:
    for each in given:
        if type(each) is Selection:
            each._tensor  # noqa: B018


def whole_and_mask(a: Any) -> tuple[Tensor, Tensor] | None:
    """The whole array and the mask, if `a` is a selection that hasn't been made."""
    if type(a) is not Selection or not _is_current(a):
        return None
    whole, mask, is_outside = _parts(a)
    is_quicker_made = is_outside and whole.size <= _MOST_TO_SUM_APART and _picks_few_on_cpu(mask)
    return None if is_quicker_made else (whole, mask)


def _picks_few_on_cpu(mask: Tensor) -> bool:
    if not (short := mask._type.short):
        return False
    mask.device.flush()
    values = short.array(mask)
    return values is not None and _SPARSE * np.count_nonzero(values) < values.size


_BINARY = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power"}
_BINARY |= {"floordiv": "floor_divide", "mod": "remainder"}
for _short, _long in _BINARY.items():
    setattr(Selection, f"__{_short}__", _operator(f"__{_short}__", _long))
    setattr(Selection, f"__r{_short}__", _operator(f"__r{_short}__", _long, is_reflected=True))
    setattr(Selection, f"__i{_short}__", _in_place(f"__i{_short}__", _long))
for _short, _long in {"neg": "negative", "abs": "absolute"}.items():
    setattr(Selection, f"__{_short}__", _operator(f"__{_short}__", _long))
