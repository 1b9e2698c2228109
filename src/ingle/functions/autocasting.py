"""`autocast`: products in a half type, and what needs the range or the digits in float32.

Each function on PyTorch's lists casts its own arguments: through a decorator, or where that would
slow a cheap function, behind a test of `ACTIVE`. Only the program's calls are cast, so a function
such as `matrix_exp` keeps its precision though it calls `matmul`.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from ingle.core import dtypes
from ingle.core.dtypes import DType, DTypeLike, as_dtype
from ingle.core.errors import ArgumentTypeError, DTypeError
from ingle.core.modes import ACTIVE, Setting, current_modes
from ingle.tensor.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])

_MODELS = ("ingle.nn.", "ingle.pytorch.", "ingle.onnx.")
"""Ingle's code that stands for the program's."""
_FORWARDERS = ("ingle.tensor.operators", "ingle.core.boxes")
"""These only pass their caller's arguments on."""


def autocast(dtype: DTypeLike = dtypes.bfloat16, *, enabled: bool = True) -> Setting:
    """A context or decorator for mixed precision, in this thread or task.

    Products, convolutions and attention compute in `dtype`, which is `bfloat16` or `float16`.
    Norms, softmax, losses, sums and functions such as `exp` compute in `float32`. With
    `enabled=False`, it undoes an enclosing one.
    """
    if callable(dtype) and not isinstance(dtype, type):
        raise ArgumentTypeError("autocast: needs a dtype, as in @autocast(ingle.bfloat16)")
    half = as_dtype(dtype)
    if enabled and not half.is_half:
        raise DTypeError(f"autocast: the dtype is bfloat16 or float16, not {half}")
    return Setting(autocast=half if enabled else None)


def _half_for_caller() -> DType | None:
    """The mode's dtype, if the program has called the function that asks."""
    half = current_modes().autocast
    if half is None:
        return None
    frame: Any = sys._getframe(3)
    while frame and frame.f_globals.get("__name__") in _FORWARDERS:
        frame = frame.f_back
    module = frame.f_globals.get("__name__", "") if frame else ""
    return half if not module.startswith("ingle.") or module.startswith(_MODELS) else None


def _cast(x: Any, dtype: DType) -> Any:
    is_eligible = isinstance(x, Tensor) and x.dtype.kind == "float" and x.dtype.bits <= 32
    return x._with_dtype(dtype) if is_eligible and x.dtype is not dtype else x


def to_half(*arguments: Any) -> Any:
    half = _half_for_caller()
    return arguments if half is None else [_cast(x, half) for x in arguments]


def to_float32(*arguments: Any) -> Any:
    return [_cast(x, dtypes.float32) for x in arguments] if _half_for_caller() else arguments


def _casting(function: F, cast: Callable[..., Any]) -> F:
    @functools.wraps(function)
    def autocasting(*args: Any, **kwargs: Any) -> Any:
        if ACTIVE:
            args, kwargs = cast(*args), dict(zip(kwargs, cast(*kwargs.values()), strict=True))
        return function(*args, **kwargs)

    return autocasting  # type: ignore[return-value]


def autocasts_to_half(function: F) -> F:
    return _casting(function, to_half)


def autocasts_to_float32(function: F) -> F:
    return _casting(function, to_float32)
