"""Checks a row under `vmap`, against a loop over the examples, and in forward mode."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ingle.core.dtypes import Array
from ingle.device.device import Device
from ingle.functions.creation import asarray
from ingle.tensor.tensor import Tensor
from ingle.testing import differences
from ingle.testing.cases import Case, cases, gradient_cases, is_exhaustive, main_dtype
from ingle.testing.checks import DIRECT, GRADIENT_TOLERANCE, Harness, checking
from ingle.testing.comparison import assert_close
from ingle.testing.inputs import widened
from ingle.testing.row import Row
from ingle.transforms.differentiation import grad
from ingle.transforms.jacobians import jvp
from ingle.transforms.vectorization import vmap

_EXAMPLES = 3
_Function = Callable[..., Sequence[Tensor]]


def _choices(case: Case, exhaustive: bool) -> Iterator[list[bool]]:
    """Which inputs to map: all, and then each alone, or only the first and all but the first."""
    count = len(case.inputs)
    yield [True] * count
    if count > 1:
        yield [position > 0 for position in range(count)]
        for chosen in range(count if exhaustive and count > 2 else 1):
            yield [position == chosen for position in range(count)]


def _examples(case: Case, mapped: Sequence[bool]) -> list[list[Array]]:
    rng = np.random.default_rng(0)
    triples = list(zip(case.inputs, case.arrays, mapped, strict=True))
    return [
        [
            np.asarray(each.make(rng, case.dtype)) if is_mapped else x
            for each, x, is_mapped in triples
        ]
        for _ in range(_EXAMPLES)
    ]


def _weighted(case: Case, device: Device) -> Callable[..., Tensor]:
    weights = [None if w is None else asarray(w, device=device) for w in differences.weights(case)]

    def total(*tensors: Tensor) -> Tensor:
        pairs = zip(case.run(tensors, device), weights, strict=True)
        terms = [(x * w).sum() for x, w in pairs if w is not None]
        return sum(terms[1:], terms[0])

    return total


class _Batch:
    def __init__(
        self, case: Case, mapped: Sequence[bool], device: Device, harness: Harness
    ) -> None:
        self._case, self._device, self._harness = case, device, harness
        self._examples = _examples(case, mapped)
        self.axes = tuple(0 if each else None for each in mapped)
        columns = zip(zip(*self._examples, strict=True), mapped, strict=True)
        self._arrays = [np.stack(x) if is_mapped else x[0] for x, is_mapped in columns]

    def mapped(self, function: Callable[..., object]) -> _Function:
        return vmap(function, self.axes, axis_size=_EXAMPLES)

    def looped(self, function: _Function) -> list[Array]:
        found = [self._results(function, arrays, DIRECT) for arrays in self._examples]
        return [np.stack(each) for each in zip(*found, strict=True)]

    def _results(
        self, function: _Function, arrays: Sequence[Array], harness: Harness
    ) -> list[Array]:
        tensors = [self._harness.place(x, self._device) for x in arrays]
        return [x.numpy() for x in harness.run(lambda *xs: tuple(function(*xs)), tensors)]

    def check(self, function: _Function, expected: Sequence[Array], slack: float) -> None:
        found = self._results(function, self._arrays, self._harness)
        for actual, wanted in zip(found, expected, strict=True):
            if actual.dtype != wanted.dtype:
                raise AssertionError(f"the dtype is {actual.dtype}, not {wanted.dtype}")
            assert_close(actual, widened(wanted), slack=slack * self._harness.slack)


def check_batching(
    row: Row, device: Device, harness: Harness = DIRECT, *, exhaustive: bool | None = None
) -> None:
    """Check `vmap` of a row's cases, `vmap` of their gradients, and the gradients of `vmap`."""
    everything, slack = is_exhaustive(exhaustive), 2 * row.slack
    for case in [] if row.reads_values else cases(row, exhaustive):
        if not case.runs_on(device) or not (everything or case.dtype is main_dtype(row)):
            continue
        for mapped in _choices(case, everything):
            with checking(f"vmap over inputs {mapped} of {case}", device):
                batch = _Batch(case, mapped, device, harness)
                function = functools.partial(_run, case, device)
                batch.check(batch.mapped(function), batch.looped(function), slack * (not row.exact))
    for case in (
        [] if row.reads_values else gradient_cases(row, exhaustive)[: None if everything else 2]
    ):
        for mapped in _choices(case, everything) if case.runs_on(device) and case.tracked else ():
            with checking(f"the gradient and vmap over inputs {mapped} of {case}", device):
                _check_gradients(_Batch(case, mapped, device, harness), case, device, 4 * slack)


def _run(case: Case, device: Device, *tensors: Tensor) -> Sequence[Tensor]:
    return case.run([x.copy() for x in tensors], device)


def _check_gradients(batch: _Batch, case: Case, device: Device, slack: float) -> None:
    total, tracked = _weighted(case, device), case.tracked
    expected = batch.looped(grad(total, tracked))
    batch.check(batch.mapped(grad(total, tracked)), expected, slack)
    summed = [x if batch.axes[i] == 0 else x.sum(0) for i, x in zip(tracked, expected, strict=True)]
    batch.check(grad(lambda *xs: sum(batch.mapped(total)(*xs)), tracked), summed, slack)


def check_forward_mode(
    row: Row, device: Device, harness: Harness = DIRECT, *, exhaustive: bool | None = None
) -> None:
    """Check `jvp` of a row's smooth cases against finite differences of its reference."""
    for case in gradient_cases(row, exhaustive):
        for position in case.tracked if case.runs_on(device) else ():
            with checking(f"forward mode for input {position} of {case}", device):
                _check_slopes(case, position, device, harness)


def _check_slopes(case: Case, position: int, device: Device, harness: Harness) -> None:
    x, total = case.arrays[position], _weighted(case, device)
    directions = differences.directions(x.size).astype(x.dtype)

    def slopes(tangents: Tensor, *tensors: Tensor) -> tuple[Tensor]:
        def function(x: Tensor) -> Tensor:
            return total(*tensors[:position], x, *tensors[position + 1 :])

        return (vmap(lambda t: jvp(function, (tensors[position],), (t,))[1])(tangents),)

    arrays = [directions.reshape(len(directions), *x.shape), *case.arrays]
    (found,) = harness.run(slopes, [harness.place(each, device) for each in arrays])
    expected = differences.slopes(case, position)
    tolerance = GRADIENT_TOLERANCE[case.dtype] * case.row.slack * harness.slack
    margin = tolerance * max(np.abs(expected).max(initial=0), 0.1)
    np.testing.assert_allclose(widened(found.numpy()), expected, 0, margin, equal_nan=False)
