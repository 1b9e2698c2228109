"""What a process keeps for one server: its ids, and the connection that all its devices share."""

from __future__ import annotations

import itertools
import os
import sys
import threading
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

from ingle.backends.remote import address, messages
from ingle.backends.remote.client.connection import Connection
from ingle.backends.remote.client.sequencer import DROP, Event, RemoteObject, RemoteProgram
from ingle.core.dtypes import Array
from ingle.core.errors import ArgumentTypeError, UnsupportedError
from ingle.core.signals import Finalized
from ingle.core.version import __version__
from ingle.device.backend import Kernel
from ingle.ir.codec import Plain
from ingle.ir.commit import replaced_inputs
from ingle.ir.graph import Graph
from ingle.ir.op import Call, Spec

MIN_BATCH_EVENTS, MAX_BATCH_EVENTS = 512, 2048
"""A batch is sent at the first boundary op past the least length, or else at the greatest.

A quarter of the programs are boundaries, as in content-defined chunking. So a loop is soon cut at
the same places in each iteration, and its batches repeat.
"""


class RemoteHandle(Finalized):
    __slots__ = ("id",)

    def __init__(self, id: int, events: deque[Event]) -> None:
        self.id = id
        self.__del__ = partial(events.append, (DROP, (id,), (), None))


class Client:
    def __init__(self, variant: str) -> None:
        self.url, self._token = address.credentials(variant)
        # Ids outlast connections, so that a tensor that was lost is never taken for a new one.
        self._next_tensor = itertools.count(1).__next__
        self._next_object = itertools.count(1).__next__
        self._connection: Connection | None = None
        self._connecting = threading.Lock()
        self._inherited: list[Connection] = []

    def connection(self) -> Connection:
        """The live connection: a new one, if the last was lost."""
        current = self._connection
        if current is None or current.lost:
            with self._connecting:
                current = self._connection
                if current is None or current.lost:
                    current = self._connection = Connection(self.url, self._token)
        return current

    def after_fork(self) -> None:
        if self._connection:
            self._inherited.append(self._connection)  # Closing it here would disturb the parent.
        self._connection, self._connecting = None, threading.Lock()

    def shares(self, op: str) -> bool:
        """Whether the server has an op by this name that means what it does here."""
        welcome = self.connection().welcome
        return op in welcome.ops and welcome.release == __version__

    def new_handle(self, connection: Connection) -> RemoteHandle:
        return RemoteHandle(self._next_tensor(), connection.events)

    def new_object(self) -> RemoteObject:
        return RemoteObject(self._next_object(), self.connection().events)

    def program(
        self, device: int, subject: Call | Graph, record: Plain, constants: Sequence[Array] = ()
    ) -> RemoteProgram:
        kind: Literal["call", "graph"] = "call" if isinstance(subject, Call) else "graph"
        encoded = messages.encode(record)
        if len(encoded) > messages.MAX_MESSAGE_BYTES - 64:
            raise UnsupportedError(
                f"remote: this {kind} takes {len(encoded):,} bytes to describe, past the limit of "
                f"{messages.MAX_MESSAGE_BYTES:,} for one message"
            )
        definition = messages.Define(self._next_object(), device, kind, encoded, _replaced(subject))
        scalars = sum(spec.scalar for spec in subject.inputs)
        step = definition.id, len(subject.inputs) - scalars, scalars, len(subject.outputs)
        return RemoteProgram(step, definition, constants)

    def update(self, base: RemoteProgram, consumed: Sequence[int]) -> RemoteProgram:
        definition = messages.DefineUpdate(self._next_object(), base.step[0], list(consumed))
        _, tensors, scalars, outputs = base.step
        step = definition.id, tensors, scalars, outputs - len(consumed)
        return RemoteProgram(step, definition, base=base, consumed=tuple(consumed))

    def kernel(self, program: RemoteProgram, inputs: Sequence[Spec]) -> Kernel:
        """A function that queues one launch of a program."""
        tensors = [position for position, spec in enumerate(inputs) if not spec.scalar]
        scalars = [position for position, spec in enumerate(inputs) if spec.scalar]
        (id, _, _, makes), consumed, next_id = program.step, program.consumed, self._next_tensor
        batch = MAX_BATCH_EVENTS if id % 4 else MIN_BATCH_EVENTS
        is_plain, is_update = makes == 1 and not consumed, program.is_update

        def run(*operands: Any) -> Any:
            connection = self._connection
            if connection is None or connection.lost:
                connection = self.connection()
            events, ids = connection.events, []
            for position in tensors:
                ids.append(operands[position].id)
            numbers = [_number(operands[position]) for position in scalars] if scalars else ()
            if is_plain:
                result: Any = RemoteHandle(next_id(), events)
                ids.append(result.id)
            else:
                result = [operands[position] for position in consumed]
                for _ in range(makes):
                    ids.append(next_id())
                    result.append(RemoteHandle(ids[-1], events))
                result = result[0] if len(result) == 1 else result
            events.append(
                (program, ids, numbers, threading.current_thread() if is_update else None)
            )
            if len(events) > batch:
                connection.send()
            return result

        return run


def _replaced(subject: Call | Graph) -> list[tuple[int, int]]:
    if isinstance(subject, Call):
        olds = dict(enumerate(subject.op.replaces[: len(subject.outputs)]))
    else:
        olds = replaced_inputs(subject)
    tensors = [position for position, spec in enumerate(subject.inputs) if not spec.scalar]
    among_tensors = {position: index for index, position in enumerate(tensors)}
    return [(result, among_tensors[old]) for result, old in olds.items() if old in among_tensors]


def _number(value: Any) -> Any:
    """A scalar operand in a form that MessagePack holds."""
    if type(value) is float or type(value) is bool:
        return value
    if isinstance(value, int):
        return int(value) if -(2**63) <= value < 2**64 else float(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, complex):
        return float(value.real), float(value.imag)
    raise ArgumentTypeError(f"remote: a scalar operand must be a number, not {value!r}")


_clients: dict[str, Client] = {}


def client_for(variant: str) -> Client:
    return _clients.setdefault(variant, Client(variant))


def _after_fork() -> None:
    for client in _clients.values():
        client.after_fork()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
