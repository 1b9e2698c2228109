"""A program as lines of Python, and what running it on a device shows."""

import contextlib
import functools
import textwrap
from dataclasses import dataclass
from unittest import mock

import numpy as np

import ingle
from ingle import Device, Sharding
from ingle.device.selector import Selector
from ingle.engine.plan_cache import PlanCache

from .python_state import NAMES
from .reference import InexactError, reference

SECTIONS = ("once", "each", "step")


@dataclass(frozen=True)
class Program:
    """`once` makes the state. For each call, `each` makes the arguments and `step` uses both.

    A step reads by `read(...)`, and what it passes to `keep(...)` is read after the last call.
    """

    once: str = ""
    each: str = ""
    step: str = ""
    calls: int = 1
    jit: bool = False
    members: int = 0
    may_round: bool = True

    def lines(self, section):
        return textwrap.dedent(getattr(self, section)).strip().splitlines()

    def script(self, device_name):
        sections = [
            f'    {name}="""\n{textwrap.indent(chr(10).join(self.lines(name)), " " * 8)}\n    """,'
            for name in SECTIONS
            if self.lines(name)
        ]
        settings = ("calls", "jit", "members", "may_round")
        return "\n".join(
            [
                "from tests.fuzz import Program, check\n\nprogram = Program(",
                *sections,
                "    " + " ".join(f"{name}={getattr(self, name)}," for name in settings),
                f")\ncheck(program, {device_name!r})",
            ]
        )


class Run:
    """The names that a program's lines can use, and the arrays that they have read."""

    def __init__(self, device):
        self.device, self.call, self.seen, self.kept = device, 0, [], []
        self.names = {"ingle": ingle, "Sharding": Sharding, "inf": np.inf, "nan": np.nan}
        self.names |= {"device": device.autodiff(), "data": self.data, "indices": self.indices}
        self.names |= {"read": self.read, "keep": self.keep, "flush": device.flush, "k": 2}
        self.names |= {**NAMES, "call": 0}

    def data(self, seed, shape, dtype, limit=4, special=False):
        """Small whole numbers, which are new in each call."""
        rng, dtype = np.random.default_rng([seed, self.call]), getattr(ingle, dtype)
        low = -limit if dtype.kind in ("float", "signed") else 0
        array = np.array(rng.integers(low, 2 if dtype is ingle.bool else limit + 1, shape), float)
        if special and array.size:
            array.flat[rng.integers(array.size, size=2)] = rng.choice([np.nan, np.inf, -np.inf], 2)
        return ingle.asarray(array.astype(dtype.numpy), device=self.names["device"])

    def indices(self, seed, shape, size):
        array = np.random.default_rng([seed, self.call]).integers(-size, size, shape, np.int32)
        return ingle.asarray(array, device=self.names["device"])

    def read(self, *tensors):
        self.seen += [np.array(tensor.numpy()) for tensor in tensors]

    def keep(self, *tensors):
        self.kept += [tensor.detach() for tensor in tensors]

    def whole(self, program):
        _execute(program.lines("once"), self.names)
        for self.call in range(program.calls):
            arguments = self._arguments(program)
            if self.call == 0:
                self.step = self._compiled(program, list(arguments))
            self.keep(*self.step(**arguments))
            del arguments
        self.read(*self.kept, *(x for x in self.names.values() if isinstance(x, ingle.Tensor)))
        self.device.sync()
        return self.seen

    def _compiled(self, program, parameters):
        """A real function, whose state is in its globals."""
        state = [name for name, x in self.names.items() if isinstance(x, ingle.Tensor)]
        lines = [f"global {name}" for name in state]
        lines += ["results = []", "keep = lambda *xs: results.extend(x.detach() for x in xs)"]
        lines += ["read, flush = keep, lambda: None"] * program.jit
        lines += [*program.lines("step"), "return results"]
        _execute([f"def step({', '.join(parameters)}):", *(f" {x}" for x in lines)], self.names)
        is_jitted = program.jit and self.device != reference(program.may_round)
        return ingle.jit(self.names["step"]) if is_jitted else self.names["step"]

    def _arguments(self, program):
        names = self.names | {"call": self.call}
        _execute(program.lines("each"), names)
        new = {name: x for name, x in names.items() if name not in self.names}
        return {"k": 2 - self.call} | {n: x for n, x in new.items() if isinstance(x, ingle.Tensor)}


def _execute(lines, names):
    exec("\n".join(lines), names)


@functools.lru_cache(maxsize=1)
def expected(program):
    """What the program reads. An `InexactError` says that devices may differ on it."""
    return Run(reference(program.may_round)).whole(program)


@functools.cache
def recording_cpu():
    """A cpu device that records static plans of any size, and learns of a bad index late."""
    from ingle.backends.cube.backend import CubeBackend
    from ingle.runtimes.cpu.runtime import CpuRuntime

    class Recording(CpuRuntime):
        is_synchronous, launch_bytes = False, 1 << 40

    # pytest imports this module under two names, and a selector must name one backend.
    return Device._of(CubeBackend(Selector("cpu", 0, f"recording in {__name__}"), Recording()))


@functools.cache
def _device(name, members, jit):
    if members:
        return Device.group([Device(name)] * members)
    return recording_cpu() if jit and name == "cpu" else Device(name)


def _mismatch(wanted, found):
    for position, (right, given) in enumerate(zip(wanted, found, strict=True)):
        kinds = [
            (x.shape, x.dtype.kind if x.dtype.kind in "iu" else x.dtype) for x in (right, given)
        ]
        if kinds[0] != kinds[1]:  # Default integers differ between backends.
            return f"read {position} is {kinds[1]}, and not {kinds[0]}"
        with np.errstate(invalid="ignore"):
            wrong = (right != given) & ((right == right) | (given == given))
        if wrong.any():
            at = tuple(np.argwhere(wrong)[0].tolist())
            count = f"{wrong.sum()} of {right.shape} are wrong"
            return f"read {position} has {given[at]} at {at}, and not {right[at]}; {count}"
    return None


def check(program, device_name):
    """Raise an `AssertionError` if the device reads anything but what the reference does."""
    wanted, device = expected(program), _device(device_name, program.members, program.jit)
    queue = getattr(device._backend, "queue", None)
    # As the device chooses, which for such small work is often without a plan, and then planned.
    for inspectors in ([], [program]) if queue else ([],):
        with contextlib.ExitStack() as stack:
            # Small results go over their operands too, as only large ones usually do.
            stack.enter_context(mock.patch("ingle.engine.memory_planner._SMALLEST_REUSE", 1))
            stack.enter_context(
                mock.patch.object(PlanCache, "on_failed_trace", staticmethod(_raise))
            )
            for each in inspectors:
                queue.inspectors.append(each)
                stack.callback(queue.inspectors.pop)
            mismatch = _mismatch(wanted, Run(device).whole(program))
        assert mismatch is None, mismatch


def _raise(error):
    raise error


def failure(program, device_name):
    """What goes wrong on the device, if the program is a valid one."""
    try:
        expected(program)
    except (InexactError, ingle.IngleError, NameError, AttributeError, TypeError):
        return None
    try:
        check(program, device_name)
    except Exception as error:
        return error
    return None
