"""Whether anything else holds an object, which decides whether its memory may be written over.

The answers come from reference counts. If this Python's don't behave as expected, every object
seems to be shared, and so every update makes a copy.
"""

from __future__ import annotations

import operator
import sys
import types
from collections.abc import Sequence
from sys import getrefcount
from typing import Any

_own = 0
"""What `getrefcount` gives here for an object with one holder."""


def other_holders(owner: Any, name: str) -> int:
    """How many references there are to `owner.name`, besides that one."""
    return getrefcount(getattr(owner, name)) - _own


def other_holders_of_item(items: Any, key: Any) -> int:
    return getrefcount(operator.getitem(items, key)) - _own


def other_holders_of_items(items: Any, keys: Sequence[Any]) -> int:
    return sum(map(getrefcount, map(items.__getitem__, keys))) - _own * len(keys)


def other_holders_in_all(owners: Sequence[Any], getter: operator.attrgetter[Any]) -> int:
    """The sum of `other_holders` over hundreds of owners, with the loop in C."""
    return sum(map(getrefcount, map(getter, owners))) - _own * len(owners)


def _counts(owner: Any, items: list[Any]) -> set[int]:
    found = other_holders(owner, "held"), other_holders_of_item(items, 0)
    found += (other_holders_of_items(items, [0]),)  # type: ignore[assignment]
    return {*found, other_holders_in_all([owner], operator.attrgetter("held"))}


def _calibrate() -> int:
    owner, items = types.SimpleNamespace(held=object()), [object()]
    alone = _counts(owner, items)
    others = [owner.held, items[0]]
    is_sound = len(alone) == 1 and _counts(owner, items) == {min(alone) + 1}
    del others
    return min(alone) if is_sound else -sys.maxsize


_own = _calibrate()
ONE_HOLDER = _own
"""What `getrefcount(owner.name)` gives for the only holder. It saves hot code a call."""
