"""From whatever a program passes to tensors, and results into `out=`."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ParamSpec

import numpy as np

import ingle
from ingle.core import dtypes
from ingle.core.boxes import unboxed
from ingle.core.dtypes import Array, DType, as_dtype
from ingle.core.errors import ArgumentError, ArgumentTypeError, DTypeError, ShapeError
from ingle.core.host_data import nesting_depth
from ingle.core.shapes import Shape, as_integers
from ingle.core.symbolic import Symbolic
from ingle.device.device import Device, DeviceLike, as_device
from ingle.numpy import direct_calls
from ingle.numpy.arrays import ArrayLike, Result, Scalar, Value, has_values, ndarray, result, wrap
from ingle.numpy.defaults import narrowed, supported, to_dtype
from ingle.numpy.direct import directly
from ingle.numpy.errors import checked_by_numpy
from ingle.tensor.dispatch import filled
from ingle.tensor.host import from_array
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor

__all__ = [
    "array", "asanyarray", "asarray", "asarray_chkfinite", "ascontiguousarray", "asfortranarray",
    "astype", "copy", "copyto", "from_dlpack", "require",
]  # fmt: skip

P = ParamSpec("P")

WEAK = (int, float, complex)
"""The types of the numbers that adapt to the arrays beside them."""
_ON_DEVICE = (Value, Tensor, Symbolic)


def cast(x: Tensor, dtype: DType) -> Tensor:
    """Any conversion that NumPy's `astype` makes."""
    own = x._type.dtype
    if own is dtype:
        return x
    if own.kind == "complex" and dtype.kind not in ("complex", "bool"):
        message = "Casting complex values to real discards the imaginary part"
        warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=3)
        x = x.real.copy()
    if x.dtype.kind == "float" and dtype.is_integer and dtype.itemsize < 4:
        x = converted(x, dtypes.int32)  # Programs rely on small integers wrapping around.
    return converted(x, supported(dtype, x._type.device))


def device_of(values: Iterable[Any]) -> Device | None:
    """That of the first array among some values, without autodiff."""
    found = next((each for each in values if isinstance(each, Value | Tensor)), None)
    return None if found is None else found.device.inner()


def tensor(a: ArrayLike, dtype: DType | None = None, device: DeviceLike | None = None) -> Tensor:
    """An array's own tensor, or a new one. `device` is where host data goes."""
    if type(a) is ndarray:
        x = a._tensor
    elif isinstance(a, Tensor):
        x = a._dense()
    elif type(a) is Scalar:
        x = a._tensor.copy()  # Whoever gets it may write to it.
    elif isinstance(a, Value):
        x = a._tensor
    else:
        return _from_host(a, dtype, device)
    return x if dtype is None else cast(x, dtype)


def _from_host(a: Any, dtype: DType | None, device: DeviceLike | None) -> Tensor:
    if isinstance(a, list | tuple) and (found := _device_values(a)):
        return _from_nested(a, dtype, as_device(device or device_of(found)))
    device = as_device(device)
    if type(a) is Symbolic:
        return filled((), a, dtype or narrowed(as_dtype(type(a.value))), device)
    with checked_by_numpy("asarray"):
        values = np.asarray(a, dtype.numpy if dtype else None, order="C")
        if values.dtype.kind in "OSUMm" or values.dtype.names:
            raise DTypeError(
                f"asarray: arrays hold numbers and bools, but this {type(a).__name__} has dtype "
                f"{values.dtype}; use NumPy itself for it"
            )
        dtype = supported(dtype or narrowed(as_dtype(values.dtype)), device)
        if values.dtype != dtype.numpy:
            values = np.asarray(a, dtype.numpy, order="C")
    return from_array(values, device)


def _device_values(data: Sequence[Any]) -> list[Any]:
    """Those among the shallowest items of nested lists that aren't on the host."""
    level: Sequence[Any] = data
    for _ in range(nesting_depth(data)):
        kinds = set(map(type, level))
        if any(issubclass(kind, _ON_DEVICE) for kind in kinds):
            return [each for each in level if isinstance(each, _ON_DEVICE)]
        if not any(issubclass(kind, list | tuple) for kind in kinds):
            break
        level = [item for row in level if isinstance(row, list | tuple) for item in row]
    return []


