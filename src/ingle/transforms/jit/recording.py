"""One recording of a function, and its replay."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from ingle.core.errors import AutodiffError, UnsupportedError
from ingle.core.ownership import other_holders_in_all
from ingle.core.shapes import Shape, as_slices
from ingle.core.signals import HeldSignals
from ingle.core.symbolic import compiled, is_symbolic, symbols_in
from ingle.core.trees import LEAF, Structure
from ingle.device.backend import Handle
from ingle.ir import ops
from ingle.ir.graph import Symbol, ancestry, build_graph
from ingle.ir.op import Sizes
from ingle.ir.resizing import ResizableGraph
from ingle.tensor import views
from ingle.tensor.dispatch import apply
from ingle.tensor.tape import TapeNode
from ingle.tensor.tensor import Tensor, make
from ingle.tensor.types import TensorType
from ingle.tensor.updates import set_handle
from ingle.transforms.jit import aliasing
from ingle.transforms.jit.recorder import Input, Recorder
from ingle.transforms.jit.replays import Replay, ResizingReplays, fixed_replay
from ingle.transforms.jit.report import Place, UnrepeatableError

_handle_of = operator.attrgetter("_handle")


def _refuse_backward(gradient: Tensor) -> NoReturn:
    raise AutodiffError(
        "backward has already passed through this result of a jitted function and freed its "
        "values; call the first backward with retain_graph=True"
    )


_SPENT = TapeNode(_refuse_backward, saved=None)
"""Stands for a history that a backward pass has used up."""


class _Tensor(NamedTuple):
    """A returned tensor's place: among the inputs, and then the new tensors."""

    position: int


class Values(NamedTuple):
    """All that a replay needs of a call's numbers and sizes."""

    scalars: Sequence[Any]
    slices: Sequence[tuple[int, Shape, Shape, Shape]]
    """The position and the region of each input that is sliced ahead of the graph."""
    input_shapes: tuple[Shape, ...]
    sizes: Sizes
    result_shapes: Sequence[Shape]
    """Of the tensors that get a new history, and then of the new ones."""
    leaves: Sequence[Any]
    stores: Sequence[Sequence[tuple[Callable[[Any], None], Any]]]
    """The numbers to write to Python state before each source is read, and then at the end."""
    links: Sequence[aliasing.Link]


