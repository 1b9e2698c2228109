"""The Fourier transforms, by cuFFT."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Sequence
from typing import Any

from ingle.compiler.layout import Layout
from ingle.core import dtypes
from ingle.core.promotion import complex_of
from ingle.core.shapes import Shape
from ingle.device.backend import Kernel
from ingle.device.implementations import implements
from ingle.engine.engine import Engine
from ingle.engine.gpu.fourier import beats_interleaving
from ingle.engine.memory import Storage
from ingle.engine.programs import program_kernel
from ingle.engine.runtime import Launch, Runtime
from ingle.functions.elementwise.complex_numbers import imag, real, to_complex
from ingle.functions.elementwise.logic import where
from ingle.functions.shape.indexing import positions
from ingle.functions.shape.manipulation import moveaxis
from ingle.ir import library_ops
from ingle.ir.op import Call, Op, Spec
from ingle.runtimes.cuda.math.jobs import DATA_TYPES, Job, JobRoutine, run
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor

_MOST_AXES = 3
_FORWARD, _INVERSE = -1, 1


class Transform(JobRoutine):
    """Over the last axes, whose lengths in the signal are `sizes`."""

    name = "cufft"

    def __init__(self, runtime: Runtime, job: Job, sizes: Shape, direction: int) -> None:
        cufft = self._cufft = importlib.import_module("nvmath.bindings.cufft")
        (source,), (target,) = job.operands, job.results
        self._runtime, self._direction, self._plan = runtime, direction, cufft.create()
        self._held = runtime.hold(self._plan, cufft.destroy)
        cufft.set_auto_allocation(self._plan, 0)
        sides = [
            (shape, 1, math.prod(shape), DATA_TYPES[spec.dtype])
            for spec in (source, target)
            for shape in [list(spec.shape[-len(sizes) :])]
        ]
        batch, computed = math.prod(source.shape[: -len(sizes)]), complex_of(source.dtype)
        work = cufft.xt_make_plan_many(
            self._plan, len(sizes), list(sizes), *sides[0], *sides[1], batch, DATA_TYPES[computed]
        )
        # A transform to real numbers overwrites its input, so it works on a copy.
        self._copied = source.nbytes if target.dtype.kind == "float" else 0
        self.scratch = (max(work, 1), max(self._copied, 1))

    def bind(self, layouts: Sequence[Layout]) -> Launch:
        def launch(buffers: Sequence[Storage], scalars: Sequence[Any]) -> None:
            source, target, work, copy = buffers
            if self._copied:
                self._runtime.copy(copy, source, self._copied)
                source = copy
            self._cufft.set_stream(self._plan, self._runtime.stream_number() or 0)
            self._cufft.set_work_area(self._plan, work.address)
            self._cufft.xt_exec(self._plan, source.address, target.address, self._direction)

        return launch


def _transform(x: Tensor, axes: Shape, sizes: Shape, result: Spec, direction: int) -> Tensor:
    """`result` has the dtype, and the size along the last of the axes."""
    last = range(-len(axes), 0)
    x = moveaxis(x, axes, last)
    spec = Spec(x.shape[:-1] + result.shape, result.dtype)
    return moveaxis(run(Transform, [x], [spec], sizes, direction)[0], last, axes)


def fft(x: Tensor, *, axes: Shape, inverse: bool) -> Tensor:
    pending = sorted(axis for axis in axes if x.shape[axis] > 1)
    for start in range(0, len(pending), _MOST_AXES):
        some = tuple(pending[start : start + _MOST_AXES])
        sizes = tuple(x.shape[axis] for axis in some)
        x = _transform(x, some, sizes, Spec(sizes[-1:], x.dtype), _INVERSE if inverse else _FORWARD)
    return x


def rfft(x: Tensor, *, axes: Shape) -> Tensor:
    size, dtype = x.shape[axes[-1]], complex_of(x.dtype)
    if size == 1:
        return fft(converted(x, dtype), axes=axes, inverse=False)
    half = _transform(x, axes[-1:], (size,), Spec((size // 2 + 1,), dtype), _FORWARD)
    return fft(half, axes=axes[:-1], inverse=False)


def irfft(x: Tensor, *, axes: Shape, size: int) -> Tensor:
    x = fft(x, axes=axes[:-1], inverse=True)
    if size == 1:
        return real(x)
    # NumPy ignores the imaginary parts that a real signal can't have. cuFFT needs them to be 0.
    frequency = positions(size // 2 + 1, x.device, x.ndim - axes[-1] - 1)
    x = to_complex(real(x), where(frequency * 2 % size == 0, 0, imag(x)))
    return _transform(x, axes[-1:], (size,), Spec((size,), dtypes.real_part(x.dtype)), _INVERSE)


_PROGRAMS: dict[Op, Callable[..., Tensor]] = {
    library_ops.fft: fft,
    library_ops.rfft: rfft,
    library_ops.irfft: irfft,
}


@implements("dispatch", "cuda", *_PROGRAMS, when=lambda call: call.inputs[0].size > 0)
def _kernel(engine: Engine, call: Call) -> Kernel | None:
    if beats_interleaving(call, engine.runtime.target):
        return None
    return program_kernel(engine, call, _PROGRAMS[call.op])
