"""`Module`: a function with tensors of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, ParamSpec, Protocol, Self, TypeVar

from ingle import store
from ingle.core.boxes import BOX_TYPES, call_unboxed, first_box
from ingle.core.dtypes import DTypeLike, as_dtype
from ingle.core.errors import ArgumentTypeError, DTypeError, UnsupportedError
from ingle.core.files import PathLike
from ingle.core.hooks import Hook, HookHandle
from ingle.core.host_state import OBSERVERS, inspected, unwatched
from ingle.core.quant_scheme import QuantizationError, QuantScheme
from ingle.core.spellings import explaining
from ingle.device.device import DeviceLike, as_device
from ingle.functions.quantized.tensor import become
from ingle.nn import summary
from ingle.nn.activity import MODULE_CLASSES, instance_of, methods_in_progress
from ingle.nn.checkpointed import checkpoint_module
from ingle.nn.hooks import Hooks, add_hook
from ingle.nn.members import Member, check_sets, found_in, may_hold_members, members_in
from ingle.nn.parameters import is_weight, parameter, tracked
from ingle.store.loading import contents
from ingle.store.restoring import Source, restore, without_ties
from ingle.tensor.host import check_tensor
from ingle.tensor.notes import Role, role_of, set_name, set_role
from ingle.tensor.sharding import Sharding, fitted
from ingle.tensor.tensor import Tensor

P = ParamSpec("P")
R = TypeVar("R", covariant=True)

_BUILDING = ("__init__", "__post_init__")
_RUNNING = ("forward", "__call__")


def _by_rows(name: str, parameter: Tensor) -> Sharding:
    return Sharding.split(0) if parameter.ndim else Sharding.replicated()


class _Forward(Protocol[P, R]):
    """Lets a type checker give a module's call the signature of its `forward`."""

    def forward(self, *args: P.args, **kwargs: P.kwargs) -> R: ...


