"""What happens when NumPy's own ufuncs, or SciPy's, are given an array."""

from __future__ import annotations

from typing import Any

import numpy as np

from ingle.numpy import arithmetic, logic, products, transcendental
from ingle.numpy.arrays import Value, ndarray
from ingle.numpy.conversion import on_host
from ingle.numpy.ufuncs import ufunc

_OURS = {
    getattr(np, name): each
    for chapter in (arithmetic, logic, products, transcendental)
    for name, each in vars(chapter).items()
    if isinstance(each, ufunc) and hasattr(np, name)
}
_PLAIN = (Value, int, float, complex, np.number, np.bool_, list, tuple)


def _is_plain(value: Any) -> bool:
    """Masked arrays, matrices and the like have their own rules."""
    return isinstance(value, _PLAIN) or (type(value) is np.ndarray and value.dtype.kind in "biufc")


def array_ufunc(self: Value, function: np.ufunc, method: str, *given: Any, **options: Any) -> Any:
    """`numpy.float64(2) * x` comes here too, so what we have stays on the device.

    The rest computes on the host, and so does whatever writes to NumPy's own arrays.
    """
    ours, is_a_call = _OURS.get(function), not options and method == "__call__"
    if ours and is_a_call and self is given[-1] and len(given) == 2:  # noqa: SIM102
        if (found := ours._on_second(self, given[0])) is not None:
            return found
    if ours and is_a_call and all(map(_is_plain, given)):
        return ours(*given)
    targets = (*options.get("out", ()), *given[: method == "at"])
    if ours and all(map(_is_plain, given)) and not any(type(x) is np.ndarray for x in targets):
        return getattr(ours, method)(*given, **options)
    copies = {id(x): np.asarray(x) for x in targets if type(x) is ndarray}

    def for_numpy(value: Any) -> Any:
        return copies[id(value)] if id(value) in copies else on_host(value)

    options = {name: on_host(each) for name, each in options.items() if name != "out"}
    if targets and method != "at":
        options["out"] = tuple(map(for_numpy, targets))
    found = getattr(function, method)(*map(for_numpy, given), **options)
    for target in targets:
        if type(target) is ndarray:
            target[...] = copies[id(target)]
    if not copies or method == "at":
        return found
    return targets[0] if len(targets) == 1 else targets
