"""A traced function with its arguments, and its node on the caller's tape.

A graph holds no history: what is detached, or has a custom gradient, shows on the trace's tape.
So a derivative is traced from that tape when it is first needed, and run by the same transform.
"""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ingle.autodiff.backward import CustomStep, saved_values, zeros_of
from ingle.autodiff.linear_maps import between, push_forward
from ingle.core.modes import ACTIVE, current_modes, is_tracking
from ingle.device.device import Checkpointing
from ingle.tensor import aliases
from ingle.tensor.placement import in_context
from ingle.tensor.recording import resolve
from ingle.tensor.routes import mismatch
from ingle.tensor.tape import TapeNode
from ingle.tensor.tensor import Tensor
from ingle.tensor.types import TensorType
from ingle.transforms.traced.batching import AS_RECORDED
from ingle.transforms.traced.trace import Binding, Role, Trace, pinned


class Result(NamedTuple):
    inner: Tensor
    role: Role


class TracedCall(ABC):
    """Its inputs and results that are carried pair up in order."""

    def __init__(self, trace: Trace, inputs: Sequence[Binding], results: Sequence[Result]) -> None:
        given = {each.inner._handle for each in inputs}
        captures = [x for x in trace.captures.values() if x.inner._handle not in given]
        self.trace, self.inputs, self.results = trace, [*inputs, *captures], results
        self.residuals: list[Binding] = []
        """Values from inside, which spare a first derivative from computing them again."""
        devices = {each.inner.device for each in results}
        if len(devices) > 1:
            listed = " and ".join(sorted(map(str, devices)))
            raise mismatch(f"{trace.name}: the function's results are on {listed}", devices)

    @abstractmethod
    def execute(self, tape: Sequence[TapeNode]) -> list[Tensor]:
        """The results, with no history. `tape` has the nodes whose values are worth keeping."""

    @abstractmethod
    def pulled_back(
        self, g: Mapping[int, Tensor], wanted: Sequence[bool], differentiable: bool
    ) -> dict[int, Tensor]:
        """The inputs' gradients by position, from the results'."""

    @abstractmethod
    def pushed_forward(
        self, given: Mapping[int, Tensor], differentiable: bool
    ) -> dict[int, Tensor]:
        """The results' tangents by position, from the inputs'."""

    def run(self, tracks: bool = True) -> list[Tensor]:
        if not self.results:
            return []
        tracks = tracks and is_tracking()
        parents = [resolve(each.outer)._node if tracks else None for each in self.inputs]
        tape = self.live_nodes([each is not None for each in parents])
        modes, tracked = current_modes(), self.live_results(set(tape))
        with AS_RECORDED if ACTIVE else contextlib.nullcontext():
            values = self.execute([] if modes.checkpoints else tape)
        if modes.debugger:
            modes.debugger.check_results(self.trace.name, values)
        # An enclosing sweep looks among a node's saved values for those that it should keep.
        values_read = [each.outer for each in (*self.inputs, *self.residuals)]
        node = TapeNode(None, parents, (self, values_read))
        outputs, given = [], {id(each.outer._handle) for each in self.inputs}
        for position, (x, is_tracked) in enumerate(zip(values, tracked, strict=True)):
            context = self.context_of(position) if tracks else None
            own = TapeNode(position, (node,)) if is_tracked else None
            outputs.append(in_context(x, context, own))
            if id(x._handle) in given:
                aliases.note(outputs[-1])
            given.add(id(x._handle))
        types = [x._type if x.requires_grad else None for x in outputs]
        node.step = _Step(self.trace.name, types)
        return outputs

    def context_of(self, position: int) -> Checkpointing | None:
        return self.results[position].inner.device._context

    def live_results(self, tape: set[TapeNode]) -> list[bool]:
        return [each.inner._node in tape for each in self.results]

    def carried(self) -> list[tuple[int, int]]:
        """The positions of each input that is carried, and of its result."""
        inputs = [i for i, each in enumerate(self.inputs) if each.role == "carry"]
        results = [i for i, each in enumerate(self.results) if each.role == "carry"]
        return list(zip(inputs, results, strict=True))

    def live_inputs(self, seeds: Sequence[bool]) -> list[int]:
        """The positions of the `seeds`, and of the carried inputs that come to depend on them."""
        live = {i for i, x in enumerate(self.inputs) if seeds[i] and x.inner._node}
        while carried := [(i, self.results[at]) for i, at in self.carried() if i not in live]:
            reached = set(between(self.nodes_of(live), [x.inner._node for _, x in carried]))
            if not (fed := {i for i, result in carried if result.inner._node in reached}):
                break
            live |= fed
        return sorted(live)

    def live_nodes(self, seeds: Sequence[bool]) -> list[TapeNode]:
        """The part of the trace's tape that depends on the `seeds`."""
        if not any(seeds):
            return []
        inputs = self.nodes_of(self.live_inputs(seeds))
        return between(inputs, [each.inner._node for each in self.results])

    def nodes_of(self, positions: Any) -> dict[Any, None]:
        return {self.inputs[i].inner._node: None for i in positions}

    def new_input(self, like: Tensor, outer: Tensor, role: Role, differentiable: bool) -> Binding:
        """An input for a gradient or a tangent. Make it while the trace is running."""
        is_tracked = differentiable and (role == "carry" or outer.requires_grad)
        device = like.device if is_tracked else like.device.inner()
        return Binding(self.trace.input(like._type.spec, device, is_tracked), outer, role)

    def traced_tangents(
        self, given: Mapping[int, Tensor], differentiable: bool
    ) -> tuple[list[Binding], dict[int, Result]]:
        """The inputs for some inputs' tangents, and by position, the results' tangents."""
        live = self.live_inputs([i in given for i in range(len(self.inputs))])
        inputs = [self.inputs[i] for i in live]
        outer = [or_zeros(given.get(i), self.inputs[i].outer) for i in live]
        carried = {at for i, at in self.carried() if i in live}
        results = {at: x for at, x in enumerate(self.results) if x.role != "carry" or at in carried}
        with self.trace.running():
            tangents = [
                self.new_input(each.inner, x, each.role, differentiable)
                for each, x in zip(inputs, outer, strict=True)
            ]
            seeds = dict(zip(self.nodes_of(live), (x.inner for x in tangents), strict=True))
            outputs = [each.inner._node for each in results.values()]
            return tangents, as_results(results, push_forward(seeds, outputs, differentiable))


