"""How files reach a group's values: each process handles only its own rows of each."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from ingle.core.dtypes import Array
from ingle.ir.op import Spec

T = TypeVar("T")


class Rows(Protocol):
    """The values are split evenly along their first axis."""

    def download(self, handle: Any, spec: Spec) -> list[tuple[int, Array]]:
        """The rows that this process holds: each run's first position, and its values."""

    def upload(self, spec: Spec, read: Callable[[range], Array], fingerprint: int) -> Any:
        """A value from a function that reads some of its rows. Ranks compare `fingerprint`."""

    def together(self, action: str, task: Callable[[], T]) -> list[T]:
        """What `task` gives in each process. If it fails in any, all raise that error."""

    @property
    def leads(self) -> bool:
        """Whether this process has the first member."""
