"""Matrix products by NumPy's OpenBLAS, on our own workers.

Left alone, OpenBLAS has threads of its own that spin on the same cores as ours. Its thread count
belongs to the whole process, even by `openblas_set_num_threads_local`, and NumPy's calls on other
threads depend on it. So the workers call a second copy of the library, set to one thread, on tiles.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import os
import shutil
import struct
import sys
import tempfile
from collections.abc import Sequence
from typing import Any

import threadpoolctl

from ingle.compiler.kernel.loops import ceil_div
from ingle.compiler.layout import Layout
from ingle.core.dtypes import float32, float64
from ingle.device.implementations import implements
from ingle.engine.engine import Engine
from ingle.engine.memory import Storage
from ingle.engine.runtime import Launch, Routine
from ingle.ir import ops
from ingle.ir.op import Call
from ingle.runtimes.cpu import windows
from ingle.runtimes.cpu.jit import Jit
from ingle.runtimes.cpu.products import TiledMatmul
from ingle.runtimes.cpu.routines import NumpyMatmul
from ingle.runtimes.cpu.runtime import CpuRuntime
from ingle.runtimes.cpu.workers import task
from ingle.runtimes.matrices import matrix_form

_NO_TRANSPOSE = 111
_PRODUCTS_IN_A_PIECE = 1 << 19
_PACKING_COST = 32
"""BLAS first packs each operand, which costs about this many products for each element."""
_TILE_MULTIPLE = 16

# A tile is a band of one matrix of the batch. The arguments are words: `_FIELDS`, then a size and
# the two operands' strides for each batch axis, innermost first.
_FIELDS = (
    *("a", "b", "c", "gemm", "a.form", "b.form", "k", "a.leading", "b.leading", "rows", "columns"),
    *("bands", "band.rows", "band.columns", "a.step", "b.step", "c.step", "rank"),
)
_TILES = """
define void @tiles_REAL(ptr %arguments, i64 %first, i64 %end) nounwind {
start:
  FIELDS
  %axes = getelementptr i64, ptr %arguments, i64 COUNT
  %area = mul i64 %rows, %columns
  br label %tile
tile:
  %i = phi i64 [ %first, %start ], [ %next, %multiply ]
  %matrix = udiv i64 %i, %bands
  %band = urem i64 %i, %bands
  %a.band = mul i64 %band, %a.step
  %b.band = mul i64 %band, %b.step
  br label %locate
locate:
  %axis = phi i64 [ 0, %tile ], [ %outer, %step ]
  %rest = phi i64 [ %matrix, %tile ], [ %above, %step ]
  %a.at = phi i64 [ %a.band, %tile ], [ %a.moved, %step ]
  %b.at = phi i64 [ %b.band, %tile ], [ %b.moved, %step ]
  %located = icmp eq i64 %axis, %rank
  br i1 %located, label %multiply, label %step
step:
  %entry.at = getelementptr [3 x i64], ptr %axes, i64 %axis
  %entry = load [3 x i64], ptr %entry.at, align 1
  %size = extractvalue [3 x i64] %entry, 0
  %a.stride = extractvalue [3 x i64] %entry, 1
  %b.stride = extractvalue [3 x i64] %entry, 2
  %position = urem i64 %rest, %size
  %above = udiv i64 %rest, %size
  %a.move = mul i64 %position, %a.stride
  %b.move = mul i64 %position, %b.stride
  %a.moved = add i64 %a.at, %a.move
  %b.moved = add i64 %b.at, %b.move
  %outer = add i64 %axis, 1
  br label %locate
multiply:
  %c.matrix = mul i64 %matrix, %area
  %c.band = mul i64 %band, %c.step
  %c.at = add i64 %c.matrix, %c.band
  %m = call i64 @extent(i64 %rows, i64 %band.rows, i64 %band)
  %n = call i64 @extent(i64 %columns, i64 %band.columns, i64 %band)
  %a.tile = getelementptr REAL, ptr %a, i64 %a.at
  %b.tile = getelementptr REAL, ptr %b, i64 %b.at
  %c.tile = getelementptr REAL, ptr %c, i64 %c.at
  call void %gemm(i64 101, i64 %a.form, i64 %b.form, i64 %m, i64 %n, i64 %k, REAL 1.0,
                  ptr %a.tile, i64 %a.leading, ptr %b.tile, i64 %b.leading, REAL 0.0,
                  ptr %c.tile, i64 %columns)
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %end
  br i1 %more, label %tile, label %done
done:
  ret void
}
"""
_EXTENT = """
; The length of a band along a side that is cut every `step`, or not at all if that is 0.
define internal i64 @extent(i64 %length, i64 %step, i64 %band) nounwind {
  %before = mul i64 %step, %band
  %left = sub i64 %length, %before
  %cut = call i64 @llvm.smin.i64(i64 %left, i64 %step)
  %whole = icmp eq i64 %step, 0
  %extent = select i1 %whole, i64 %length, i64 %cut
  ret i64 %extent
}

