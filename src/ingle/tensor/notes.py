"""A model's metadata on a tensor: its name and role. Deep copies and pickles keep them."""

from __future__ import annotations

from typing import Literal, TypeAlias

from ingle.tensor.tensor import Tensor, notes_of

Role: TypeAlias = Literal["trained", "frozen", "computed"]
"""Made to be trained; kept fixed on purpose; or a leaf only because it was pickled."""


def role_of(x: Tensor) -> str | None:
    return notes_of(x).get("role")


def set_role(x: Tensor, role: Role) -> None:
    x._notes = notes_of(x) | {"role": role}


def name_of(x: Tensor) -> str | None:
    """Its name in the outermost model that has listed it."""
    return notes_of(x).get("name")


def set_name(x: Tensor, name: str) -> None:
    known = name_of(x)
    if known is None or (known != name and name.count(".") >= known.count(".")):
        x._notes = notes_of(x) | {"name": name}