class Recording:
    """The graph's inputs are the tensor arguments, the other tensors used, the slices of those
    that move from call to call, then the scalars.

    Its outputs are the new values of the inputs that were updated, then the new tensors.
    """

    def __init__(
        self, recorder: Recorder, arity: int, leaves: Sequence[Any], structure: Structure
    ) -> None:
        inputs = list(recorder.inputs.values())
        self.pins = {i: each.real for i, each in enumerate(inputs[:arity]) if each.is_captured}
        """The arguments that the function also reached by another way."""
        self.captured = [each.real for each in inputs[arity:]]
        self._leaf_arguments = [i for i, each in enumerate(inputs[:arity]) if each.real.is_leaf]
        self._captured_leaves = {x._node for x in self.captured if x.is_leaf}
        if not self.suits([each.real for each in inputs[:arity]]):
            raise UnrepeatableError("is given two tensors that are the same tracked leaf")
        self._updated = [position for position, each in enumerate(inputs) if each.is_updated]
        retyped = {i: inputs[i].stand_in for i in self._updated if _has_new_history(inputs[i])}
        self._retyped = [(i, x._type.family, _history_of(x, "stores")) for i, x in retyped.items()]
        positions = {id(each.stand_in): position for position, each in enumerate(inputs)}
        made = {id(x): x for x in leaves if type(x) is Tensor and id(x) not in positions}
        positions |= {key: position for position, key in enumerate(made, len(inputs))}
        self._made = [(x._type.family, _history_of(x, "returns")) for x in made.values()]
        links = aliasing.links_of([*made.values()], positions)
        groups = enumerate(each.stand_in._views for each in inputs)
        self._row_major = [i for i, group in groups if group is not None and group.is_reshaped]
        """The inputs whose reshapes would be views or copies in other ways if they weren't."""
        self._followed = [(view, base) for view, base, _ in recorder.followed.values()]
        self._structure = structure
        self._undos, self._sources = recorder.undos, recorder.sources
        self._afterwards = list(recorder.afterwards.values())
        outputs = [*(inputs[i].stand_in for i in self._updated), *made.values()]
        self._has_one_output = len(outputs) == 1
        self._replay = None if outputs else Replay(lambda *operands: ())
        self._resizing: ResizingReplays | None = None
        types = [x._type for x in (*outputs, *(each.real for each in inputs))]
        self._device: Any = _one_device(types).inner() if outputs else None
        self._trace, self._parameters = recorder.trace, recorder.parameters
        self._values = Values(
            *self._build(recorder, [each.symbol for each in inputs], [*map(_handle_of, outputs)]),
            [x.shape for x in (*retyped.values(), *made.values())],
            [_Tensor(positions[id(x)]) if type(x) is Tensor else x for x in leaves],
            recorder.stores,
            links,
        )
        if any(each.trace is not self._trace for each in symbols_in(self._values)):
            raise UnrepeatableError("uses a number that is read afresh as more than an operand")
        self.values_for: Callable[..., Values | None] = compiled(
            self._trace, self._parameters, self._values
        )
        """From a call's shapes, numbers and variables, or `None` if it would go another way."""

    def _build(
        self, recorder: Recorder, inputs: list[Symbol], outputs: list[Symbol]
    ) -> tuple[list[Any], list[Any], tuple[Shape, ...], Sizes]:
        """Make the graph, and give the first fields of `Values`."""
        slices = _cut_off_moving_slices(inputs, [*recorder.kept, *outputs])
        leaves, _ = ancestry([*recorder.kept, *outputs])
        scalars = [each for each in leaves if is_symbolic(each.constant)]
        own = [each for each in scalars if each.constant.trace is recorder.trace]  # type: ignore[union-attr]
        afresh = [each for each in scalars if each not in own]
        self._read_afresh = compiled(
            recorder.afresh_trace, recorder.afresh_numbers, [each.constant for each in afresh]
        )
        graph = build_graph([*inputs, *slices, *own, *afresh], outputs, recorder.kept)
        self._graph = ResizableGraph(graph)
        shapes = tuple(spec.shape for spec in graph.inputs) if self._graph.varies else ()
        return [each.constant for each in own], [*slices.values()], shapes, self._graph.symbols

    @functools.cached_property
    def place_of_change(self) -> Callable[..., Place | None]:
        """Like `values_for`, but it gives the line that would go another way."""
        return compiled(self._trace, self._parameters, None, explains=True)

    def suits(self, arguments: Sequence[Tensor]) -> bool:
        """Whether the arguments that are tracked leaves each have a gradient of their own."""
        if not self._leaf_arguments:
            return True
        nodes = {arguments[position]._node for position in self._leaf_arguments}
        return len(nodes - self._captured_leaves) == len(self._leaf_arguments)

    def suits_views(self, arguments: Sequence[Tensor]) -> bool:
        """Whether the inputs that are views, or have some, act as the recording's inputs did."""
        if self._followed and any(x._views is not base._views for x, base in self._followed):
            return False
        if not self._updated and not self._row_major:
            return True
        tensors = [*arguments, *self.captured]
        if not all(map(aliasing.is_row_major, map(tensors.__getitem__, self._row_major))):
            return False
        updated = list(map(tensors.__getitem__, self._updated))
        if not any(map(aliasing.views_of, updated)):
            return True
        if any(tensors[i]._views and tensors[i]._steps for i, *_ in self._retyped):
            return False
        return aliasing.are_separate(updated, tensors)

    def _replay_for(self, values: Values) -> Replay:
        """This waits for the first replay, since a recording may turn out to suit no call."""
        if not values.input_shapes and not values.sizes:
            self._replay = fixed_replay(self._device._backend, self._graph.graph, self._updated)
            del self._graph
            return self._replay
        self._resizing = self._resizing or ResizingReplays(self._device, self._graph, self._updated)
        return self._resizing.at(values.input_shapes, values.sizes)

    def replay(
        self, arguments: Sequence[Tensor], values: Values, check: Callable[[], None] | None
    ) -> Any:
        """`check` may refuse it, once the sources have been read."""
        replay = self._replay or self._replay_for(values)
        answers = []
        for source, stores in zip(self._sources, values.stores):  # noqa: B905  The last follow.
            for write, number in stores:
                write(number)
            answers.append(source())
        tensors = [*arguments, *self.captured]
        updated = list(map(tensors.__getitem__, self._updated))
        has_views = any(map(aliasing.views_of, updated))
        for each in filter(aliasing.views_of, updated) if has_views else ():
            if not each._steps:  # Its views would keep the update from being in place.
                views.expire(each._views, each)
        outputs = self._launch(replay, tensors, updated, values, answers, check)
        if has_views:
            with HeldSignals():
                any(map(set_handle, updated, outputs))
        else:  # In one pass of C, which Ctrl-C can't split.
            any(map(setattr, updated, itertools.repeat("_handle"), outputs))
        shapes = iter(values.result_shapes)
        for position, family, node in self._retyped:
            each = tensors[position]
            each._type, each._node, each._recipe = family.of(next(shapes)), node, None
        for (family, node), handle in zip(self._made, outputs[len(updated) :], strict=True):
            tensors.append(make(family.of(next(shapes)), handle, node))
        if values.links:
            aliasing.restore(values.links, tensors)
        if updated:
            self._device._backend.finish_step(self._undo)
        elif outputs:
            self._device._backend.flush()
        for write, number in values.stores[-1]:
            write(number)
        for correct in self._afterwards:
            correct()
        leaves = [tensors[x.position] if type(x) is _Tensor else x for x in values.leaves]
        return leaves[0] if self._structure is LEAF else self._structure.build(leaves)

    def _launch(
        self,
        replay: Replay,
        tensors: Sequence[Tensor],
        updated: Sequence[Tensor],
        values: Values,
        answers: Sequence[Any],
        check: Callable[[], None] | None,
    ) -> Sequence[Handle]:
        is_sole_holder = not other_holders_in_all(updated, _handle_of)
        run: Any = (is_sole_holder and replay.run_in_place) or replay.run
        try:
            if check:
                check()
            afresh = self._read_afresh(*answers)
            if afresh is None:
                raise UnsupportedError(f"jit: a replay can't use {answers} as its ops' operands")
            slices = [_sliced(tensors[position], *region) for position, *region in values.slices]
            outputs = run(*map(_handle_of, tensors), *slices, *values.scalars, *afresh)
        except BaseException:
            self._undo()
            raise
        return [outputs] if self._has_one_output else outputs

    def _undo(self) -> None:
        for undo in self._undos:
            undo()


