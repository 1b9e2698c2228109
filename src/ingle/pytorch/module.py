"""`ImportedModule`: a PyTorch model's tensors under their own names, and its translated graph."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from ingle.core import host_state
from ingle.core.errors import (
    ArgumentTypeError,
    DTypeError,
    ShapeError,
    UnknownNameError,
    UnsupportedError,
)
from ingle.core.public import public
from ingle.core.shapes import as_integer, wrap_index
from ingle.device.device import Device
from ingle.nn.module import Module
from ingle.nn.parameters import parameter
from ingle.pytorch.aten.table import cast, copied_to
from ingle.pytorch.forms import Form, check_same
from ingle.pytorch.program import Runner
from ingle.pytorch.translation import Signature, Translation, Variant, from_text, to_text
from ingle.tensor.notes import set_role
from ingle.tensor.tensor import Tensor

_ESCAPE = "_member_"


@public("ingle")
class ImportedModule(Module):
    """A model from `from_torch`, or one of its submodules.

    Submodules hold their weights, under PyTorch's names. Only the whole model can be called.
    """

    _class_name = ""
    _model: _Model | None = None
    _constants: Sequence[Tensor] = ()

    def __init__(self, class_name: str) -> None:
        vars(self).update(_class_name=class_name, _training=True)

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._model is None:
            raise UnsupportedError(
                f"this {self._class_name} is part of an imported model, and only holds weights; "
                "to call it, import it on its own"
            )
        return self._model.call(self, args, kwargs)

    @property
    def training(self) -> bool:
        """Whether it runs as its source does in training."""
        return self._training

    @training.setter
    def training(self, mode: bool) -> None:
        if self._model and (reason := dict(self._model.translation.refusals).get(mode)):
            raise UnsupportedError(
                f"{'train' if mode else 'eval'}: this {self._class_name} couldn't be imported "
                f"in that mode: {reason}"
            )
        vars(self)["_training"] = mode

    def __getitem__(self, key: int | str) -> Any:
        """A member by name or by position, as in PyTorch's containers."""
        members = self._items()
        if not isinstance(key, str):
            key = list(members)[wrap_index(as_integer("indexing", "the key", key), len(members))]
        if key not in members:
            raise UnknownNameError(f"this {self._class_name} has no member {key!r}")
        return members[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items().values())

    def __len__(self) -> int:
        return len(self._items())

    def __bool__(self) -> bool:
        return True

    def _members(self) -> list[tuple[str, Module | Tensor]]:
        return [(member_name(attribute), member) for attribute, member in super()._members()]

    def _items(self) -> dict[str, Any]:
        return {name: x for name, x in self._members() if not name.startswith("_constants.")}

    def extra_repr(self) -> str:
        return self._class_name

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_model": self._model and to_text(self._model.translation)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _model=state["_model"] and _Model(from_text(state["_model"])))


def attribute_for(name: str) -> str:
    """Where a member is kept. One that is called `_model` or `quantize` mustn't hide ours."""
    return _ESCAPE + name if hasattr(ImportedModule, name) or name.startswith(_ESCAPE) else name


def member_name(attribute: str) -> str:
    return attribute.removeprefix(_ESCAPE)


