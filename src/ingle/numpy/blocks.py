"""Lets arrays on `cpu` hold one of NumPy's own arrays, with no tensor, while they do small work.

Making a tensor, its handle and a view's record costs several times what NumPy takes to add two
short rows. So an array may borrow its tensor's memory, as a *block*, while nothing else can see it.
Slices are then NumPy's views of the block, and writes go straight to it. Whatever asks for the
tensor closes the block, and the next index or write opens it again if it can.
"""

from __future__ import annotations

from sys import getrefcount
from typing import Any

import numpy as np

from ingle.core.boxes import BOX_TYPES
from ingle.core.dtypes import Array, as_dtype, bool_
from ingle.core.host_state import OBSERVERS
from ingle.core.modes import DETOURS
from ingle.core.ownership import ONE_HOLDER
from ingle.core.small_work import MOST
from ingle.device.device import Device
from ingle.ir.op import Spec
from ingle.tensor import views
from ingle.tensor.tensor import Tensor
from ingle.tensor.types import tensor_type
from ingle.tensor.windows import Window, whole

BUSY: list[Any] = [(), (), ()]
"""The cpu's open profiles, queued work and optimizers, once it has been used."""

_SHORT_PATHS: dict[np.dtype[Any], Any] = {}


class Block:
    """The memory of a base and its views. They may use it only while it is open."""

    __slots__ = ("array", "is_open", "owner", "tensor")

    def __init__(self, is_open: bool, array: Any = None, tensor: Tensor | None = None) -> None:
        self.is_open, self.array, self.tensor = is_open, array, tensor
        self.owner = array.base if array is not None and type(array.base) is np.ndarray else array
        """What NumPy gives as the `base` of a view."""


ALONE = Block(True)
"""For an array that NumPy has just made, and that has no views yet."""
NO_BLOCK = Block(False)
"""For an array that has only its tensor."""


def short_path_for(dtype: np.dtype[Any]) -> Any:
    if (short := _SHORT_PATHS.get(dtype)) is None:
        short = _SHORT_PATHS[dtype] = tensor_type(Spec((), as_dtype(dtype)), Device("cpu")).short
    return short


def _as_tensor(array: Array) -> Tensor:
    return short_path_for(array.dtype).tensor(array)


def tensor_of(box: Any) -> Tensor:
    """An array's tensor. From here on, others may hold its memory, or give it new memory."""
    block, host = box._block, box._host
    if block is NO_BLOCK:
        return box._held
    if block is ALONE:
        x = _as_tensor(host)
    else:
        block.is_open = False
        if block.tensor is None:
            made = _as_tensor(block.array)
            block.tensor = made if block.tensor is None else block.tensor  # Threads may race here.
        if host is block.array:
            return block.tensor
        x = views.view_at(block.tensor, _window(block.array, host))
    if box._block is not block:
        return tensor_of(box)
    box._held, box._block, box._host = x, NO_BLOCK, None
    return x


def set_tensor(box: Any, x: Tensor) -> None:
    box._held, box._block, box._host = x, NO_BLOCK, None


def _window(base: Array, view: Array) -> Window:
    if not view.size:
        return whole(view.shape)
    unit = base.itemsize
    offset = view.__array_interface__["data"][0] - base.__array_interface__["data"][0]
    pairs = zip(view.shape, view.strides, strict=True)
    strides = tuple([0 if size == 1 else stride // unit for size, stride in pairs])
    return Window(offset // unit, view.shape, strides)


def _short_path_of(x: Tensor) -> Any:
    """Only for a tensor that isn't stale, and so costs nothing to look at."""
    short = type(x) is Tensor and x._type.short
    if not short or x._type.device._context is not None:
        return None
    if not _SHORT_PATHS:
        BUSY[:] = short.busy
        _SHORT_PATHS[x._type.dtype.numpy] = short
    return short


def note_cpu(device: Device) -> None:
    """Fill `BUSY`, for an array that is made with no tensor to learn it from."""
    if not _SHORT_PATHS:
        _SHORT_PATHS[bool_.numpy] = short = tensor_type(Spec((), bool_), device).short
        BUSY[:] = short.busy  # type: ignore[union-attr]


def opened(box: Any) -> Block | None:
    """An array's own block, open, if nothing else can see its memory."""
    block = box._block
    if block is ALONE:
        if not box._host.flags.c_contiguous:  # A base counts as row-major.
            box._host = box._host.copy()
        made = Block(True, box._host)
        if box._block is ALONE:  # Another thread may have come first.
            box._block = made
        return box._block
    if block is NO_BLOCK:
        if getrefcount(box._held) != ONE_HOLDER or not (short := _short_path_of(box._held)):
            return None
        if (array := short.lend(box._held, True)) is None:
            return None
        made = Block(True, array, box._held)
        if box._block is not NO_BLOCK or getrefcount(made.tensor) != ONE_HOLDER + 1:
            return None
        box._host, box._block, box._held = array, made, None
        return made
    if block.is_open:
        return block
    if getrefcount(block.tensor) != ONE_HOLDER or not (short := _short_path_of(block.tensor)):
        return None
    del block  # Its other holders are views, which are tied to its present memory.
    may_move = box._host is box._block.array and getrefcount(box._block) == ONE_HOLDER
    block = box._block
    array = short.lend(block.tensor, may_move)
    if array is None or getrefcount(block.tensor) != ONE_HOLDER:
        return None
    if array is block.array:
        block.is_open = True
    elif may_move:
        box._host, box._block = array, Block(True, array, block.tensor)
    return box._block if box._block.is_open else None


def borrowed(box: Any) -> Array | None:
    """The values of an array whose block isn't open, if they are few and computed. Only to read."""
    block = box._block
    if block is NO_BLOCK:
        x = box._held
    elif box._host is block.array:
        x = block.tensor
    else:
        return box._host if opened(box) else None
    short = type(x) is Tensor and x._type.small
    return short.array(x) if short and _short_path_of(x) else None


def on_a_copy(box: Any) -> Any:
    """For a function that only reads. A small view's tensor costs more than a copy does."""
    if type(box) not in BOX_TYPES or OBSERVERS or DETOURS:
        return box
    if box._block is ALONE or not box._block.is_open or box._host.size > MOST:
        return box
    copied = object.__new__(type(box))
    set_tensor(copied, _as_tensor(box._host.copy()))
    return copied
