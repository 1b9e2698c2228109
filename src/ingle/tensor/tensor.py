"""`Tensor`: the one array type, on any device."""

from __future__ import annotations

import contextlib
import math
import sys
import warnings
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from ingle.core import host_state
from ingle.core.dtypes import Array, DType, Number
from ingle.core.errors import (
    ArgumentError,
    ArgumentTypeError,
    AutodiffError,
    DataError,
    DTypeError,
    IngleError,
    ShapeError,
)
from ingle.core.shapes import Shape
from ingle.core.spellings import explaining
from ingle.core.tensor_data import TensorData
from ingle.device.device import Device, DeviceLike, as_device
from ingle.tensor import indexing, interop, placement
from ingle.tensor.backward import Gradients, backpropagate
from ingle.tensor.dispatch import filled, rebind
from ingle.tensor.habits import Habits
from ingle.tensor.host import as_tensor, download
from ingle.tensor.methods import Methods, namespace
from ingle.tensor.notes import notes_of, set_name
from ingle.tensor.operators import Operators
from ingle.tensor.printing import describe
from ingle.tensor.quantization import QuantizationMethods
from ingle.tensor.recording import resolve
from ingle.tensor.routes import merge_devices
from ingle.tensor.sharding import ShardingMethods
from ingle.tensor.tape import Node
from ingle.tensor.value import Value

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_PICKLE_VERSION = 1
_TEMPORARY_REFERENCES = 2 if sys.version_info >= (3, 14) else 3
"""The caller's stack, `self`, and in older Pythons the argument of `getrefcount`."""


class ChainedAssignmentWarning(UserWarning):
    """`a[i][j] = v` changes the temporary `a[i]`, and never `a`."""


