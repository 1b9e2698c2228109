"""Dispatch's caches. They are plain dicts, for speed, and are emptied when they are full."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Any

from ingle.core.cache import Cache
from ingle.ir.op import Op
from ingle.tensor.generic_routes import RouteFamily, RouteKey, split_key
from ingle.tensor.routes import OperandType, Route
from ingle.tensor.short_path import SHORT_ROUTES, SHORT_TABLES

MAX_ROUTES = 16384
ROUTES: dict[RouteKey, Route] = {}
OPERATOR_ROUTES: dict[Op, dict[Any, dict[Any, Route]]] = {}
"""The same routes by op, left type and right type, so that `x + y` builds no key."""
TRACED_ROUTES: dict[RouteKey, Route] = {}
"""Those that only record, for the transforms, which trace their function in every call."""
GRAPH_ROUTES: Cache[Any, Any] = Cache("graph routes", 4 * MAX_ROUTES)
"""What runs a whole graph that keeps coming back: a `vmap`'s, or a backward pass. In ops."""
_FAMILIES: dict[RouteKey, RouteFamily] = {}

_MOST_ON_PROBATION = 256
_ON_PROBATION: deque[RouteKey] = deque()
"""A resized route is soon dropped, and stays only if it is needed again. Keeping those of sizes
that never return would set off full runs of the garbage collector, which cost more than they do."""
_SEEN: set[int] = set()


def forget_routes() -> None:
    _forget_sized_routes()
    TRACED_ROUTES.clear()
    GRAPH_ROUTES.clear()
    _FAMILIES.clear()
    for table in (SHORT_ROUTES, *SHORT_TABLES):
        table.clear()
    _ON_PROBATION.clear()


def _forget_sized_routes() -> None:
    ROUTES.clear()
    for table in list(OPERATOR_ROUTES.values()):
        table.clear()


def _remember(key: RouteKey, route: Route) -> None:
    if len(ROUTES) >= MAX_ROUTES:
        _forget_sized_routes()
    ROUTES[key] = route
    if len(key) == 3 and key[0].elementwise:  # Its operator may not be bound yet.
        OPERATOR_ROUTES.setdefault(key[0], {}).setdefault(key[1], {})[key[2]] = route


def _forget(key: RouteKey) -> None:
    if ROUTES.pop(key, None) and len(key) == 3 and key[0].elementwise:
        table = OPERATOR_ROUTES[key[0]]
        if table.get(key[1], {}).pop(key[2], None) and not table.get(key[1]):
            table.pop(key[1], None)


def resized_route(key: RouteKey) -> Route | None:
    """The route for a key that isn't in `ROUTES`, if it differs from others only in its sizes."""
    shared, sizes, types, attrs = split_key(key)
    family = _FAMILIES.get(shared)
    route = family.resized(sizes, types, attrs) if family else None
    if route is None:
        return None
    _remember(key, route)
    if (work := hash((family, *sizes))) not in _SEEN:
        if len(_SEEN) >= MAX_ROUTES:
            _SEEN.clear()
        _SEEN.add(work)
        _ON_PROBATION.append(key)
        if len(_ON_PROBATION) > _MOST_ON_PROBATION:
            _forget(_ON_PROBATION.popleft())
    return route


def add_route(key: RouteKey, route: Route, operands: Sequence[OperandType]) -> None:
    _remember(key, route)
    if route.type.device._backend.resizes:
        if len(_FAMILIES) >= MAX_ROUTES:
            _FAMILIES.clear()
        _FAMILIES.setdefault(split_key(key)[0], RouteFamily()).note_miss(route, operands)
