"""One recording of a function, and its replay."""

from __future__ import annotations

import contextlib
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from ingle.core.errors import AutodiffError, UnsupportedError
from ingle.core.ownership import other_holders_in_all
from ingle.core.trees import LEAF, Structure
from ingle.device.backend import Handle, Kernel
from ingle.ir.graph import Graph, build_graph
from ingle.tensor.tape import TapeNode
from ingle.tensor.tensor import Tensor, make
from ingle.tensor.types import TensorType
from ingle.transforms.jit.numbers import Varying
from ingle.transforms.jit.recorder import Input, Recorder
from ingle.transforms.jit.report import UnrepeatableError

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


class Recording:
    """The graph's inputs are the tensor arguments, the other tensors used, then the scalars.

    Its outputs are the new values of the inputs that were updated, then the new tensors.
    """

    def __init__(
        self, recorder: Recorder, arity: int, leaves: Sequence[Any], structure: Structure
    ) -> None:
        inputs = list(recorder.inputs.values())
        self.pins = {i: each.real for i, each in enumerate(inputs[:arity]) if each.is_captured}
        """The arguments that the function also reached by another way."""
        self.captured = [each.real for each in inputs[arity:]]
        self.arithmetic = recorder.arithmetic
        self._leaf_arguments = [i for i, each in enumerate(inputs[:arity]) if each.real.is_leaf]
        self._captured_leaves = {x._node for x in self.captured if x.is_leaf}
        if not self.suits([each.real for each in inputs[:arity]]):
            raise UnrepeatableError("is given two tensors that are the same tracked leaf")
        self._updated = [position for position, each in enumerate(inputs) if each.is_updated]
        self._retyped = [
            (i, inputs[i].stand_in._type, _history_of(inputs[i].stand_in, "stores"))
            for i in self._updated
            if _has_new_history(inputs[i])
        ]
        positions = {id(each.stand_in): position for position, each in enumerate(inputs)}
        made = {id(x): x for x in leaves if type(x) is Tensor and id(x) not in positions}
        positions |= {key: position for position, key in enumerate(made, len(inputs))}
        self._made = [(x._type, _history_of(x, "returns")) for x in made.values()]
        self._leaves = [_Tensor(positions[id(x)]) if type(x) is Tensor else x for x in leaves]
        self._structure = structure
        self._undos, self._sources = recorder.undos, recorder.sources
        self._readers = [read for _, read in recorder.scalars]
        outputs = [*(inputs[i].stand_in for i in self._updated), *made.values()]
        symbols = [*(each.symbol for each in inputs), *(symbol for symbol, _ in recorder.scalars)]
        self._has_one_output = len(outputs) == 1
        self._run: Kernel | None = None
        self._run_in_place: Kernel | None = None
        if outputs:
            types = [x._type for x in (*outputs, *(each.real for each in inputs))]
            self._graph = build_graph(symbols, [*map(_handle_of, outputs)], recorder.kept)
            self._backend = _one_device(types)._backend
        else:
            self._run = lambda *operands: ()

    def _prepare(self, graph: Graph) -> None:
        """This waits for the first replay, since a recording may turn out to suit no call."""
        self._run = self._backend.prepare_replay(graph)
        with contextlib.suppress(UnsupportedError):
            self._run_in_place = self._backend.record_replay(self._run, self._updated)
        del self._graph

    def suits(self, arguments: Sequence[Tensor]) -> bool:
        """Whether the arguments that are tracked leaves each have a gradient of their own."""
        if not self._leaf_arguments:
            return True
        nodes = {arguments[position]._node for position in self._leaf_arguments}
        return len(nodes - self._captured_leaves) == len(self._leaf_arguments)

    def replay(
        self, arguments: Sequence[Tensor], values: list[Any], check: Callable[[], None] | None
    ) -> Any:
        """`check` may refuse it, once the sources have been read."""
        if self._run is None:
            self._prepare(self._graph)
        values.append([source() for source in self._sources])
        tensors = [*arguments, *self.captured]
        updated = list(map(tensors.__getitem__, self._updated))
        outputs = self._launch(tensors, updated, values, check)
        # In one pass of C, which Ctrl-C can't split.
        any(map(setattr, updated, itertools.repeat("_handle"), outputs))
        for position, type_, node in self._retyped:
            each = tensors[position]
            each._type, each._node, each._recipe = type_, node, None
        for (type_, node), handle in zip(self._made, outputs[len(updated) :], strict=True):
            tensors.append(make(type_, handle, node))
        if updated:
            self._backend.finish_step(self._undo)
        elif outputs:
            self._backend.flush()
        leaves = [
            tensors[leaf.position]
            if type(leaf) is _Tensor
            else leaf.read(values)
            if type(leaf) is Varying
            else leaf
            for leaf in self._leaves
        ]
        return leaves[0] if self._structure is LEAF else self._structure.build(leaves)

    def _launch(
        self,
        tensors: Sequence[Tensor],
        updated: Sequence[Tensor],
        values: list[Any],
        check: Callable[[], None] | None,
    ) -> Sequence[Handle]:
        is_sole_holder = not other_holders_in_all(updated, _handle_of)
        run: Any = (is_sole_holder and self._run_in_place) or self._run
        try:
            if check:
                check()
            outputs = run(*map(_handle_of, tensors), *[read(values) for read in self._readers])
        except BaseException:
            self._undo()
            raise
        return [outputs] if self._has_one_output else outputs

    def _undo(self) -> None:
        for undo in self._undos:
            undo()


def _one_device(types: Sequence[TensorType]) -> Any:
    devices = {type_.device for type_ in types}
    if len(devices) > 1:
        raise UnrepeatableError(f"uses several devices: {', '.join(sorted(map(str, devices)))}")
    return devices.pop()


def _has_new_history(each: Input) -> bool:
    """A leaf stays the leaf that it is."""
    now, before = each.stand_in, each.real
    return not before.is_leaf and (now._type is not before._type or now.requires_grad)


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
