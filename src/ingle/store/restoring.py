"""Stored values into the tensors of a model or an optimizer: all of them, or none."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias, TypeVar

import numpy as np

from ingle.core.dtypes import Array, as_dtype
from ingle.core.errors import DataError
from ingle.core.files import brief
from ingle.core.public import public
from ingle.core.torch_tensors import through_numpy
from ingle.formats.weights.entries import StoredTensor
from ingle.functions.creation import asarray
from ingle.functions.quantized.tensor import become
from ingle.tensor.notes import role_of
from ingle.tensor.tensor import Tensor

Source: TypeAlias = "Tensor | StoredTensor | Array"
Target: TypeAlias = "Tensor | Array"
T = TypeVar("T")


@public("ingle.store")
class StateError(DataError):
    """Stored tensors don't fit their destination. `problems` has a line for each."""

    def __init__(self, problems: list[str]) -> None:
        super().__init__(problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n  ".join(["the state doesn't fit, so nothing was loaded:", *self.problems])


def without_ties(tensors: Mapping[str, T]) -> dict[str, T]:
    """Each tensor once, under the first of its names."""
    return {names[0]: tensors[names[0]] for names in _tied_names(tensors)}


def restore(
    targets: Mapping[str, Target],
    sources: Mapping[str, Source],
    *,
    strict: bool = True,
    optional: Mapping[str, Target] | None = None,
    problems: Sequence[str] = (),
) -> list[str]:
    """Check every source, then copy one at a time. Returns the missing and unexpected names.

    An `optional` target is filled if a source fits it, and is no problem otherwise. `problems`
    are those that the caller has found.
    """
    sources = {name: through_numpy(source) for name, source in sources.items()}
    if optional:
        offered = [name for name in optional if name in sources]
        unfit = {name for name in offered if any(_mismatches([name], optional, sources))}
        targets = {**targets, **{name: optional[name] for name in offered if name not in unfit}}
        sources = {name: source for name, source in sources.items() if name not in unfit}
    groups = [(names, [n for n in names if n in sources]) for names in _tied_names(targets)]
    unmatched = [f"missing: {names[0]}" for names, given in groups if not given]
    unmatched += [f"unexpected: {brief(name)}" for name in sources if name not in targets]
    mismatches = [line for _, given in groups for line in _mismatches(given, targets, sources)]
    mismatches += problems
    if mismatches or (strict and unmatched):
        raise StateError((unmatched if strict else []) + mismatches)
    used = (sources[given[0]] for _, given in groups if given)
    for entry in {each for each in used if isinstance(each, StoredTensor)}:
        entry._check()
    for _, given in groups:
        if given:
            _copy(targets[given[0]], sources[given[0]])
    return unmatched


def _tied_names(tensors: Mapping[str, object]) -> list[list[str]]:
    names: dict[int, list[str]] = {}
    for name, tensor in tensors.items():
        names.setdefault(id(tensor), []).append(name)
    return list(names.values())


def _mismatches(
    names: list[str], targets: Mapping[str, Target], sources: Mapping[str, Source]
) -> Iterator[str]:
    for name in names:
        target, source = targets[name], sources[name]
        if not isinstance(source, Tensor | StoredTensor | np.ndarray):
            yield f"not a tensor: {name} is a {type(source).__name__}"
            return
        if source.shape != target.shape:
            yield f"wrong shape: {name} is {source.shape}, and must be {target.shape}"
        elif _family(source) != _family(target):
            yield f"wrong dtype: {name} is {source.dtype}, and must be like {target.dtype}"
        elif (value := _out_of_range(source, target)) is not None:
            yield f"out of range: {name} holds {value}, which {target.dtype} can't"
        elif name != names[0] and not _same_values(source, sources[names[0]]):
            yield f"tied, but with different values: {names[0]} and {name}"


def _family(x: Source) -> str:
    dtype = as_dtype(x.dtype)
    return "integer" if dtype.is_integer else dtype.kind


def _out_of_range(source: Source, target: Target) -> int | None:
    """An integer that the conversion would wrap round."""
    given, wanted = as_dtype(source.dtype), as_dtype(target.dtype)
    if not given.is_integer or np.can_cast(given.numpy, wanted.numpy):
        return None
    values, limits = _on_host(source), np.iinfo(wanted.numpy)
    ends = int(values.min(initial=0)), int(values.max(initial=0))
    return next((each for each in ends if not limits.min <= each <= limits.max), None)


def _same_values(x: Source, y: Source) -> bool:
    return x is y or np.array_equal(_on_host(x), _on_host(y), equal_nan=True)


def _on_host(x: Source) -> Array:
    return x if isinstance(x, np.ndarray) else x.numpy()


def _copy(target: Target, source: Source) -> None:
    if isinstance(target, np.ndarray):
        target[...] = _on_host(source)
        return
    value = _placed_like(target, source)
    if value.is_quantized or target.is_quantized:  # A weight takes the form that it was stored in.
        is_trained = role_of(target) == "trained" and value.device.is_autodiff
        become(target, value.require_grad() if is_trained and not value.is_quantized else value)
    else:
        target.assign(value.with_sharding(target.sharding))


def _placed_like(target: Tensor, source: Source) -> Tensor:
    if isinstance(source, StoredTensor):
        is_split = target.sharding.kind == "split"
        parts = source._load_in_parts(target.dtype, target.device) if is_split else None
        return source.load(dtype=target.dtype, device=target.device) if parts is None else parts
    if isinstance(source, np.ndarray):
        return asarray(source, dtype=target.dtype, device=target.device)
    moved = source.inner()._with_dtype(target.dtype).to_device(target.device)
    return moved._in_context(target.device)
