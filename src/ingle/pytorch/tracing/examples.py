"""Taking apart the nested arguments and results of a PyTorch model."""

from __future__ import annotations

import copy
import inspect
import types
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from ingle.core.dtypes import as_dtype
from ingle.core.errors import ArgumentError, ArgumentTypeError
from ingle.core.trees import MAX_DEPTH
from ingle.pytorch.forms import PLAIN, Form, path_to
from ingle.pytorch.module import argument_names
from ingle.pytorch.tracing.sizes import SYMBOLIC
from ingle.pytorch.translation import Signature
from ingle.tensor.tensor import Tensor

_OPAQUE = (type, types.ModuleType, types.FunctionType, torch.nn.Module)


class Leaf(NamedTuple):
    value: Any
    name: str
    dynamic: Any
    """Its part of `dynamic_shapes`."""


def _branches(tree: Any) -> tuple[Any, dict[Any, Any]]:
    """The kind of container, and its items."""
    if isinstance(tree, tuple | list):
        fields = getattr(tree, "_fields", None) or getattr(tree, "__match_args__", None)
        if fields:
            return "named", dict(zip(fields, tree, strict=True))
        return "tuple" if isinstance(tree, tuple) else "list", dict(enumerate(tree))
    if isinstance(tree, Mapping):
        return "dict" if type(tree) in (dict, OrderedDict, defaultdict) else "object", dict(tree)
    if hasattr(tree, "__dataclass_fields__") and not isinstance(tree, type):
        return "object", {name: getattr(tree, name) for name in tree.__dataclass_fields__}
    if hasattr(tree, "__dict__") and not isinstance(tree, _OPAQUE):
        return "object", dict(vars(tree))
    return None, {}


def form_of(
    tree: Any, leaves: list[Leaf], name: str, dynamic: Any = None, above: tuple[int, ...] = ()
) -> Form:
    """The form of a tree. Its tensors, and its numbers that vary, are added to `leaves`."""
    is_varying_number = type(tree) is int and dynamic not in (None, "auto")
    if isinstance(tree, (torch.Tensor, *SYMBOLIC)) or is_varying_number:
        leaves.append(Leaf(tree, name, dynamic))
        return Form("leaf")
    if isinstance(tree, np.generic):
        return Form("value", tree.item())
    if type(tree) in PLAIN:
        return Form("value", tree)
    kind, items = _branches(tree) if id(tree) not in above else (None, {})
    if len(above) == MAX_DEPTH:
        raise ArgumentError(f"from_torch: {name[:40]} is nested deeper than {MAX_DEPTH} levels")
    count, above = len(leaves), (*above, id(tree))
    children = {
        key: form_of(item, leaves, path_to(name, key), _part_of(dynamic, key, at), above)
        for at, (key, item) in enumerate(items.items())
    }
    if kind is None or (kind == "object" and len(leaves) == count):
        return Form("text", repr(tree))
    if kind == "object":  # Such things as a cache's `torch.device` mean nothing outside PyTorch.
        children = {key: child for key, child in children.items() if child.kind != "text"}
    detail = type(tree).__name__ if kind == "named" else None
    return Form(kind, detail, tuple(children), tuple(children.values()))


def _part_of(dynamic: Any, key: Any, position: int) -> Any:
    if isinstance(dynamic, Mapping):
        return dynamic.get(key)
    if isinstance(dynamic, tuple | list):
        return dynamic[position] if position < len(dynamic) else None
    return dynamic


def with_leaves(tree: Any, form: Form, leaves: Iterator[Any]) -> Any:
    """A copy of a tree, in its own classes, around other leaves."""
    if form.kind == "leaf":
        return next(leaves)
    if form.kind in ("value", "text"):  # The model may fill an object, such as an empty cache.
        return copy.deepcopy(tree) if _branches(tree)[0] else tree
    items = _branches(tree)[1]
    pairs = zip(form.keys, form.children, strict=True)
    new = {key: with_leaves(items[key], child, leaves) for key, child in pairs}
    if isinstance(tree, tuple | list):
        return type(tree)(*new.values()) if hasattr(tree, "_fields") else type(tree)(new.values())
    copied = copy.copy(tree)
    for key, item in new.items():
        if isinstance(tree, Mapping):
            copied[key] = item
        else:
            object.__setattr__(copied, key, item)
    return copied


