"""What became of a jitted function's calls, and why."""

from __future__ import annotations

import inspect
import linecache
from collections import Counter
from typing import Any, NamedTuple, Self

from ingle.core.errors import IngleError

MAX_REASONS = 16


class Place(NamedTuple):
    file: str
    line: int

    @classmethod
    def of(cls, function: Any) -> Place:
        """Where a function, or a module's `forward`, is defined."""
        inner = inspect.unwrap(inspect.getattr_static(function, "forward", function))
        code = getattr(getattr(inner, "func", inner), "__code__", None)
        return cls(code.co_filename, code.co_firstlineno) if code else cls("<unknown>", 0)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Reason(NamedTuple):
    """Why a call wasn't replayed."""

    place: Place
    cause: str
    values: str = ""

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}{self.values}"


class UnrepeatableError(IngleError):
    """The function does something that a replay couldn't. Its text goes on from "it"."""


class Report(str):
    """A text to print, with the counts of calls that were `replayed`, `recorded` and `plain`."""

    replayed: int
    recorded: int
    plain: int

    def __new__(cls, text: str, replayed: int = 0, recorded: int = 0, plain: int = 0) -> Self:
        report = super().__new__(cls, text)
        report.replayed, report.recorded, report.plain = replayed, recorded, plain
        return report

    def __repr__(self) -> str:
        return str(self)


class Log:
    def __init__(self) -> None:
        self.replayed = self.recorded = self.plain = 0
        self._counts: Counter[tuple[Place, str]] = Counter()
        self._latest: dict[tuple[Place, str], Reason] = {}

    def note(self, reason: Reason) -> None:
        key = reason.place, reason.cause
        if key not in self._counts and len(self._counts) == MAX_REASONS:
            rarest = self._counts.most_common()[-1][0]
            del self._counts[rarest], self._latest[rarest]
        self._counts[key] += 1
        self._latest[key] = reason

    def report(self, name: str) -> Report:
        counts = self.replayed, self.recorded, self.plain
        lines = ["jit({}): {} replayed, {} recorded, {} run plainly".format(name, *counts)]
        for key, count in self._counts.most_common():
            reason = self._latest[key]
            lines.append(f"  {reason} ({count} call{'s' * (count > 1)})")
            if source := linecache.getline(*reason.place).strip():
                lines.append(f"    {source}")
        return Report("\n".join(lines), *counts)