class _Model:
    """A translation, ready to run."""

    def __init__(self, translation: Translation) -> None:
        self.translation = translation
        runnable = [(variant, Runner(variant.program)) for variant in translation.variants]
        self._by_mode = {mode: runnable[number] for mode, number in translation.modes}
        has_modes = len(runnable) > 1 or translation.refusals
        self._in_any_mode = None if has_modes else runnable[0]

    def parts_of(self, root: ImportedModule) -> list[ImportedModule]:
        parts = [root]
        for parent, name in self.translation.parts:
            host_state.inspected(parts[parent])
            part = vars(parts[parent]).get(name)
            if type(part) is not ImportedModule:
                raise UnsupportedError(
                    f"the imported model's {name!r} was replaced, but its graph is fixed; "
                    "replace it in PyTorch and import the model again"
                )
            parts.append(part)
        return parts

    def _variant(self, parts: Sequence[ImportedModule]) -> tuple[Variant, Runner]:
        found = self._in_any_mode or self._by_mode.get(tuple([part._training for part in parts]))
        if found is None:
            raise UnsupportedError(
                "the imported model wasn't traced with this mix of modules in training and in "
                "evaluation; call train() or eval() on the whole, or set the mix before importing"
            )
        return found

    def call(self, root: ImportedModule, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        parts = self.parts_of(root)
        if host_state.OBSERVERS:
            for part in parts:
                host_state.inspected(part)
        variant, run = self._variant(parts)
        state = [getattr(parts[number], name) for number, name in variant.tensors]
        state += [root._constants[number] for number in variant.constants]
        leaves = _leaves(self.translation.signature, args, kwargs)
        given = [*state, *(value for _, value, _ in leaves)]
        devices = (x.device for x in given if isinstance(x, Tensor))
        device = (next(devices, None) or Device.default()).inner()
        outputs = run(device, *state, *(_checked(*leaf, device) for leaf in leaves))
        # A result may be an input itself, which is about to change or which the caller may change.
        outputs = [x.copy() if isinstance(x, Tensor) else x for x in outputs]
        for position, value in zip(variant.updates, outputs, strict=False):
            _update(given[position], value, is_state=position < len(state))
        return variant.results.build(iter(outputs[len(variant.updates) :]))


def _update(target: Any, value: Tensor, is_state: bool) -> None:
    if not isinstance(target, Tensor):
        raise ArgumentTypeError("the imported model updates an argument, which must be a tensor")
    if is_state:
        target.assign(cast(value.detach(), target.dtype))
    else:
        target[...] = cast(value, target.dtype)


def _leaves(
    signature: Signature, args: Sequence[Any], kwargs: dict[str, Any]
) -> list[tuple[Form, Any, str]]:
    given = dict(zip(argument_names(signature.positional, len(args)), args, strict=True))
    for name in given.keys() & kwargs.keys():
        raise ArgumentTypeError(f"the imported model got two values for {name}")
    given |= kwargs
    leaves: list[tuple[Form, Any, str]] = []
    forms, defaults = signature.arguments, dict(signature.defaults)
    for name, form in zip(forms.keys, forms.children, strict=True):
        if name not in given and (name not in defaults or form.kind != "value"):
            raise ArgumentTypeError(f"the imported model was traced with {name}, which is missing")
        value = given.pop(name) if name in given else defaults[name]
        form.match(value, name, lambda *leaf: leaves.append(leaf))
    for name, value in given.items():
        if name not in defaults:
            raise ArgumentTypeError(
                f"the imported model was traced without {name}; it takes {', '.join(forms.keys)}"
            )
        check_same(name, defaults[name], value)
    return leaves


def argument_names(positional: Sequence[str], count: int) -> list[str]:
    return [*positional[:count], *(f"argument {at}" for at in range(len(positional), count))]


def _checked(form: Form, value: Any, name: str, device: Device) -> Any:
    """An argument for the program. Integers are widened to the example's dtype."""
    if form.detail is None:
        return as_integer("the imported model", name, value)
    if not isinstance(value, Tensor):
        if not hasattr(value, "__array__"):
            raise ArgumentTypeError(
                f"the imported model needs a tensor as {name}, not {type(value).__name__}"
            )
        value = copied_to(device, value)
    dtype, shape = form.detail
    sizes = zip(shape, value.shape, strict=False)
    if value.ndim != len(shape) or any(traced not in (None, size) for traced, size in sizes):
        wanted = str(shape).replace("None", "any")
        raise ShapeError(
            f"the imported model was traced with {name} of shape {wanted}, but got {value.shape}; "
            "from_torch's dynamic_shapes lets sizes vary, if they are 2 or more in the example"
        )
    if value.dtype.kind != dtype.kind and not (value.dtype.is_integer and dtype.is_integer):
        raise DTypeError(
            f"the imported model was traced with {name} of {dtype}, but got {value.dtype}"
        )
    return cast(value, dtype) if dtype.is_integer and value.dtype.bits < dtype.bits else value


class Member(NamedTuple):
    """Where a tensor goes in a model. Tied tensors have the same `source`."""

    part: int
    name: str
    source: str
    role: Literal["trained", "frozen", "buffer", "unsaved"]


class Part(NamedTuple):
    class_name: str
    training: bool
    first: int
    """Its own number, or the lowest one if it is in the model under several names."""


def assembled(
    translation: Translation,
    parts: Sequence[Part],
    members: Sequence[Member],
    tensors: Mapping[str, Tensor],
    constants: Sequence[Tensor],
) -> ImportedModule:
    modules: list[ImportedModule] = []
    for number, part in enumerate(parts):
        modules.append(modules[part.first] if part.first < number else ImportedModule(part[0]))
        modules[-1].training = part.training
    made: dict[str, Tensor] = {}
    for member in members:
        if member.source not in made:
            made[member.source] = _in_role(tensors[member.source], member.role)
        module = modules[member.part]
        vars(module)[member.name] = made[member.source]
        if member.role in ("buffer", "unsaved"):
            module._buffers = {**module._buffers, member_name(member.name): member.role == "buffer"}
    for module, (parent, name) in zip(modules[1:], translation.parts, strict=True):
        vars(modules[parent])[name] = module
    root = modules[0]
    # Tensors that come after this count as activations: they move, but aren't trained or saved.
    root._record_declared()
    vars(root).update(_model=_Model(translation), _constants=[x.inner() for x in constants])
    return root


def _in_role(x: Tensor, role: str) -> Tensor:
    if role in ("buffer", "unsaved") or x.dtype.kind != "float":
        return x.inner()
    if role == "trained":
        return parameter(x)
    set_role(x, "frozen")
    return x
