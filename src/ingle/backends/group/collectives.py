"""The four ways in which members exchange values, and how they do it within one process."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TypeAlias, TypeVar

from ingle.backends.group import pieces
from ingle.backends.group.layouts import Split, part_of
from ingle.backends.group.team import Member, Team
from ingle.backends.group.values import cut_up, join, send
from ingle.device.backend import Handle
from ingle.ir.op import Spec

T = TypeVar("T")
Local: TypeAlias = Sequence[T]
"""One for each of this process's members."""
ByRank: TypeAlias = Sequence[T]
"""One for each member of the whole group."""

_WORTH_TWO_ROUNDS = 1 << 20
"""In bytes. A smaller all-reduce is limited by the number of copies, and not by their size."""


class Collectives(ABC):
    """Pieces may differ in size, and may be empty. Half types are summed in float32.

    `digest` is that of the value whose parts are exchanged.
    """

    @abstractmethod
    def agree(self, action: str, values: Sequence[Local[Handle]], digest: int) -> None:
        """Raise on every member if one of these values, or any op so far, has failed on any."""

    @abstractmethod
    def all_reduce(self, terms: Local[Handle], spec: Spec, digest: int) -> Local[Handle]:
        """Every member gets the sum of all the terms."""

    @abstractmethod
    def all_gather(
        self, parts: Local[Handle], specs: ByRank[Spec], digest: int
    ) -> Local[ByRank[Handle]]:
        """Every member gets each member's part."""

    @abstractmethod
    def reduce_scatter(
        self, terms: Local[ByRank[Handle]], specs: ByRank[Spec], digest: int
    ) -> Local[Handle]:
        """Each member has a term for every member, and gets the sum of those meant for it."""

    @abstractmethod
    def all_to_all(
        self, parts: Local[ByRank[Handle]], specs: ByRank[ByRank[Spec]], digest: int
    ) -> Local[ByRank[Handle]]:
        """Each member sends a part to every member. `specs` is by sender, then by receiver."""


class DeviceCopies(Collectives):
    """Members of one process copy from each other's devices. A repeated device copies nothing."""

    def __init__(self, team: Team) -> None:
        self._team = team

    def agree(self, action: str, values: Sequence[Local[Handle]], digest: int) -> None:
        self._team.check(values)

    def all_reduce(self, terms: Local[Handle], spec: Spec, digest: int) -> Local[Handle]:
        team = self._team
        if len(team.backends) <= 2 or spec.nbytes < _WORTH_TWO_ROUNDS:
            return team.alike(lambda member: self._sum(member, terms, spec))
        # Each member sums one stretch, so it receives under two terms in a group of any size.
        axis = spec.shape.index(max(spec.shape))
        split = Split.even(axis, spec.shape[axis], team.size)
        specs = [part_of(spec, split, rank) for rank in range(team.size)]
        stretches = team.each(lambda member: cut_up(member, terms[member.slot], spec, split))
        totals = self.all_gather(self.reduce_scatter(stretches, specs, digest), specs, digest)
        return team.alike(lambda member: join(member, totals[member.slot], specs, split))

    def all_gather(
        self, parts: Local[Handle], specs: ByRank[Spec], digest: int
    ) -> Local[ByRank[Handle]]:
        return self._team.alike(lambda member: self._fetch(member, parts, specs))

    def reduce_scatter(
        self, terms: Local[ByRank[Handle]], specs: ByRank[Spec], digest: int
    ) -> Local[Handle]:
        return self._team.each(
            lambda member: self._sum(member, column(terms, member.rank), specs[member.rank])
        )

    def all_to_all(
        self, parts: Local[ByRank[Handle]], specs: ByRank[ByRank[Spec]], digest: int
    ) -> Local[ByRank[Handle]]:
        return self._team.each(
            lambda to: self._fetch(to, column(parts, to.rank), column(specs, to.rank))
        )

    def _fetch(self, member: Member, parts: ByRank[Handle], specs: ByRank[Spec]) -> list[Handle]:
        if len(self._team.backends) > 1 and self._team.defers_errors:
            self._team.launch()
        sources = zip(parts, specs, self._team.members, strict=True)
        return [send(part, spec, source.backend, member) for part, spec, source in sources]

    def _sum(self, member: Member, terms: ByRank[Handle], spec: Spec) -> Handle:
        specs = [spec] * len(terms)
        return member.run(pieces.fold, self._fetch(member, terms, specs), specs, combine="sum")


def column(table: Sequence[Sequence[T]], index: int) -> list[T]:
    return [row[index] for row in table]