declare i64 @llvm.smin.i64(i64, i64)
"""
_ADDRESSES = struct.Struct("3Q")


def _source() -> str:
    fields = "\n".join(
        f"%{name}.field = getelementptr i64, ptr %arguments, i64 {i}\n"
        f"%{name} = load {'ptr' if i < 4 else 'i64'}, ptr %{name}.field, align 1"
        for i, name in enumerate(_FIELDS)
    )
    template = _TILES.replace("FIELDS", fields).replace("COUNT", str(len(_FIELDS)))
    return _EXTENT + "".join(template.replace("REAL", real) for real in ("float", "double"))


def _load_copy(path: str) -> ctypes.CDLL:
    has_memfd = hasattr(os, "memfd_create")  # It can be run even where /tmp is mounted noexec.
    with open(os.memfd_create("blas"), "wb") if has_memfd else tempfile.TemporaryFile() as copy:
        with open(path, "rb") as original:
            shutil.copyfileobj(original, copy)
        copy.flush()
        # The descriptor stays open, because the loader knows the library by this name.
        return ctypes.CDLL(f"/dev/fd/{os.dup(copy.fileno())}")


@functools.cache
def _private_copy(path: str) -> ctypes.CDLL:
    """Load a copy of the file: the loader then gives it global variables of its own."""
    library = windows.load_copy(path) if sys.platform == "win32" else _load_copy(path)
    library.scipy_openblas_set_num_threads64_(1)
    if hasattr(library, "blas_thread_shutdown_"):  # Or its threads spin a while before they sleep.
        library.blas_thread_shutdown_()
    return library


class OpenBlas:
    def __init__(self, library: ctypes.CDLL, jit: Jit) -> None:
        self.library = library
        self._code = jit.link(jit.compile(_source()), "tiles_float", "tiles_double")
        self.functions = {
            float32: (self._code["tiles_float"], self._address("scipy_cblas_sgemm64_")),
            float64: (self._code["tiles_double"], self._address("scipy_cblas_dgemm64_")),
        }
        """By dtype, the kernel that walks the tiles and the function that it calls on each."""

    def _address(self, name: str) -> int:
        return ctypes.cast(self.library[name], ctypes.c_void_p).value or 0


@functools.cache
def openblas(runtime: CpuRuntime) -> OpenBlas | None:
    """Only the build in NumPy's wheels, which has 64-bit integers, is called directly."""
    for found in threadpoolctl.ThreadpoolController().lib_controllers:
        if hasattr(found.dynlib, "scipy_cblas_sgemm64_"):
            with contextlib.suppress(OSError):
                return OpenBlas(_private_copy(found.filepath), runtime.jit)
    return None


class OpenBlasMatmul(NumpyMatmul):
    serves_any_size = True

    def __init__(self, engine: Engine, call: Call, blas: OpenBlas) -> None:
        super().__init__(engine, call)
        self._blas = blas

    def bind(self, layouts: Sequence[Layout]) -> Launch:
        (x, y), workers = layouts, self._workers
        (*batch, rows, inner), columns = x.shape, y.shape[-1]
        count, a, b = math.prod(batch), matrix_form(x), matrix_form(y)
        products = count * max(rows, _PACKING_COST) * max(columns, _PACKING_COST) * inner
        pieces = workers.pieces(products // _PRODUCTS_IN_A_PIECE)
        # Each matrix is cut along its longer side, so that every worker has a tile.
        wanted, length = min(pieces, workers.count), max(rows, columns)
        cuts = ceil_div(wanted, count) if count < 2 * wanted and count % wanted else 1
        step = ceil_div(length, cuts * _TILE_MULTIPLE) * _TILE_MULTIPLE
        bands = ceil_div(length, step)
        kernel, gemm = self._blas.functions[x.dtype]
        words = [gemm, _NO_TRANSPOSE + a.is_transposed, _NO_TRANSPOSE + b.is_transposed]
        words += inner, a.leading, b.leading, rows, columns, bands
        if rows >= columns:
            words += step, 0, step * x.strides[-2], 0, step * columns, len(batch)
        else:
            words += 0, step, 0, step * y.strides[-1], step, len(batch)
        for axis in reversed(range(len(batch))):
            words += batch[axis], x.strides[axis], y.strides[axis]
        tail = struct.pack(f"{len(words)}Q", *words)
        head = task(kernel, _ADDRESSES.size + len(tail), count * bands, pieces)

        def launch(buffers: Sequence[Storage], scalars: Sequence[Any]) -> None:
            left, right, result = buffers
            addresses = _ADDRESSES.pack(left.address, right.address, result.address)
            workers.run(head + addresses + tail, pieces > 1)

        return launch


@implements("plan", "cpu", ops.matmul)
def _matmul(engine: Engine, call: Call) -> Routine:
    blas = openblas(engine.runtime)
    library = OpenBlasMatmul(engine, call, blas) if blas else NumpyMatmul(engine, call)
    return (
        TiledMatmul(engine, call, library) if blas and TiledMatmul.suits(engine, call) else library
    )
