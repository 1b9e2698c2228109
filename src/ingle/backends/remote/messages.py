"""The protocol. A WebSocket message is a MessagePack list of these; an empty list is a heartbeat.

The client chooses every id. Only a `Request` is answered, and replies keep the requests' order.

A client defines each op call or graph once, as a program (`Define`). It sends a batch of program
launches once too (`Sequence`), and from then on only the batch's number and operands (`Run`).

Class names and the order of fields are the wire format: to change one is to change `VERSION`.
"""

from __future__ import annotations

import dataclasses
from typing import Annotated, Any, Literal, TypeAlias

import msgspec

from ingle.core.errors import DeviceError, IngleError, OutOfMemoryError
from ingle.core.quant_scheme import QuantScheme
from ingle.device.records import DTypeUsage, Hardware, Stats
from ingle.device.settings import Settings
from ingle.ir.codec import decode_value, encode_value

VERSION = 1
VERSION_HEADER = "Ingle-Protocol"
MAX_MESSAGE_BYTES = 16 * 2**20
MAX_SEQUENCE_WORDS = 2**20
"""For all the sequences that a client has defined at one time."""

DROP = 0
"""The id of the built-in program that frees its operand."""
OLDER = -1
"""In `Sequence.places`, a tensor from before the batch. Its id is the next in `Run.older`."""

Count: TypeAlias = Annotated[int, msgspec.Meta(ge=0)]
Step: TypeAlias = tuple[int, Count, Count, Count]
"""One launch: a program's id, and its counts of tensor operands, number operands and results."""


class ProtocolError(DeviceError):
    """A message that no working client or server sends. It ends the connection."""


class Message(msgspec.Struct, array_like=True, tag=True):
    pass


class Blob(Message):
    """The start of an array's bytes. The next message that needs arrays takes all that came."""

    size: Count
    data: memoryview


class Chunk(Message):
    """More of the last blob."""

    data: memoryview


class Upload(Message):
    id: int
    device: Count
    spec: Any


class Move(Message):
    id: int
    device: Count
    source: int


class Define(Message):
    """A program: one call, or a graph whose constants came as blobs."""

    id: int
    device: Count
    kind: Literal["call", "graph"]
    record: bytes
    replaces: list[tuple[Count, Count]] = []
    """For each tensor that it updates, the positions of the new value (a result) and the old."""


class DefineUpdate(Message):
    """An in-place variant of a program: its first results replace the operands at `consumed`.

    They take over those ids, so a step names only the other results, and the device may reuse the
    operands' memory.
    """

    id: int
    program: int
    consumed: list[Count]


class Forget(Message):
    """Frees a program, a profile window or an offer."""

    id: int


class Sequence(Message):
    """A batch of launches. Numbers go up from 0, and 0 again forgets the earlier sequences."""

    number: Count
    steps: list[Step]
    places: list[int]
    """The ids of each step's operands and then results: offsets from `Run.first`, or `OLDER`."""

    @property
    def words(self) -> int:
        """What it counts towards `MAX_SEQUENCE_WORDS`."""
        return 1 + len(self.steps) + len(self.places)


class Run(Message):
    sequence: Count
    first: int
    older: list[int]
    numbers: list[bool | int | float | tuple[float, float]]


class Control(Message):
    device: Count
    action: Literal["flush", "cleanup", "persistent", "transient"]


class FinishStep(Message):
    """Ends an optimizer's step and flushes. If it failed, a later `Reply.failed_steps` has `id`."""

    id: int
    device: Count


class StartProfile(Message):
    id: int
    device: Count


class EndProfile(Message):
    id: int


class Request(Message):
    device: Count


class Read(Request):
    ids: list[int]


class Query(Request):
    subject: Literal["sync", "stats", "memory"]


class ReadProfile(Request):
    id: int


class Offer(Request):
    """Asks for a ticket with which another server can fetch a tensor, once."""

    id: int
    source: int


class Pull(Request):
    """Asks the server to fetch what a peer offers."""

    id: int
    spec: Any
    url: str
    ticket: str


class Fault(msgspec.Struct, array_like=True):
    """An error as data. It holds no traceback, and so no tensor."""

    classes: list[str]
    """The name of the error's class, and those of its bases."""
    text: str

    @classmethod
    def of(cls, error: Exception, subject: str) -> Fault:
        if not isinstance(error, IngleError):
            kind = OutOfMemoryError if isinstance(error, MemoryError) else DeviceError
            error = kind(f"{subject} failed on the server: {error!r}")
        return cls([each.__name__ for each in type(error).__mro__], str(error)[:4096])

    def error(self) -> IngleError:
        known, pending = {}, [IngleError]
        while pending:
            each = pending.pop()
            known[each.__name__] = each
            pending += each.__subclasses__()
        return next((known[name] for name in self.classes if name in known), DeviceError)(self.text)


class Reply(Message):
    fault: Fault | None
    answer: Any
    stats: list[Stats]
    """Of each device, so that asking for them seldom needs a round trip of its own."""
    failed_steps: list[int] = []


class Hosted(msgspec.Struct):
    """One of a server's devices."""

    name: str
    settings: dict[str, Any]
    """As `describe_settings` gives them."""
    dtypes: dict[str, DTypeUsage]
    hardware: Hardware
    timing_method: str


class Welcome(Message):
    release: str
    """Ingle's version. Composite ops may differ between releases, and primitives don't."""
    ops: frozenset[str]
    devices: list[Hosted]
    peers: list[str]
    client_memory: int


Command: TypeAlias = (
    Blob
    | Chunk
    | Upload
    | Move
    | Define
    | DefineUpdate
    | Forget
    | Sequence
    | Run
    | Control
    | FinishStep
    | StartProfile
    | EndProfile
    | Read
    | Query
    | ReadProfile
    | Offer
    | Pull
)

encode = msgspec.msgpack.encode
decode_commands = msgspec.msgpack.Decoder(list[Command]).decode
decode_answers = msgspec.msgpack.Decoder(list[Blob | Chunk | Reply]).decode
decode_welcome = msgspec.msgpack.Decoder(tuple[Welcome]).decode
HEARTBEAT = encode([])


def waits_for_device(request: Request) -> bool:
    """Whether a request synchronizes, so that its reply reports any deferred error."""
    return isinstance(request, Read) or request == Query(request.device, "sync")


def describe_settings(settings: Settings) -> dict[str, Any]:
    scheme = dataclasses.astuple(settings.quant_scheme)
    # The super-block is last, and left out if there is none: not every client knows of it.
    fields = vars(settings) | {"quant_scheme": scheme[:-1] if scheme[-1] is None else scheme}
    return {name: encode_value(value) for name, value in fields.items()}


def read_settings(described: dict[str, Any]) -> Settings:
    """A server of another release may have settings that this one lacks."""
    known = {field.name for field in dataclasses.fields(Settings)}
    fields = {name: decode_value(value) for name, value in described.items() if name in known}
    fields["quant_scheme"] = QuantScheme(*fields["quant_scheme"])
    return Settings(**fields)


def join(encoded: list[bytes]) -> bytes:
    """One WebSocket message from items that are encoded already."""
    return encode([msgspec.Raw(item) for item in encoded])
