"""What the engine needs from a kind of device."""

from __future__ import annotations

import contextlib
import functools
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from ingle.compiler.kernel.ir import Geometry, Kernel
from ingle.compiler.kernel.target import Target
from ingle.compiler.layout import Layout
from ingle.compiler.routine import LayoutRules
from ingle.core import dtypes
from ingle.core.dtypes import Array, DType
from ingle.core.errors import UnsupportedError
from ingle.core.signals import Finalized
from ingle.device.backend import Backend
from ingle.device.kernel_log import KernelRecord, TimingMethod
from ingle.device.records import HOST, Hardware, Place
from ingle.device.shared_memory import Loan
from ingle.engine.memory import Allocator, Storage

Launch: TypeAlias = Callable[[Sequence[Storage], Sequence[Any]], None]
"""Starts prepared work on some buffers and scalars. It needn't wait."""


class Routine(LayoutRules, ABC):
    """One call that isn't a fused kernel, such as a vendor library's matmul."""

    name: str
    scratch: tuple[int, ...] = ()
    """The sizes in bytes of the temporary buffers that it needs."""
    serves_any_size = False
    """`bind` goes by its layouts alone, so a generic plan needn't build it for each size."""
    can_record = True
    """It never waits for the device, so a GPU graph can hold its launches."""
    source = ""
    """For profiles: its generated code, once it is bound."""

    def scratch_for(self, layouts: Sequence[Layout]) -> tuple[int, ...]:
        """`scratch`, for a routine whose needs depend on its operands' layouts."""
        return self.scratch

    def in_a_loop(self) -> Routine:
        """The form of it that suits many runs for each launch, which repay more set-up."""
        return self

    @abstractmethod
    def bind(self, layouts: Sequence[Layout]) -> Launch:
        """Its buffers are the tensor operands with these layouts, the results, then scratch."""


class ControlFlow(ABC):
    """A runtime's own loops and branches. Like a launch, each call may be recorded.

    The work is a list of launches, and a flag is one bool.
    """

    @abstractmethod
    def repeat(self, work: Sequence[Callable[[], None]], counter: Storage, count: int) -> None:
        """Run it at least once, with the number of the step in an int32 `counter`."""

    @abstractmethod
    def repeat_while(self, work: Sequence[Callable[[], None]], flag: Storage) -> None: ...

    @abstractmethod
    def branch(
        self, flag: Storage, true: Sequence[Callable[[], None]], false: Sequence[Callable[[], None]]
    ) -> None: ...


class Held(Finalized):
    """A device resource that is released when the last reference to this goes."""

    __slots__ = ("resource",)

    def __init__(self, resource: Any, release: functools.partial[Any]) -> None:
        self.resource, self.__del__ = resource, release


class Transfer(ABC):
    """A read that has been started."""

    @property
    @abstractmethod
    def is_done(self) -> bool:
        """Whether `finish` would return at once."""

    @abstractmethod
    async def arrival(self) -> None:
        """Return once it is done."""

    @abstractmethod
    def finish(self) -> None:
        """Wait for it, and fill its arrays."""


