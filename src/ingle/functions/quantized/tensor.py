"""`quantize`, and the kind of tensor that it gives."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ingle.core import host_state
from ingle.core.dtypes import Array, DType, Number
from ingle.core.public import public
from ingle.core.quant_scheme import CALIBRATIONS, QuantizationError, QuantScheme, as_scheme, choice
from ingle.core.shapes import Shape, inverse_permutation
from ingle.device.device import Device, DeviceLike
from ingle.functions.elementwise.logic import isfinite
from ingle.functions.quantized.layout import RULES
from ingle.functions.quantized.matmul import times_packed
from ingle.functions.quantized.packed import Encoding, Packed, packed_from, updated
from ingle.ir import ops
from ingle.ir.checks import FLOAT, check_kind
from ingle.ir.op import Op
from ingle.tensor import recording, views
from ingle.tensor.dispatch import apply
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import permuted
from ingle.tensor.placement import in_context_of
from ingle.tensor.routes import merge_devices
from ingle.tensor.tensor import Tensor, make, notes_of
from ingle.tensor.types import tensor_type
from ingle.tensor.updates import owner_of, put

_HANDLE_SLOT: Any = vars(Tensor)["_handle"]
_NOT_ARITHMETIC = (ops.cast, ops.bitcast, ops.where)


@public("ingle")
class QuantizedTensor(Tensor):
    """A float tensor that is stored as codes and scales. Make one with `quantize`.

    It has a plain tensor's slots, so a weight can turn into one where it is. Code that asks for its
    handle gets that of its floats, and dispatch sends its ops to `_dispatch`.
    """

    __slots__ = ()

    @property
    def _packed(self) -> Packed:
        return _HANDLE_SLOT.__get__(self)  # type: ignore[no-any-return]

    @property
    def _handle(self) -> Any:
        return self._packed.floats()._handle

    def _dense(self) -> Tensor:
        return make(self._type, self._handle)

    @property
    def scheme(self) -> QuantScheme:
        encoding = self._packed.encoding
        if encoding.scheme.block is None or list(encoding.order) == sorted(encoding.order):
            return encoding.scheme
        return _reblocked(
            encoding.scheme, len(encoding.order), lambda b: tuple(b[i] for i in encoding.order)
        )

    @property
    def nbytes(self) -> int:
        """Of the packed codes, the scales and the offsets."""
        return sum(part.nbytes for part in self._packed.parts)

    def _dispatch(self, op: Op, operands: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
        rule, others = RULES.get(op), operands[1:]
        if rule is None or operands[0] is not self:
            dense = [each._dense() if isinstance(each, Tensor) else each for each in operands]
            result = apply(op, *dense, **attrs)
            is_arithmetic = op is ops.matmul or (op.elementwise and op not in _NOT_ARITHMETIC)
            return self._propagated(result) if is_arithmetic else result
        types = [self._type, *(check_tensor(op.name, each)._type for each in others)]
        device = merge_devices(op.name, types)
        output = op.call(*(each.spec for each in types), **attrs).output
        if output.size == 0:
            return self._like(apply(op, self._dense(), *others, **attrs))
        return from_packed(rule(self._packed, output.shape, *others, **attrs), device)

    def _packed_product(self, x: Tensor, transposed: bool) -> Tensor | None:
        """`x @ self`, or `x @ self.mT`, where an op can read the codes as they are."""
        if x.is_quantized or x.device != self.device:
            return None
        if self.device._context is not None and x.device._context is None:
            x = in_context_of(x, self.device)
        return self._propagated(times_packed(x, self._packed, transposed))  # type: ignore[no-any-return]

    def _propagated(self, result: Any) -> Any:
        if self.device.settings.quant_propagation and isinstance(result, Tensor):
            is_constant_float = result.dtype.kind == "float" and not result.requires_grad
            return self._like(result) if is_constant_float else result
        return result

    def _like(self, x: Tensor) -> Tensor:
        """`x` in this tensor's scheme, with as much of the block as divides it."""
        scheme = _reblocked(self.scheme, x.ndim, lambda block: tuple(map(math.gcd, block, x.shape)))
        encoding = _encoding_of(x, scheme, self._packed.encoding.calibration)
        return from_packed(packed_from(x.inner(), encoding), x.device)

    def _with_dtype(self, dtype: DType) -> Tensor:
        encoding, parts = self._packed
        return from_packed(Packed(encoding._replace(dtype=dtype), parts), self.device)

    def _in_context(self, like: Device) -> Tensor:
        return from_packed(self._packed, self.device._in_context(like._context))

    def to_device(self, device: DeviceLike, /, *, stream: None = None) -> Tensor:
        encoding, parts = self._packed
        moved = tuple(part.to_device(device, stream=stream) for part in parts)
        target = moved[0].device._in_context(self.device._context)
        return from_packed(Packed(encoding, moved), target)

    def detach(self) -> Tensor:
        return from_packed(self._packed, self.device)

    def inner(self) -> Tensor:
        return from_packed(self._packed, self.device.inner())

    def assign(self, value: Tensor | Array | Number, /) -> None:
        """Replace the values with `value`, in this tensor's scheme."""
        dense = self._dense().inner()
        dense.assign(value)
        has_views = host_state.observed(self._has_views, "whether a quantized tensor has views")
        if not has_views:
            self._store(dense, value)
            return
        host_state.unrepeatable("writes to a quantized tensor that has views")
        with (group := views.settled(self)).lock:
            base, window = owner_of(self)
            if window is not None:
                put(group, base, window, dense)
                return
            self._store(dense, value)
            if not self._steps:
                views.follow(group)

    def _has_views(self) -> bool:
        return self._views is not None and bool(self._views or self._steps)

    def _store(self, dense: Tensor, value: Any) -> None:
        encoding, parts = self._packed
        if isinstance(value, QuantizedTensor) and value._packed.encoding == encoding:
            new = value._packed
        else:
            stored = permuted(dense, inverse_permutation(encoding.order))
            new = _checked(stored, updated(self._packed, stored))
        for part, replacement in zip(parts, new.parts, strict=True):
            part.assign(replacement)

    def __setitem__(self, key: Any, value: Any, /) -> None:
        dense = self._dense()
        dense[key] = value
        self.assign(dense)

    def __copy__(self) -> Tensor:
        return self.detach()

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        copied = self.detach()
        copied._notes = notes_of(self)
        return copied

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = (tuple(self._packed.encoding), self._packed.parts, self.device)
        return QuantizedTensor._from_parts, arguments, (None, {"_notes": notes_of(self)})

    @classmethod
    def _from_parts(cls, encoding: Any, parts: tuple[Tensor, ...], device: Device) -> Tensor:
        """Pickles name this method."""
        return from_packed(Packed(Encoding(*encoding), parts), device)

    def __repr__(self) -> str:
        return f"{repr(self._dense())[:-1]}, scheme={self.scheme})"


