"""A row's samples with dtypes and values."""

from __future__ import annotations

import os
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from ingle.core import dtypes
from ingle.core.dtypes import Array, DType
from ingle.device.device import Device
from ingle.functions.creation import asarray, zeros_like
from ingle.tensor.tensor import Tensor
from ingle.testing.inputs import Input, widened
from ingle.testing.row import Row, Sample, map_nested

T = TypeVar("T")

_PREFERRED = (dtypes.float32, dtypes.int32, dtypes.complex64)
_OTHER_DTYPES = 2


@dataclass(frozen=True)
class Case:
    """One sample of a row, in one dtype. Its values are the same in every run."""

    row: Row
    sample: Sample
    dtype: DType

    def __str__(self) -> str:
        return f"{self.row.name}({self.sample}) in {self.dtype}"

    def _given(self, kind: type[T]) -> list[T]:
        found: list[Any] = []
        map_nested(found.append, (self.sample.args, self.sample.kwargs))
        return [each for each in found if isinstance(each, kind)]

    @cached_property
    def inputs(self) -> list[Input]:
        return self._given(Input)

    @cached_property
    def arrays(self) -> list[Array]:
        """The value of each tensor argument."""
        rng = np.random.default_rng(zlib.crc32(self.row.name.encode()))
        return [np.asarray(each.make(rng, self.dtype)) for each in self.inputs]

    @property
    def is_smooth(self) -> bool:
        return all(each.smooth for each in self.inputs)

    @property
    def tracked(self) -> list[int]:
        """The positions of the inputs whose gradients are checked."""
        pairs = enumerate(zip(self.inputs, self.arrays, strict=True))
        return [i for i, (each, x) in pairs if each.tracked and x.dtype.kind == "f"]

    def with_inputs(self, inputs: Sequence[Input]) -> Case:
        args, kwargs = self._arguments(inputs)
        return replace(self, sample=replace(self.sample, args=args, kwargs=kwargs))

    def _arguments(self, values: Sequence[Any]) -> Any:
        remaining = iter(values)
        return map_nested(
            lambda each: next(remaining) if isinstance(each, Input) else each,
            (self.sample.args, self.sample.kwargs),
        )

    def run(self, tensors: Sequence[Tensor], device: Device) -> tuple[Tensor, ...]:
        """The function's results, given a tensor for each of `arrays`."""
        args, kwargs = self._arguments(tensors)
        if self.row.takes_device:
            kwargs = {"dtype": self.dtype, "device": device, **kwargs}
        return _as_tuple(self.row.function(*args, **kwargs))

    def gradients(
        self, tensors: Sequence[Tensor], device: Device, weights: Sequence[Array | None]
    ) -> tuple[Tensor, ...]:
        """The gradient of the results' weighted sum, for each tracked input."""
        tracked = self.tracked
        leaves = [x.require_grad() if i in tracked else x for i, x in enumerate(tensors)]
        pairs = zip(self.run(leaves, device), weights, strict=True)
        terms = [(x * asarray(w, device=x.device)).sum() for x, w in pairs if w is not None]
        grads = sum(terms[1:], terms[0]).backward()
        found = [(leaves[i].grad(grads), tensors[i]) for i in tracked]
        return tuple(zeros_like(x.inner()) if g is None else g for g, x in found)

    def expected(self, arrays: Sequence[Array] | None = None) -> list[Array]:
        """The reference's results, at the case's own values unless others are given."""
        args, kwargs = self._arguments([widened(each) for each in arrays or self.arrays])
        if self.row.takes_device:
            kwargs = {"dtype": widened(np.empty(0, self.dtype.numpy)).dtype, **kwargs}
        with np.errstate(all="ignore"):
            return [np.asarray(each) for each in _as_tuple(self.row.reference(*args, **kwargs))]

    def runs_on(self, device: Device) -> bool:
        if not all(map(device.supports_dtype, [self.dtype, *self._given(DType)])):
            return False  # Even its arrays may be impossible to make.
        return all(device.supports_dtype(each.dtype) for each in self.arrays)


def _as_tuple(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, list | tuple) else (result,)


def is_exhaustive(exhaustive: bool | None) -> bool:
    setting = os.environ.get("INGLE_TEST_EXHAUSTIVE", "").strip().lower()
    return setting not in ("", "0", "false", "no") if exhaustive is None else exhaustive


def _some(items: Sequence[T], count: int, row: Row) -> list[T]:
    """A choice that differs from row to row, so that the rows together cover everything."""
    rng = np.random.default_rng(zlib.crc32(row.name.encode()))
    return [items[index] for index in rng.permutation(len(items))[:count]]


def main_dtype(row: Row) -> DType:
    return next((each for each in _PREFERRED if each in row.dtypes), row.dtypes[0])


def _in_dtype(row: Row, dtype: DType) -> list[Case]:
    return [Case(row, sample, dtype) for sample in row.samples if dtype in sample.dtypes]


def _thinned(found: Sequence[Case], row: Row) -> list[Case]:
    optional = [case for case in found if case.sample.is_optional]
    return [case for case in found if not case.sample.is_optional] + _some(optional, 1, row)


def cases(row: Row, exhaustive: bool | None = None) -> list[Case]:
    """A row's value cases: every sample in every dtype, or few enough to compile quickly.

    `exhaustive` defaults to the environment's `INGLE_TEST_EXHAUSTIVE`.
    """
    if is_exhaustive(exhaustive):
        return [case for dtype in row.dtypes for case in _in_dtype(row, dtype)]
    main = main_dtype(row)
    others = [dtype for dtype in row.dtypes if dtype is not main]
    others = others if row.every_dtype else _some(others, _OTHER_DTYPES, row)
    firsts = [case for dtype in others for case in _in_dtype(row, dtype)[:1]]
    return _thinned(_in_dtype(row, main), row) + firsts


def gradient_cases(row: Row, exhaustive: bool | None = None) -> list[Case]:
    """A row's cases that finite differences can check."""
    if not row.differentiable or row.takes_device:
        return []
    everything = is_exhaustive(exhaustive)
    wanted = (dtypes.float32, dtypes.float64) if everything else (dtypes.float32,)
    found = [case for dtype in wanted if dtype in row.dtypes for case in _in_dtype(row, dtype)]
    smooth = [case for case in found if case.is_smooth]
    return smooth if everything else [case for case in smooth if not case.sample.is_optional]
