"""The four collectives, and their implementation within one process."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from ingle.backends.group import shards
from ingle.backends.group.layouts import Split, parts_of
from ingle.backends.group.member import Member
from ingle.backends.group.process_group import ProcessGroup
from ingle.device.backend import Handle
from ingle.ir.op import Spec

T = TypeVar("T")
Local: TypeAlias = Sequence[T]
"""One for each of this process's members."""
ByRank: TypeAlias = Sequence[T]
"""One for each member of the whole group."""
Rows: TypeAlias = Sequence[Sequence[Handle]]
"""`Local[ByRank[Handle]]`: each of this process's members has a handle for every rank."""
Wait: TypeAlias = Callable[[], Sequence[Handle]]
"""Gives a collective's results, once it has finished. It may be called again."""

_WORTH_TWO_ROUNDS = 1 << 20
"""In bytes. A smaller all-reduce is limited by the number of copies, and not by their size."""


class Collectives(ABC):
    """Parts may differ in size, and may be empty. Half types are summed in float32.

    `fingerprint` is that of the value whose parts are exchanged.
    """

    overlaps = False
    """Whether the methods that start a collective return before it has finished."""

    def start_all_reduce(self, terms: Local[Handle], spec: Spec, fingerprint: int) -> Wait:
        totals = self.all_reduce(terms, spec, fingerprint)
        return lambda: totals

    def start_reduce_scatter(self, terms: Rows, specs: ByRank[Spec], fingerprint: int) -> Wait:
        totals = self.reduce_scatter(terms, specs, fingerprint)
        return lambda: totals

    def finish(self) -> None:  # noqa: B027
        """Wait for the collectives that were started."""

    def gather_objects(self, action: str, task: Callable[[], T]) -> list[T]:
        """What `task` gives in each process. If it fails in any, all raise that error."""
        return [task()]

    @abstractmethod
    def agree(self, action: str, values: Sequence[Local[Handle]], fingerprint: int) -> None:
        """Raise on every member if one of these values, or any op so far, has failed on any."""

    @abstractmethod
    def all_reduce(self, terms: Local[Handle], spec: Spec, fingerprint: int) -> Local[Handle]:
        """Every member gets the sum of all the terms."""

    @abstractmethod
    def all_gather(self, parts: Local[Handle], specs: ByRank[Spec], fingerprint: int) -> Rows:
        """Every member gets each member's part."""

    @abstractmethod
    def reduce_scatter(self, terms: Rows, specs: ByRank[Spec], fingerprint: int) -> Local[Handle]:
        """Each member has a term for every member, and gets the sum of those meant for it."""

    @abstractmethod
    def all_to_all(self, parts: Rows, specs: ByRank[ByRank[Spec]], fingerprint: int) -> Rows:
        """Each member sends a part to every member. `specs` is by sender, then by receiver."""


class DeviceCopies(Collectives):
    """Members of one process copy from each other's devices. A repeated device copies nothing."""

    def __init__(self, group: ProcessGroup) -> None:
        self._group = group

    def agree(self, action: str, values: Sequence[Local[Handle]], fingerprint: int) -> None:
        self._group.check(values)

    def all_reduce(self, terms: Local[Handle], spec: Spec, fingerprint: int) -> Local[Handle]:
        group = self._group
        if len(group.backends) <= 2 or spec.nbytes < _WORTH_TWO_ROUNDS:
            return group.each_device(lambda member: self._sum(member, terms, spec))
        # Reduce-scatter, then all-gather: a member receives under twice the value, in any group.
        axis = spec.shape.index(max(spec.shape))
        split = Split.even(axis, spec.shape[axis], group.size)
        specs = parts_of(spec, split)
        cuts = group.each(lambda member: member.all_shards(terms[member.slot], spec, split))
        totals = self.all_gather(self.reduce_scatter(cuts, specs, fingerprint), specs, fingerprint)
        return group.each_device(lambda member: member.join(totals[member.slot], specs, split))

    def all_gather(self, parts: Local[Handle], specs: ByRank[Spec], fingerprint: int) -> Rows:
        return self._group.each_device(lambda member: self._fetch(member, parts, specs))

    def reduce_scatter(self, terms: Rows, specs: ByRank[Spec], fingerprint: int) -> Local[Handle]:
        return self._group.each(
            lambda member: self._sum(member, column(terms, member.rank), specs[member.rank])
        )

    def all_to_all(self, parts: Rows, specs: ByRank[ByRank[Spec]], fingerprint: int) -> Rows:
        return self._group.each(
            lambda to: self._fetch(to, column(parts, to.rank), column(specs, to.rank))
        )

    def _fetch(self, member: Member, parts: ByRank[Handle], specs: ByRank[Spec]) -> list[Handle]:
        if len(self._group.backends) > 1 and self._group.defers_errors:
            self._group.launch()
        sources = zip(parts, specs, self._group.members, strict=True)
        return [member.receive(source.backend, part, spec) for part, spec, source in sources]

    def _sum(self, member: Member, terms: ByRank[Handle], spec: Spec) -> Handle:
        specs = [spec] * len(terms)
        return member.run(shards.fold, self._fetch(member, terms, specs), specs, combine="sum")


def column(table: Sequence[Sequence[T]], index: int) -> list[T]:
    return [row[index] for row in table]
