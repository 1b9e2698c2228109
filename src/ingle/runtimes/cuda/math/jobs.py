"""One call of a library, as an op on real tensors: a complex number is a last axis of two."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ingle.compiler.layout import Layout
from ingle.core import dtypes
from ingle.device.implementations import implements
from ingle.engine.engine import Engine
from ingle.engine.runtime import Routine
from ingle.functions.elementwise.complex_numbers import imag, real, to_complex
from ingle.functions.shape.manipulation import stack
from ingle.ir.op import Call, Spec, primitive, private
from ingle.tensor.dispatch import apply_many
from ingle.tensor.tensor import Tensor

DATA_TYPES = {dtypes.float32: 0, dtypes.float64: 1, dtypes.complex64: 4, dtypes.complex128: 5}
"""CUDA's `cudaDataType`."""


class Job(NamedTuple):
    routine: Any
    """A subclass of `JobRoutine`, which takes the runtime, the job, then its options."""
    operands: tuple[Spec, ...]
    results: tuple[Spec, ...]
    options: tuple[Any, ...]


class JobRoutine(Routine):
    def accepts(self, position: int, layout: Layout) -> bool:
        return layout.is_contiguous and layout.aligned  # Pairs must line up as complex numbers.


def _as_real(spec: Spec) -> Spec:
    return Spec((*spec.shape, 2), dtypes.real_part(spec.dtype)) if _is_complex(spec) else spec


def _is_complex(x: Spec | Tensor) -> bool:
    return x.dtype.kind == "complex"


@private
@primitive()
def vendor_call(*operands: Spec, job: Job) -> tuple[Spec, ...]:
    return tuple(map(_as_real, job.results))


@implements("plan", "cuda", vendor_call)
def _routine(engine: Engine, call: Call) -> Routine:
    job = call.attrs["job"]
    with engine.runtime.as_current():
        routine: Routine = job.routine(engine.runtime, job, *job.options)
    return routine


def run(
    routine: type[JobRoutine],
    operands: Sequence[Tensor],
    results: Sequence[Spec],
    *options: Any,
) -> list[Tensor]:
    job = Job(routine, tuple(Spec(x.shape, x.dtype) for x in operands), tuple(results), options)
    given = [stack([real(x), imag(x)], axis=-1) if _is_complex(x) else x for x in operands]
    found = zip(apply_many(vendor_call, *given, job=job), results, strict=True)
    return [to_complex(x[..., 0], x[..., 1]) if _is_complex(spec) else x for x, spec in found]
