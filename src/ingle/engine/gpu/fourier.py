"""Fourier transforms by Ingle's own kernels."""

from __future__ import annotations

import math
from collections.abc import Callable

from ingle.compiler.kernel.loops import ceil_div, next_power_of_two
from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.templates import fourier
from ingle.compiler.kernel.templates.fourier import Step, grouped, prime_factors
from ingle.compiler.kernel.templates.spans import THREADS
from ingle.core.dtypes import float32, index_dtype, real_part
from ingle.core.shapes import Shape, with_size
from ingle.device.backend import Kernel
from ingle.device.implementations import implements
from ingle.engine.engine import Engine
from ingle.engine.gpu.passes import Launches, indexing
from ingle.engine.programs import program_kernel
from ingle.functions.elementwise.complex_numbers import conj, imag, real, to_complex
from ingle.functions.shape.manipulation import concat, flip, moveaxis
from ingle.functions.shape.windows import framed
from ingle.ir import library_ops
from ingle.ir.op import Call, Op, Spec, primitive, private
from ingle.tensor.dispatch import apply_many
from ingle.tensor.tensor import Tensor

_LARGE_BATCH = 1 << 20


@private
@primitive()
def _fourier(
    *parts: Spec, axis: int, length: int, kept: int, inverse: bool, to_real: bool
) -> tuple[Spec, ...]:
    """The first `kept` results along an axis. An input under `length` is a half spectrum."""
    result = Spec(with_size(parts[0].shape, axis, kept), parts[0].dtype)
    return (result,) * (1 if to_real else 2)


@implements("plan", "gpu", _fourier)
class _Transform(Launches):
    def write(self, *buffers: int) -> None:
        (shape, dtype, _), attrs, count = (
            self.call.inputs[0],
            self.call.attrs,
            len(self.call.inputs),
        )
        axis, length, sign = attrs["axis"], attrs["length"], -1.0 if attrs["inverse"] else 1.0
        inner = math.prod(shape[axis + 1 :])
        size, room = math.prod(shape[:axis]) * length * inner, fourier.capacity(dtype, self.target)
        limit = room if inner == 1 and length <= room else room // fourier.COALESCED_LINES
        radices, sources, given = (
            grouped(prime_factors(length), limit),
            buffers[:count],
            shape[axis],
        )
        spare = [[self.temporary(dtype, size) for _ in range(2)] for _ in radices[1:3]]
        for number, radix in enumerate(radices):
            is_last, done = number == len(radices) - 1, math.prod(radices[:number])
            results = buffers[count:] if is_last else tuple(spare[number % 2])
            kept = attrs["kept"] if is_last else length
            rows = inner == 1 and radix == length, inner == 1 and done == 1
            reals = len(sources) == 1, len(results) == 1
            step = Step(dtype, indexing(size), radix, not number, *rows, *reals)
            groups = ceil_div(size // radix, step.lines(self.target))
            numbers = [size // radix, length, inner, done, given, kept, sign]
            self.launch((fourier.fourier_kernel, step), groups, [*sources, *results], numbers)
            sources, given = results, length


@private
@primitive()
def _chirp(like: Spec, *, length: int) -> tuple[Spec, Spec]:
    return (Spec((length,), like.dtype),) * 2


@implements("plan", "gpu", _chirp)
class _Chirp(Launches):
    def write(self, *buffers: int) -> None:
        (length,), dtype, _ = self.call.output
        recipe = fourier.chirp_kernel, (dtype, index_dtype(4 * length + THREADS))
        self.launch(recipe, ceil_div(length, THREADS), buffers[1:], [length])


def _bluestein(x: Tensor, length: int, inverse: bool) -> Tensor:
    """Any length along the last axis, as a convolution whose own length is a power of two."""
    if x.shape[-1] < length:
        x = concat([x, conj(flip(x[..., 1 : length - x.shape[-1] + 1], axis=-1))], axis=-1)
    padded, last = next_power_of_two(2 * length - 1), x.ndim - 1
    chirp = to_complex(*apply_many(_chirp, real(x), length=length))
    chirp = conj(chirp) if inverse else chirp
    wrapped = concat([framed(chirp, (0,), (padded - length + 1,)), flip(chirp[1:])])
    spectrum = _along(framed(x * chirp, (0,), (padded,)), last) * _along(conj(wrapped), 0)
    return _along(spectrum, last, kept=length, inverse=True) * (chirp / padded)


def _along(
    x: Tensor,
    axis: int,
    length: int = 0,
    kept: int = 0,
    inverse: bool = False,
    to_real: bool = False,
) -> Tensor:
    length = length or x.shape[axis]
    kept = kept or length
    if math.prod(prime_factors(length)) < length:
        found = _bluestein(moveaxis(x, axis, -1), length, inverse)[..., :kept]
        return moveaxis(real(found) if to_real else found, -1, axis)
    parts = (real(x), imag(x)) if x.dtype.kind == "complex" else (x,)
    options = {"length": length, "kept": kept, "inverse": inverse, "to_real": to_real}
    results = apply_many(_fourier, *parts, axis=axis, **options)
    return results[0] if to_real else to_complex(*results)


def _fft(x: Tensor, *, axes: Shape, inverse: bool) -> Tensor:
    for axis in axes:
        x = _along(x, axis, inverse=inverse)
    return x


def _rfft(x: Tensor, *, axes: Shape) -> Tensor:
    half = _along(x, axes[-1], kept=x.shape[axes[-1]] // 2 + 1)
    return _fft(half, axes=axes[:-1], inverse=False)


def _irfft(x: Tensor, *, axes: Shape, size: int) -> Tensor:
    x = _fft(x, axes=axes[:-1], inverse=True)
    return _along(x, axes[-1], size, inverse=True, to_real=True)


_PROGRAMS: dict[Op, Callable[..., Tensor]] = {
    library_ops.fft: _fft,
    library_ops.rfft: _rfft,
    library_ops.irfft: _irfft,
}


def beats_interleaving(call: Call, target: Target) -> bool:
    """Whether these kernels beat a library, which needs the complex parts interleaved first.

    Only a large batch repays compiling a kernel for the length.
    """
    signal, axes = (
        call.output if call.op is library_ops.irfft else call.inputs[0],
        call.attrs["axes"],
    )
    if signal.size < _LARGE_BATCH or real_part(signal.dtype) is not float32:
        return False
    lengths, room = [signal.shape[axis] for axis in axes], fourier.capacity(float32, target)
    if axes == (signal.ndim - 1,):
        length: int = lengths[0]
        return length <= room and math.prod(prime_factors(length)) == length
    return all(n == next_power_of_two(n) <= room // fourier.COALESCED_LINES for n in lengths)


@implements("dispatch", "gpu", *_PROGRAMS, when=lambda call: call.inputs[0].size > 0)
def _kernel(engine: Engine, call: Call) -> Kernel:
    return program_kernel(engine, call, _PROGRAMS[call.op])