def _from_nested(data: Sequence[Any], dtype: DType | None, device: Device) -> Tensor:
    """Stacked on the device, so that transforms see the arrays inside."""
    parts = [tensor(each, dtype, device) for each in data]
    shapes = {each.shape for each in parts}
    if len(shapes) > 1:
        raise ShapeError(f"asarray: the items of a sequence have unequal shapes, {sorted(shapes)}")
    dtype = common_dtype(*parts)
    return ingle.stack([cast(each, dtype) for each in parts])


def common_dtype(*values: Any) -> DType:
    """NumPy's promotion of tensors, dtypes and numbers."""
    kinds = [each.dtype if isinstance(each, Tensor) else each for each in values]
    strong = [each for each in kinds if isinstance(each, DType)]
    if strong and all(each is strong[0] for each in kinds):
        return strong[0]
    kinds = [each.value if type(each) is Symbolic else each for each in kinds]
    with checked_by_numpy("result_type"):
        found = np.result_type(*[each.numpy if isinstance(each, DType) else each for each in kinds])
    return narrowed(as_dtype(found), strong)


def is_number(value: Any) -> bool:
    return type(value) is Symbolic or isinstance(
        value, int | float | complex | np.number | np.bool_
    )


def tensors(*arrays: ArrayLike) -> list[Tensor]:
    """Several arrays, with those from the host on the device of the others."""
    device = device_of(arrays)
    return [tensor(each, None, device) for each in arrays]


def promoted(*arrays: ArrayLike, weak: bool = False, device: Device | None = None) -> list[Tensor]:
    """Several arrays in their common dtype. If `weak`, Python's numbers adapt to the others."""
    device = device_of(arrays) or (device and device.inner())
    given = [a if weak and is_number(a) else tensor(a, None, device) for a in arrays]
    dtype = common_dtype(*given)
    return [tensor(each, dtype, device) for each in given]


def on_host(value: Any) -> Any:
    """For an argument that decides shapes, and so has to be read."""
    if isinstance(value, list | tuple) and _device_values(value):
        return [on_host(each) for each in value]
    return unboxed(value).numpy()[()] if isinstance(value, Value | Tensor) else value


def host_array(value: Any) -> Array:
    return np.asarray(on_host(value))


def as_shape(op: str, shape: Any) -> Shape:
    if type(shape) is int:
        return (shape,)
    if type(shape) is tuple and {int}.issuperset(map(type, shape)):
        return shape
    shape = on_host(shape)
    return as_integers(op, "shape", shape.tolist() if isinstance(shape, np.ndarray) else shape)


def is_known_true(condition: Tensor) -> bool:
    """Whether any element is true, for a check that a transform can do without."""
    return has_values(condition) and bool(condition.any())


def destination(op: str, a: Any) -> Tensor:
    """The tensor of an array that is to be written to."""
    if type(a) is Scalar or not isinstance(a, Value | Tensor):
        raise ArgumentTypeError(f"{op}: can only write to an array, not to a {type(a).__name__}")
    return unboxed(a)


def updating(function: Callable[P, None], position: int = 0) -> Callable[P, None]:
    """Lets a function that writes to an argument take NumPy's own array there, as from SciPy."""

    @functools.wraps(function)
    def update(*args: Any, **kwargs: Any) -> None:
        theirs = args[position] if len(args) > position else None
        if not isinstance(theirs, np.ndarray):
            function(*args, **kwargs)
            return
        ours = array(theirs, theirs.dtype, device=device_of(args))
        function(*args[:position], ours, *args[position + 1 :], **kwargs)  # type: ignore[arg-type]
        theirs[...] = ours.numpy()

    return update


def check_cast(op: str, source: DType, target: DType, casting: Any) -> None:
    with checked_by_numpy(op):
        if source is not target and not np.can_cast(source.numpy, target.numpy, casting):
            raise DTypeError(f"{op}: can't cast {source} to {target} by the rule {casting!r}")


def deliver(op: str, x: Tensor, out: Any, casting: Any = "same_kind") -> Result:
    """A function's result, in `out` if there is one."""
    if out is None:
        return result(x)
    (out,) = out if type(out) is tuple else (out,)
    if getattr(out, "shape", x.shape) != x.shape:
        raise ShapeError(f"{op}: the result has shape {x.shape}, but out has {out.shape}")
    store(op, x, out, casting)
    return out


