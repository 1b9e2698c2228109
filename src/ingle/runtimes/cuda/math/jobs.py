"""One call of a library, as an op on real tensors: a complex number is a last axis of two."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from ingle.compiler.layout import Layout
from ingle.core import dtypes
from ingle.engine.runtime import Launch, Routine, Runtime
from ingle.functions.elementwise.complex_numbers import imag, real, to_complex
from ingle.functions.shape.manipulation import stack
from ingle.ir.op import OPS, Call, Op, Spec, primitive
from ingle.tensor.dispatch import apply_many
from ingle.tensor.tensor import Tensor

DATA_TYPES = {dtypes.float32: 0, dtypes.float64: 1, dtypes.complex64: 4, dtypes.complex128: 5}
"""CUDA's `cudaDataType`."""


class Job(NamedTuple):
    routine: Any
    """A class of `Routine`, which takes the runtime, the job, then its options."""
    operands: tuple[Spec, ...]
    results: tuple[Spec, ...]
    options: tuple[Any, ...]


class Deferred(Routine):
    """Sets a job up on first use, when the device is the calling thread's."""

    def __init__(self, runtime: Runtime, call: Call) -> None:
        self._runtime, self._job = runtime, call.attrs["job"]
        self.name = self._job.routine.name

    @functools.cached_property
    def _routine(self) -> Routine:
        with self._runtime.as_current():
            routine: Routine = self._job.routine(self._runtime, self._job, *self._job.options)
        return routine

    @property
    def scratch(self) -> tuple[int, ...]:  # type: ignore[override]
        return self._routine.scratch

    def accepts(self, position: int, layout: Layout) -> bool:
        return layout.is_contiguous and layout.aligned  # Pairs must line up as complex numbers.

    def bind(self, layouts: Sequence[Layout]) -> Launch:
        return self._routine.bind(layouts)


def _as_real(spec: Spec) -> Spec:
    return Spec((*spec.shape, 2), dtypes.real_part(spec.dtype)) if _is_complex(spec) else spec


def _is_complex(x: Spec | Tensor) -> bool:
    return x.dtype.kind == "complex"


def private(op: Op) -> Op:
    """Its attributes hold code, so no stored graph or remote client may name it."""
    return OPS.pop(op.name)


@private
@primitive()
def vendor_call(*operands: Spec, job: Job) -> tuple[Spec, ...]:
    return tuple(map(_as_real, job.results))


def run(
    routine: type[Routine],
    operands: Sequence[Tensor],
    results: Sequence[Spec],
    *options: Any,
) -> list[Tensor]:
    job = Job(routine, tuple(Spec(x.shape, x.dtype) for x in operands), tuple(results), options)
    given = [stack([real(x), imag(x)], axis=-1) if _is_complex(x) else x for x in operands]
    found = zip(apply_many(vendor_call, *given, job=job), results, strict=True)
    return [to_complex(x[..., 0], x[..., 1]) if _is_complex(spec) else x for x, spec in found]
