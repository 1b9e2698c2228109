"""A whole imported model in one safetensors file: its tensors, and its graph as metadata."""

from __future__ import annotations

from typing import Any

from ingle.core.errors import ArgumentTypeError, DataError, UnsupportedError
from ingle.core.files import MALFORMED, PathLike, reason
from ingle.device.device import DeviceLike, as_device
from ingle.formats.safetensors.files import save
from ingle.pytorch.aten.table import copied_to
from ingle.pytorch.module import ImportedModule, Member, Part, assembled, member_name
from ingle.pytorch.program import check_supported
from ingle.pytorch.translation import from_text, to_text
from ingle.store.loading import contents
from ingle.tensor.notes import role_of
from ingle.tensor.tensor import Tensor

_KEY = "ingle.imported"


def save_imported(path: PathLike, model: ImportedModule) -> None:
    """Write a model from `from_torch`, graph and all, for `load_imported`."""
    if not isinstance(model, ImportedModule) or model._model is None:
        raise ArgumentTypeError(
            f"save_imported: needs a whole model from from_torch, not a {type(model).__name__}"
        )
    translation, modules = model._model.translation, model._model.parts_of(model)
    prefixes = [""]
    for parent, name in translation.parts:
        prefixes.append(f"{prefixes[parent]}{name}.")
    tensors = {f"_constants.{at}": x for at, x in enumerate(model._constants)}
    first_names: dict[int, str] = {}
    first_numbers: dict[int, int] = {}
    parts, members = [], []
    for number, module in enumerate(modules):
        first = first_numbers.setdefault(id(module), number)
        parts.append((module._class_name, module.training, first))
        for name, x in vars(module).items():
            if isinstance(x, Tensor):
                source = first_names.setdefault(id(x), prefixes[number] + name)
                tensors[source] = x
                members.append((number, name, source, _role(module, member_name(name), x)))
    description = translation, tuple(parts), tuple(members), len(model._constants)
    save(path, tensors, {_KEY: to_text(description)})


def _role(module: ImportedModule, name: str, x: Tensor) -> str:
    if name in module._buffers:
        return "buffer" if module._buffers[name] else "unsaved"
    return "frozen" if role_of(x) == "frozen" else "trained"


def load_imported(path: PathLike, *, device: DeviceLike | None = None) -> ImportedModule:
    """The model that `save_imported` wrote. It needs no PyTorch, and the file holds no code."""
    target, (entries, metadata) = as_device(device), contents(path)
    if _KEY not in metadata:
        raise DataError(f"{path} holds only weights; load_imported reads what save_imported wrote")
    tensors = {
        name: copied_to(target, x.numpy()) if x.dtype.is_integer else x.load(device=target)
        for name, x in entries.items()
    }
    try:
        return _rebuilt(tensors, *from_text(metadata[_KEY]))
    except (DataError, UnsupportedError):
        raise
    except MALFORMED as error:
        raise DataError(f"{path} holds a damaged graph: {reason(error)}") from None


def _rebuilt(
    tensors: dict[str, Tensor], translation: Any, parts: Any, members: Any, constants: int
) -> ImportedModule:
    check_supported("load_imported", *(variant.program for variant in translation.variants))
    return assembled(
        translation,
        [Part(*each) for each in parts],
        [Member(*each) for each in members],
        tensors,
        [tensors[f"_constants.{at}"] for at in range(constants)],
    )