class Runtime(Allocator):
    """Allocates, copies, compiles and launches on one device, in the order that it is asked to.

    The engine calls it from one thread at a time, inside `with runtime:`, which activates it.
    """

    name: str
    target: Target
    toolchain: str
    """Everything besides the source that a compiled kernel depends on."""
    supported: Sequence[DType] = dtypes.REAL
    accelerated: Sequence[DType] = ()
    matmul_dtypes: Sequence[DType] = ()
    """The dtypes that it has a matmul routine for."""
    is_synchronous = False
    """Work has finished when its launch returns."""
    shares_memory = False
    """A block's address means something to other libraries."""
    can_record = False
    launch_bytes = 0
    """About how many bytes it copies in the time that Python takes to start a launch."""
    can_overwrite = False
    """A kernel's result may alias an input that it reads element by element."""
    compiles_in_parallel = False
    control_flow: ControlFlow | None = None
    """Without it, the host takes a loop's steps."""
    timing_method = TimingMethod.SYSTEM
    place: Place = HOST

    @abstractmethod
    def hardware(self) -> Hardware: ...

    @abstractmethod
    def render(self, kernel: Kernel) -> str: ...

    @abstractmethod
    def compile(self, source: str) -> bytes:
        """A binary that can be kept on disk."""

    @abstractmethod
    def load(self, binary: bytes, kernel: Kernel) -> Any:
        """Whatever `launcher` needs. It is unloaded when nothing holds it."""

    @abstractmethod
    def launcher(self, loaded: Any, geometry: Geometry, numbers: Sequence[int]) -> Launch:
        """The kernel's parameters are each launch's scalars, then `numbers`."""

    @abstractmethod
    def write(self, storage: Storage, array: Array) -> None:
        """Copy a contiguous array in. The caller may change it once this returns."""

    @abstractmethod
    def read(self, requests: Sequence[tuple[Storage, Array]]) -> None:
        """Wait for all work, and fill each contiguous array."""

    @abstractmethod
    def copy(self, target: Storage, source: Storage, nbytes: int) -> None: ...

    def start_read(self, requests: Sequence[tuple[Storage, Array]]) -> Transfer:
        """`read` in two steps, for a device that the host can't always wait for."""
        raise UnsupportedError(f"{self.name} has no asynchronous reads")

    def can_wait(self) -> bool:
        """Whether the caller may call `read` now."""
        return True

    def new_lock(self) -> Any:
        """The re-entrant lock that the engine holds while it uses the device."""
        return threading.RLock()

    def activate(self) -> None:
        """Make this the calling thread's current device."""

    def deactivate(self) -> None:
        """Restore the thread's device from before `activate`. Such pairs nest."""

    def __enter__(self) -> None:
        """Hot paths call `activate` and `deactivate` themselves, which saves 0.2 microseconds."""
        self.activate()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.deactivate()

    def as_current(self) -> contextlib.AbstractContextManager[None]:
        """Like `with runtime:`, for calls to other libraries. It needs no lock."""
        return contextlib.nullcontext()

    def hold(self, resource: Any, release: Callable[[Any], Any]) -> Held:
        return Held(resource, functools.partial(release, resource))

    def reading(self, launch: Launch, layouts: Sequence[Layout]) -> Launch:
        """Wrap `launch` for inputs with these layouts, on a device that binds ranges of memory."""
        return launch

    def timed(self, backend: Backend, name: str, source: str, launch: Launch, *args: Any) -> None:
        """Launch, and log the time for an open profile."""
        backend.kernel_log.timed(name, launch, *args, source=source)

    def read_profile(self, entries: list[Any]) -> Sequence[KernelRecord]:
        return entries

    def staging(self, nbytes: int) -> Array | None:
        return None

    def record(self, work: Sequence[Callable[[], None]]) -> Callable[[], None]:
        """Run each of `work` without effect, and return what repeats its launches in one call."""
        raise UnsupportedError(f"{self.name} can't record launches")

    def overlapping(self, launch: Launch) -> Launch | None:
        """A form of a launch that may run beside the last one, if that has such a form too.

        The launch after it still waits for both.
        """
        return None

    def can_patch(self, launch: Launch) -> bool:
        """Whether a recording of it can be given other buffers and scalars."""
        return False

    def record_with_patches(
        self, work: Sequence[Callable[[], None]], changing: Mapping[int, Launch]
    ) -> tuple[Callable[[], None], dict[int, Launch]]:
        """`record`, and for some of `work`, what sets its launch's arguments for later replays."""
        raise UnsupportedError(f"{self.name} can't patch a recording")

    def foreign_block(self, address: int, owner: Any) -> Any:
        """A block for another library's memory at `place`, or `None`."""
        return None

    def make_room_for_import(self, nbytes: int) -> None:
        """Release earlier imports that are only held because work on them may be unfinished."""

    def hold_until_returned(self, storage: Storage, loan: Loan) -> None:
        """Keep memory from reuse until `loan` has died, and the work queued by then has run."""

    def wait_for_others(self) -> None:
        """Order later work after all that other libraries have queued on this device."""

    def others_wait(self) -> None:
        """Order other libraries' later work on this device after all work so far."""

    def is_peer(self, other: Runtime) -> bool:
        """Whether the three calls below work between the two."""
        return False

    def event(self) -> Any:
        """An event that marks all work so far."""
        raise UnsupportedError(f"{self.name} has no events")

    def wait_for(self, event: Any) -> None:
        """Order later work after an event, which may be a peer's."""
        raise UnsupportedError(f"{self.name} has no events")

    def copy_to_peer(self, peer: Any, target: Storage, source: Storage, nbytes: int) -> None:
        raise UnsupportedError(f"{self.name} has no peers")

    def consumer_waits(self, stream: int | None) -> None:
        """Order another library's stream, numbered as in `__dlpack__`, after all work so far."""

    def stream_number(self) -> int | None:
        """This device's stream, numbered as in `__dlpack__`."""
        return None
