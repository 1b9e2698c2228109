"""One recording of a function, and its replay."""

from __future__ import annotations

import contextlib
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ingle.backend.base import Handle, Kernel
from ingle.core.errors import UnsupportedError
from ingle.core.trees import flatten
from ingle.ir.graph import Graph, Symbol, ancestry, build_graph
from ingle.jit.escapes import Escapes
from ingle.jit.numbers import Varying
from ingle.jit.recorder import Recorder
from ingle.tensor import recording
from ingle.tensor.tensor import Tensor
from ingle.tensor.types import TensorType, tensor_type
from ingle.tensor.value import make

_handle_of, _type_of, _node_of = map(operator.attrgetter, ("_handle", "_type", "_node"))


class _Result(NamedTuple):
    """A tensor that the function returned."""

    output: int
    type: TensorType


def _untracked(type_: TensorType) -> TensorType:
    return tensor_type(type_.spec, type_.device)


class Recording:
    """The graph's inputs are the tensor arguments, the other tensors used, then the scalars.

    Its outputs are the new values of the inputs that were updated, then the results.
    """

    def __init__(
        self,
        call: Callable[[list[Tensor], list[Any]], Any],
        tensors: Sequence[Tensor],
        numbers: Sequence[int | float],
        escapes: Escapes,
    ) -> None:
        """`tensors` are distinct."""
        recorder = Recorder(numbers)
        with recording.recording(recorder):
            stand_ins = [recorder.argument(each) for each in tensors]
            leaves, self._structure = flatten(call(stand_ins, recorder.arithmetic.arguments))
            leaves = [recording.resolve(x) if isinstance(x, Tensor) else x for x in leaves]
        inputs = list(recorder.inputs.values())
        self._pinned = [(i, inputs[i].real) for i in range(len(tensors)) if inputs[i].is_captured]
        """The arguments that the function also reached by another way, and so must be the same."""
        updated = [position for position, each in enumerate(inputs) if each.is_updated]
        is_a_step = any(inputs[position].node for position in updated)
        self.is_tracked = not is_a_step and any(map(_has_live_history, leaves))
        """Whether a caller could go on to differentiate the results, so it must run unrecorded."""
        self._updated = [] if self.is_tracked else updated
        self._outputs: list[Symbol] = [inputs[i].stand_in._handle for i in self._updated]
        self._leaves = [self._note(leaf) for leaf in leaves]
        self._captured = [each.real for each in inputs[len(tensors) :]]
        self._captured_ids = set(map(id, self._captured))
        self._captured_types = [each.type for each in inputs[len(tensors) :]]
        self._tracked = [each for each in self._captured if each._node is not None]
        self._tracked_nodes = list(map(_node_of, self._tracked))
        self._undos = recorder.undos
        self._arithmetic, self._observations = recorder.arithmetic, recorder.observations
        self._sources, self._readers = recorder.sources, [read for _, read in recorder.scalars]
        symbols = [*(each.symbol for each in inputs), *(symbol for symbol, _ in recorder.scalars)]
        types = [each.type for each in inputs]
        recorder.inputs.clear()
        del leaves, stand_ins, inputs
        known = set(symbols)
        self._escaped = [each for each in escapes.find() if _grows_from(each._handle, known)]
        self.has_escapes = bool(self._escaped)
        """Whether the function keeps tensors in Python state, which a replay wouldn't."""
        self._outputs += [each._handle for each in self._escaped]
        types += [x.type for x in self._leaves if type(x) is _Result]
        self._prepare(
            build_graph(symbols, self._outputs), [*types, *(x._type for x in self._escaped)]
        )
        self._first_draws: list[Any] | None = recorder.drawn

    def _note(self, leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return leaf
        self._outputs.append(leaf._handle)
        return _Result(len(self._outputs) - 1, _untracked(leaf._type))

    def _prepare(self, graph: Graph, types: Sequence[TensorType]) -> None:
        devices = {type_.device for type_ in types}
        if len(devices) > 1:
            names = " and ".join(sorted(map(str, devices)))
            raise UnsupportedError(f"jit: a function stays on one device, but this uses {names}")
        self._run: Kernel | None = None
        self._run_in_place: Kernel | None = None
        if graph.outputs and (self.has_escapes or not self.is_tracked):
            self._backend = devices.pop()._backend
            self._run = self._backend.prepare_replay(graph)
            with contextlib.suppress(UnsupportedError):
                self._run_in_place = self._backend.record_replay(self._run, self._updated)

    def values_for(self, numbers: Sequence[int | float]) -> list[Any] | None:
        """The numbers for a replay, or `None` if the function would now do something else."""
        if list(map(_type_of, self._captured)) != self._captured_types or not self._same_leaves():
            return None
        for source, value in self._observations:
            if source() != value:
                return None
        return self._arithmetic.replay(numbers)

    def _same_leaves(self) -> bool:
        """A tensor's history may change between calls, but which leaf it is may not."""
        nodes = list(map(_node_of, self._tracked))
        return nodes == self._tracked_nodes or all(
            now is then or then.step is not None
            for now, then in zip(nodes, self._tracked_nodes, strict=True)
        )

    def is_aliased_otherwise(self, arguments: Sequence[Tensor]) -> bool:
        """Whether arguments and captured tensors coincide in another way than when recorded."""
        for position, real in self._pinned:
            if arguments[position] is not real:
                return True
        return bool(self._updated) and not self._captured_ids.isdisjoint(map(id, arguments))

    def first_values(self, numbers: Sequence[int | float]) -> list[Any]:
        values = self._arithmetic.replay(numbers)
        assert values is not None
        return values

    def replay(self, arguments: Sequence[Tensor], values: list[Any]) -> Any:
        values.append(self._first_draws or [source() for source in self._sources])
        self._first_draws = None
        tensors = [*arguments, *self._captured]
        outputs = self._launch(tensors, [read(values) for read in self._readers])
        for each, handle in zip(reversed(self._escaped), reversed(outputs), strict=False):
            each._handle, each._type, each._node = handle, _untracked(each._type), None
        self._escaped = []
        return self._structure.build(
            make(leaf.type, outputs[leaf.output])
            if type(leaf) is _Result
            else leaf.read(values)
            if type(leaf) is Varying
            else leaf
            for leaf in self._leaves
        )

    def _launch(self, tensors: Sequence[Tensor], scalars: Sequence[Any]) -> Sequence[Handle]:
        if self._run is None:
            return ()
        updated = list(map(tensors.__getitem__, self._updated))
        # One reference is the tensor's, and one is the argument's.
        is_sole_holder = set(map(sys.getrefcount, map(_handle_of, updated))) <= {2}
        run = (is_sole_holder and self._run_in_place) or self._run
        try:
            outputs = run(*map(_handle_of, tensors), *scalars)
        except BaseException:
            self._undo()
            raise
        outputs = [outputs] if len(self._outputs) == 1 else outputs
        for each, handle in zip(updated, outputs, strict=False):
            each._handle = handle
            if each._node is not None and each._node.step is not None:
                each._type, each._node = _untracked(each._type), None
        if updated:
            self._backend.finish_step(self._undo)
        else:
            self._backend.flush()
        return outputs

    def _undo(self) -> None:
        for undo in self._undos:
            undo()


def _has_live_history(leaf: Any) -> bool:
    """Whether it is tracked, and no backward pass has used its history up."""
    if not isinstance(leaf, Tensor) or leaf._node is None:
        return False
    seen, pending = {leaf._node}, [leaf._node]
    while pending:
        node = pending.pop()
        if node.saved is None:
            return False
        pending += (parent for parent in node.parents if parent and parent not in seen)
        seen.update(filter(None, node.parents))
    return True


def _grows_from(symbol: Symbol, inputs: set[Symbol]) -> bool:
    """Tells this recording's tensors from those that a failed one left behind."""
    return all(leaf in inputs or leaf.constant is not None for leaf in ancestry([symbol])[0])
