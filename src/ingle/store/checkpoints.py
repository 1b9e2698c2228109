"""All that resuming a training run needs, in one file."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from ingle.core.errors import ArgumentError, ArgumentTypeError, DataError
from ingle.core.files import MALFORMED, PathLike, brief, reason
from ingle.device.generator import Generator
from ingle.formats.safetensors import files
from ingle.formats.weights.entries import StoredTensor
from ingle.store.loading import contents
from ingle.store.restoring import Source, Target, restore, without_ties
from ingle.tensor.tensor import Tensor

KEY, VERSION = "ingle.checkpoint", 1


@runtime_checkable
class Stateful(Protocol):
    """A module or an optimizer."""

    def _state(self) -> Mapping[str, Target]: ...

    def _activations(self) -> Mapping[str, Target]: ...

    def _adopt(self, state: Mapping[str, Any]) -> None: ...


@runtime_checkable
class Training(Protocol):
    """An optimizer, whose state is stored by each parameter's place in this list."""

    def _trained(self) -> list[Tensor]: ...


class _Record(NamedTuple):
    random: dict[str, list[tuple[int, int, int]]]
    parameters: dict[str, list[str]]
    info: Any


def save_checkpoint(path: PathLike, /, *, info: Any = None, **parts: Stateful) -> None:
    """Write modules and optimizers by keyword, their devices' random state, and JSON `info`.

    Tensors and arrays in `info` become numbers and lists. The file that was at `path` stays whole
    until the new one is.
    """
    states = _states("save_checkpoint", parts)
    tensors = _flat({name: without_ties(state) for name, state in states.items()})
    generators = {name: _generators(state) for name, state in states.items()}
    fields = {
        "version": VERSION,
        "random": {name: [(g.seed, g.draws) for g in each] for name, each in generators.items()},
        "forks": {name: [g.forks for g in each] for name, each in generators.items()},
        "parameters": _parameter_names(parts, tensors),
        "info": info,
    }
    try:
        record = json.dumps(fields, default=_plain)
    except (TypeError, ValueError) as error:
        raise ArgumentTypeError(f"save_checkpoint: info must be JSON data: {error}") from error
    files.save(path, tensors, {KEY: record})


def load_checkpoint(path: PathLike, /, **parts: Stateful) -> Any:
    """Restore some or all of the saved parts, and their devices' random state. Gives `info`.

    If anything doesn't fit, one `StateError` lists it all, and no part changes.
    """
    states = _states("load_checkpoint", parts)
    entries, metadata = contents(path)
    random, saved_names, info = _read_record(path, metadata)
    if unknown := [name for name in parts if name not in random]:
        raise DataError(f"load_checkpoint: {path} holds {brief(list(random))}, but not {unknown}")
    stored: dict[str, Source] = {n: x for n, x in entries.items() if n.split(".")[0] in parts}
    activations = {name: part._activations() for name, part in parts.items()}
    for name, part in parts.items():
        if isinstance(part, Training) and name not in saved_names and any(activations.values()):
            stored = _without_activations(name, part._trained(), stored)
    targets = _flat(states)
    misplaced = list(_misplaced(parts, targets, saved_names))
    restore(targets, stored, optional=_flat(activations), problems=misplaced)
    for name, state in states.items():
        parts[name]._adopt(state)
        for generator, position in zip(_generators(state), random[name], strict=False):
            generator.restore(*position)
    return info


def _plain(value: Any) -> Any:
    """A loss is often a tensor or one of NumPy's numbers, which JSON doesn't know."""
    if not isinstance(value, Tensor | np.ndarray | np.generic):
        raise TypeError(f"it holds a {type(value).__name__}")
    return value.tolist()


def _states(op: str, parts: Mapping[str, Stateful]) -> dict[str, Mapping[str, Target]]:
    if not parts or not all(name.isidentifier() for name in parts):
        raise ArgumentError(f"{op}: needs parts by keyword, such as model=model, not {list(parts)}")
    for name, part in parts.items():
        if not isinstance(part, Stateful):
            raise ArgumentTypeError(
                f"{op}: {name} is a {type(part).__name__}, not a module or an optimizer; "
                "other data goes in info="
            )
    return {name: part._state() for name, part in parts.items()}


