"""`Tensor`: the one array type, on any device.

Dispatch and the functions are built on this class, so it inherits the methods that need them from
the table in `core/upcalls.pyi`.
"""

from __future__ import annotations

import math
from types import ModuleType
from typing import Any

from ingle.core.dtypes import Array, DType, DTypeLike
from ingle.core.errors import (
    ArgumentError,
    ArgumentTypeError,
    DataError,
    DTypeError,
    ShapeError,
    ShardingError,
)
from ingle.core.old_pickles import keep_old_names
from ingle.core.public import public
from ingle.core.quant_scheme import QuantScheme
from ingle.core.shapes import Shape, ShapeLike
from ingle.core.spellings import explaining
from ingle.core.tensor_data import TensorData
from ingle.core.upcalls import TensorMethods, Upcalls
from ingle.device.backend import Handle
from ingle.device.device import Device
from ingle.ir.graph import Symbol
from ingle.tensor.sharding import REPLICATED, Sharding
from ingle.tensor.tape import Recipe, TapeNode
from ingle.tensor.types import TensorType

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_PICKLE_VERSION = 1
_new = object.__new__


@public("ingle")
@explaining
class Tensor(TensorMethods):
    """An array on a device. Make one with `asarray`, `zeros` and the like.

    Slices, reshapes and transposes are views, as in NumPy: `x[i] = v` and `x += y` change `x`, its
    base and their views, and never another tensor.
    """

    __slots__ = (
        "__weakref__",
        "_handle",
        "_node",
        "_notes",
        "_recipe",
        "_steps",
        "_type",
        "_views",
    )
    _type: TensorType
    _handle: Handle
    _node: TapeNode | None
    _recipe: Recipe | None
    """Only set under balanced checkpointing."""
    _notes: dict[str, str]
    """Only set on a model's tensors, and never changed in place. See `notes`."""
    _views: Any
    """`None`, unless it is a view or has had one. See `views`."""
    _steps: tuple[Any, ...]
    """Only set with `_views`: the way from its base, so a base has none."""

    __array_ufunc__ = None  # So that `array + tensor` comes to the tensor's operator.

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise ArgumentTypeError("make a tensor with ingle.asarray(data), not Tensor(data)")

    @property
    def shape(self) -> Shape:
        return self._type.shape

    @property
    def dtype(self) -> DType:
        return self._type.dtype

    @property
    def device(self) -> Device:
        return self._type.device

    @property
    def ndim(self) -> int:
        return len(self._type.shape)

    @property
    def size(self) -> int:
        return math.prod(self._type.shape)

    @property
    def nbytes(self) -> int:
        return self._type.spec.nbytes

    @property
    def is_leaf(self) -> bool:
        """Whether this is a tracked leaf, from `require_grad`."""
        return self._node is not None and self._node.step is None

    @property
    def requires_grad(self) -> bool:
        """Whether gradients flow back through this tensor."""
        return self._type.tracked

    @property
    def scheme(self) -> QuantScheme | None:
        """How this tensor is quantized, if it is."""
        return None

    @property
    def is_quantized(self) -> bool:
        return self.scheme is not None

    @property
    def sharding(self) -> Sharding:
        """How this tensor was laid out over its group when it was made. Off a group: replicated."""
        if isinstance(self._handle, Symbol) and self.device._selector.name == "group":
            raise ShardingError(
                "sharding: inside a jitted function, it is only decided when each call runs"
            )
        return getattr(self._handle, "sharding", REPLICATED)

    @property
    def real(self) -> Tensor:
        return Upcalls.real(self)

    @property
    def imag(self) -> Tensor:
        return Upcalls.imag(self)

    @property
    def T(self) -> Tensor:  # noqa: N802
        """The tensor with its axes reversed."""
        return Upcalls.transposed(self)

    @property
    def mT(self) -> Tensor:  # noqa: N802
        """The tensor with its last two axes swapped."""
        return Upcalls.matrix_transpose(self)

    # These four take their arguments in more ways than the functions of their names do.
    def astype(self, dtype: DTypeLike) -> Tensor:
        return self._astype(dtype)

    def reshape(self, *shape: ShapeLike) -> Tensor:
        return self._reshape(shape[0] if len(shape) == 1 else shape)  # type: ignore[arg-type]

    def permute_dims(self, *axes: ShapeLike) -> Tensor:
        return self._permute_dims(_gathered(axes))

    def swapaxes(self, axis1: int, axis2: int) -> Tensor:
        return self._swapaxes(axis1, axis2)

    def _with_dtype(self, dtype: DType) -> Tensor:
        """`astype`, except that a quantized tensor stays so."""
        return self._astype(dtype)

    def _dense(self) -> Tensor:
        """The tensor itself, or its values as floats if it is quantized."""
        return self

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def to_data(self) -> TensorData:
        """The values as host bytes, with their shape and dtype."""
        return TensorData(self.numpy())

    def item(self) -> Any:
        """The Python number in a tensor of one element."""
        if (short := self._type.short) and (number := short.number(self)) is not None:
            return number.item()
        if self.size != 1:
            raise ShapeError(f"only one element converts to a number, not shape {self.shape}")
        return self.numpy().item()

    def _real_item(self, wanted: str) -> Any:
        if self.dtype.kind == "complex":
            raise DTypeError(f"a tensor of {self.dtype} doesn't convert to {wanted}")
        return self.item()

    def __round__(self, digits: int | None = None, /) -> Any:
        """A Python number, as `round` of one is."""
        return round(self._real_item("a rounded number"), digits)

    def __contains__(self, value: Any, /) -> bool:
        found: Any = self == value
        return found is not False and bool(found.any())

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ShapeError(f"the truth of shape {self.shape} is ambiguous; use any() or all()")
        return bool(self.item())

    def __int__(self) -> int:
        return int(self._real_item("int"))

    def __float__(self) -> float:
        return float(self._real_item("float"))

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if self.ndim or not self.dtype.is_integer:
            raise DTypeError(f"only a 0-d integer is an index, not {self.dtype} {self.shape}")
        return int(self.item())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ArgumentError("a tensor's values can't become an array without a copy")
        return self.numpy().astype(dtype or self.dtype.numpy, copy=False)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device._backend.place

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version is not None and api_version not in API_VERSIONS:
            raise ArgumentError(f"the Array API versions are {API_VERSIONS}, not {api_version!r}")
        return Upcalls.namespace

    def __len__(self) -> int:
        if not self.shape:
            raise ArgumentTypeError("a 0-d tensor has no length")
        return self.shape[0]

    def __reduce__(self) -> tuple[Any, ...]:
        notes = notes_of(self)
        if self.requires_grad and not self.is_leaf:
            notes = {"role": "computed"} | notes
        arguments = (_PICKLE_VERSION, self.numpy(), self.device, self.requires_grad)
        return Tensor._restore, arguments, (None, {"_notes": notes})

    @classmethod
    def _restore(cls, version: int, *state: Any) -> Tensor:
        """Pickles name this method. A tracked tensor comes back as a leaf."""
        if version != _PICKLE_VERSION:
            raise DataError(f"this Ingle reads pickles of version {_PICKLE_VERSION}, not {version}")
        values, device, tracked = state
        x = Upcalls.uploaded(values, None, device)
        x._notes = {"name": ""}  # Stays if the pickle has no notes: it may be a frozen weight.
        return x.require_grad() if tracked else x


def make(type_: TensorType, handle: Handle, node: TapeNode | None = None) -> Tensor:
    tensor = _new(Tensor)
    tensor._type = type_
    tensor._handle = handle
    tensor._node = node
    tensor._views = None
    return tensor


def notes_of(x: Tensor) -> dict[str, str]:
    return getattr(x, "_notes", {})


def _gathered(sizes: tuple[Any, ...]) -> Any:
    """Lets `f(2, 3)` and `f((2, 3))` mean the same."""
    return sizes[0] if len(sizes) == 1 else sizes


keep_old_names(globals())
