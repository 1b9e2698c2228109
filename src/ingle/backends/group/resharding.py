"""Resharding: takes a value from any layout to any other, with one collective at most."""

from __future__ import annotations

from ingle.backends.group import shards
from ingle.backends.group.collectives import Collectives, Local, column
from ingle.backends.group.failures import Failure
from ingle.backends.group.generated import Generated
from ingle.backends.group.layouts import (
    PARTIAL,
    REPLICATED,
    ZEROS,
    Layout,
    Split,
    overlap,
    parts_of,
)
from ingle.backends.group.process_group import ProcessGroup
from ingle.backends.group.stats import GroupStats
from ingle.backends.group.values import Filled, InFlight, OnMembers, Sharded, State
from ingle.device.backend import Handle
from ingle.ir.op import Spec


class Resharder:
    def __init__(self, group: ProcessGroup, collectives: Collectives, stats: GroupStats) -> None:
        self.group = group
        self.stats = stats
        self.collectives = collectives

    def parts(self, value: Sharded, spec: Spec, wanted: Layout) -> Local[Handle]:
        """The value's parts in a layout. Those cut from a whole value may be views of it."""
        state = value.state
        if type(state) is InFlight:
            state = value.settled()
        if type(state) is OnMembers and state.layout == wanted:
            return state.parts
        if isinstance(wanted, Split):
            return self.split(value, spec, wanted, copy=False)
        whole = self._replicated(value, spec)
        if wanted is PARTIAL and state.layout is not ZEROS:
            return self.group.each(lambda m: m.fill(spec, 0) if m.rank else whole[m.slot])
        return whole

    def split(self, value: Sharded, spec: Spec, wanted: Split, copy: bool) -> Local[Handle]:
        """The parts of a value that is in another layout. With `copy`, none is a view."""
        state = value.settled()
        if isinstance(state, Generated) and not copy and (found := self._kept(state, spec, wanted)):
            return found
        if isinstance(state, Generated) and copy and self.group.is_eager:
            return self.group.each(lambda member: state.lasting_part(member, spec, wanted))
        # A new value is sent as shards only if the user asked (`copy`) or that costs nothing.
        # Otherwise it is uploaded whole, once, as later ops may need other layouts.
        if not isinstance(state, OnMembers) and (copy or isinstance(state, Filled)):
            return self.group.each(lambda member: state.part(member, spec, wanted))
        if isinstance(state, OnMembers) and state.layout is PARTIAL:
            self.stats.reduce_scatters += 1
            cuts = self.group.each(lambda m: m.all_shards(state.parts[m.slot], spec, wanted))
            return self.collectives.reduce_scatter(cuts, parts_of(spec, wanted), value.fingerprint)
        if isinstance(state, OnMembers) and isinstance(state.layout, Split):
            held = state.layout
            if held.axis != wanted.axis or held.blocks == wanted.blocks:
                return self._all_to_all(state.parts, spec, held, wanted, value.fingerprint)
        whole = self._replicated(value, spec)
        if copy:
            return self.group.each(lambda m: m.copy_own_shard(whole[m.slot], spec, wanted))
        return self.group.each(lambda m: m.shard(whole[m.slot], spec, wanted, m.rank))

    def _kept(self, state: Generated, spec: Spec, wanted: Split) -> Local[Handle] | None:
        """A formula's shards in the first layout that an op asks for. Others cut up the whole."""
        if state.shards is not None:
            self.group.has_diverged = True
            return state.shards[1] if state.shards[0] == (spec, wanted) else None
        parts = self.group.each(lambda member: state.part(member, spec, wanted))
        if type(parts[0]) is not Failure:
            state.shards = (spec, wanted), parts
        return parts

    def start_sum(self, value: Sharded, spec: Spec, wanted: Split | None) -> State:
        """Begin to add up a partial sum, into shards or on every member, and don't wait."""
        terms = self.parts(value, spec, PARTIAL)
        self.stats.overlapped += 1
        if wanted is None:
            self.stats.all_reduces += 1
            wait = self.collectives.start_all_reduce(terms, spec, value.fingerprint)
            value.state = InFlight(REPLICATED, wait)
            return value.state
        self.stats.reduce_scatters += 1
        cuts = self.group.each(lambda m: m.all_shards(terms[m.slot], spec, wanted))
        specs = parts_of(spec, wanted)
        return InFlight(
            wanted, self.collectives.start_reduce_scatter(cuts, specs, value.fingerprint)
        )

    def combined(
        self, terms: Local[Handle], spec: Spec, combine: str, fingerprint: int
    ) -> Local[Handle]:
        """An all-reduce by "prod", "max" or "min".

        It gathers and then reduces locally, because MPI and NCCL promise nothing about NaN.
        """
        self.stats.all_reduces += 1
        specs = [spec] * self.group.size
        received = self.collectives.all_gather(terms, specs, fingerprint)
        return self.group.each_device(
            lambda m: m.run(shards.fold, received[m.slot], specs, combine=combine)
        )

    def _replicated(self, value: Sharded, spec: Spec) -> Local[Handle]:
        state = value.settled()
        if not isinstance(state, OnMembers):
            parts = self.group.each_device(lambda member: state.part(member, spec, None))
            # Don't keep parts that have failed or still may, or the value would fail with them.
            # A lazy device fuses a fill into the kernel that uses it, and that kernel can fail.
            is_fused = isinstance(state, Filled) and not self.group.is_eager
            if type(parts[0]) is not Failure and not is_fused:
                value.state = OnMembers(state.layout, parts)
            return parts
        if state.layout is PARTIAL:
            self.stats.all_reduces += 1
            totals = self.collectives.all_reduce(state.parts, spec, value.fingerprint)
            value.state = OnMembers(REPLICATED, totals)
            return totals
        if isinstance(held := state.layout, Split):  # The result isn't kept: it is n times as big.
            self.stats.all_gathers += 1
            specs = parts_of(spec, held)
            received = self.collectives.all_gather(state.parts, specs, value.fingerprint)
            return self.group.each_device(lambda m: m.join(received[m.slot], specs, held))
        return state.parts

    def _all_to_all(
        self, parts: Local[Handle], spec: Spec, held: Split, wanted: Split, fingerprint: int
    ) -> Local[Handle]:
        self.stats.all_to_alls += 1
        sources = parts_of(spec, held)
        sent = [_outgoing(held, wanted, rank) for rank in range(self.group.size)]
        specs = list(map(parts_of, sources, sent))
        cuts = self.group.each(lambda m: m.all_shards(parts[m.slot], sources[m.rank], sent[m.rank]))
        received = self.collectives.all_to_all(cuts, specs, fingerprint)
        return self.group.each(lambda m: m.join(received[m.slot], column(specs, m.rank), held))


def _outgoing(held: Split, wanted: Split, rank: int) -> Split:
    """How one member's part divides among the members that need it."""
    if held.axis != wanted.axis:
        return wanted
    shared = (overlap(held.span(rank), wanted.span(to)) for to in range(len(held.sizes)))
    return wanted._replace(sizes=tuple(map(len, shared)))
