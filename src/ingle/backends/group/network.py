"""What the collectives between processes have in common."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from ingle.backends.group.collectives import ByRank, Collectives, Local, Rows, column
from ingle.backends.group.process_group import ProcessGroup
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
Transfer: TypeAlias = Callable[[], Sequence[Handle]]
"""A collective whose memory is allocated already, so that it can't fail on one rank alone."""


class Exchange(NamedTuple):
    """This rank's side of a collective. Each list has one item, or one for each rank."""

    parts: Sequence[Handle]
    sent: Sequence[Spec]
    """The specs of `parts`."""
    received: Sequence[Spec]


class Network(Collectives):
    """Checks that the ranks agree, and sends only dtypes that every library has.

    A subclass moves the data, for this process's one member.
    """

    def __init__(self, world: World, group: ProcessGroup) -> None:
        self.world, self._group = world, group
        (self.member,) = group.members

    @abstractmethod
    def prepare_all_reduce(self, exchange: Exchange) -> Transfer: ...

    @abstractmethod
    def prepare_reduce_scatter(self, exchange: Exchange) -> Transfer: ...

    @abstractmethod
    def prepare_all_gather(self, exchange: Exchange) -> Transfer: ...

    @abstractmethod
    def prepare_all_to_all(self, exchange: Exchange) -> Transfer: ...

    def agree(self, action: str, values: Sequence[Local[Handle]], fingerprint: int) -> None:
        self._together(action, fingerprint, values, lambda: None)

    def all_reduce(self, terms: Local[Handle], spec: Spec, fingerprint: int) -> Local[Handle]:
        action, exchange = _action("all-reduce", [spec]), Exchange(terms, [spec], [spec])
        return self._run(action, fingerprint, self.prepare_all_reduce, exchange, _summable)

    def all_gather(self, parts: Local[Handle], specs: ByRank[Spec], fingerprint: int) -> Rows:
        action = _action("all-gather", specs)
        exchange = Exchange(parts, [specs[self.member.rank]], specs)
        return [self._run(action, fingerprint, self.prepare_all_gather, exchange)]

    def reduce_scatter(self, terms: Rows, specs: ByRank[Spec], fingerprint: int) -> Local[Handle]:
        action = _action("reduce-scatter", specs)
        exchange = Exchange(terms[0], specs, [specs[self.member.rank]])
        return self._run(action, fingerprint, self.prepare_reduce_scatter, exchange, _summable)

    def all_to_all(self, parts: Rows, specs: ByRank[ByRank[Spec]], fingerprint: int) -> Rows:
        action = _action("all-to-all", [spec for row in specs for spec in row])
        exchange = Exchange(parts[0], specs[self.member.rank], column(specs, self.member.rank))
        return [self._run(action, fingerprint, self.prepare_all_to_all, exchange)]

    def _run(
        self,
        action: str,
        fingerprint: int,
        prepare: Callable[[Exchange], Transfer],
        exchange: Exchange,
        wire_dtype: Callable[[DType], DType] = dtypes.real_part,
    ) -> Sequence[Handle]:
        """Convert the parts to their dtype on the wire, transfer them, and convert back."""
        parts, sent, received = exchange
        dtype = wire_dtype(sent[0].dtype)
        parts = self._recoded(parts, sent, dtype)
        wire = Exchange(parts, _on_the_wire(sent, dtype), _on_the_wire(received, dtype))
        values = [[part] for part in parts]
        transfer = self._together(action, fingerprint, values, lambda: prepare(wire))
        return self._recoded(transfer(), wire.received, sent[0].dtype)

    def _together(
        self,
        action: str,
        fingerprint: int,
        values: Sequence[Local[Handle]],
        prepare: Callable[[], T],
    ) -> T:
        """What `prepare` gives, or an error on every rank if it or an earlier op failed on any."""
        self._group.has_diverged = False
        try:
            self._group.check(values)
            prepared = prepare()
        except Exception as error:
            reraise_if_signalled(error)
            self.world.agree(action, fingerprint, error)
            raise
        self.world.agree(action, fingerprint)
        return prepared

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