def _sliced(x: Tensor, starts: Shape, sizes: Shape, steps: Shape) -> Handle:
    found = x._type.family.backend.slice_at_once(x._handle, as_slices(starts, sizes, steps))
    if found:
        return found[0]
    return apply(ops.slice_, x.inner(), starts=starts, sizes=sizes, steps=steps)._handle


def _cut_off_moving_slices(inputs: list[Symbol], outputs: list[Symbol]) -> dict[Symbol, Any]:
    """Make inputs of the slices of inputs whose place varies, so that the graph needn't.

    `data[i * 32 : (i + 1) * 32]` is then a view that each call makes, like any other batch.
    """
    positions = {symbol: position for position, symbol in enumerate(inputs)}
    found = {}
    for application in ancestry(outputs)[1]:
        for symbol in application.operands:
            if (source := symbol.source) and source.call.op is ops.slice_:
                moves = next(symbols_in(source.call.attrs["starts"]), None) is not None
                if moves and source.operands[0] in positions:
                    region = (source.call.attrs[name] for name in ("starts", "sizes", "steps"))
                    found[symbol] = positions[source.operands[0]], *region
                    symbol.source = None
    return found


def _one_device(types: Sequence[TensorType]) -> Any:
    devices = {type_.device for type_ in types}
    if len(devices) > 1:
        raise UnrepeatableError(f"uses several devices: {', '.join(sorted(map(str, devices)))}")
    return devices.pop()


def _has_new_history(each: Input) -> bool:
    """A leaf stays the leaf that it is."""
    now, before = each.stand_in, each.real
    is_retyped = now._type.family is not before._type.family
    return not before.is_leaf and (is_retyped or now.requires_grad)


def _history_of(x: Tensor, verb: str) -> TapeNode | None:
    """What a replay gives `x` for a history, which it can only do if there is none left to use."""
    if x._node is None:
        return None
    seen, pending = {x._node}, [x._node]
    while pending:
        node = pending.pop()
        if node.saved is None:
            return _SPENT
        pending += (parent for parent in node.parents if parent and parent not in seen)
        seen.update(filter(None, node.parents))
    raise UnrepeatableError(
        f"{verb} a tracked tensor that can still be differentiated; detach it if that isn't needed"
    )
