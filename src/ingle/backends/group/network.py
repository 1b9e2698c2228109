"""What the collectives between processes have in common."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

from ingle.backend.base import Handle
from ingle.backends.group import pieces
from ingle.backends.group.collectives import ByRank, Collectives, Local, column
from ingle.backends.group.team import Member
from ingle.backends.group.world import World
from ingle.core import dtypes
from ingle.core.dtypes import DType
from ingle.ir.op import Spec


class Network(Collectives):
    """Checks that the ranks agree, and sums in dtypes that every library has.

    A subclass moves the data, for this process's one member.
    """

    def __init__(self, world: World, member: Member) -> None:
        self.world, self.member = world, member

    @abstractmethod
    def sum(self, term: Handle, spec: Spec) -> Handle: ...

    @abstractmethod
    def sum_own(self, terms: ByRank[Handle], specs: ByRank[Spec]) -> Handle: ...

    @abstractmethod
    def gather(self, part: Handle, specs: ByRank[Spec]) -> ByRank[Handle]: ...

    @abstractmethod
    def exchange(
        self, parts: ByRank[Handle], sent: ByRank[Spec], received: ByRank[Spec]
    ) -> ByRank[Handle]: ...

    def all_reduce(self, terms: Local[Handle], spec: Spec) -> Local[Handle]:
        self._announce("all-reduce", [spec])
        wide = _summable(spec)
        total = self.sum(self._converted(terms[0], spec, wide.dtype), wide)
        return [self._converted(total, wide, spec.dtype)]

    def all_gather(self, parts: Local[Handle], specs: ByRank[Spec]) -> Local[ByRank[Handle]]:
        self._announce("all-gather", specs)
        return [self.gather(parts[0], specs)]

    def reduce_scatter(self, terms: Local[ByRank[Handle]], specs: ByRank[Spec]) -> Local[Handle]:
        self._announce("reduce-scatter", specs)
        wide = [_summable(spec) for spec in specs]
        widened = [self._converted(*p, wide[0].dtype) for p in zip(terms[0], specs, strict=True)]
        total = self.sum_own(widened, wide)
        return [self._converted(total, wide[self.member.rank], specs[0].dtype)]

    def all_to_all(
        self, parts: Local[ByRank[Handle]], specs: ByRank[ByRank[Spec]]
    ) -> Local[ByRank[Handle]]:
        self._announce("all-to-all", [spec for row in specs for spec in row])
        rank = self.member.rank
        return [self.exchange(parts[0], specs[rank], column(specs, rank))]

    def _announce(self, name: str, specs: Sequence[Spec]) -> None:
        shapes = ", ".join(str(spec.shape) for spec in specs)
        self.world.agree(f"{name} {specs[0].dtype} of shape {shapes}")

    def _converted(self, handle: Handle, spec: Spec, dtype: DType) -> Handle:
        if spec.dtype is dtype:
            return handle
        return self.member.run(pieces.convert, [handle], [spec], dtype=dtype)


def _summable(spec: Spec) -> Spec:
    if spec.dtype.itemsize >= 4:
        return spec
    return Spec(spec.shape, dtypes.float32 if spec.dtype.is_half else dtypes.int32)
