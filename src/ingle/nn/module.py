"""`Module`: a function with tensors of its own."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ParamSpec, Protocol, Self, TypeVar

from ingle import store
from ingle.core.dtypes import DTypeLike, as_dtype
from ingle.core.errors import ArgumentTypeError, DTypeError, UnsupportedError
from ingle.core.files import PathLike
from ingle.core.quant_scheme import QuantizationError, QuantScheme
from ingle.core.spellings import explaining
from ingle.functions.quantized.tensor import become
from ingle.nn import summary
from ingle.nn.parameters import parameter, tracked
from ingle.store.restoring import Source, restore, untied
from ingle.tensor import revision
from ingle.tensor.device import DeviceLike, as_device
from ingle.tensor.host import check_tensor
from ingle.tensor.recording import RECORDERS, observed
from ingle.tensor.tensor import Tensor

P = ParamSpec("P")
R = TypeVar("R", covariant=True)


class _Forward(Protocol[P, R]):
    """Lets a type checker give a module's call the signature of its `forward`."""

    def forward(self, *args: P.args, **kwargs: P.kwargs) -> R: ...


@explaining
class Module:
    """The base of layers and models. A subclass sets attributes and defines `forward`.

    Modules and tensors are found in the attributes, and in their lists, tuples and dicts. A float
    tensor is a parameter, unless it is registered as a buffer. To tie two weights, put one
    tensor in both places.
    """

    _training = True
    _recorded = False
    """Whether a jitted function has called this module, and so has its settings built in."""
    _buffers: Mapping[str, bool] = {}
    """Whether each buffer is saved."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise UnsupportedError(f"{type(self).__name__} defines no forward method to call")

    def __call__(self: _Forward[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        if RECORDERS:
            vars(self)["_recorded"] = True
            revision.watch()
        return self.forward(*args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        old = vars(self).get(name, value)
        is_edit = self._recorded or _holds_members(old) or _holds_members(value)
        if old is not value and is_edit:
            revision.advance()
        super().__setattr__(name, value)

    @property
    def training(self) -> bool:
        """Whether layers such as dropout and batch norm act as in training. See `train`."""
        return observed(lambda: self._training)

    @training.setter
    def training(self, mode: bool) -> None:
        vars(self)["_training"] = mode

    def register_buffer(self, name: str, tensor: Tensor, persistent: bool = True) -> None:
        """Set an attribute that moves with the module but isn't trained; saved if `persistent`."""
        setattr(self, name, check_tensor("register_buffer", tensor).inner())
        self._buffers = {**self._buffers, name: persistent}

    def _members(self) -> Iterator[tuple[str, Module | Tensor]]:
        for name, value in vars(self).items():
            yield from _found_in(name, value)

    def _walk(self, path: str = "", above: tuple[int, ...] = ()) -> Iterator[tuple[str, Module]]:
        """Every module under each of its names. A reference back to a parent isn't followed."""
        yield path, self
        above = (*above, id(self))
        for name, child in self.named_children():
            if id(child) not in above:
                yield from child._walk(_joined(path, name), above)

    def _tensors(self, wanted: Callable[[Module, str, Tensor], bool]) -> dict[str, Tensor]:
        return {
            _joined(path, name): member
            for path, module in self._walk()
            for name, member in module._members()
            if isinstance(member, Tensor) and wanted(module, name, member)
        }

    def _state(self) -> dict[str, Tensor]:
        return self._tensors(lambda module, name, _: module._buffers.get(name, True))

    def _adopt(self, state: Mapping[str, Any]) -> None:
        """A module's state is all in its tensors, so filling them was enough."""

    def named_children(self) -> list[tuple[str, Module]]:
        return [(name, each) for name, each in self._members() if isinstance(each, Module)]

    def children(self) -> list[Module]:
        return [child for _, child in self.named_children()]

    def named_modules(self) -> list[tuple[str, Module]]:
        """This module and all below it, once each."""
        found: dict[int, tuple[str, Module]] = {}
        for path, module in self._walk():
            found.setdefault(id(module), (path, module))
        return list(found.values())

    def modules(self) -> list[Module]:
        return [module for _, module in self.named_modules()]

    def named_parameters(self) -> list[tuple[str, Tensor]]:
        """Each parameter once, frozen or not. These are the module's own tensors, not copies."""
        return list(untied(self._tensors(_is_parameter)).items())

    def parameters(self) -> list[Tensor]:
        return [tensor for _, tensor in self.named_parameters()]

    def named_buffers(self) -> list[tuple[str, Tensor]]:
        return list(untied(self._tensors(lambda *member: not _is_parameter(*member))).items())

    def buffers(self) -> list[Tensor]:
        return [tensor for _, tensor in self.named_buffers()]

    def apply(self, function: Callable[[Module], object]) -> Self:
        """Call `function` on every module, children before their parents."""
        for module in reversed(self.modules()):
            function(module)
        return self

    def train(self, mode: bool = True) -> Self:
        """Set `training` here and in every module below."""
        if not isinstance(mode, bool):
            raise ArgumentTypeError(f"train: the mode is True or False, not {mode!r}")
        for module in self.modules():
            module.training = mode
        return self

    def eval(self) -> Self:
        """`train(False)`."""
        return self.train(False)

    def freeze(self) -> Self:
        """Stop tracking the parameters: they get no gradients, and calls record no tape."""
        return self._convert(self.parameters(), lambda x: x.detach())

    def unfreeze(self) -> Self:
        """Track the parameters, also if they were made on a plain device."""
        return self._convert(self.parameters(), tracked)

    def to_device(self, device: DeviceLike) -> Self:
        """Move every tensor. Parameters of a plain device become tracked on an autodiff one."""
        target = as_device(device)
        plain = [each for each in self.parameters() if not each.device.is_autodiff]
        moved = functools.partial(_keeping_leaf, lambda x: x.to_device(target))
        self._convert(self.parameters() + self.buffers(), moved)
        return self._convert(plain, lambda x: tracked(x, target)) if target.is_autodiff else self

    def astype(self, dtype: DTypeLike) -> Self:
        """Convert every float tensor."""
        target = as_dtype(dtype)
        if target.kind != "float":
            raise DTypeError(f"astype: a module's weights need a float dtype, not {target}")
        floats = [x for x in self.parameters() + self.buffers() if x.dtype.kind == "float"]
        converted = functools.partial(_keeping_leaf, lambda x: x._with_dtype(target))
        return self._convert(floats, converted)

    def quantize(
        self,
        scheme: QuantScheme | str | None = None,
        calibration: str = "minmax",
        *,
        include: Callable[[str, Tensor], bool] = lambda name, weight: weight.ndim == 2,
    ) -> Self:
        """Quantize, and so freeze, the parameters that `include` picks: by default, matrices."""
        chosen = {name: x for name, x in self.named_parameters() if include(name, x)}
        names = {id(x): name for name, x in chosen.items()}

        def quantized(x: Tensor) -> Tensor:
            try:
                return x.quantize(scheme, calibration)
            except QuantizationError as error:
                raise QuantizationError(f"{error}, in {names[id(x)]}; nothing changed") from None

        return self._convert(list(chosen.values()), quantized)

    def _convert(self, tensors: list[Tensor], function: Callable[[Tensor], Tensor]) -> Self:
        """Change the tensors themselves, so that ties hold, and only if all can be changed."""
        for tensor, result in [(each, function(each)) for each in tensors]:
            become(tensor, result)
        return self

    def state_dict(self) -> dict[str, Tensor]:
        """The values of the parameters and buffers now, under PyTorch's names."""
        state = self._state()
        values = {id(tensor): tensor.inner() for tensor in state.values()}
        return {name: values[id(tensor)] for name, tensor in state.items()}

    def load_state_dict(self, state: Mapping[str, Source], *, strict: bool = True) -> list[str]:
        """Take the values of tensors, arrays or `store.open`'s entries, one at a time.

        Each keeps this module's dtype and device, and is quantized if its source is. If any doesn't
        fit, one `StateError` lists them all, and nothing changes. Without `strict`, missing and
        unexpected names are returned.
        """
        if not isinstance(state, Mapping):
            raise ArgumentTypeError(
                f"load_state_dict: needs a dict, not {type(state).__name__}; load takes a path"
            )
        return restore(self._state(), state, strict=strict)

    def save(self, path: PathLike) -> None:
        """Write the state to a safetensors file, with a tied tensor under its first name only."""
        store.save(path, untied(self._state()))

    def load(self, path: PathLike, *, strict: bool = True) -> list[str]:
        """`load_state_dict` from a safetensors file, an index of shards, or their folder."""
        return self.load_state_dict(store.open(path), strict=strict)

    def extra_repr(self) -> str:
        """The settings to show between the parentheses of `repr`."""
        return ""

    def __repr__(self) -> str:
        return summary.outline(self)

    def summary(self) -> str:
        """A table of the parameters, with their shapes and sizes, and the totals."""
        return summary.table(self.named_parameters())


def _is_parameter(module: Module, name: str, tensor: Tensor) -> bool:
    return tensor.dtype.kind == "float" and name not in module._buffers


def _keeping_leaf(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    result = function(x.detach())
    return parameter(result) if x.requires_grad else result


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _holds_members(value: Any) -> bool:
    return next(_found_in("", value), None) is not None


def _found_in(
    name: str, value: Any, above: tuple[int, ...] = ()
) -> Iterator[tuple[str, Module | Tensor]]:
    """A container that holds itself isn't entered again."""
    if isinstance(value, Module | Tensor):
        yield name, value
    elif isinstance(value, list | tuple | dict) and id(value) not in above:
        above = (*above, id(value))
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _found_in(f"{name}.{key}", item, above)
