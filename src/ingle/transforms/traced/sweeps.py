"""A function that runs once for each row of some tensors, as in `vmap` and `scan`.

Its derivatives are sweeps too. A gradient goes the other way, and each role keeps its meaning: rows
get rows, a shared input gets a sum, and a carry gets a carry.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Self

from ingle.autodiff.linear_maps import between, pull_back
from ingle.core import dtypes
from ingle.core.trees import flatten
from ingle.device.device import Device
from ingle.ir import ops
from ingle.ir.graph import Symbol, ancestry, only_views
from ingle.tensor.dispatch import create
from ingle.tensor.tape import Deferred, TapeNode
from ingle.tensor.tensor import Tensor, make
from ingle.tensor.types import tensor_type
from ingle.transforms.traced.batching import Value, computed
from ingle.transforms.traced.calls import Result, TracedCall, as_results, or_zeros
from ingle.transforms.traced.trace import Binding, Trace


class Sweep(TracedCall):
    def __init__(
        self,
        trace: Trace,
        inputs: Sequence[Binding],
        results: Sequence[Result],
        length: int,
        reverse: bool = False,
    ) -> None:
        super().__init__(trace, inputs, results)
        self.length, self.reverse = length, reverse

    @abstractmethod
    def values(
        self, known: Mapping[Symbol, Value], results: Sequence[Result], device: Device
    ) -> list[Tensor]:
        """`known` has the inputs that aren't carried. Those with rows are mapped."""

    def execute(self, tape: Sequence[TapeNode]) -> list[Tensor]:
        device = self.results[0].inner.device.inner()
        known = {
            each.inner._handle: Value(each.outer, each.role == "rows")
            for each in self.inputs
            if each.role != "carry"
        }
        if self.trace.position is not None:
            positions = create(ops.iota, device, size=self.length, dtype=dtypes.uint32)
            known[self.trace.position._handle] = Value(positions, True)
        saved = [make(tensor_type(x.spec, device), x) for x in self._saved(tape, known)]
        found = self.values(known, [*self.results, *(Result(x, "rows") for x in saved)], device)
        count = len(self.results)
        self.residuals = [Binding(*pair, "rows") for pair in zip(saved, found[count:], strict=True)]
        return found[:count]

    def _saved(self, tape: Sequence[TapeNode], known: Mapping[Symbol, Value]) -> list[Symbol]:
        """The values on the tape that differ from row to row, and that no input has."""
        leaves, _ = flatten([node.saved for node in tape])
        handles = [each._handle if type(each) is Tensor else each for each in leaves]
        symbols = [_base(each, known) for each in handles if type(each) is Symbol]
        carries = [each.inner._handle for each in self.inputs if each.role == "carry"]
        if any(isinstance(each, Deferred) for each in handles):  # A checkpoint starts from them.
            symbols += carries
        varying = {*carries} | {symbol for symbol, value in known.items() if value.is_mapped}
        sources: set[int] = set()

        def varies(symbol: Symbol) -> bool:
            if symbol.source is None or symbol in known:
                return symbol in varying
            return symbol.source.serial in sources

        for application in ancestry(symbols, known)[1]:
            if any(map(varies, application.operands)):
                sources.add(application.serial)
        return [each for each in dict.fromkeys(symbols) if each not in known and varies(each)]

    def pulled_back(
        self, g: Mapping[int, Tensor], wanted: Sequence[bool], differentiable: bool
    ) -> dict[int, Tensor]:
        live = self.live_inputs(wanted)
        carried = {at: i for i, at in self.carried() if i in live}
        outer = {at: or_zeros(g.get(at), self.inputs[i].outer) for at, i in carried.items()}
        outer |= {at: x for at, x in g.items() if self.results[at].role != "carry"}
        with self.trace.running():
            given = [
                self.new_input(self.results[at].inner, x, self.results[at].role, differentiable)
                for at, x in outer.items()
            ]
            outputs = [self.results[at].inner._node for at in outer]
            cotangents = [each.inner for each in given]
            grads = pull_back([*self.nodes_of(live)], outputs, cotangents, differentiable)
            results = as_results({i: self.inputs[i] for i in live}, grads)
        found = self._derived(given, [*results.values()], differentiable, not self.reverse)
        return {i: x for i, x in zip(results, found, strict=True) if wanted[i]}

    def pushed_forward(
        self, given: Mapping[int, Tensor], differentiable: bool
    ) -> dict[int, Tensor]:
        tangents, results = self.traced_tangents(given, differentiable)
        found = self._derived(tangents, [*results.values()], differentiable, self.reverse)
        return dict(zip(results, found, strict=True))

    def _derived(
        self,
        given: Sequence[Binding],
        results: Sequence[Result],
        differentiable: bool,
        reverse: bool,
    ) -> list[Tensor]:
        """Run a sweep that also reads this one's values."""
        inputs = [each for each in self.inputs if each.role != "carry"]
        inputs += [] if differentiable else self.residuals
        known = {each.inner._handle for each in inputs}
        read = set(ancestry([each.inner._handle for each in results], known)[0])
        carries = [each.inner for each in self.inputs if each.role == "carry"]
        outputs = [each.inner._node for each in results]
        reached = between({x._node for x in carries if x._node}, outputs)
        needed = [x for x in carries if x._handle in read or x._node in reached]
        if missing := [x for x in needed if x._handle not in known]:
            inputs += self._stacked(missing, differentiable)
        return self._like([*given, *inputs], results, reverse).run(differentiable)

    def _stacked(self, carries: Sequence[Tensor], differentiable: bool) -> list[Binding]:
        """What some carried inputs were at each step, from running the sweep again."""
        results = [each for each in self.results if each.role == "carry"]
        rows = [Result(x, "rows") for x in carries]
        found = self._like(self.inputs, [*results, *rows], self.reverse).run(differentiable)
        return [Binding(*pair, "rows") for pair in zip(carries, found[len(results) :], strict=True)]

    def _like(self, inputs: Sequence[Binding], results: Sequence[Result], reverse: bool) -> Self:
        return type(self)(self.trace, inputs, results, self.length, reverse)


class Parallel(Sweep):
    """All rows at once."""

    def values(
        self, known: Mapping[Symbol, Value], results: Sequence[Result], device: Device
    ) -> list[Tensor]:
        summed = {i for i, each in enumerate(results) if each.role == "shared"}
        found = computed(known, [x.inner._handle for x in results], device, self.length, summed)
        return [x.tensor if i in summed else x.whole(self.length) for i, x in enumerate(found)]


def _base(symbol: Symbol, known: Mapping[Symbol, Value]) -> Symbol:
    """What it is a view of, unless that is larger."""
    while symbol not in known and (source := symbol.source) and len(source.operands) == 1:
        if not only_views(source.call) or source.operands[0].spec.size > symbol.spec.size:
            break
        symbol = source.operands[0]
    return symbol
