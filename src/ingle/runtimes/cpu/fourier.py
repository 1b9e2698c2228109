"""Large batches of Fourier transforms. NumPy takes the other sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ingle.compiler.kernel.ir import Geometry
from ingle.compiler.kernel.loops import ceil_div
from ingle.compiler.kernel.templates.cpu.fourier import (
    LARGEST_PRIME,
    WRITTEN_OUT,
    Lines,
    fourier_kernel,
)
from ingle.compiler.kernel.templates.cpu.vectors import lanes_of
from ingle.compiler.layout import Layout
from ingle.core.shapes import Shape, with_size
from ingle.device.backend import Kernel
from ingle.device.implementations import implements
from ingle.engine.engine import Engine
from ingle.engine.programs import program_kernel
from ingle.engine.templates import Pass, TemplateRoutine
from ingle.functions.creation import asarray
from ingle.functions.elementwise.complex_numbers import imag, real, to_complex
from ingle.ir import library_ops
from ingle.ir.op import Call, Spec, primitive, private
from ingle.tensor.dispatch import apply_many
from ingle.tensor.tensor import Tensor

_FEWEST_ELEMENTS = 1 << 17
"""Fewer aren't worth compiling a kernel for."""
_FEWEST_LINES, _LEAST_VECTOR_BYTES = 8, 32


def _radices(length: int) -> list[int]:
    found = []
    for radix in (*WRITTEN_OUT, *range(7, LARGEST_PRIME + 1, 2)):
        while length % radix == 0:
            found.append(radix)
            length //= radix
    return found


@private
@primitive()
def _fourier_in_lanes(
    *operands: Spec, axis: int, kept: int, inverse: bool, to_real: bool
) -> tuple[Spec, ...]:
    """The operands are as for `fourier_kernel`."""
    result = Spec(with_size(operands[0].shape, axis, kept), operands[0].dtype)
    return (result,) * (1 if to_real else 2)


@implements("plan", "cpu", _fourier_in_lanes)
class _Transform(TemplateRoutine):
    def __init__(self, engine: Engine, call: Call) -> None:
        super().__init__(engine.kernels, call)
        self.name = "fft"

    def passes(self, layouts: Sequence[Layout]) -> Sequence[Pass]:
        (*parts, _, radices, order), attrs = self.call.inputs, self.call.attrs
        (shape, dtype, _), axis, length = parts[0], attrs["axis"], order.size
        outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
        lanes = lanes_of(dtype, self.target)
        while 2 * length * lanes * dtype.itemsize > self.target.shared_bytes:
            lanes //= 2
        groups = ceil_div(outer, lanes) if inner == 1 else outer * ceil_div(inner, lanes)
        geometry = Geometry(groups, work=outer * inner * length * 5 * length.bit_length())
        lines = Lines(dtype, lanes, inner == 1, len(parts) == 1, attrs["to_real"])
        sign = -1.0 if attrs["inverse"] else 1.0
        numbers = outer, length, inner, shape[axis], attrs["kept"], radices.size, sign
        buffers = range(len(layouts) + len(self.call.outputs))
        return [Pass((fourier_kernel, lines), geometry, buffers, numbers)]


def _along(
    x: Tensor, axis: int, length: int, kept: int, inverse: bool = False, to_real: bool = False
) -> Tensor:
    parts, radices = (real(x), imag(x)) if x.dtype.kind == "complex" else (x,), _radices(length)
    roots = np.exp(np.arange(length) * (-1j * math.tau / length)).view(np.float64)
    order = np.arange(length, dtype=np.int32).reshape(radices).T.ravel()  # Digits reversed.
    arrays = roots.astype(parts[0].dtype.numpy), np.array(radices, np.int32), order
    tables = [asarray(each, dtype=each.dtype, device=x.device) for each in arrays]
    attrs = {"axis": axis, "kept": kept, "inverse": inverse, "to_real": to_real}
    results = apply_many(_fourier_in_lanes, *parts, *tables, **attrs)
    return results[0] if to_real else to_complex(*results)


def _fft(x: Tensor, *, axes: Shape, inverse: bool) -> Tensor:
    for axis in axes:
        x = _along(x, axis, x.shape[axis], x.shape[axis], inverse)
    return x


def _rfft(x: Tensor, *, axes: Shape) -> Tensor:
    size = x.shape[axes[-1]]
    return _fft(_along(x, axes[-1], size, size // 2 + 1), axes=axes[:-1], inverse=False)


def _irfft(x: Tensor, *, axes: Shape, size: int) -> Tensor:
    return _along(_fft(x, axes=axes[:-1], inverse=True), axes[-1], size, size, True, True)


_PROGRAMS = {library_ops.fft: _fft, library_ops.rfft: _rfft, library_ops.irfft: _irfft}


@implements("dispatch", "cpu", *_PROGRAMS)
def _kernel(engine: Engine, call: Call) -> Kernel | None:
    shape, _, _ = signal = call.output if call.op is library_ops.irfft else call.inputs[0]
    if signal.size < _FEWEST_ELEMENTS:
        return None
    longest = engine.runtime.target.shared_bytes // (2 * _LEAST_VECTOR_BYTES)
    for axis in call.attrs["axes"]:
        length, inner = shape[axis], math.prod(shape[axis + 1 :])
        if not 1 < length == math.prod(_radices(length)) <= longest or 1 < inner < _FEWEST_LINES:
            return None
    return program_kernel(engine, call, _PROGRAMS[call.op])  # type: ignore[arg-type]
