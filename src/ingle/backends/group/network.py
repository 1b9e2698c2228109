"""What the collectives between processes have in common."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

from ingle.backend.base import Handle
from ingle.backends.group.collectives import ByRank, Collectives, Local, column
from ingle.backends.group.team import Member
from ingle.backends.group.world import World
from ingle.core import dtypes
from ingle.core.dtypes import DType
from ingle.functions.complex_numbers import imag, real, to_complex
from ingle.functions.manipulation import stack
from ingle.ir.op import Spec
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor


class Network(Collectives):
    """Checks that the ranks agree, and sends only dtypes that every library has.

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
        (term,), (wire,) = self._packed(terms, [spec], _summable(spec.dtype))
        return self._unpacked([self.sum(term, wire)], [spec], wire.dtype)

    def all_gather(self, parts: Local[Handle], specs: ByRank[Spec]) -> Local[ByRank[Handle]]:
        self._announce("all-gather", specs)
        dtype = dtypes.real_part(specs[0].dtype)
        (part,), _ = self._packed(parts, [specs[self.member.rank]], dtype)
        return [self._unpacked(self.gather(part, _on_the_wire(specs, dtype)), specs, dtype)]

    def reduce_scatter(self, terms: Local[ByRank[Handle]], specs: ByRank[Spec]) -> Local[Handle]:
        self._announce("reduce-scatter", specs)
        dtype = _summable(specs[0].dtype)
        total = self.sum_own(*self._packed(terms[0], specs, dtype))
        return self._unpacked([total], [specs[self.member.rank]], dtype)

    def all_to_all(
        self, parts: Local[ByRank[Handle]], specs: ByRank[ByRank[Spec]]
    ) -> Local[ByRank[Handle]]:
        self._announce("all-to-all", [spec for row in specs for spec in row])
        sent, received = specs[self.member.rank], column(specs, self.member.rank)
        dtype = dtypes.real_part(sent[0].dtype)
        arrived = self.exchange(*self._packed(parts[0], sent, dtype), _on_the_wire(received, dtype))
        return [self._unpacked(arrived, received, dtype)]

    def _announce(self, name: str, specs: Sequence[Spec]) -> None:
        shapes = ", ".join(str(spec.shape) for spec in specs)
        self.world.agree(f"{name} {specs[0].dtype} of shape {shapes}")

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
