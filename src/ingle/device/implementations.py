"""The registry of kernels that take an op's place on some devices.

Each entry has a pattern, which is an op; a target, which is one of a backend's `families` and a
test of the call; and a builder. The first entry that builds something wins.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from ingle.ir.op import Call, Op

Stage: TypeAlias = Literal["dispatch", "plan", "idiom", "extension", "fallback"]
"""Who asks, and so what a builder gives from a backend and a call, unless that is `None`.

- "dispatch" gets a `Kernel`, which runs by itself.
- "plan", on compiled devices, gets a `Routine` to launch among the fused kernels, or a `Graph` of
  other calls that run faster. No operand is empty.
- "idiom", there too, gets a function that may rewrite the call with those that led to it.
- "extension" comes before those, and gets a user's function for `Backend.prepare_extension`.
- "fallback" gets a `Kernel` for a call that the backend declines. Its one family is "any".
"""

Builder: TypeAlias = Callable[[Any, Call], Any]
B = TypeVar("B", bound=Builder)


class _Entry(NamedTuple):
    suits: Callable[[Call], bool] | None
    build: Builder


_ENTRIES: dict[tuple[Stage, Op | None, str], list[_Entry]] = {}


def implements(
    stage: Stage, family: str, *ops: Op, when: Callable[[Call], bool] | None = None
) -> Callable[[B], B]:
    """A decorator for the builder of some ops. With none, it is tried last for every op."""

    def register(build: B) -> B:
        for op in ops or [None]:
            entries = _ENTRIES.setdefault((stage, op, family), [])
            if stage == "extension":  # A notebook's cell may run twice.
                entries.clear()
            entries.append(_Entry(when, build))
        return build

    return register


def find(stage: Stage, families: Iterable[str], backend: Any, call: Call) -> Any:
    for family in families:
        for op in (call.op, None):
            for suits, build in _ENTRIES.get((stage, op, family), ()):
                if (suits is None or suits(call)) and (found := build(backend, call)) is not None:
                    return found
    return None