def with_details(form: Form, details: Iterator[Any]) -> Form:
    if form.kind == "leaf":
        return Form("leaf", next(details))
    return form._replace(children=tuple(with_details(child, details) for child in form.children))


def dtype_of(x: torch.Tensor) -> Any:
    return as_dtype(str(x.dtype).removeprefix("torch."))


class Example:
    """The arguments that a model is traced on."""

    def __init__(self, module: Any, args: Any, kwargs: Any, dynamic_shapes: Any) -> None:
        args = tuple(args) if type(args) in (tuple, list) else () if args is None else (args,)
        if not isinstance(kwargs := {} if kwargs is None else kwargs, Mapping):
            raise ArgumentTypeError(
                f"from_torch: example_kwargs must be a dict, not {type(kwargs).__name__}"
            )
        signature = inspect.signature(module.forward)
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            name = type(module).__name__
            raise ArgumentTypeError(
                f"from_torch: the example doesn't fit {name}: {error}"
            ) from None
        parameters = signature.parameters.values()
        positional = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        self._count = len(args)
        self._arguments = dict(zip(argument_names(positional, len(args)), args, strict=True))
        self._arguments |= kwargs
        if hasattr(dynamic_shapes, "dynamic_shapes"):  # Such as a `ShapesCollection`.
            dynamic_shapes = dynamic_shapes.dynamic_shapes(module, args, dict(kwargs))
        dynamic = self._by_name(dynamic_shapes, parameters, len(positional))
        self.leaves: list[Leaf] = []
        forms = [
            form_of(x, self.leaves, name, dynamic.get(name)) for name, x in self._arguments.items()
        ]
        for name, x in self._arguments.items():
            if isinstance(x, np.ndarray | Tensor):
                raise ArgumentTypeError(
                    f"from_torch: the example's {name} must be one of PyTorch's tensors, "
                    f"not {type(x).__module__}.{type(x).__name__}"
                )
        defaults = [(each.name, each.default) for each in parameters if type(each.default) in PLAIN]
        form = Form("dict", None, tuple(self._arguments), tuple(forms))
        self.signature = Signature(form, tuple(positional), tuple(defaults))

    def _by_name(self, dynamic: Any, parameters: Any, named: int) -> dict[str, Any]:
        """`dynamic_shapes` lists the arguments in order, or by name, with or without `**kwargs`."""
        names = list(self._arguments)
        if dynamic is None or dynamic == "auto":
            return dict.fromkeys(names, dynamic)
        if isinstance(dynamic, tuple | list) and len(dynamic) <= len(names):
            return dict(zip(names, dynamic, strict=False))
        if not isinstance(dynamic, Mapping):
            raise ArgumentTypeError(
                'from_torch: dynamic_shapes is "auto", a dict by argument, or a tuple with an item '
                f"for each of the {len(names)} arguments; got {dynamic!r}"
            )
        found = dict(dynamic)
        for each in parameters:
            if each.kind == each.VAR_KEYWORD and each.name not in names:
                found |= found.pop(each.name, None) or {}
            elif each.kind == each.VAR_POSITIONAL:
                found |= zip(
                    names[named : self._count], found.pop(each.name, None) or (), strict=False
                )
        if unknown := sorted(found.keys() - names):
            raise ArgumentError(
                f"from_torch: dynamic_shapes names {unknown}, but the arguments are {names}"
            )
        return found

    def call(self, module: Any, leaves: Any) -> Any:
        arguments = with_leaves(self._arguments, self.signature.arguments, iter(leaves))
        items = list(arguments.items())
        return module(*(x for _, x in items[: self._count]), **dict(items[self._count :]))
