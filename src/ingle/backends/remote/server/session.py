"""One client's state, and the commands that change it. It runs on that client's own thread."""

from __future__ import annotations

import contextlib
import functools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from ingle.backends.remote import blobs, transport
from ingle.backends.remote import messages as wire
from ingle.backends.remote.messages import DROP, Fault, Message, ProtocolError
from ingle.backends.remote.server import limits, peers
from ingle.backends.remote.server.limits import RECORD_BYTES, Charge, Quota
from ingle.backends.remote.server.profiles import ClientProfile
from ingle.backends.remote.server.programs import (
    CheckedProgram,
    PoisonedError,
    Resident,
    Tensors,
    check_spec,
)
from ingle.core.dtypes import Array
from ingle.core.errors import DataError, DeviceError
from ingle.device.backend import Backend
from ingle.device.clients import ClientState
from ingle.ir import codec
from ingle.ir.op import Spec

T = TypeVar("T")


class Session:
    def __init__(
        self,
        backends: Sequence[Backend],
        memory: int,
        offers: peers.Offers,
        peer_urls: Sequence[str],
    ) -> None:
        self._backends, self._offers, self._peer_urls = backends, offers, peer_urls
        self.client = ClientState()
        self._memory = quota = Quota(memory, "tensors")
        self._definitions = Quota(limits.MAX_DEFINITION_BYTES, "definitions")
        self._assembly = blobs.Assembly(
            lambda size: Charge(quota, max(size, RECORD_BYTES), "upload")
        )
        self._tensors = Tensors()
        self._objects: dict[
            int, tuple[CheckedProgram | Fault | ClientProfile | peers.Offered, Charge]
        ] = {}
        self._updates: dict[int, Sequence[tuple[int, int]]] = {}
        """`Define.replaces` of each program that updates tensors, even if its definition failed.
        It is empty for an in-place program, whose operands simply keep their values on failure."""
        self._sequences: list[wire.Sequence] = []
        self._words = 0
        self._persistent: list[contextlib.ExitStack] = []
        self._unreported: Fault | None = None
        self._step_fault: Fault | None = None
        """While set, updates are skipped. The step's end clears it, as does reporting it."""
        self._last_update_fault: Fault | None = None
        self._has_poisoned = False
        self._rollback = Tensors()
        """Parameters' values before this step, kept only while some tensor is poisoned."""
        self._failed_steps: deque[int] = deque()

    def execute(self, command: wire.Command) -> Iterator[Message]:
        """Gives the answer, if there is one. Only a `ProtocolError` is raised."""
        if isinstance(command, wire.Request):
            yield from self._reply(command)
            return
        try:
            self._apply(command)
        except Exception as error:  # A device can fail in any way, and the session goes on.
            fault = self._record_failure(error, type(command).__name__.lower())
            if isinstance(command, wire.Upload | wire.Move):
                self._tensors[command.id] = fault
        if len(self._tensors) > limits.MAX_TENSORS:
            raise ProtocolError(f"a client may hold at most {limits.MAX_TENSORS:,} tensors")

    def _record_failure(self, error: Exception, subject: str) -> Fault:
        """Defer an error to the next read, unless it only follows from a poisoned operand."""
        fault, self._has_poisoned = _fault(error, subject), True
        if not isinstance(error, PoisonedError):
            self._unreported, self._step_fault = self._unreported or fault, fault
        return fault

    def _apply(self, command: Message) -> None:
        match command:
            case wire.Run():
                self._run(command)
            case wire.Blob() | wire.Chunk():
                self._assembly.add(command)
            case wire.Upload(id, device, spec):
                (buffer,) = self._assembly.take()
                self._upload(id, device, codec.decode_spec(spec), buffer)
            case wire.Move(id, device, source):
                self._move(id, self._backend(device), self._tensors.held(source))
            case wire.Define() | wire.DefineUpdate():
                self._define(command)
            case wire.Forget(id):
                self._forget(id)
            case wire.Sequence():
                self._define_sequence(command)
            case wire.Control(device, action):
                self._control(self._backend(device), action)
            case wire.FinishStep(id, device):
                self._finish_step(id, self._backend(device))
            case wire.StartProfile(id, device):
                self._keep(id, functools.partial(ClientProfile, self._backend(device)))
            case wire.EndProfile(id):
                self._object(id, ClientProfile).close()

    def _run(self, command: wire.Run) -> None:
        if command.sequence >= len(self._sequences):
            raise ProtocolError(f"there is no sequence {command.sequence}")
        sequence = self._sequences[command.sequence]
        first, older = command.first, iter(command.older)
        ids = [first + place if place >= 0 else next(older, 0) for place in sequence.places]
        tensors, numbers, end, given = self._tensors, command.numbers, 0, 0
        for id, takes, scalars, makes in sequence.steps:
            if self.client.has_left:
                return
            start, end = end, end + takes + makes
            if id == DROP:
                tensors.pop(ids[start], None)
                continue
            operands, results = ids[start : start + takes], ids[start + takes : end]
            given += scalars
            replaced, is_step = self._updates.get(id), False
            try:
                if replaced is not None:
                    self._last_update_fault = None
                    if self._step_fault:
                        raise PoisonedError(self._step_fault)
                program = self._object(id, CheckedProgram)
                if replaced and (is_step := program.is_step) and self._has_poisoned:
                    self._rollback.keep_old_values(tensors, replaced, operands, results)
                program.run(tensors, operands, numbers[given - scalars : given], results)
            except Exception as error:
                fault = self._record_failure(error, "an op")
                tensors.update(dict.fromkeys(results, fault))
                if replaced is not None:
                    self._last_update_fault = fault
                    tensors.keep_old_values(tensors, replaced, operands, results)
                if is_step:
                    self._cancel_step(fault)

    def _cancel_step(self, fault: Fault) -> None:
        """An optimizer updates all of its parameters, or none."""
        self._step_fault = fault
        self._tensors.update({id: old for id, old in self._rollback.items() if id in self._tensors})

    def _finish_step(self, id: int, backend: Backend) -> None:
        note_failure = functools.partial(self._failed_steps.append, id)
        self._rollback.clear()
        if self._last_update_fault:
            note_failure()
            self._unreported = self._unreported or self._last_update_fault
        try:
            backend.finish_step(note_failure)
        except Exception as error:
            self._record_failure(error, "a step")
        self._step_fault = self._last_update_fault = None
        self._has_poisoned = self._has_poisoned and Fault in map(type, self._tensors.values())

    def _define_sequence(self, sequence: wire.Sequence) -> None:
        if sequence.number == 0:
            self._sequences, self._words = [], 0
        self._words += sequence.words
        if sequence.number != len(self._sequences):
            raise ProtocolError(f"sequence {sequence.number} is out of turn")
        if self._words > wire.MAX_SEQUENCE_WORDS:
            raise ProtocolError(f"sequences may hold at most {wire.MAX_SEQUENCE_WORDS:,} words")
        if sum(takes + makes for _, takes, _, makes in sequence.steps) != len(sequence.places):
            raise ProtocolError("a sequence's places don't match its steps")
        self._sequences.append(sequence)

    def _define(self, command: wire.Define | wire.DefineUpdate) -> None:
        def build() -> CheckedProgram | Fault:
            try:
                if isinstance(command, wire.DefineUpdate):
                    return self._object(command.program, CheckedProgram).as_update(command.consumed)
                backend = self._backend(command.device)
                return CheckedProgram(command, self._assembly.take(), backend, self._memory)
            except Exception as error:
                return _fault(error, "preparing an op")

        self._keep(command.id, build, len(wire.encode(command)))
        if isinstance(command, wire.Define):
            if command.replaces:
                self._updates[command.id] = command.replaces
        elif command.consumed:
            self._updates[command.id] = ()

    def _keep(self, id: int, build: Callable[[], Any], size: int = 0) -> None:
        self._forget(id)
        if self._definitions.used + size + RECORD_BYTES > self._definitions.limit:
            raise ProtocolError(f"definitions may take at most {self._definitions.limit:,} bytes")
        self._objects[id] = build(), Charge(self._definitions, size + RECORD_BYTES, "define")

    def _object(self, id: int, kind: type[T]) -> T:
        found = self._objects[id][0] if id in self._objects else None
        if isinstance(found, kind):
            return found
        if isinstance(found, Fault):
            raise found.error()
        noun = "program" if kind is CheckedProgram else "window"
        raise DeviceError(f"the server has no {noun} {id} for this connection")

    def _forget(self, id: int) -> None:
        self._updates.pop(id, None)
        found, _ = self._objects.pop(id, (None, None))
        if isinstance(found, ClientProfile):
            found.close()

    def _backend(self, index: int) -> Backend:
        if index >= len(self._backends):
            raise ProtocolError(f"there is no device {index}")
        return self._backends[index]

    def _upload(self, id: int, device: int, spec: Spec, buffer: Array) -> None:
        backend = self._backend(device)
        check_spec(backend, spec)
        if spec.scalar:
            raise DataError("upload: needs a tensor's spec, not a number's")
        charge = Charge(self._memory, spec.nbytes, "upload")
        handle = backend.upload(codec.from_bytes(buffer, spec))
        self._tensors[id] = Resident(handle, spec, backend, charge)

    def _move(self, id: int, target: Backend, source: Resident) -> None:
        check_spec(target, source.spec)
        charge = Charge(self._memory, source.spec.nbytes, "to_device")
        handle = source.handle
        if target is not source.backend:
            handle = target.receive(source.backend, handle, source.spec)
        self._tensors[id] = Resident(handle, source.spec, target, charge)

    def _control(self, backend: Backend, action: str) -> None:
        if action == "flush":
            backend.flush()
        elif action == "cleanup":
            backend.memory_cleanup()
        elif action == "persistent":
            if len(self._persistent) == limits.MAX_NESTING:
                raise ProtocolError(f"contexts nest at most {limits.MAX_NESTING} deep")
            self._persistent.append(contextlib.ExitStack())
            self._persistent[-1].enter_context(backend.persistent_allocations())
        elif self._persistent:
            self._persistent.pop().close()

    def _reply(self, request: wire.Request) -> Iterator[Message]:
        arrays: list[Array] = []
        answer = fault = None
        try:
            if isinstance(request, wire.Read):
                arrays = self._read(request.device, request.ids)
            else:
                answer = self._answer(request)
        except Exception as error:
            fault = _fault(error, type(request).__name__.lower())
        if wire.waits_for_device(request):
            fault, self._unreported, self._step_fault = fault or self._unreported, None, None
            self._rollback.clear()
        for array in arrays if fault is None else ():
            yield from blobs.split(array)
        stats = [backend.read_stats() for backend in self._backends]
        # Another client's wait for the device may be adding to these.
        failed_steps = [self._failed_steps.popleft() for _ in range(len(self._failed_steps))]
        yield wire.Reply(fault, answer, stats, failed_steps)

    def _read(self, device: int, ids: list[int]) -> list[Array]:
        backend, values = self._backend(device), [self._tensors.held(id) for id in ids]
        if any(each.backend is not backend for each in values):
            raise DataError(f"read: a tensor isn't on {backend.selector}")
        size = sum(each.spec.nbytes for each in values)
        if size > self._memory.limit:
            raise self._memory.refusal(size, "read")
        return backend.download_all([(each.handle, each.spec) for each in values])

    def _answer(self, request: wire.Request) -> Any:
        backend = self._backend(request.device)
        match request:
            case wire.Query(subject="sync"):
                backend.sync()
            case wire.Query(subject="memory"):
                return backend.memory_usage()
            case wire.ReadProfile(id=id):
                return self._object(id, ClientProfile).read()
            case wire.Offer(device, id, source):
                return self._offer(id, self._read(device, [source])[0])
            case wire.Pull():
                self._pull(request)
        return None

    def _offer(self, id: int, array: Array) -> str:
        offered = peers.Offered(array, Charge(self._memory, array.nbytes, "to_device"))
        self._keep(id, lambda: offered)
        return self._offers.publish(offered)

    def _pull(self, request: wire.Pull) -> None:
        if request.url not in self._peer_urls:
            raise DeviceError("to_device: the server dials only the peers that its operator named")
        spec = codec.decode_spec(request.spec)
        Charge(self._memory, spec.nbytes, "to_device")  # Refuse before fetching.
        buffer = transport.spawn(peers.fetch(request.url, request.ticket, spec.nbytes)).result()
        self._upload(request.id, request.device, spec, buffer)

    def close(self) -> None:
        """Drop the client's queued ops, and give back the memory that it used."""
        self.client.has_left = True
        self._tensors.clear()
        self._rollback.clear()
        for id in list(self._objects):
            self._forget(id)
        while self._persistent:
            self._persistent.pop().close()
        for backend in self._backends:
            with contextlib.suppress(Exception):  # Nobody is left to tell.
                backend.sync()
            with contextlib.suppress(Exception):
                backend.memory_cleanup()


def _fault(error: Exception, subject: str) -> Fault:
    if isinstance(error, ProtocolError):
        raise error
    return error.fault if isinstance(error, PoisonedError) else Fault.of(error, subject)
