"""Quick formulas for eager backends, which can look at a result and compute it again.

The norms guard against overflow, underflow and cancellation with extra sums. In a fused kernel
those are nearly free, but run op by op they double the time. So an eager backend first runs the
op with `careful=False`, or a library's kernel, and decomposes it only if the statistics are far
from 1.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ingle.device.backend import Backend, Kernel
from ingle.device.implementations import implements
from ingle.ir.op import Call, Op

Test = Callable[[Call, Sequence[Any], Any], bool]
"""Whether a quick result is sound, given the operands and results as NumPy or PyTorch arrays."""

_MODERATE = 2.0**30
_GREATEST_OFFSET = 8
"""In standard deviations. A rounded mean costs the result as many roundings."""


def is_moderate(x: Any) -> bool:
    return bool(((x > 1 / _MODERATE) & (x < _MODERATE)).all())


def suits_plain_moments(call: Call, scale: Any, *others: Any) -> bool:
    if not is_moderate(scale):
        return False
    return not call.attrs["centred"] or bool((abs(others[0]) <= _GREATEST_OFFSET / scale).all())


def guarded(backend: Backend, call: Call, quick: Kernel, is_sound: Test) -> Kernel:
    """`quick`, or the op's decomposition where the quick result can't be trusted."""

    @functools.cache
    def decomposition() -> Kernel:
        assert call.op.expand is not None
        return backend.prepare_graph(call.op.expand(call))

    def run(*operands: Any) -> Any:
        results = quick(*operands)
        return results if is_sound(call, operands, results) else decomposition()(*operands)

    return run


def try_plain_formula(op: Op, is_sound: Test) -> None:
    """Have the eager backends run an op with `careful=False` first."""

    def build(backend: Backend, call: Call) -> Kernel:
        plain = op.call(*call.inputs, **{**call.attrs, "careful": False})
        return guarded(backend, call, backend.kernel_for(plain), is_sound)

    for family in ("flex", "libtorch"):
        implements("dispatch", family, op, when=lambda call: call.attrs["careful"])(build)
