"""Importing a model: its tree of modules, its tensors, and a trace for each of its modes."""

from __future__ import annotations

import contextlib
import io
import pickle
import random
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ingle.core.errors import ArgumentError, ArgumentTypeError, IngleError, UnsupportedError
from ingle.core.torch_tensors import through_numpy
from ingle.device.device import Device
from ingle.pytorch.aten.table import copied_to
from ingle.pytorch.forms import Form
from ingle.pytorch.module import ImportedModule, Member, Part, assembled, attribute_for
from ingle.pytorch.tracing.examples import Example
from ingle.pytorch.tracing.exporting import Trace, exported, translated
from ingle.pytorch.translation import Translation, Variant

_RETRACES = 2
"""Some models draw a number and never use it, so a draw alone is no reason to refuse."""


def imported(module: Any, args: Any, kwargs: Any, device: Device, dynamic: Any) -> ImportedModule:
    if not isinstance(module, torch.nn.Module):
        raise ArgumentTypeError(f"from_torch: needs a torch.nn.Module, not {type(module).__name__}")
    if isinstance(module, torch._dynamo.OptimizedModule):
        module = module._orig_mod
    tree = _Tree(module)
    variants = _Variants(tree, Example(module, args, kwargs, dynamic))
    tensors = {name: copied_to(device, x) for name, x in tree.tensors.items()}
    translation = variants.of_every_mode()
    constants = [copied_to(device, x) for x in variants.constants]
    return assembled(translation, tree.parts, tree.members, tensors, constants)


class _Tree:
    """A model's modules and tensors, each under every one of its names."""

    def __init__(self, root: Any) -> None:
        self.modules: list[Any] = []
        self.parts: list[Part] = []
        self.links: list[tuple[int, str]] = []
        self.members: list[Member] = []
        self.tensors: dict[str, torch.Tensor] = {}
        self.places: dict[str, tuple[int, str]] = {}
        self._numbers: dict[int, int] = {}
        self._sources: dict[Any, str] = {}
        self._add(root, "")

    def _add(self, module: Any, prefix: str) -> None:
        number = len(self.modules)
        first = self._numbers.setdefault(id(module), number)
        self.modules.append(module)
        self.parts.append(Part(type(module).__name__, module.training, first))
        for name, x in (*module._parameters.items(), *module._buffers.items()):
            if x is not None:
                role = _role(module, name, x)
                source = self._sources.setdefault(_identity(prefix + name, x), prefix + name)
                self.tensors.setdefault(source, x)
                self.members.append(Member(number, attribute_for(name), source, role))
                self.places[prefix + name] = number, attribute_for(name)
        for name, child in module._modules.items():
            if child is not None:
                self.links.append((number, attribute_for(name)))
                self._add(child, f"{prefix}{name}.")

    def mode(self) -> tuple[bool, ...]:
        return tuple(module.training for module in self.modules)

    def switch(self, mode: bool) -> None:
        """Call the model's `train`. Some models, such as LoRA's, merge weights there."""
        is_plain = all(type(each).train is torch.nn.Module.train for each in self.modules)
        before = None if is_plain else self._fingerprint()
        self.modules[0].train(mode)
        if not is_plain and self._fingerprint() != before:
            raise UnsupportedError("its weights change with its mode; import it in that mode")

    def _fingerprint(self) -> list[Any]:
        return [zlib.crc32(through_numpy(x).tobytes()) for x in self.tensors.values()]


def _role(module: Any, name: str, x: torch.Tensor) -> Any:
    if name in module._parameters:
        return "trained" if x.requires_grad else "frozen"
    return "unsaved" if name in module._non_persistent_buffers_set else "buffer"


def _identity(name: str, x: torch.Tensor) -> Any:
    """Two parameters over the same memory are tied too, as after `a.data = b.data`."""
    if x.is_meta or torch.nn.parameter.is_lazy(x):
        raise ArgumentError(f"from_torch: {name} has no values yet; load or initialise it first")
    if x.layout is not torch.strided or x.is_quantized:
        raise UnsupportedError(f"from_torch: {name} is sparse or quantized, and must be dense")
    if not x.data_ptr():
        return id(x)
    return x.data_ptr(), x.shape, x.stride(), x.dtype, type(x), x.requires_grad


class _Variants:
    """Traces a model as it is, and then after `train()` and after `eval()`."""

    def __init__(self, tree: _Tree, example: Example) -> None:
        self._tree, self._example = tree, example
        self._traces: list[Trace] = []
        self._variants: list[Variant] = []
        self._arguments: Form | None = None
        self.constants: list[torch.Tensor] = []

    def of_every_mode(self) -> Translation:
        tree, original = self._tree, self._tree.mode()
        # By the source's flags, since its `train` may keep some modules as they were.
        traced = {original: self._add_current()}
        modes, refusals = dict(traced), {}
        try:
            for mode in (True, False):
                if (uniform := (mode,) * len(original)) in modes:
                    continue
                try:
                    tree.switch(mode)
                    if tree.mode() not in traced:
                        # PyTorch prints each graph that it gives up on, but this import goes on.
                        with contextlib.redirect_stderr(io.StringIO()):
                            traced[tree.mode()] = self._add_current()
                    modes[uniform] = traced[tree.mode()]
                except (IngleError, NotImplementedError) as error:
                    refusals[mode] = str(error).removeprefix("from_torch: ")
        finally:
            _restore(tree.modules, original)
        assert self._arguments is not None
        return Translation(
            self._example.signature._replace(arguments=self._arguments),
            tuple(tree.links),
            tuple(self._variants),
            tuple(modes.items()),
            tuple(refusals.items()),
        )

    def _repeatable_trace(self) -> Trace:
        before = _host_generators()
        trace = exported(self._tree.modules[0], self._example)
        if _host_generators() != before:
            for _ in range(_RETRACES):
                if not trace.is_like(exported(self._tree.modules[0], self._example)):
                    raise UnsupportedError(
                        "from_torch: the model uses Python's or NumPy's random numbers, which a "
                        "trace would fix; draw them with PyTorch"
                    )
        return trace

    def _add_current(self) -> int:
        """The number of the variant for the source's present mode."""
        trace = self._repeatable_trace()
        for number, known in enumerate(self._traces):
            if trace.is_like(known):
                return number
        variant, arguments = translated(trace, self._example, self._tree.places, self.constants)
        if arguments != (self._arguments or arguments):
            raise UnsupportedError("it allows other sizes there; import it in that mode")
        self._arguments = arguments
        self._traces.append(trace)
        self._variants.append(variant)
        return len(self._variants) - 1


def _host_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


def _restore(modules: Sequence[Any], flags: Sequence[bool]) -> None:
    if modules[0].training != flags[0]:
        modules[0].train(flags[0])  # An overridden `train` may do more than set the flags.
    for module, flag in zip(modules, flags, strict=True):
        module.training = flag
