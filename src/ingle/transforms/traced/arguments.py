"""What the transforms share in taking nested arguments and results."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from ingle.core.boxes import unboxed
from ingle.core.dtypes import DType
from ingle.core.errors import ArgumentTypeError, DeviceMismatchError, TracingError
from ingle.core.promotion import promote
from ingle.core.trees import flatten
from ingle.device.device import Device, as_device
from ingle.functions.creation import asarray
from ingle.tensor.dispatch import filled
from ingle.tensor.host import number_type
from ingle.tensor.tensor import Tensor
from ingle.tensor.updates import assign, rebind
from ingle.transforms.traced.trace import Trace, Update, pinned

T = TypeVar("T")


def check_function(op: str, *functions: Any) -> None:
    for function in functions:
        if not callable(function):
            raise ArgumentTypeError(f"{op}: needs a function, not {type(function).__name__}")


def device_of(leaves: Iterable[Any]) -> Device:
    """That of the first tensor, or else the default."""
    found = next((each.device for each in map(unboxed, leaves) if isinstance(each, Tensor)), None)
    return as_device(found).inner()


def on_one_device(values: Any, run: Callable[[Device], T]) -> T:
    """Run a transform on the device of some nested values.

    If none is a tensor, try the default device, and then the one that the function uses.
    """
    leaves = flatten(values)[0]
    device = device_of(leaves)
    try:
        return run(device)
    except DeviceMismatchError as error:
        others: list[Any] = [each for each in error._devices if each != device]
        if len(others) != 1 or any(isinstance(each, Tensor) for each in leaves):
            raise
    return run(others[0].inner())


def as_leaf(what: str, value: Any, device: Device, dtype: DType | None = None) -> Tensor:
    """A snapshot of a tensor, an array or a number. A number takes `dtype` if that holds it."""
    if isinstance(value := unboxed(value), Tensor):
        return pinned(value)
    if isinstance(value, np.ndarray | np.generic):
        return pinned(asarray(value, device=device))
    kind = number_type(value)
    if kind is None:
        raise ArgumentTypeError(f"{what} must hold tensors or numbers, not {type(value).__name__}")
    defaults = device.settings.defaults
    if dtype is None or promote([dtype, kind], defaults) is not dtype:
        dtype = defaults.of(kind)
    return pinned(filled((), value, dtype, device))


def write_back(update: Update, value: Tensor) -> None:
    """Give a closed-over tensor the value that the function has left in it."""
    if update.new.is_leaf:
        assign(update.target, value)
    else:
        rebind(update.target, value)


def check_carriable(trace: Trace, updates: Sequence[Update]) -> None:
    """A closed-over tensor that a loop changes joins the carry, if nothing was decided by it."""
    for _, (inner, _, _), new in updates:
        what = f"{trace.name}: the function updates a {inner.dtype} tensor of shape {inner.shape}"
        if inner.requires_grad or new.requires_grad:
            raise TracingError(f"{what} from outside, which is tracked; put it in the carry")
        if inner._handle in trace.read:
            raise TracingError(f"{what} from outside, and reads it, but it varies between steps")
