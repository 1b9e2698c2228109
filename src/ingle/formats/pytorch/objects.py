"""The objects that checkpoints hold beside tensors, and the plain values that stand for them."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from ingle.core.dtypes import Array
from ingle.core.errors import DataError
from ingle.core.files import brief
from ingle.formats.pytorch import tensors
from ingle.formats.pytorch.pickles import DICT, Global, Instance
from ingle.formats.weights.entries import checked_shape

_MAPPINGS = {DICT, "collections.OrderedDict", "collections.defaultdict", "collections.Counter"} | {
    f"{package}.{module}.AttributeDict"
    for package, module in (
        ("pytorch_lightning", "utilities.parsing"),
        ("lightning.pytorch", "utilities.parsing"),
        ("lightning_fabric", "utilities.data"),
        ("lightning.fabric", "utilities.data"),
    )
}
_NAMESPACES = {"argparse.Namespace", "types.SimpleNamespace"}
_WRAPPERS = {
    *("torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state"),
    *("torch.Size", "builtins.set", "builtins.frozenset", "builtins.bytearray"),
    "torch.torch_version.TorchVersion",
}
"""Each stands for its first argument."""
_PATHS = {
    f"{module}.{kind}Path"
    for module in ("pathlib", "pathlib._local")
    for kind in ("Posix", "Windows", "PurePosix", "PureWindows")
}
_FROM_TYPE = "torch._tensor._rebuild_from_type_v2"
_ARRAY, _SCALAR = "numpy._core.multiarray._reconstruct", "numpy._core.multiarray.scalar"
_BUFFER = "numpy._core.numeric._frombuffer"
_OTHERS = {
    *("torch.Tensor", "torch.nn.parameter.Parameter", "torch.device", "_codecs.encode"),
    *("numpy.ndarray", "numpy.dtype", _ARRAY, _SCALAR, _BUFFER, _FROM_TYPE),
    *(f"builtins.{name}" for name in ("complex", "bytes", "list", "int", "long", "float")),
}
_KNOWN = {*_MAPPINGS, *_NAMESPACES, *_WRAPPERS, *_PATHS, *_OTHERS}
_KNOWN |= {*tensors.MAKERS, *tensors.DTYPES, *tensors.STORAGES}
_HINTS = {
    r"^__torch__": "this is TorchScript, so save the model's state_dict() instead",
    r"sparse|_get_layout": "save sparse tensors after to_dense()",
    r"qtensor|\.QU?Int": "save PyTorch's quantized tensors after dequantize()",
    r"meta_tensor": "a tensor on the meta device has no values",
    r"": "no code in a file is run, so save a state_dict() and plain values instead",
}


def check_global(name: str) -> None:
    if name not in _KNOWN:
        hint = next(text for pattern, text in _HINTS.items() if re.search(pattern, name[:200]))
        raise DataError(f"it needs {brief(name, 80)}, which isn't plain data; {hint}")


def children_of(value: Any) -> list[tuple[Any, Any]] | None:
    """The keys and values of a container."""
    if isinstance(value, list | tuple):
        return list(enumerate(value))
    if not isinstance(value, Instance) or value.maker not in _MAPPINGS:
        return None
    pairs = list(zip(value.items[::2], value.items[1::2], strict=True))
    match value.arguments:
        case (list(given),):  # Python 2 gave an OrderedDict its items in this way.
            return [(key, each) for key, each in given] + pairs
        case (Instance(items=items),):  # A Counter is given a dict.
            return list(zip(items[::2], items[1::2], strict=True)) + pairs
    return pairs


def simplified(value: Instance, spend: Callable[[int], None]) -> Any:
    """What an object that is neither a tensor nor a mapping stands for, which may be another.

    `spend` is told of each copy's bytes beforehand, since a pickle can use one text many times.
    """
    maker = value.maker
    match value.arguments:
        case (inner, *_) if maker in _WRAPPERS:
            return inner
        case (Global(name), _, tuple(arguments), _) if maker == _FROM_TYPE:
            return Instance(name, arguments)
        case () if maker in _NAMESPACES:
            return value.state
        case () if maker in ("builtins.bytes", "builtins.bytearray"):
            return b""
        case (str(), _) if maker == "_codecs.encode":
            return _bytes(value, spend)
        case (float(real), float(imaginary)) if maker == "builtins.complex":
            return complex(real, imaginary)
        case (str(kind), *index) if maker == "torch.device":
            return brief(kind) + "".join(f":{each:d}" for each in index[:1])
        case parts if maker in _PATHS:
            spend(sum(len(part) + 1 for part in parts))
            return re.sub("^//", "/", "/".join(parts))
        case (dtype, data) if maker == _SCALAR:
            return _array((), dtype, False, data, spend).item()
        case (data, dtype, sizes, order, *_) if maker == _BUFFER and order in ("C", "F"):
            return _array(sizes, dtype, order == "F", data, spend)
        case _ if maker == _ARRAY:
            _, sizes, dtype, is_fortran, data = value.state
            return _array(sizes, dtype, bool(is_fortran), data, spend)
        case _ if maker == "numpy.dtype":
            return _dtype(value).name
    raise DataError(f"is a {maker} that makes no sense")


def _bytes(data: Any, spend: Callable[[int], None]) -> bytes:
    """Protocol 2 has no opcode for bytes, and spells them as Latin-1 text."""
    match data:
        case Instance("_codecs.encode", (str(text), _)) | str(text):
            spend(len(text))
            return text.encode("latin-1")
        case Instance("builtins.bytes", ()):
            return b""
        case bytes() | bytearray():
            spend(len(data))
            return bytes(data)
    raise DataError("lacks its bytes")


def _dtype(dtype: Any) -> np.dtype[Any]:
    match dtype:
        case Instance("numpy.dtype", (str(code), *_), state=(_, "<" | ">" | "|" as order, *_)):
            if re.fullmatch(r"b1|[iu][1248]|f[248]|c8|c16|[SU][1-9]\d{0,5}", code):
                found: np.dtype[Any] = np.dtype(order + code)
                return found
    raise DataError("is a NumPy array of neither numbers nor text")


def _array(
    sizes: Any, dtype: Any, is_fortran: bool, data: Any, spend: Callable[[int], None]
) -> Array:
    shape, stored, buffer = checked_shape(sizes), _dtype(dtype), _bytes(data, spend)
    if math.prod(shape) * stored.itemsize != len(buffer):
        raise DataError("has bytes that don't fit its shape")
    if stored.kind == "U":
        buffer.decode("utf-32-be" if stored.str[0] == ">" else "utf-32-le")  # NumPy doesn't check.
    array = np.ndarray(shape, stored, buffer, order="F" if is_fortran else "C")
    return array != 0 if stored.kind == "b" else array.astype(stored.newbyteorder("="), order="C")
