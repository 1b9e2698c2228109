"""Takes a value from any layout to any other, with one collective at most."""

from __future__ import annotations

from ingle.backends.group import pieces
from ingle.backends.group.collectives import Collectives, Local, column
from ingle.backends.group.failures import Failure
from ingle.backends.group.layouts import PARTIAL, REPLICATED, ZEROS, Layout, Split, overlap, part_of
from ingle.backends.group.stats import GroupStats
from ingle.backends.group.team import Team
from ingle.backends.group.values import Filled, Held, Sharded, copy_own, cut, cut_up, join
from ingle.device.backend import Handle
from ingle.ir.op import Spec


class Mover:
    def __init__(self, team: Team, collectives: Collectives, stats: GroupStats) -> None:
        self.team = team
        self.stats = stats
        self.collectives = collectives

    def parts(self, value: Sharded, spec: Spec, wanted: Layout) -> Local[Handle]:
        """The value's parts in a layout. Those cut from a whole value may be views of it."""
        state = value.state
        if type(state) is Held and state.layout == wanted:
            return state.parts
        if isinstance(wanted, Split):
            return self.split(value, spec, wanted, copy=False)
        whole = self._replicated(value, spec)
        if wanted is PARTIAL and state.layout is not ZEROS:
            return self.team.each(lambda m: m.fill(spec, 0) if m.rank else whole[m.slot])
        return whole

    def split(self, value: Sharded, spec: Spec, wanted: Split, copy: bool) -> Local[Handle]:
        """The parts of a value that is in another layout. With `copy`, none is a view."""
        state = value.state
        # Data that an op needs in passing is uploaded whole and once, as other ops may need it too.
        if not isinstance(state, Held) and (copy or isinstance(state, Filled)):
            return self.team.each(lambda member: state.part(member, spec, wanted))
        if isinstance(state, Held) and state.layout is PARTIAL:
            return self._reduce_scatter(state.parts, spec, wanted, value.digest)
        if isinstance(state, Held) and isinstance(state.layout, Split):
            held = state.layout
            if held.axis != wanted.axis or held.blocks == wanted.blocks:
                return self._all_to_all(state.parts, spec, held, wanted, value.digest)
        whole = self._replicated(value, spec)
        if copy:
            return self.team.each(lambda m: copy_own(m, whole[m.slot], spec, wanted))
        return self.team.each(lambda m: cut(m, whole[m.slot], spec, wanted, m.rank))

    def combined(
        self, terms: Local[Handle], spec: Spec, combine: str, digest: int
    ) -> Local[Handle]:
        """An all-reduce by "prod", "max" or "min". MPI and NCCL promise nothing about NaN."""
        self.stats.all_reduces += 1
        specs = [spec] * self.team.size
        received = self.collectives.all_gather(terms, specs, digest)
        return self.team.alike(
            lambda m: m.run(pieces.fold, received[m.slot], specs, combine=combine)
        )

    def _replicated(self, value: Sharded, spec: Spec) -> Local[Handle]:
        state = value.state
        if not isinstance(state, Held):
            parts = self.team.alike(lambda member: state.part(member, spec, None))
            # The value must outlive a failure of its parts, or of a kernel that a fill joins.
            is_fused = isinstance(state, Filled) and not self.team.is_eager
            if type(parts[0]) is not Failure and not is_fused:
                value.state = Held(state.layout, parts)
            return parts
        if state.layout is PARTIAL:
            self.stats.all_reduces += 1
            totals = self.collectives.all_reduce(state.parts, spec, value.digest)
            value.state = Held(REPLICATED, totals)
            return totals
        if isinstance(state.layout, Split):  # The whole isn't kept: it is n times as big.
            return self._all_gather(state.parts, spec, state.layout, value.digest)
        return state.parts

    def _all_gather(
        self, parts: Local[Handle], spec: Spec, held: Split, digest: int
    ) -> Local[Handle]:
        self.stats.all_gathers += 1
        specs = self._specs(spec, held)
        received = self.collectives.all_gather(parts, specs, digest)
        return self.team.alike(lambda member: join(member, received[member.slot], specs, held))

    def _reduce_scatter(
        self, terms: Local[Handle], spec: Spec, wanted: Split, digest: int
    ) -> Local[Handle]:
        self.stats.reduce_scatters += 1
        cuts = self.team.each(lambda member: cut_up(member, terms[member.slot], spec, wanted))
        return self.collectives.reduce_scatter(cuts, self._specs(spec, wanted), digest)

    def _all_to_all(
        self, parts: Local[Handle], spec: Spec, held: Split, wanted: Split, digest: int
    ) -> Local[Handle]:
        self.stats.all_to_alls += 1
        sources = self._specs(spec, held)
        plans = [_outgoing(held, wanted, rank) for rank in range(self.team.size)]
        specs = [self._specs(source, plan) for source, plan in zip(sources, plans, strict=True)]
        cuts = self.team.each(lambda m: cut_up(m, parts[m.slot], sources[m.rank], plans[m.rank]))
        received = self.collectives.all_to_all(cuts, specs, digest)
        return self.team.each(lambda m: join(m, received[m.slot], column(specs, m.rank), held))

    def _specs(self, spec: Spec, split: Split) -> list[Spec]:
        return [part_of(spec, split, rank) for rank in range(self.team.size)]


def _outgoing(held: Split, wanted: Split, rank: int) -> Split:
    """How one member's part divides among the members that need it."""
    if held.axis != wanted.axis:
        return wanted
    shared = (overlap(held.span(rank), wanted.span(to)) for to in range(len(held.sizes)))
    return wanted._replace(sizes=tuple(map(len, shared)))
