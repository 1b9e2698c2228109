"""Runs cases on a device. Each check raises `AssertionError`, or whatever the device raised."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ingle.core import dtypes
from ingle.core.dtypes import Array, DType
from ingle.core.errors import IngleError
from ingle.core.promotion import complex_of
from ingle.device.device import Device, DeviceLike, as_device
from ingle.device.settings import Settings
from ingle.functions.creation import asarray
from ingle.tensor.tensor import Tensor
from ingle.testing import differences
from ingle.testing.cases import Case, cases, gradient_cases, main_dtype
from ingle.testing.comparison import assert_close
from ingle.testing.expectations import (
    Expected,
    expected_gradients,
    expected_values,
    greatest,
    weights,
)
from ingle.testing.extremes import KINDS, Extreme, extremes
from ingle.testing.inputs import widened
from ingle.testing.row import BadCall, Point, Row
from ingle.testing.table import rows

GRADIENT_TOLERANCE = {dtypes.float32: 1e-4, dtypes.float64: 1e-6}


@dataclass(frozen=True)
class Harness:
    """How a case reaches its device."""

    place: Callable[[Array, Device], Tensor] = lambda array, device: asarray(array, device=device)
    """Makes an input's tensor: split it over a group here, for instance."""
    run: Callable[[Callable[..., tuple[Tensor, ...]], Sequence[Tensor]], Sequence[Tensor]] = (
        lambda function, tensors: function(*tensors)
    )
    """Calls a function from tensors to a tuple of them: jit or capture it here, for instance."""
    slack: float = 1
    """A factor on every tolerance, for hardware whose arithmetic is specified more loosely."""


DIRECT = Harness()


def _lacks_complex(error: Exception, device: Device) -> bool:
    """A function of real tensors may pass through complex ones, which a backend needn't have."""
    missing = [dtype for dtype in dtypes.COMPLEX if not device.supports_dtype(dtype)]
    return any(f"doesn't support {dtype}" in str(error) for dtype in missing)


@contextlib.contextmanager
def checking(subject: object, device: Device) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if _lacks_complex(error, device):
            return
        error.add_note(f"while checking {subject}")
        raise


def _placed(case: Case, device: Device, harness: Harness) -> list[Tensor]:
    def strided(array: Array) -> Tensor:
        spread = np.repeat(array.T[::-1], 2, axis=-1)
        return harness.place(spread, device)[..., 1::2][::-1].T

    return [
        strided(array) if each.is_strided else harness.place(array, device)
        for each, array in zip(case.inputs, case.arrays, strict=True)
    ]


def _usual_dtype(reference: Array, dtype: DType, settings: Settings) -> DType:
    precision = dtype if dtype.is_inexact else settings.float_dtype
    integer = dtype if dtype.is_integer else settings.int_dtype
    by_kind = {"b": dtypes.bool_, "f": dtypes.real_part(precision), "c": complex_of(precision)}
    return by_kind.get(reference.dtype.kind, integer)


def _result_dtypes(case: Case, expected: Sequence[Array], settings: Settings) -> list[DType]:
    rule = case.row.result
    rules = rule if isinstance(rule, Sequence) else [rule] * len(expected)
    return [
        rule(case.dtype, settings) if rule else _usual_dtype(reference, case.dtype, settings)
        for rule, reference in zip(rules, expected, strict=False)
    ]


def _keeps_subnormals(x: Tensor) -> bool:
    return x.device.dtype_usage(x.dtype).keeps_subnormals


def check_value(case: Case, device: Device, harness: Harness = DIRECT) -> None:
    """Check one case's shapes, dtypes and values."""
    with checking(case, device):
        _compare_values(case, device, harness, [Expected(x) for x in case.expected()])


def _compare_values(
    case: Case, device: Device, harness: Harness, expected: Sequence[Expected]
) -> None:
    row = case.row
    wanted = _result_dtypes(case, [each.values for each in expected], device.settings)
    if not all(map(device.supports_dtype, wanted)):
        return
    results = harness.run(lambda *xs: case.run(xs, device), _placed(case, device, harness))
    if [result.dtype for result in results] != wanted:
        raise AssertionError(f"the dtypes are {[x.dtype for x in results]}, not {wanted}")
    for result, each in zip(results, expected, strict=True):
        actual = result.numpy()
        assert_close(
            actual,
            each.nearest_to(actual),
            allowance=each.allowance,
            slack=0 if row.exact else row.slack * harness.slack,
            elementwise=row.elementwise,
            signed_zeros=row.signed_zeros,
            keeps_subnormals=not row.underflows or _keeps_subnormals(result),
        )


def _gradients(
    case: Case, device: Device, harness: Harness, weights: Sequence[Array | None]
) -> list[Array]:
    device = device.autodiff()
    tensors = _placed(case, device, harness)
    found = harness.run(lambda *xs: case.gradients(xs, device, weights), tensors)
    for position, g in zip(case.tracked, found, strict=True):
        x = case.arrays[position]
        if (g.shape, g.dtype.numpy) != (x.shape, x.dtype):
            raise AssertionError(f"input {position} got a gradient of {g.dtype} {g.shape}")
    return [widened(g.numpy()) for g in found]


