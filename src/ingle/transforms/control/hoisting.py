"""Runs a traced scan, with the work that needn't wait for the carry moved out of the loop.

What is the same at every step is computed once. A product that only reads rows is computed for all
steps before the loop, and one that nothing in the loop reads is computed after it. So a recurrent
layer's input weights, and all its weights' gradients, each take one big product.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from ingle.device.device import Device
from ingle.functions.linalg import products
from ingle.functions.shape.manipulation import concat
from ingle.ir import ops
from ingle.ir.control import scan_loop
from ingle.ir.graph import Symbol, ancestry, apply_symbolically, only_views
from ingle.ir.op import Call
from ingle.tensor.batching import SUMMING
from ingle.tensor.dispatch import apply_many, filled
from ingle.tensor.tensor import Tensor
from ingle.transforms.control.regions import closed
from ingle.transforms.traced.batching import Value, computed, passes_sums
from ingle.transforms.traced.calls import Result
from ingle.transforms.traced.sweeps import Sweep

_FREE_BYTES = 64 << 20
"""Moved products may store this much, or twice what the loop reads and writes anyway."""

_SAME, _ROWS, _CARRIED = range(3)
"""What a value depends on."""


class Sequential(Sweep):
    """One row after another."""

    def values(
        self, known: Mapping[Symbol, Value], results: Sequence[Result], device: Device
    ) -> list[Tensor]:
        initial = {x.inner._handle: x.outer.inner() for x in self.inputs if x.role == "carry"}
        if self.length == 0:
            return _without_steps(iter(initial.values()), results, device)
        loop = _Loop(dict(known), initial, results, self.length, device)
        return loop.run(self.reverse)


def _without_steps(
    initial: Iterator[Tensor], results: Sequence[Result], device: Device
) -> list[Tensor]:
    return [
        next(initial)
        if role == "carry"
        else filled((0,) * (role == "rows") + x.shape, 0, x.dtype, device)
        for x, role in results
    ]


def _is_product(call: Call) -> bool:
    layers = products._linear, products._linear_input_gradient, products.reshaping_matmul
    return call.op in layers or (call.op in SUMMING and call.op is not ops.scatter)


def _is_cheap(call: Call) -> bool:
    return only_views(call) or call.op in (ops.full, ops.iota)


class _Loop:
    def __init__(
        self,
        known: dict[Symbol, Value],
        initial: Mapping[Symbol, Tensor],
        results: Sequence[Result],
        length: int,
        device: Device,
    ) -> None:
        self._known, self._initial, self._length, self._device = known, initial, length, device
        self._results = [(each.inner._handle, each.role) for each in results]
        self._levels: dict[int, int] = {}
        """By the serial of a call."""
        leaves, applications = ancestry([x for x, _ in self._results], known)
        for each in applications:
            self._levels[each.serial] = max(map(self._level, each.operands), default=_SAME)
        rows = [x for x in leaves if self._level(x) == _ROWS]
        rows += [x for x, role in self._results if role == "rows"]
        self._room = max(_FREE_BYTES // length, 2 * _bytes(rows))
        """In bytes for each step."""

    def _level(self, symbol: Symbol) -> int:
        if symbol in self._known:
            return _ROWS if self._known[symbol].is_mapped else _SAME
        if symbol.source is None:
            return _CARRIED if symbol in self._initial else _SAME
        return self._levels.get(symbol.source.serial, _CARRIED)

    def _has_room_for(self, symbols: Iterable[Symbol]) -> bool:
        nbytes = _bytes(symbols)
        fits = nbytes <= self._room
        self._room -= nbytes * fits
        return fits

    def run(self, reverse: bool) -> list[Tensor]:
        stacked, accumulated = self._outputs()
        carried = [x for x, role in self._results if role == "carry"]
        successors = dict(zip(self._initial, carried, strict=True))
        # What a step is given is what the one before gave, so the loop needn't stack both.
        lagging = [x for x in stacked if successors.get(x) in set(stacked) - successors.keys()]
        stacked = [x for x in stacked if x not in lagging]
        sums = {Symbol(x.spec): x for x in accumulated}
        totals = [_added(total, x) for total, x in sums.items()]
        zeros = [filled(x.spec.shape, 0, x.spec.dtype, self._device) for x in sums]
        found = self._looped(
            {**self._initial, **dict(zip(sums, zeros, strict=True))},
            [*carried, *totals, *stacked],
            reverse,
        )
        finals = iter(found[: len(carried)])
        done = dict(zip(accumulated, found[len(carried) :], strict=False))
        rows = zip(stacked, found[len(carried) + len(sums) :], strict=True)
        self._known |= {symbol: Value(x, True) for symbol, x in rows}
        for symbol in lagging:
            first, later = self._initial[symbol][None], self._known[successors[symbol]].tensor
            parts = [later[1:], first] if reverse else [first, later[:-1]]
            self._known[symbol] = Value(concat(parts), True)

        rest = [
            (x, r) for x, r in self._results if r == "rows" or (r == "shared" and x not in done)
        ]
        summed = {i for i, (_, role) in enumerate(rest) if role == "shared"}
        after = computed(self._known, [x for x, _ in rest], self._device, self._length, summed)
        values: dict[tuple[Symbol, str], Tensor] = {
            key: x.tensor if i in summed else x.whole(self._length)
            for i, (key, x) in enumerate(zip(rest, after, strict=True))
        }
        values |= {(symbol, "shared"): x for symbol, x in done.items()}
        return [next(finals) if key[1] == "carry" else values[key] for key in self._results]

    def _outputs(self) -> tuple[list[Symbol], list[Symbol]]:
        """The values that the loop must stack, and those that it must add up."""
        stacked: dict[Symbol, None] = {}
        accumulated: dict[Symbol, None] = {}
        inside = ancestry([x for x, role in self._results if role == "carry"], self._known)[1]
        needed = {each.serial for each in inside}
        others = [(x, role == "shared") for x, role in self._results if role != "carry"]
        for symbol, is_sum in sorted(others, key=lambda each: (each[1], -each[0].spec.size)):
            operands, has_product = self._operands_after_the_loop(symbol, is_sum, needed)
            new = [x for x in operands if x not in stacked]
            if not new or (has_product and self._has_room_for(new)):
                stacked |= dict.fromkeys(new)
            elif is_sum:
                accumulated[symbol] = None
            else:
                stacked[symbol] = None
        return list(stacked), list(accumulated)

    def _operands_after_the_loop(
        self, result: Symbol, is_sum: bool, needed: set[int]
    ) -> tuple[dict[Symbol, None], bool]:
        """What a result would need from the loop, if its last product were moved out."""
        found: dict[Symbol, None] = {}
        pending, seen, has_product = [(result, True)], set(), False
        while pending:
            symbol, is_before_product = item = pending.pop()
            if item in seen or symbol in self._known or self._level(symbol) == _SAME:
                continue
            seen.add(item)
            if (source := symbol.source) is None:
                found[symbol] = None
                continue
            varying = [self._level(x) != _SAME for x in source.operands]
            is_free = is_before_product and source.serial not in needed
            is_view = only_views(source.call) and source.operands[0].spec.size <= symbol.spec.size
            if is_free and (_is_product(source.call) or (is_sum and source.call.op in SUMMING)):
                has_product = True
                pending += [(x, False) for x in source.operands]
            elif is_view or (is_free and is_sum and passes_sums(source.call, varying)):
                pending += [(x, is_before_product) for x in source.operands]
            else:
                found[symbol] = None
        return found, has_product

    def _looped(
        self, initial: Mapping[Symbol, Tensor], outputs: Sequence[Symbol], reverse: bool
    ) -> list[Tensor]:
        if not outputs:
            return []
        self._hoist(outputs)
        rows = [x for x in ancestry(outputs, self._known)[0] if self._level(x) == _ROWS]
        (body,), shared = closed([*initial, *rows], [outputs], self._known, self._device)
        operands = [*initial.values(), *(self._known[x].tensor.inner() for x in rows), *shared]
        attrs = {"carried": len(initial), "sliced": len(rows), "length": self._length}
        return list(apply_many(scan_loop, *operands, body=body, reverse=reverse, **attrs))

    def _hoist(self, outputs: Sequence[Symbol]) -> None:
        """Compute the values that the loop will be given, and add them to those that are known."""
        hoisted: dict[Symbol, None] = {}
        pending, seen = list(outputs), set(self._known)
        while pending:
            symbol = pending.pop()
            if symbol in seen or (source := symbol.source) is None:
                continue
            seen.add(symbol)
            if (self._level(symbol) == _SAME and not _is_cheap(source.call)) or (
                self._is_product_of_rows(symbol) and self._has_room_for([symbol])
            ):
                hoisted[symbol] = None
            else:
                pending += source.operands
        found = computed(self._known, list(hoisted), self._device, self._length)
        self._known |= zip(hoisted, found, strict=True)

    def _is_product_of_rows(self, symbol: Symbol) -> bool:
        source = symbol.source
        if source is None or self._level(symbol) != _ROWS or not _is_product(source.call):
            return False
        return all(map(self._is_at_hand, source.operands))

    def _is_at_hand(self, symbol: Symbol) -> bool:
        """Whether its value for all steps takes no more memory than the inputs have."""
        while symbol not in self._known and symbol.source and only_views(symbol.source.call):
            symbol = symbol.source.operands[0]
        return symbol in self._known or self._level(symbol) == _SAME


def _bytes(symbols: Iterable[Symbol]) -> int:
    return sum(each.spec.nbytes for each in symbols)


def _added(total: Symbol, x: Symbol) -> Symbol:
    return apply_symbolically(ops.add.call(total.spec, x.spec), [total, x])[0]