@explaining
class Tensor(Value, Operators, Methods, Habits, ShardingMethods, QuantizationMethods):
    """An array on a device. Make one with `asarray`, `zeros` and the like.

    Tensors are values: `x[i] = v` and `x += y` change `x`, and never another tensor.
    """

    __slots__ = ()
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

    def to_device(self, device: DeviceLike, /, *, stream: None = None) -> Tensor:
        """This tensor on another device. It keeps its dtype, and its own autodiff context."""
        if stream is not None:
            raise ArgumentError("to_device: each thread has its own stream, so pass none")
        return placement.to_device(self, as_device(device))

    def numpy(self) -> Array:
        """A copy of the values, once they are computed."""
        return download(self)

    def tolist(self) -> Any:
        return download(self).tolist()

    def to_data(self) -> TensorData:
        """The values as host bytes, with their shape and dtype."""
        return TensorData(download(self))

    def item(self) -> Any:
        """The Python number in a tensor of one element."""
        if self.size != 1:
            raise ShapeError(f"only one element converts to a number, not shape {self.shape}")
        return download(self).item()

    def _real_item(self, wanted: str) -> Any:
        if self.dtype.kind == "complex":
            raise DTypeError(f"a tensor of {self.dtype} doesn't convert to {wanted}")
        return self.item()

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
        return download(self).astype(dtype or self.dtype.numpy, copy=False)

    def __dlpack__(
        self,
        /,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        return interop.export(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device._backend.place

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version is not None and api_version not in API_VERSIONS:
            raise ArgumentError(f"the Array API versions are {API_VERSIONS}, not {api_version!r}")
        return namespace

    def __getitem__(self, key: Any, /) -> Tensor:
        return indexing.get_item(self, key)

    def __setitem__(self, key: Any, value: Any, /) -> None:
        if sys.getrefcount(self) <= _TEMPORARY_REFERENCES and not _is_a_local_of_the_caller(self):
            warnings.warn(
                "this assigns to a temporary tensor and changes nothing else; "
                "write a[i, j] = v in place of a[i][j] = v",
                ChainedAssignmentWarning,
                stacklevel=2,
            )
        indexing.set_item(self, key, value)

    def __len__(self) -> int:
        if not self.shape:
            raise ArgumentTypeError("a 0-d tensor has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(placement.view(self).__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return describe(self)

    def __format__(self, spec: str) -> str:
        host_state.unrepeatable("prints a tensor")
        if not spec and not self.ndim:
            with contextlib.suppress(IngleError):  # `repr` says why a value can't be read.
                return str(download(self)[()])
        return format(self.item(), spec) if spec else repr(self)

    def __copy__(self) -> Tensor:
        return placement.alias(self)

    def __deepcopy__(self, memo: Any) -> Tensor:
        copied = placement.copy_of(self)
        copied = copied.detach().require_grad() if self.is_leaf else copied
        copied._notes = notes_of(self)
        return copied

    def __reduce__(self) -> tuple[Any, ...]:
        notes = notes_of(self)
        if self.requires_grad and not self.is_leaf:
            notes = {"role": "computed"} | notes
        arguments = (_PICKLE_VERSION, download(self), self.device, self.requires_grad)
        return _restore, arguments, (None, {"_notes": notes})

    @property
    def is_leaf(self) -> bool:
        """Whether this is a tracked leaf, from `require_grad`."""
        return self._node is not None and self._node.step is None

    @property
    def requires_grad(self) -> bool:
        """Whether gradients flow back through this tensor."""
        return self._type.tracked

    def require_grad(self) -> Tensor:
        """A tracked leaf with this value: `backward` will find its gradient."""
        if not self.device.is_autodiff:
            raise AutodiffError(
                f"require_grad: {self.device!r} doesn't track gradients; "
                "make the tensor on device.autodiff(), or use asarray(x, device=device.autodiff())"
            )
        if self.dtype.kind != "float":
            raise DTypeError(f"require_grad: only real floats have gradients, not {self.dtype}")
        node = self._node if self.is_leaf else Node(None)
        leaf = placement.in_context(self, self.device._context, node)
        leaf._mark_leaf()
        return leaf

    def detach(self) -> Tensor:
        """This value without its history."""
        return placement.in_context(self, self.device._context, None)

    def inner(self) -> Tensor:
        """This value on the plain device."""
        return placement.in_context(self, None, None)

    def assign(self, value: Tensor | Array | Number, /) -> None:
        """Replace the value, with no history. A leaf stays the same leaf."""
        if not isinstance(value, Tensor):
            value = as_tensor(value, self.dtype, self.device)
        if value._type.plain is not self._type.plain:
            merge_devices("assign", (self._type.plain, value._type.plain))
            if value.shape != self.shape:
                raise ShapeError(f"assign: shape {value.shape} can't replace {self.shape}")
            raise DTypeError(f"assign: {value.dtype} can't replace {self.dtype}; use astype")
        leaf = self._node if self.is_leaf else None
        rebind(self, placement.assigned(value, self.device._context, leaf))
        if leaf is not None:
            self._mark_leaf()

    def backward(self, *, retain_graph: bool = False) -> Gradients:
        """The gradient of this tensor's sum for each leaf that it depends on.

        The values that the tape kept are freed on the way, unless `retain_graph`.
        """
        root = resolve(self)._node
        if root is None:
            raise AutodiffError(
                "backward: this tensor depends on no tracked leaf; make its inputs on "
                "device.autodiff() and call require_grad() on them, or call a module's unfreeze()"
            )
        if self.dtype.kind == "complex":
            raise AutodiffError(
                f"backward: needs a real loss, not {self.dtype}; take abs or real first"
            )
        seed = filled(self.shape, 1, self.dtype, self.device.inner())
        return Gradients(backpropagate(root, seed, retain=retain_graph))

    def grad(self, grads: Gradients, /) -> Tensor | None:
        """This leaf's gradient, as a plain tensor, or `None` if nothing reached it."""
        found = _by_leaf("grad", grads).get(self._node) if self._node else None
        return None if found is None else found.inner()

    def grad_remove(self, grads: Gradients, /) -> Tensor | None:
        """Like `grad`, and takes the gradient out of `grads`."""
        found = _by_leaf("grad_remove", grads).pop(self._node, None) if self._node else None
        return None if found is None else found.inner()

    def grad_replace(self, grads: Gradients, gradient: Tensor, /) -> None:
        """Put `gradient` in `grads` as this leaf's."""
        if self._node is None or self._node.step is not None:
            raise AutodiffError("grad_replace: only a tracked leaf has a gradient")
        checked = self.inner()
        checked.assign(gradient)
        _by_leaf("grad_replace", grads)[self._node] = checked


def _by_leaf(op: str, grads: Gradients) -> dict[Node, Tensor]:
    if not isinstance(grads, Gradients):
        raise ArgumentTypeError(f"{op}: needs what backward() returned, not {type(grads).__name__}")
    return grads._by_leaf


def _restore(version: int, *state: Any) -> Tensor:
    """Pickles name this function. A tracked tensor comes back as a leaf."""
    if version != _PICKLE_VERSION:
        raise DataError(f"this Ingle reads pickles of version {_PICKLE_VERSION}, not {version}")
    values, device, tracked = state
    x = as_tensor(values, None, device)
    set_name(x, "")  # Stays if the pickle has no notes: this may be a model's frozen weight.
    return x.require_grad() if tracked else x


def _is_a_local_of_the_caller(tensor: Tensor) -> bool:
    """Newer Pythons don't count a local variable's reference while it is on the stack."""
    return any(value is tensor for value in sys._getframe(2).f_locals.values())
