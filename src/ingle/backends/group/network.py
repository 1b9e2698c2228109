"""What the collectives between processes have in common."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from ingle.backends.group.collectives import ByRank, Collectives, Local, column
from ingle.backends.group.team import Team
from ingle.backends.group.world import World
from ingle.core import dtypes
from ingle.core.dtypes import DType
from ingle.core.signals import reraise_if_signalled
from ingle.device.backend import Handle
from ingle.functions.elementwise.complex_numbers import imag, real, to_complex
from ingle.functions.shape.manipulation import stack
from ingle.ir.op import Spec
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor

T = TypeVar("T")
Transfer: TypeAlias = Callable[[], T]
"""A collective that has all its memory, so that starting it can't fail on one rank alone."""


class Network(Collectives):
    """Checks that the ranks agree, and sends only dtypes that every library has.

    A subclass moves the data, for this process's one member.
    """

    def __init__(self, world: World, team: Team) -> None:
        self.world, self._team = world, team
        (self.member,) = team.members

    @abstractmethod
    def sum(self, term: Handle, spec: Spec) -> Transfer[Handle]: ...

    @abstractmethod
    def sum_own(self, terms: ByRank[Handle], specs: ByRank[Spec]) -> Transfer[Handle]: ...

    @abstractmethod
    def gather(self, part: Handle, specs: ByRank[Spec]) -> Transfer[ByRank[Handle]]: ...

    @abstractmethod
    def exchange(
        self, parts: ByRank[Handle], sent: ByRank[Spec], received: ByRank[Spec]
    ) -> Transfer[ByRank[Handle]]: ...

    def agree(self, action: str, values: Sequence[Local[Handle]], digest: int) -> None:
        self._together(action, digest, [part for (part,) in values], lambda: lambda: None)

    def all_reduce(self, terms: Local[Handle], spec: Spec, digest: int) -> Local[Handle]:
        (term,), (wire,) = self._packed(terms, [spec], _summable(spec.dtype))
        action = _action("all-reduce", [spec])
        total = self._together(action, digest, [term], lambda: self.sum(term, wire))
        return self._unpacked([total], [spec], wire.dtype)

    def all_gather(
        self, parts: Local[Handle], specs: ByRank[Spec], digest: int
    ) -> Local[ByRank[Handle]]:
        dtype = dtypes.real_part(specs[0].dtype)
        (part,), _ = self._packed(parts, [specs[self.member.rank]], dtype)
        action, wire = _action("all-gather", specs), _on_the_wire(specs, dtype)
        arrived = self._together(action, digest, [part], lambda: self.gather(part, wire))
        return [self._unpacked(arrived, specs, dtype)]

    def reduce_scatter(
        self, terms: Local[ByRank[Handle]], specs: ByRank[Spec], digest: int
    ) -> Local[Handle]:
        dtype = _summable(specs[0].dtype)
        packed, wire = self._packed(terms[0], specs, dtype)
        action = _action("reduce-scatter", specs)
        total = self._together(action, digest, packed, lambda: self.sum_own(packed, wire))
        return self._unpacked([total], [specs[self.member.rank]], dtype)

    def all_to_all(
        self, parts: Local[ByRank[Handle]], specs: ByRank[ByRank[Spec]], digest: int
    ) -> Local[ByRank[Handle]]:
        sent, received = specs[self.member.rank], column(specs, self.member.rank)
        dtype = dtypes.real_part(sent[0].dtype)
        (packed, out), in_ = self._packed(parts[0], sent, dtype), _on_the_wire(received, dtype)
        action = _action("all-to-all", [spec for row in specs for spec in row])
        arrived = self._together(action, digest, packed, lambda: self.exchange(packed, out, in_))
        return [self._unpacked(arrived, received, dtype)]

    def _together(
        self, action: str, digest: int, parts: Sequence[Handle], prepare: Callable[[], Transfer[T]]
    ) -> T:
        """Every rank makes the transfer, or every rank raises."""
        self._team.has_own_work = False
        try:
            self._team.check([[part] for part in parts])
            transfer = prepare()
        except Exception as error:
            reraise_if_signalled(error)
            self.world.agree(action, digest, error)
            raise
        self.world.agree(action, digest)
        return transfer()

    def _packed(
        self, handles: Sequence[Handle], specs: Sequence[Spec], dtype: DType
    ) -> tuple[Sequence[Handle], list[Spec]]:
        return self._recoded(handles, specs, dtype), _on_the_wire(specs, dtype)

    def _unpacked(
        self, handles: Sequence[Handle], specs: Sequence[Spec], dtype: DType
    ) -> Sequence[Handle]:
        return self._recoded(handles, _on_the_wire(specs, dtype), specs[0].dtype)

    def _recoded(
        self, handles: Sequence[Handle], specs: Sequence[Spec], dtype: DType
    ) -> Sequence[Handle]:
        if specs[0].dtype is dtype:
            return handles
        pairs = zip(handles, specs, strict=True)
        return [self.member.run(_recode, [each], [spec], dtype=dtype) for each, spec in pairs]


def _action(name: str, specs: Sequence[Spec]) -> str:
    return f"{name} {specs[0].dtype} of shape {', '.join(str(spec.shape) for spec in specs)}"


def _summable(dtype: DType) -> DType:
    if dtype.itemsize >= 4:
        return dtypes.real_part(dtype)
    return dtypes.float32 if dtype.is_half else dtypes.int32


def _on_the_wire(specs: Sequence[Spec], dtype: DType) -> list[Spec]:
    pair = (2,) if specs[0].dtype.kind == "complex" else ()
    return [Spec(pair + spec.shape, dtype) for spec in specs]


def _recode(x: Tensor, *, dtype: DType) -> Tensor:
    """Complex values travel as their real parts, and then their imaginary ones."""
    if x.dtype.kind == "complex":
        return stack([real(x), imag(x)])
    return to_complex(x[0], x[1]) if dtype.kind == "complex" else converted(x, dtype)
