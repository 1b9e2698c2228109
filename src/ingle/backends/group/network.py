"""What the collectives between processes have in common."""

from __future__ import annotations

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from ingle.backends.group.collectives import ByRank, Collectives, Local, Rows, Wait, column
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

_MOST_IN_FLIGHT = 1.25
"""In units of the largest collective so far: room for a layer's weight and its small tensors."""


class Transfer(NamedTuple):
    """A collective whose memory is allocated already, so that it can't fail on one rank alone."""

    move: Callable[[Any], None]
    """Moves the data on a channel: a communicator, or a stream."""
    results: Callable[[], Sequence[Handle]]


class _Started:
    def __init__(self, nbytes: int, join: Callable[[], Any], results: Wait) -> None:
        self.nbytes = nbytes
        self._pending: tuple[Callable[[], Any], Wait] | None = join, results
        self._results: Sequence[Handle] = ()

    def __call__(self) -> Sequence[Handle]:
        if self._pending:
            join, results = self._pending
            join()
            self._results, self._pending = results(), None
        return self._results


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
        self._started: deque[_Started] = deque()
        self._largest = 0

    @property
    @abstractmethod
    def channel(self) -> Any:
        """The one for collectives whose results are needed at once."""

    @abstractmethod
    def move_aside(self, move: Callable[[Any], None]) -> Callable[[], Any]:
        """Start a move on a second channel, in order. The result makes later work wait for it."""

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

    def start_all_reduce(self, terms: Local[Handle], spec: Spec, fingerprint: int) -> Wait:
        action, exchange = _action("all-reduce", [spec]), Exchange(terms, [spec], [spec])
        return self._start(action, fingerprint, self.prepare_all_reduce, exchange)

    def start_reduce_scatter(self, terms: Rows, specs: ByRank[Spec], fingerprint: int) -> Wait:
        action = _action("reduce-scatter", specs)
        exchange = Exchange(terms[0], specs, [specs[self.member.rank]])
        return self._start(action, fingerprint, self.prepare_reduce_scatter, exchange)

    def finish(self) -> None:
        self._make_room(0)

    def gather_objects(self, action: str, task: Callable[[], T]) -> list[T]:
        results: list[T] = self.world.comm.allgather(self._together(action, 0, (), task))
        return results

    def _start(
        self,
        action: str,
        fingerprint: int,
        prepare: Callable[[Exchange], Transfer],
        exchange: Exchange,
    ) -> Wait:
        nbytes = sum(spec.nbytes for spec in exchange.sent)
        self._largest = max(self._largest, nbytes)
        self._make_room(self._largest * _MOST_IN_FLIGHT - nbytes)
        action += ", in the background"  # A rank that used the other channel would never be met.
        move, results = self._agreed(action, fingerprint, prepare, exchange, _summable)
        self._started.append(started := _Started(nbytes, self.move_aside(move), results))
        return started

    def _make_room(self, most_bytes: float) -> None:
        """Each collective in flight holds a whole gradient, so wait for the oldest."""
        while self._started and (
            not most_bytes or sum(each.nbytes for each in self._started) > most_bytes
        ):
            self._started.popleft()()

    def _run(
        self,
        action: str,
        fingerprint: int,
        prepare: Callable[[Exchange], Transfer],
        exchange: Exchange,
        wire_dtype: Callable[[DType], DType] = dtypes.real_part,
    ) -> Sequence[Handle]:
        move, results = self._agreed(action, fingerprint, prepare, exchange, wire_dtype)
        move(self.channel)
        del move  # It holds what was sent.
        return results()

    def _agreed(
        self,
        action: str,
        fingerprint: int,
        prepare: Callable[[Exchange], Transfer],
        exchange: Exchange,
        wire_dtype: Callable[[DType], DType],
    ) -> Transfer:
        """A transfer that all ranks are ready for, which converts to the wire's dtype and back."""
        parts, sent, received = exchange
        dtype = wire_dtype(sent[0].dtype)
        parts = self._recoded(parts, sent, dtype)
        wire = Exchange(parts, _on_the_wire(sent, dtype), _on_the_wire(received, dtype))
        values = [[part] for part in parts]
        move, results = self._together(action, fingerprint, values, lambda: prepare(wire))
        specs = wire.received
        return Transfer(move, lambda: self._recoded(results(), specs, sent[0].dtype))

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
