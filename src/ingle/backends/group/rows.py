"""Implements `device.rows.Rows`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from ingle.backends.group.failures import raise_failed
from ingle.backends.group.layouts import Split, part_of
from ingle.backends.group.member import Member
from ingle.backends.group.resharding import Resharder
from ingle.backends.group.values import OnMembers, Sharded
from ingle.core.dtypes import Array
from ingle.device.backend import Handle
from ingle.ir.op import Spec

T = TypeVar("T")


class GroupRows:
    def __init__(self, resharder: Resharder) -> None:
        self._resharder, self._group = resharder, resharder.group

    @property
    def leads(self) -> bool:
        return self._group.members[0].rank == 0

    def _split(self, spec: Spec) -> Split:
        return Split.even(0, spec.shape[0], self._group.size)

    def download(self, handle: Sharded, spec: Spec) -> list[tuple[int, Array]]:
        split, found = self._split(spec), []
        parts = self._resharder.parts(handle, spec, split)
        try:
            raise_failed(parts)
            for member, part in zip(self._group.members, parts, strict=True):
                array = member.backend.download(part, part_of(spec, split, member.rank))
                found.append((split.span(member.rank).start, array))
        except Exception as error:
            self._group.mark_reported(error)
            raise
        return found

    def upload(self, spec: Spec, read: Callable[[range], Array], fingerprint: int) -> Sharded:
        split = self._split(spec)

        def own(member: Member) -> Handle:
            return member.backend.upload(read(split.span(member.rank)))

        parts = self._group.each(lambda member: member.guarded(own)(member))
        return Sharded(OnMembers(split, parts), fingerprint)

    def together(self, action: str, task: Callable[[], T]) -> list[T]:
        return self._resharder.collectives.gather_objects(action, task)