def _reblocked(scheme: QuantScheme, ndim: int, change: Callable[[Shape], Shape]) -> QuantScheme:
    """`change` takes the block and the super-block, each as its last `ndim` axes."""
    block, super_block = (
        None if each is None else change(((1,) * ndim + each)[len(each) :])
        for each in (scheme.block, scheme.super_block)
    )
    return dataclasses.replace(scheme, block=block, super_block=super_block)


def _on_floats(name: str) -> Callable[[QuantizedTensor, Any], Any]:
    def method(self: QuantizedTensor, other: Any, /) -> Any:
        operand = other._dense() if isinstance(other, Tensor) else other
        return self._propagated(getattr(self._dense(), name)(operand))

    return method


def _in_place(name: str) -> Callable[[QuantizedTensor, Any], Any]:
    def method(self: QuantizedTensor, other: Any, /) -> Any:
        self.assign(getattr(self._dense(), name)(other))
        return self

    return method


# Override the operators: `Tensor`'s own bypass `apply`, and so would miss `_dispatch`.
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod")
for _name in (*_ARITHMETIC, "eq", "ne", "lt", "le", "gt", "ge"):
    setattr(QuantizedTensor, f"__{_name}__", _on_floats(f"__{_name}__"))
for _name in (*_ARITHMETIC, "pow", "matmul"):
    setattr(QuantizedTensor, f"__i{_name}__", _in_place(f"__i{_name}__"))


def from_packed(packed: Packed, device: Device) -> Tensor:
    x = object.__new__(QuantizedTensor)
    x._type, x._node, x._views = tensor_type(packed.encoding.spec, device), None, None
    # Wrap the parts anew, so that an `assign` to another tensor doesn't change this one.
    _HANDLE_SLOT.__set__(x, Packed(packed.encoding, tuple(part.inner() for part in packed.parts)))
    return x


def become(target: Tensor, source: Tensor) -> None:
    """Make `target` stand for `source`, whatever their dtypes, devices, histories and storage."""
    host_state.unrepeatable("moves, converts or freezes weights")
    views.release(target)
    target.__class__ = type(views.refresh(source))
    target._type, target._node = source._type, source._node
    _HANDLE_SLOT.__set__(target, _HANDLE_SLOT.__get__(source))


def _encoding_of(x: Tensor, scheme: QuantScheme, calibration: str) -> Encoding:
    return Encoding(scheme, calibration, x.shape, x.dtype, tuple(range(x.ndim)))


@host_state.unwatched
def _checked(stored: Tensor, packed: Packed) -> Packed:
    # Skip the check under `jit`, which can't read: a bad block then dequantizes to inf or NaN.
    if recording.current():
        return packed
    scales, offsets = packed.affine()
    if (isfinite(scales) if offsets is None else isfinite(scales) & isfinite(offsets)).all():
        return packed
    if count := int((~isfinite(stored)).sum()):
        raise QuantizationError(
            f"quantize: values must be finite, but {count} of {stored.size} are infinite or NaN"
        )
    raise QuantizationError(
        f"quantize: values up to {float(abs(stored).max()):g} need a scale that "
        f"{packed.encoding.scheme.scale_dtype} can't hold; use a wider scale_dtype, or "
        "global_scale=True"
    )


def quantize(
    x: Tensor, /, scheme: QuantScheme | str | None = None, calibration: str = "minmax"
) -> Tensor:
    """`x` as packed codes and scales, without history. The scheme defaults to the device's.

    The codes' range covers each block's greatest magnitude ("minmax") or its mean ("absmean").
    "search" tries several scales for each block, and keeps the one with the least error.
    """
    check_kind("quantize", check_tensor("quantize", x).dtype, FLOAT)
    scheme = x.device.settings.quant_scheme if scheme is None else scheme
    encoding = _encoding_of(x, as_scheme(scheme), choice("calibration", calibration, CALIBRATIONS))
    stored = x._dense().inner()
    return from_packed(_checked(stored, packed_from(stored, encoding)), x.device)


def dequantize(x: Tensor, /) -> Tensor:
    """The floats that a quantized tensor stands for. Any other tensor gives its own values."""
    return check_tensor("dequantize", x)._dense().__copy__()
