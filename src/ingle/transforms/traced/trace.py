"""Runs a user's function on symbols, and notes the tensors that it closes over.

The tensors keep their devices and have a tape of their own, so the function may use autodiff.
A trace can be resumed, to trace the function's derivatives from that tape.
"""

from __future__ import annotations

import bisect
import collections
import contextlib
import itertools
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from ingle.core import dtypes
from ingle.core.errors import TracingError
from ingle.core.modes import ACTIVE, Setting
from ingle.device.device import Checkpointing, Device
from ingle.ir.graph import Symbol, ancestry, next_serial
from ingle.ir.op import Spec
from ingle.tensor import aliases, recording
from ingle.tensor.route_tables import MAX_ROUTES, TRACED_ROUTES
from ingle.tensor.tape import TapeNode
from ingle.tensor.tensor import Tensor, make
from ingle.tensor.types import tensor_type
from ingle.tensor.views import shares_base
from ingle.transforms.traced.batching import Value, computed

T = TypeVar("T")

Role: TypeAlias = Literal["rows", "shared", "carry"]
"""How a tensor outside relates to its value in each example or step: it has one row for each; or
all read it, and add to it if it is a result; or each step takes it from the one before."""

_UNHEARD = Setting(checkpoints=(), debugger=None)
"""Those outside hear of the ops when the graph is run."""
_input_serials = itertools.count(-1, -1)


class Binding(NamedTuple):
    """An input of the traced function, and the tensor that it stands for."""

    inner: Tensor
    outer: Tensor
    role: Role = "shared"


class Update(NamedTuple):
    """A tensor that the function closed over and changed."""

    target: Tensor
    binding: Binding
    new: Tensor


def pinned(x: Tensor) -> Tensor:
    """`x`'s present value and history, which no update will change."""
    x = recording.resolve(x._dense())
    return make(x._type, aliases.unshared_handle(x), x._node)