def _flat(states: Mapping[str, Mapping[str, Target]]) -> dict[str, Target]:
    return {f"{part}.{name}": x for part, state in states.items() for name, x in state.items()}


def _parameter_names(
    parts: Mapping[str, Stateful], tensors: Mapping[str, Target]
) -> dict[str, list[str]]:
    """For each optimizer. A parameter that is in none of the parts has an empty name."""
    names = {id(x): name for name, x in tensors.items()}
    return {
        name: [names.get(id(x), "") for x in part._trained()]
        for name, part in parts.items()
        if isinstance(part, Training)
    }


def _misplaced(
    parts: Mapping[str, Stateful], targets: Mapping[str, Target], saved: Mapping[str, list[str]]
) -> Iterator[str]:
    """Find reordered parameters: those of one shape would silently swap their moments."""
    for part, names in _parameter_names(parts, targets).items():
        for index, (now, then) in enumerate(zip(names, saved.get(part, ()), strict=False)):
            if now and then in targets and targets[then] is not targets[now]:
                yield f"wrong order: parameter {index} of {part} is {now}, and must be {then}"


def _without_activations(
    part: str, parameters: list[Tensor], stored: dict[str, Source]
) -> dict[str, Source]:
    """Drop the optimizer state that the first release saved for a model's activations.

    It took them for parameters. Such an entry was never stepped, and has no parameter's shape.
    """
    counts = stored.get(key := f"{part}.parameter_steps")
    if not isinstance(counts, StoredTensor) or len(counts.shape) != 1:
        return stored
    steps, shapes = counts.numpy(), {x.shape for x in parameters}
    moments = {n: m for n in stored if (m := re.fullmatch(rf"{part}\.state\.(\d+)\.(.+)", n))}
    fitting = {int(m[1]) for name, m in moments.items() if stored[name].shape in shapes}
    idle = [place for place, count in enumerate(steps) if not count and place not in fitting]
    dropped = idle[: max(len(steps) - len(parameters), 0)]
    kept = [place for place in range(len(steps)) if place not in dropped]
    places = {str(old): new for new, old in enumerate(kept)}
    result = {name: each for name, each in stored.items() if name not in moments}
    for name, match in moments.items():
        if match[1] in places:
            result[f"{part}.state.{places[match[1]]}.{match[2]}"] = stored[name]
    return result | {key: steps[kept]}


def _generators(state: Mapping[str, Target]) -> list[Generator]:
    devices = dict.fromkeys(x.device for x in state.values() if isinstance(x, Tensor))
    return [device._backend.generator for device in devices]


def _read_record(path: PathLike, metadata: Mapping[str, Any]) -> _Record:
    if (text := metadata.get(KEY)) is None:
        raise DataError(f"{path} isn't a checkpoint; for weights alone, use model.load(path)")
    try:
        record = json.loads(text)
        if record["version"] != VERSION:
            raise DataError(f"it is in version {record['version']}, not {VERSION}")
        random = {}
        for name, positions in record["random"].items():
            forks = record["forks"][name] if "forks" in record else [0] * len(positions)
            pairs = zip(positions, forks, strict=True)
            random[name] = [_position(seed, draws, count) for (seed, draws), count in pairs]
        names = {name: list(map(str, each)) for name, each in record.get("parameters", {}).items()}
        return _Record(random, names, record["info"])
    except MALFORMED as error:
        raise DataError(f"the checkpoint {path} can't be read: {reason(error)}") from None


def _position(seed: int, draws: int, forks: int) -> tuple[int, int, int]:
    if not all(type(each) is int and 0 <= each < 2**64 for each in (seed, draws, forks)):
        raise DataError("its random state must be integers from 0 to 2**64 - 1")
    return seed, draws, forks