def as_results(
    primals: Mapping[int, Binding | Result], derivatives: Sequence[Tensor | None]
) -> dict[int, Result]:
    """Derivatives, in their primals' roles. One that is zero is left out, unless it is carried."""
    return {
        position: Result(or_zeros(x, primal.inner), primal.role)
        for (position, primal), x in zip(primals.items(), derivatives, strict=True)
        if x is not None or primal.role == "carry"
    }


def or_zeros(x: Tensor | None, like: Tensor) -> Tensor:
    return pinned(zeros_of(like._type) if x is None else x)


class _Step(CustomStep):
    def __init__(self, name: str, types: Sequence[TensorType | None]) -> None:
        self._name, self._types = name, types

    def result_types(self) -> Sequence[TensorType | None]:
        return self._types

    def parent_grads(self, node: TapeNode, g: dict[int, Tensor], differentiable: bool) -> list[Any]:
        return self.wanted_grads(node, g, differentiable, [x is not None for x in node.parents])

    def wanted_grads(
        self, node: TapeNode, g: dict[int, Tensor], differentiable: bool, wanted: Sequence[bool]
    ) -> list[Any]:
        call: TracedCall = saved_values(node, self._name)[0]
        found = call.pulled_back({i: pinned(x) for i, x in g.items()}, wanted, differentiable)
        return [found.get(position) for position in range(len(wanted))]

    def tangents(
        self, node: TapeNode, given: Sequence[Tensor | None], differentiable: bool
    ) -> dict[int, Tensor]:
        call: TracedCall = saved_values(node, self._name)[0]
        present = {i: pinned(x) for i, x in enumerate(given) if x is not None}
        return call.pushed_forward(present, differentiable)
