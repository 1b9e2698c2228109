"""`ndarray`, refusing any op whose result could rightly be different on another device.

So whatever it does compute can be compared for equality. Zeros of both signs count as equal.
"""

import functools

import numpy as np

from ingle import Device
from ingle.backends.ndarray.backend import NdarrayBackend
from ingle.device.selector import Selector

_FINEST_STEP = 2.0**-8
_TINY = 2.0**-100
_MOST_ELEMENTS = 2_000_000


class InexactError(Exception):
    pass


def _finite(array):
    wide = np.asarray(array).astype(np.float64)
    return np.where(np.isfinite(wide), wide, 0)


def _step(array):
    """The largest power of two, up to 1, that divides every finite element."""
    step = 1.0
    while (np.rint(array / step) * step != array).any():
        step /= 4
        if step < _FINEST_STEP:
            raise InexactError
    return step


def _sums_are_exact(call, operands):
    """Whether every partial sum, in any order, fits float32."""
    if call.op.name == "matmul":
        x, y = map(_finite, operands)
        bound, step = np.abs(x) @ np.abs(y), _step(x) * _step(y)
    elif call.op.name == "scatter":
        x, values = _finite(operands[0]), _finite(operands[2])
        bound = np.abs(x).max(initial=0) + np.abs(values).sum(call.attrs["axis"])
        step = min(_step(x), _step(values))
    else:
        x = _finite(operands[0])
        bound, step = np.abs(x).sum(call.attrs.get("axes", call.attrs.get("axis"))), _step(x)
    return bound.max(initial=0) <= 2**24 * step


def _products_are_exact(call, operands):
    x = _finite(operands[0])
    bound = np.maximum(np.abs(x), 1).prod(call.attrs.get("axes", call.attrs.get("axis")))
    return _step(x) == 1 and bound.max(initial=0) <= 2**24


def _is_exact(call, operands, result, may_round):
    name = call.op.name
    kind = call.attrs.get("combine") or call.attrs.get("mode") or name
    if name == "prod" or (name, kind) == ("scan", "prod"):
        return _products_are_exact(call, operands)
    if name in ("sum", "matmul") or (name, kind) in (("scan", "sum"), ("scatter", "add")):
        return _sums_are_exact(call, operands)
    if name not in ("add", "subtract", "multiply", "divide", "sqrt", "cast"):
        return True
    size = np.abs(_finite(result))
    if ((size > 0) & (size < _TINY)).any() or (name == "divide" and np.any(operands[1] == 0)):
        return False
    if may_round:
        return True
    wide = [np.asarray(x).astype(np.float64) for x in operands]
    true = wide[0] if name == "cast" else getattr(np, name)(*wide)
    is_same = np.array_equal(true, np.asarray(result).astype(np.float64), equal_nan=True)
    return is_same and name not in ("divide", "sqrt")


class _Strict(NdarrayBackend):
    may_round = True

    def prepare(self, call):
        if any(spec.size > _MOST_ELEMENTS for spec in call.outputs):
            raise InexactError  # No program keeps such a value, and computing it takes seconds.
        kernel = super().prepare(call)
        if kernel is None or call.output.dtype.kind != "float":
            return kernel

        def run(*operands):
            result = kernel(*operands)
            with np.errstate(all="ignore"):
                if not _is_exact(call, operands, result, self.may_round):
                    raise InexactError(call.op.name)
            return result

        return run


@functools.cache
def reference(may_round):
    """`may_round` allows what IEEE 754 rounds in one way, which WGSL and partial sums needn't."""
    backend = _Strict(Selector("ndarray", 0, f"strict, may_round={may_round}"))
    backend.may_round = may_round
    device = Device._of(backend)
    device.configure(int_dtype="int32")
    return device