class Trace(recording.NestedRecorder):
    def __init__(self, name: str, repeats: bool = True, keys: Sequence[Tensor] = ()) -> None:
        """If it `repeats`, it stands for many examples or steps. `keys` are an earlier trace's."""
        self.name, self._repeats = name, repeats
        self.undos: list[Callable[[], None]] = []
        self.afterwards: dict[object, Callable[[], None]] = {}
        self.kept: Any = collections.deque(maxlen=0)
        self.routes = TRACED_ROUTES
        if len(self.routes) >= MAX_ROUTES:
            self.routes.clear()
        self.captures: dict[Hashable, Binding] = {}
        """Tensors from outside. Those with one value and one history are one input."""
        self.position: Tensor | None = None
        """An input that numbers the examples or steps, once a random draw has needed it."""
        self.keys, self._draws = list(keys), 0
        """One for each random draw."""
        self.read: set[Symbol] = set()
        """The captures whose values the function has acted on in Python."""
        self._inputs: set[Symbol] = set()
        self._bounds: list[int] = []
        """The symbols' serials at which it started and stopped, in turn."""
        self._stand_ins: dict[int, Update] = {}
        self._used: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self._outer: recording.Recorder | None = None

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self._outer = recording.current()
        try:
            with self._switched(self), _UNHEARD if ACTIVE else contextlib.nullcontext():
                yield
            if self.undos or self.afterwards:
                raise TracingError(
                    f"{self.name}: an optimizer can't step inside it, since the optimizer counts "
                    "its steps in Python. Return the gradients, or write the update with tensors"
                )
        finally:
            self._stand_ins, self._outer = {}, None
            while self.undos:
                self.undos.pop()()

    @contextlib.contextmanager
    def _switched(self, recorder: recording.Recorder | None) -> Iterator[None]:
        self._bounds.append(next_serial())
        try:
            with recording.recording(recorder):
                yield
        finally:
            self._bounds.append(next_serial())

    def _owns(self, made: Any) -> bool:
        if type(made) not in (Symbol, TapeNode):
            return False
        return bisect.bisect(self._bounds, made.serial) % 2 == 1

    @contextlib.contextmanager
    def where_made(self, made: Any) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if not self._owns(made):
                stack.enter_context(self._switched(self._outer))
                stack.enter_context(recording.where_made(made))
            yield

    def input(self, spec: Spec, device: Device, is_tracked: bool = False) -> Tensor:
        """A value that varies. Make it while the trace is running."""
        x = _symbolic(spec, device, is_tracked and spec.dtype.is_inexact)
        self._inputs.add(x._handle)
        return x

    def stand_in(self, tensor: Tensor) -> Tensor:
        if tensor._type.spec.scalar:
            return tensor
        if self._owns(tensor._handle):
            if tensor._handle.source or tensor._handle.constant is not None:
                self._used[id(tensor)] = tensor
            return tensor
        if id(tensor) not in self._stand_ins:
            binding = self._captured(tensor)
            stand_in = make(binding.inner._type, binding.inner._handle, binding.inner._node)
            self._stand_ins[id(tensor)] = Update(tensor, binding, stand_in)
        return self._stand_ins[id(tensor)].new

    def _captured(self, tensor: Tensor) -> Binding:
        with self._switched(self._outer):
            outer = pinned(tensor)
        # Copies of a tensor share a handle, but a loop may update just one of them.
        key = (id(outer._handle), outer._node) if outer._node else len(self.captures)
        if key not in self.captures:
            inner = _symbolic(outer._type.spec, outer.device, outer.requires_grad, outer.is_leaf)
            self.captures[key] = Binding(inner, outer)
        return self.captures[key]

    def take_updates(self) -> list[Update]:
        """The changes to closed-over tensors, which the trace then forgets."""
        found, self._stand_ins = self._stand_ins.values(), {}
        updates = [each for each in found if each.new._handle is not each.binding.inner._handle]
        for target, _, new in updates:
            if any(x.target is not target and shares_base(x.target, target) for x in found):
                raise TracingError(
                    f"{self.name}: the function updates a tensor of shape {new.shape} from "
                    "outside, and also uses another view of its base. Take the views inside it"
                )
        return [x._replace(new=make(x.new._type, x.new._handle, x.new._node)) for x in updates]

    def varies(self, x: Tensor) -> bool:
        return not self._inputs.isdisjoint(ancestry([x._handle])[0])

    def outside(self, function: Callable[[Tensor], T], x: Tensor) -> T:
        inner = recording.resolve(x)
        if self.varies(inner):
            raise TracingError(
                f"{self.name}: this tensor has no one value to read, since the function runs once "
                "for all examples or steps. Use where or cond in place of `if` and x[mask], and "
                "x[i + arange(n)] in place of x[i : i + n]. To see it, return it"
            )
        self.read.update(ancestry([inner._handle])[0])
        with self._switched(self._outer):
            return function(self._value_of(inner))

    def _value_of(self, x: Tensor) -> Tensor:
        known = {each.inner._handle: Value(each.outer) for each in self.captures.values()}
        return computed(known, [x._handle], x.device.inner())[0].tensor  # type: ignore[no-any-return]

    def random_key(self, draw: Callable[[], Tensor]) -> Sequence[Any]:
        if self._draws == len(self.keys):
            with self._switched(self._outer):
                self.keys.append(draw())
        words = self.keys[self._draws]
        self._draws += 1
        if self.position is None and self._repeats:
            self.position = self.input(Spec((), dtypes.uint32), words.device)
        return words[0], words[1], 0 if self.position is None else self.position

    def settle_escapes(self, results: Iterable[Any], varying: Iterable[Binding] = ()) -> None:
        """Give values to the tensors that the function has kept, such as tables made on first use.

        Those that vary get none, nor do the caller's own `results`.
        """
        self._inputs.update(each.inner._handle for each in varying)
        own = set(map(id, results))
        for x in list(self._used.values()):
            if x._node is None and id(x) not in own and not self.varies(x):
                x._handle = self._value_of(x)._handle
        self._used.clear()


def _symbolic(spec: Spec, device: Device, is_tracked: bool, is_leaf: bool = False) -> Tensor:
    if not is_tracked:
        return make(tensor_type(spec, device), Symbol(spec))
    node = TapeNode(None if is_leaf else lambda g: ())
    node.serial = next(_input_serials)  # To a `grad` inside, its history is an enclosing one's.
    device = device._in_context(device._context or Checkpointing.DISABLED)
    return make(tensor_type(spec, device, True), Symbol(spec), node)