def store(op: str, x: Tensor, out: Any, casting: Any, where: Any = True) -> None:
    if isinstance(out, np.ndarray):
        with checked_by_numpy(op):
            np.copyto(out, x.numpy(), casting, on_host(where))
        return
    target = destination(op, out)
    check_cast(op, x.dtype, target.dtype, casting)
    x = cast(x, target.dtype)
    target[...] = x if where is True else ingle.where(as_mask(op, where, x.device), x, target)


def as_mask(op: str, where: ArrayLike, device: Device) -> Tensor:
    mask = tensor(where, None, device.inner())
    if hasattr(where, "dtype"):
        check_cast(op, mask.dtype, dtypes.bool_, "safe")
    return cast(mask, dtypes.bool_)


def array(
    object: ArrayLike,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
    like: Any = None,
    device: DeviceLike | None = None,
) -> ndarray:
    """An array with these values. Host memory is always copied."""
    is_plain = dtype is None and not ndmin and copy is not False
    if is_plain and (made := direct_calls.copied(object, device)) is not None:
        return made
    own = unboxed(object)
    x = tensor(object, None if dtype is None else to_dtype(dtype), device)
    if device is not None and isinstance(own, Tensor):
        device = as_device(device)
        if device != x.device or (device.is_autodiff and not x.device.is_autodiff):
            x = ingle.asarray(x, device=device)
    if copy is False and x is not own:
        raise ArgumentError(f"array: this {type(object).__name__} needs a copy, but copy=False")
    if copy and x is own:
        x = x.copy()
    if x.ndim < ndmin:
        x = x[(None,) * (ndmin - x.ndim)]
    return object if x is own and type(object) is ndarray else wrap(x)


def asarray(
    a: ArrayLike,
    dtype: Any = None,
    order: Any = None,
    *,
    device: DeviceLike | None = None,
    copy: bool | None = None,
    like: Any = None,
) -> ndarray:
    """`a` itself if it is a fitting array. An array made from a tensor writes to that tensor."""
    if type(a) is ndarray and dtype is None and device is None and copy is None:
        return a
    return array(a, dtype, copy=copy, device=device)


asanyarray = asarray


def ascontiguousarray(a: ArrayLike, dtype: Any = None, *, like: Any = None) -> ndarray:
    return array(a, dtype, copy=None, ndmin=1)


def asfortranarray(a: ArrayLike, dtype: Any = None, *, like: Any = None) -> ndarray:
    x = array(a, dtype, copy=None, ndmin=1)
    return x if x.ndim == 1 else x.T.copy().T


def asarray_chkfinite(a: ArrayLike, dtype: Any = None, order: Any = None) -> ndarray:
    x = asarray(a, dtype)
    if x._tensor.dtype.is_inexact and is_known_true(~ingle.isfinite(x._tensor)):
        raise ArgumentError("asarray_chkfinite: the array must not contain infs or NaNs")
    return x


def require(a: ArrayLike, dtype: Any = None, requirements: Any = None) -> ndarray:
    owns = any(each in ("O", "OWNDATA") for each in requirements or ())
    return array(a, dtype, copy=owns or None)


@directly(np.ndarray.copy)
def copy(a: ArrayLike, order: Any = "K", subok: bool = False) -> ndarray:
    return array(a)


def astype(
    x: ArrayLike, dtype: Any, /, *, copy: bool = True, device: DeviceLike | None = None
) -> Result:
    found = array(x, to_dtype(dtype), copy=copy or None, device=device)
    return result(found._tensor) if isinstance(x, Scalar | np.generic) else found


def copyto(dst: ndarray, src: ArrayLike, casting: Any = "same_kind", where: Any = True) -> None:
    if not isinstance(dst, np.ndarray):
        destination("copyto", dst)
    dtype = common_dtype(to_dtype(dst.dtype), src) if type(src) in WEAK else None
    store("copyto", tensor(src, dtype, device_of([dst])), dst, casting, where)


def from_dlpack(
    x: Any, /, *, device: DeviceLike | None = None, copy: bool | None = None
) -> ndarray:
    return wrap(ingle.from_dlpack(unboxed(x), device=as_device(device), copy=copy))