@explaining
class Module(Member):
    """The base of layers and models. A subclass sets attributes and defines `forward`.

    Modules and tensors are found in the attributes, and in their lists, tuples, deques and dicts.
    A float tensor is a parameter, unless it is registered as a buffer. To tie two weights, put one
    tensor in both places. A result that `forward` keeps is an activation: not trained or saved.
    """

    _training = True
    _buffers: Mapping[str, bool] = {}
    """Whether each buffer is saved."""
    _declared: frozenset[str] | None = None
    """The names of the tensors that were set outside `forward`. `None`, for all, until a call."""
    _hooks: Hooks | None = None
    _frozen_before: frozenset[str] = frozenset()
    """The parameters that were frozen already at the last `freeze`, until `unfreeze`."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        MODULE_CLASSES.add(cls.__qualname__)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise UnsupportedError(f"{type(self).__name__} defines no forward method to call")

    def __call__(self: _Forward[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        if BOX_TYPES and first_box(args, kwargs) is not None:
            return call_unboxed(Module.__call__, (self, *args), kwargs)  # type: ignore[no-any-return]
        if OBSERVERS:  # Hide the first call's bookkeeping, which `jit` would see as a side effect.
            before_call(self)  # type: ignore[arg-type]
        elif self._declared is None:  # type: ignore[attr-defined]
            _before_first_call(self)  # type: ignore[arg-type]
        if self._hooks is not None:  # type: ignore[attr-defined]
            return self._hooks.call(self, args, kwargs)  # type: ignore[attr-defined, no-any-return]
        return self.forward(*args, **kwargs)

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookHandle:
        """Call `hook(module, args)` before `forward`. A result other than `None` replaces `args`.

        With `with_kwargs`, it is `hook(module, args, kwargs)`, and may return both.
        """
        return add_hook(self, "before", Hook("forward_pre_hook", hook, with_kwargs), prepend)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookHandle:
        """Call `hook(module, args, result)` after `forward`. It may return another result.

        With `with_kwargs`, it is `hook(module, args, kwargs, result)`.
        """
        return add_hook(self, "after", Hook("forward_hook", hook, with_kwargs), prepend)

    def _jitted(self) -> Self:
        from ingle.nn.jitted import jit_module  # Keeps all of `jit` out of `import ingle.nn`.

        return jit_module(self)  # type: ignore[no-any-return]

    def _checkpointed(self) -> Self:
        return checkpoint_module(self)  # type: ignore[no-any-return]

    def _unjitted(self) -> Self:
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        self._declare(name, value)
        super().__setattr__(name, value)

    @unwatched
    def _declare(self, attribute: str, value: Any) -> None:
        """Count the tensors in `value` as state, unless they are a running model's results."""
        known = self._declared or ()
        new = {
            name: x
            for name, x in found_in(attribute, value)
            if isinstance(x, Tensor) and name not in known and not is_weight(x)
        }
        if not new:
            return
        methods = (method for _, method in methods_in_progress())
        phase = next((each for each in methods if each in (*_BUILDING, *_RUNNING)), None)
        if phase in _RUNNING or (phase is None and any(x.requires_grad for x in new.values())):
            self._record_declared()
        elif self._declared is not None:
            vars(self)["_declared"] = self._declared.union(new)

    def _record_declared(self) -> None:
        """Note which tensors are here so far. Those that come later may be activations."""
        if self._declared is None:
            names = (name for name, member in self._members() if isinstance(member, Tensor))
            vars(self)["_declared"] = frozenset(names)

    @property
    def training(self) -> bool:
        """Whether layers such as dropout and batch norm act as in training. See `train`."""
        return self._training

    @training.setter
    def training(self, mode: bool) -> None:
        vars(self)["_training"] = mode

    def register_buffer(self, name: str, tensor: Tensor, persistent: bool = True) -> None:
        """Set an attribute that moves with the module but isn't trained; saved if `persistent`."""
        setattr(self, name, check_tensor("register_buffer", tensor).inner())
        self._buffers = {**self._buffers, name: persistent}

    def _members(self) -> list[tuple[str, Module | Tensor]]:
        inspected(self, may_hold_members)
        return members_in(self)

    def _walk(self, path: str = "", above: tuple[int, ...] = ()) -> Iterator[tuple[str, Module]]:
        """Every module under each of its names. A reference back to a parent isn't followed."""
        yield path, self
        above = (*above, _identity(self))
        for name, child in self.named_children():
            if _identity(child) not in above:
                yield from child._walk(_joined(path, name), above)

    def _tensors(self, wanted: Callable[[Module, str, Tensor], bool]) -> dict[str, Tensor]:
        modules = list(self._walk())
        check_sets(modules)
        return {
            _joined(path, name): member
            for path, module in modules
            for name, member in module._members()
            if isinstance(member, Tensor) and wanted(module, name, member)
        }

    def _state(self) -> dict[str, Tensor]:
        return self._tensors(_is_saved)

    def _activations(self) -> dict[str, Tensor]:
        return self._tensors(_is_activation)

    def _adopt(self, state: Mapping[str, Any]) -> None:
        """Called after a checkpoint is loaded. A module has no state besides its tensors."""

    def named_children(self) -> list[tuple[str, Module]]:
        return [(name, each) for name, each in self._members() if isinstance(each, Module)]

    def children(self) -> list[Module]:
        return [child for _, child in self.named_children()]

    def named_modules(self) -> list[tuple[str, Module]]:
        """This module and all below it, once each."""
        found: dict[int, tuple[str, Module]] = {}
        for path, module in self._walk():
            found.setdefault(_identity(module), (path, module))
        return list(found.values())

    def modules(self) -> list[Module]:
        return [module for _, module in self.named_modules()]

    def named_parameters(self) -> list[tuple[str, Tensor]]:
        """Each parameter once, frozen or not. These are the module's own tensors, not copies."""
        found = without_ties(self._tensors(_is_parameter))
        for name, tensor in found.items():
            set_name(tensor, name)  # An optimizer gets the tensors alone, and names them in errors.
        return list(found.items())

    def parameters(self) -> list[Tensor]:
        return [tensor for _, tensor in self.named_parameters()]

    def named_buffers(self) -> list[tuple[str, Tensor]]:
        return list(without_ties(self._tensors(_is_buffer)).items())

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
        parameters = dict(self.named_parameters())
        frozen = frozenset(name for name, x in parameters.items() if role_of(x) == "frozen")
        if len(frozen) < len(parameters):
            vars(self)["_frozen_before"] = frozen
        return self._convert(list(parameters.values()), lambda x: x.detach(), "frozen")

    def unfreeze(self) -> Self:
        """Track the parameters, also if they were made on a plain device.

        If it follows this module's `freeze`, those that were frozen before that stay so.
        """
        kept = vars(self).pop("_frozen_before", ())
        thawed = [x for name, x in self.named_parameters() if name not in kept]
        return self._convert(thawed, tracked, "trained")

    def to_device(self, device: DeviceLike) -> Self:
        """Move every tensor. On an autodiff device, the parameters not frozen become tracked."""
        target = as_device(device)
        plain = [each for each in self.parameters() if not each.device.is_autodiff]
        self._convert_values(lambda x: x.to_device(target))
        if target.is_autodiff:
            frozen = [x for x in plain if role_of(x) == "frozen"]
            self._convert(frozen, lambda x: x._in_context(target))
            trained = [x for x in plain if role_of(x) != "frozen"]
            self._convert(trained, lambda x: tracked(x, target))
        return self

    def astype(self, dtype: DTypeLike) -> Self:
        """Convert every float tensor."""
        target = as_dtype(dtype)
        if target.kind != "float":
            raise DTypeError(f"astype: a module's weights need a float dtype, not {target}")
        return self._convert_values(
            lambda x: x._with_dtype(target) if x.dtype.kind == "float" else x
        )

    def shard(self, rule: Callable[[str, Tensor], Sharding] = _by_rows) -> Self:
        """Split the parameters over their group, as `rule(name, parameter)` says, or by rows.

        A new model's weights are then made directly in their shards. Off a group, it does nothing.
        """
        wanted = [(x, fitted(rule(name, x), x.shape)) for name, x in self.named_parameters()]
        for x, sharding in wanted:
            if x.device._backend.rows and not x.is_quantized:
                x.assign(x.detach().with_sharding(sharding))
                x.device.flush()
        return self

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

        return self._convert(list(chosen.values()), quantized, "frozen")

    def _convert_values(self, function: Callable[[Tensor], Tensor]) -> Self:
        """Convert every tensor, activations too. Tracked parameters come out as leaves."""
        leaves = {id(x) for x in self.parameters() if x.requires_grad}

        def converted(x: Tensor) -> Tensor:
            result = function(x.detach())
            return parameter(result) if id(x) in leaves else result

        return self._convert(list(without_ties(self._tensors(lambda *_: True)).values()), converted)

    def _convert(
        self, tensors: list[Tensor], function: Callable[[Tensor], Tensor], role: Role | None = None
    ) -> Self:
        """Change the tensors themselves, so that ties hold, and only if all can be changed."""
        for tensor, result in [(each, function(each)) for each in tensors]:
            if tensor._node and result._node:
                result._node.hooks = tensor._node.hooks
            become(tensor, result)
            if role:
                set_role(tensor, role)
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
        return restore(self._state(), state, strict=strict, optional=self._activations())

    def save(self, path: PathLike) -> None:
        """Write the state to a safetensors file, with a tied tensor under its first name only."""
        store.save(path, without_ties(self._state()))

    def load(self, path: PathLike, *, strict: bool = True, key: str | None = None) -> list[str]:
        """`load_state_dict` from whatever `store.open` takes, with its `key`."""
        return self.load_state_dict(contents(path, key).entries, strict=strict)

    def extra_repr(self) -> str:
        """The settings to show between the parentheses of `repr`."""
        return ""

    def __repr__(self) -> str:
        return summary.outline(self)

    def summary(self) -> str:
        """A table of the parameters, with their shapes and sizes, and the totals."""
        return summary.table(self.named_parameters())


