"""Brings a group's values to the host."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ingle.backends.group.failures import raise_failed
from ingle.backends.group.layouts import PARTIAL, REPLICATED, Split, parts_of
from ingle.backends.group.resharding import Resharder
from ingle.backends.group.values import OnMembers, Sharded, by_block
from ingle.core.dtypes import Array
from ingle.device.backend import Backend, Handle
from ingle.ir.op import Spec


class _Download(NamedTuple):
    backend: Backend
    handle: Handle
    spec: Spec


def read(resharder: Resharder, values: Sequence[tuple[Sharded, Spec]]) -> list[Array]:
    """The values, with one wait for each device. Parts in this process are joined on the host."""
    wanted = [_downloads(resharder, value, spec) for value, spec in values]
    downloads = [part for _, each in wanted for part in each]
    try:
        raise_failed(each.handle for each in downloads)
        arrays = {
            backend: iter(backend.download_all([d[1:] for d in downloads if d.backend is backend]))
            for backend in resharder.group.backends
        }
    except Exception as error:
        resharder.group.mark_reported(error)
        raise
    return [
        _joined([next(arrays[part.backend]) for part in each], split, spec)
        for (split, each), (_, spec) in zip(wanted, values, strict=True)
    ]


def _downloads(
    resharder: Resharder, value: Sharded, spec: Spec
) -> tuple[Split | None, list[_Download]]:
    state, group = value.settled(), resharder.group
    first = group.members[0]
    if not isinstance(state, OnMembers):  # Keep its state, as it may yet be split.
        return None, [_Download(first.backend, state.part(first, spec, None), spec)]
    layout, parts = state
    if isinstance(layout, Split) and group.is_local:
        specs = parts_of(spec, layout)
        return layout, [_Download(m.backend, parts[m.slot], specs[m.slot]) for m in group.members]
    if isinstance(layout, Split) or layout is PARTIAL:
        parts = resharder.parts(value, spec, REPLICATED)
    return None, [_Download(first.backend, parts[0], spec)]


def _joined(arrays: Sequence[Array], split: Split | None, spec: Spec) -> Array:
    if split is None:
        return arrays[0]
    return np.concatenate([by_block(a, split) for a in arrays], split.axis + 1).reshape(spec.shape)
