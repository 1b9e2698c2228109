"""The matrix exponential: a Taylor series for `x / 2**s`, squared `s` times."""

from __future__ import annotations

import math

from ingle.core import dtypes
from ingle.functions.arguments import as_count
from ingle.functions.elementwise.arithmetic import ceil, maximum, minimum
from ingle.functions.elementwise.logic import isfinite, where
from ingle.functions.elementwise.transcendental import exp2, log2
from ingle.functions.linalg.factorization_gradients import identity
from ingle.functions.precision import inexact_dtype, widened
from ingle.ir.library_ops import check_matrices
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor
from ingle.tensor.tracer import Tracer

_TERMS = {dtypes.float32: 12, dtypes.float64: 20}
"""Enough for a norm of 1."""
_MOST_SPARED = {dtypes.float32: 20, dtypes.float64: 200}
"""Beyond this many halvings, the entries that matter could have underflowed in a fourth power."""
_RECORDED_SQUARINGS = 32


def _log_norm(x: Tensor) -> Tensor:
    return log2(abs(x.detach()).sum(-2, keepdims=True).max(-1, keepdims=True))


def _scaled_powers(x: Tensor) -> tuple[list[Tensor], Tensor]:
    """The first four powers of `x / 2**s`, and `s`.

    Each squaring doubles the error. The roots of the powers' norms can be far below the norm
    itself, and show how few halvings the series needs (Al-Mohy and Higham, 2009).
    """
    halvings = maximum(ceil(_log_norm(x)), 0)
    first = x * exp2(-halvings)
    second = first @ first
    powers = [first, second, second @ first, second @ second]
    spare = -ceil(maximum(_log_norm(powers[2]) / 3, _log_norm(powers[3]) / 4))
    spared = minimum(spare.clip(0, _MOST_SPARED[halvings.dtype]), halvings)
    return [power * exp2(spared * k) for k, power in enumerate(powers, 1)], halvings - spared


def _taylor_series(powers: list[Tensor]) -> Tensor:
    """Horner's rule in the fourth power, with four terms at each step."""
    first, second, third, fourth = powers
    low = [identity(first.shape, first), first, second, third]

    def four_terms(start: int) -> Tensor:
        terms = [power * (1 / math.factorial(k)) for k, power in enumerate(low, start)]
        return terms[3] + terms[2] + terms[1] + terms[0]

    *starts, last = range(0, _TERMS[dtypes.real_part(first.dtype)], 4)
    total = four_terms(last)
    for start in reversed(starts):
        total = total @ fourth + four_terms(start)
    return total


def matrix_exp(x: Tensor, /, *, max_squarings: int | None = None) -> Tensor:
    """The exponential of each matrix. One that isn't finite gives NaN.

    The work depends on the greatest norm, which is read. `max_squarings` avoids the read, as `jit`
    needs: a matrix whose norm is beyond 2 to that power may then give NaN. A capture uses 32.
    """
    dtype = inexact_dtype("matrix_exp", x)
    check_matrices("matrix_exp", x.shape, square=True)
    if not x.size:
        return converted(x, dtype).copy()
    powers, squarings = _scaled_powers(widened(converted(x, dtype)))
    if max_squarings is not None:
        count = as_count("matrix_exp", "max_squarings", max_squarings)
    elif isinstance(x.device._backend, Tracer):
        count = _RECORDED_SQUARINGS
    else:
        count = int(where(isfinite(squarings), squarings, 0).max())
    result = _taylor_series(powers)
    for done in range(count):
        result = where(squarings > done, result @ result, result)
    return converted(where(squarings <= count, result, math.nan), dtype)
