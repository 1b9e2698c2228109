"""Runs cases on a device. Each check raises `AssertionError`, or whatever the device raised."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ingle.backend.settings import Settings
from ingle.core import dtypes
from ingle.core.dtypes import Array, DType
from ingle.core.errors import IngleError
from ingle.core.promotion import complex_of
from ingle.functions.creation import asarray
from ingle.tensor.device import Device, DeviceLike, as_device
from ingle.tensor.tensor import Tensor
from ingle.testing import differences
from ingle.testing.cases import Case, cases, gradient_cases, main_dtype
from ingle.testing.comparison import assert_close
from ingle.testing.inputs import widened
from ingle.testing.row import BadCall, Row, rows

_GRADIENT_TOLERANCE = {dtypes.float32: 1e-4, dtypes.float64: 1e-6}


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
def _checking(subject: object, device: Device) -> Iterator[None]:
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
    row = case.row
    with _checking(case, device):
        expected = case.expected()
        wanted = _result_dtypes(case, expected, device.settings)
        if not all(map(device.supports_dtype, wanted)):
            return
        results = harness.run(lambda *xs: case.run(xs, device), _placed(case, device, harness))
        if [result.dtype for result in results] != wanted:
            raise AssertionError(f"the dtypes are {[x.dtype for x in results]}, not {wanted}")
        for result, reference in zip(results, expected, strict=True):
            assert_close(
                result.numpy(),
                reference,
                slack=0 if row.exact else row.slack * harness.slack,
                elementwise=row.elementwise,
                signed_zeros=row.signed_zeros,
                keeps_subnormals=not row.underflows or _keeps_subnormals(result),
            )


def check_gradient(case: Case, device: Device, harness: Harness = DIRECT) -> None:
    """Check the gradient of a weighted sum of one case's results, for each float input."""
    device, weights = device.autodiff(), differences.weights(case)
    tracked = [
        i for i, x in enumerate(case.arrays) if x.dtype.kind == "f" and case.inputs[i].tracked
    ]

    def gradients(*tensors: Tensor) -> tuple[Tensor, ...]:
        leaves = [x.require_grad() if i in tracked else x for i, x in enumerate(tensors)]
        pairs = zip(case.run(leaves, device), weights, strict=True)
        terms = [(x * asarray(w, device=x.device)).sum() for x, w in pairs if w is not None]
        grads = sum(terms[1:], terms[0]).backward()
        found = [(leaves[i].grad(grads), tensors[i]) for i in tracked]
        return tuple(x.inner() * 0 if g is None else g for g, x in found)

    with _checking(f"the gradient of {case}", device):
        found = harness.run(gradients, _placed(case, device, harness))
        tolerance = _GRADIENT_TOLERANCE[case.dtype] * case.row.slack * harness.slack
        for position, g in zip(tracked, found, strict=True):
            x = case.arrays[position]
            if (g.shape, g.dtype.numpy) != (x.shape, x.dtype):
                raise AssertionError(f"input {position} got a gradient of {g.dtype} {g.shape}")
            actual = differences.directions(x.size) @ widened(g.numpy()).ravel()
            expected = differences.slopes(case, position)
            margin = tolerance * max(np.abs(expected).max(initial=0), 0.1)
            np.testing.assert_allclose(
                actual, expected, 0, margin, equal_nan=False, err_msg=f"input {position}"
            )


def check_bad_call(row: Row, bad: BadCall, device: Device, harness: Harness = DIRECT) -> None:
    """Check that a call is refused with the right error, by the next read at the latest."""
    case = Case(row, bad.sample, main_dtype(row))
    if not case.runs_on(device):
        return
    with _checking(f"the refusal of {case}", device):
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
            check_errors(row, target, harness)
        except Exception as error:
            failures[row.name] = error
    return failures
