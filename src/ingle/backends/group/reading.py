"""Brings a group's values to the host."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ingle.backends.group.failures import raise_failed
from ingle.backends.group.layouts import PARTIAL, REPLICATED, Split, part_of
from ingle.backends.group.mover import Mover
from ingle.backends.group.values import Held, Sharded, by_block
from ingle.core.dtypes import Array
from ingle.device.backend import Backend, Handle
from ingle.ir.op import Spec


class _Piece(NamedTuple):
    backend: Backend
    handle: Handle
    spec: Spec


def read(mover: Mover, values: Sequence[tuple[Sharded, Spec]]) -> list[Array]:
    """The values, with one wait for each device. Parts in this process are joined on the host."""
    wanted = [_pieces(mover, value, spec) for value, spec in values]
    pieces = [piece for _, each in wanted for piece in each]
    try:
        raise_failed(piece.handle for piece in pieces)
        arrays = {
            backend: iter(backend.download_all([p[1:] for p in pieces if p.backend is backend]))
            for backend in mover.team.backends
        }
    except Exception as error:
        mover.team.mark_reported(error)
        raise
    return [
        _joined([next(arrays[piece.backend]) for piece in each], split, spec)
        for (split, each), (_, spec) in zip(wanted, values, strict=True)
    ]


def _pieces(mover: Mover, value: Sharded, spec: Spec) -> tuple[Split | None, list[_Piece]]:
    state, team = value.state, mover.team
    first = team.members[0]
    if not isinstance(state, Held):  # It stays off the members: it may yet be split.
        return None, [_Piece(first.backend, state.part(first, spec, None), spec)]
    layout, parts = state
    if isinstance(layout, Split) and team.is_whole:
        specs = [part_of(spec, layout, member.rank) for member in team.members]
        return layout, [_Piece(m.backend, parts[m.slot], specs[m.slot]) for m in team.members]
    if isinstance(layout, Split) or layout is PARTIAL:
        parts = mover.parts(value, spec, REPLICATED)
    return None, [_Piece(first.backend, parts[0], spec)]


def _joined(arrays: Sequence[Array], split: Split | None, spec: Spec) -> Array:
    if split is None:
        return arrays[0]
    return np.concatenate([by_block(a, split) for a in arrays], split.axis + 1).reshape(spec.shape)