def check_gradient(case: Case, device: Device, harness: Harness = DIRECT) -> None:
    """Check the gradient of a weighted sum of one case's results, for each float input."""
    with checking(f"the gradient of {case}", device):
        found = _gradients(case, device, harness, differences.weights(case))
        tolerance = GRADIENT_TOLERANCE[case.dtype] * case.row.slack * harness.slack
        for position, g in zip(case.tracked, found, strict=True):
            actual = differences.directions(g.size) @ g.ravel()
            expected = differences.slopes(case, position)
            margin = tolerance * max(np.abs(expected).max(initial=0), 0.1)
            np.testing.assert_allclose(
                actual, expected, 0, margin, equal_nan=False, err_msg=f"input {position}"
            )


def _compare_gradients(
    case: Case, found: Sequence[Array], expected: Sequence[Expected], harness: Harness
) -> None:
    tolerance = GRADIENT_TOLERANCE[dtypes.float32] * case.row.slack * harness.slack
    for position, g, (wanted, allowance, _) in zip(case.tracked, found, expected, strict=True):
        margin = tolerance * greatest(wanted) + allowance + np.finfo(np.float32).tiny
        with np.errstate(all="ignore"):
            good = np.isinf(margin) | (g == wanted) | (np.abs(g - wanted) <= margin)
        if not good.all():
            at = tuple(np.argwhere(~good)[0].tolist())
            raise AssertionError(f"input {position} got {g[at]} for {wanted[at]} at {at}")


def check_extreme(extreme: Extreme, device: Device, harness: Harness = DIRECT) -> None:
    """Check one extreme case's values and gradients, unless the reference refuses it."""
    case, kind, expected = extreme.case, extreme.change.kind, expected_values(extreme)
    if expected is None:
        return
    with checking(f"{kind}: {case}", device):
        try:
            _compare_values(case, device, harness, expected)
        except IngleError:
            if all(np.isfinite(each.values).all() for each in expected):
                raise
            return  # An error is as good an answer as NaN.
    has_gradient = case.row.differentiable and case.is_smooth and case.tracked
    if has_gradient and f"{kind} gradient" not in case.row.excused:
        with checking(f"{kind} gradient: {case}", device):
            found = _gradients(case, device, harness, weights(extreme))
            _compare_gradients(case, found, expected_gradients(extreme), harness)


def check_point(row: Row, point: Point, device: Device, harness: Harness = DIRECT) -> None:
    """Check the values at one of a row's own points, and the gradients that it states."""
    case = Case(row, point.sample, point.dtype)
    if not case.runs_on(device):
        return
    check_value(case, device, harness)
    if point.gradients:
        ones = [None if w is None else np.ones_like(w) for w in differences.weights(case)]
        with checking(f"the gradient of {case}", device):
            found = _gradients(case, device, harness, ones)
            pairs = zip(point.gradients, found, strict=True)
            expected = [Expected(np.full(g.shape, wanted, float)) for wanted, g in pairs]
            _compare_gradients(case, found, expected, harness)


def check_bad_call(row: Row, bad: BadCall, device: Device, harness: Harness = DIRECT) -> None:
    """Check that a call is refused with the right error, by the next read at the latest."""
    case = Case(row, bad.sample, main_dtype(row))
    if not case.runs_on(device):
        return
    with checking(f"the refusal of {case}", device):
        tensors = _placed(case, device, harness)
        try:
            for result in harness.run(lambda *xs: case.run(xs, device), tensors):
                result.numpy()
        except IngleError as error:
            if not isinstance(error, bad.error) or not re.search(bad.message, str(error)):
                wanted = f"{bad.error.__name__} with {bad.message!r}"
                raise AssertionError(f"got {error!r}, not {wanted}") from error
        else:
            raise AssertionError(f"no {bad.error.__name__} was raised")


def check_values(
    row: Row, device: Device, harness: Harness = DIRECT, *, exhaustive: bool | None = None
) -> None:
    """`check_value` for each of a row's cases whose dtypes the device supports."""
    for case in cases(row, exhaustive):
        if case.runs_on(device):
            check_value(case, device, harness)


def check_gradients(
    row: Row, device: Device, harness: Harness = DIRECT, *, exhaustive: bool | None = None
) -> None:
    """`check_gradient` for each of a row's smooth cases whose dtypes the device supports."""
    for case in gradient_cases(row, exhaustive):
        if case.runs_on(device):
            check_gradient(case, device, harness)


def check_extremes(
    row: Row,
    device: Device,
    harness: Harness = DIRECT,
    *,
    kinds: Sequence[str] = KINDS,
    exhaustive: bool | None = None,
) -> None:
    """`check_extreme` for each of a row's extreme cases, and `check_point` for its own points."""
    for extreme in extremes(row, kinds, exhaustive):
        if extreme.case.runs_on(device):
            check_extreme(extreme, device, harness)
    for point in row.points:
        check_point(row, point, device, harness)


def check_errors(row: Row, device: Device, harness: Harness = DIRECT) -> None:
    """`check_bad_call` for each of a row's bad calls."""
    for bad in row.bad_calls:
        check_bad_call(row, bad, device, harness)


def check_device(
    device: DeviceLike, harness: Harness = DIRECT, *, exhaustive: bool | None = None
) -> dict[str, Exception]:
    """Run the whole table, and return the first failure of each row that has one."""
    target, failures = as_device(device), {}
    for row in rows():
        try:
            check_values(row, target, harness, exhaustive=exhaustive)
            check_gradients(row, target, harness, exhaustive=exhaustive)
            check_extremes(row, target, harness, exhaustive=exhaustive)
            check_errors(row, target, harness)
        except Exception as error:
            failures[row.name] = error
    return failures