@unwatched
def before_call(module: Module) -> None:
    if module._declared is None:
        _before_first_call(module)


@unwatched
def _identity(module: Module) -> int:
    """A module and its jitted alias share one `__dict__`, and count as one module."""
    return id(vars(module))


def _before_first_call(module: Module) -> None:
    """Record the declared tensors of this module, and of each finished module up the stack.

    Those may have been entered through `forward` or another method, which skips `__call__`.
    """
    callers = [(instance_of(frame), method) for frame, method in methods_in_progress()]
    unfinished = {id(each) for each, method in callers if method in _BUILDING}
    running = [each for each, _ in callers if id(each) not in unfinished]
    for root in (module, *running):
        if isinstance(root, Module) and root._declared is None:
            for each in root.modules():
                each._record_declared()


def _is_activation(module: Module, name: str, tensor: Tensor) -> bool:
    if module._declared is None or name in module._declared or name in module._buffers:
        return False
    return not is_weight(tensor)


def _is_parameter(module: Module, name: str, tensor: Tensor) -> bool:
    is_trainable = tensor.dtype.kind == "float" and name not in module._buffers
    return is_trainable and not _is_activation(module, name, tensor)


def _is_buffer(module: Module, name: str, tensor: Tensor) -> bool:
    return not _is_parameter(module, name, tensor) and not _is_activation(module, name, tensor)


def _is_saved(module: Module, name: str, tensor: Tensor) -> bool:
    return module._buffers.get(name, True) and not _is_activation(module, name, tensor)


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
