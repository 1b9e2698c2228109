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
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np
import threadpoolctl

from ingle.compiler.kernel.loops import ceil_div
from ingle.compiler.layout import Layout
from ingle.core.dtypes import Array, float32
from ingle.device.implementations import implements
from ingle.engine.engine import Engine
from ingle.engine.memory import Storage
from ingle.engine.runtime import Launch, Routine
from ingle.ir import ops
from ingle.ir.op import Call
from ingle.runtimes.cpu.jit import Jit
from ingle.runtimes.cpu.routines import NumpyMatmul
from ingle.runtimes.cpu.runtime import CpuRuntime
from ingle.runtimes.cpu.workers import task
from ingle.runtimes.matrices import matrix_form

_NO_TRANSPOSE = 111
_PRODUCTS_IN_A_PIECE = 1 << 19
_PACKING_COST = 32
"""BLAS first packs each operand, which costs about this many products for each element."""
_TILE_MULTIPLE = 16

_TILES = """
define void @tiles_REAL(ptr %arguments, i64 %first, i64 %end) nounwind {
start:
  ; a, b, c, the tiles, gemm, whether a and b are transposed, k, and the three leading strides
  %all = load { ptr, ptr, ptr, ptr, ptr, i64, i64, i64, i64, i64, i64 }, ptr %arguments, align 1
  FIELDS
  br label %tile
tile:
  %i = phi i64 [ %first, %start ], [ %next, %tile ]
  %at = getelementptr [5 x i64], ptr %f3, i64 %i
  ; offsets in a, b and c, then rows and columns
  %entry = load [5 x i64], ptr %at
  ENTRY
  %a = getelementptr REAL, ptr %f0, i64 %e0
  %b = getelementptr REAL, ptr %f1, i64 %e1
  %c = getelementptr REAL, ptr %f2, i64 %e2
  call void %f4(i64 101, i64 %f5, i64 %f6, i64 %e3, i64 %e4, i64 %f7, REAL 1.0,
                ptr %a, i64 %f8, ptr %b, i64 %f9, REAL 0.0, ptr %c, i64 %f10)
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %end
  br i1 %more, label %tile, label %done
done:
  ret void
}
"""
_FIELDS = "{ ptr, ptr, ptr, ptr, ptr, i64, i64, i64, i64, i64, i64 }"
_ARGUMENTS = struct.Struct("11Q")


def _source() -> str:
    fields = "\n".join(f"%f{i} = extractvalue {_FIELDS} %all, {i}" for i in range(11))
    entry = "\n".join(f"%e{i} = extractvalue [5 x i64] %entry, {i}" for i in range(5))
    template = _TILES.replace("FIELDS", fields).replace("ENTRY", entry)
    return "".join(template.replace("REAL", real) for real in ("float", "double"))


@functools.cache
def _private_copy(path: str) -> ctypes.CDLL:
    """Load a copy of the file: the loader then gives it global variables of its own."""
    has_memfd = hasattr(os, "memfd_create")  # It can be run even where /tmp is mounted noexec.
    with open(os.memfd_create("blas"), "wb") if has_memfd else tempfile.TemporaryFile() as copy:
        with open(path, "rb") as original:
            shutil.copyfileobj(original, copy)
        copy.flush()
        # The descriptor stays open, because the loader knows the library by this name.
        library = ctypes.CDLL(f"/dev/fd/{os.dup(copy.fileno())}")
    library.scipy_openblas_set_num_threads64_(1)
    if hasattr(library, "blas_thread_shutdown_"):  # Or its threads spin a while before they sleep.
        library.blas_thread_shutdown_()
    return library


class OpenBlas:
    def __init__(self, library: ctypes.CDLL, jit: Jit) -> None:
        self._library = library
        self.code = jit.link(jit.compile(_source()), "tiles_float", "tiles_double")

    def function(self, name: str) -> int:
        return ctypes.cast(self._library[f"scipy_{name}64_"], ctypes.c_void_p).value or 0


@functools.cache
def _openblas(runtime: CpuRuntime) -> OpenBlas | None:
    """Only the build in NumPy's wheels, which has 64-bit integers, is called directly."""
    for found in threadpoolctl.ThreadpoolController().lib_controllers:
        if hasattr(found.dynlib, "scipy_cblas_sgemm64_"):
            with contextlib.suppress(OSError):
                return OpenBlas(_private_copy(found.filepath), runtime.jit)
    return None


def _tiles(x: Layout, y: Layout, wanted: int) -> Array:
    """A row for each tile. Each matrix is cut along its longer side, for about `wanted` tiles."""
    *batch, rows, _ = x.shape
    columns = y.shape[-1]
    places = np.indices(batch, np.int64).reshape(len(batch), math.prod(batch)).T
    starts = [places @ np.array(each.strides[:-2], np.int64) for each in (x, y)]
    starts.append(np.arange(len(places)) * rows * columns)
    length = max(rows, columns)
    cuts = ceil_div(wanted, len(places)) if len(places) < 2 * wanted and len(places) % wanted else 1
    step = ceil_div(length, cuts * _TILE_MULTIPLE) * _TILE_MULTIPLE
    parts = [
        (at * x.strides[-2], 0, at * columns, min(step, length - at), columns)
        if rows >= columns
        else (0, at * y.strides[-1], at, rows, min(step, length - at))
        for at in range(0, length, step)
    ]
    matrices = np.stack([*starts, *[np.zeros_like(starts[0])] * 2], axis=1)
    return np.reshape(matrices[:, None] + np.array(parts, np.int64), (-1, 5))


class OpenBlasMatmul(NumpyMatmul):
    def __init__(self, engine: Engine, call: Call, blas: OpenBlas) -> None:
        super().__init__(engine, call)
        (*batch, rows, columns), inner = call.output.shape, call.inputs[0].shape[-1]
        sides = max(rows, _PACKING_COST) * max(columns, _PACKING_COST)
        self._blas, self._products = blas, math.prod(batch) * sides * inner

    def bind(self, layouts: Sequence[Layout]) -> Launch:
        (x, y), blas, workers = layouts, self._blas, self._workers
        pieces = workers.pieces(self._products // _PRODUCTS_IN_A_PIECE)
        tiles = _tiles(x, y, min(pieces, workers.count))
        letter, real = ("s", "float") if x.dtype is float32 else ("d", "double")
        a, b = matrix_form(x), matrix_form(y)
        fixed: tuple[int, ...] = (tiles.ctypes.data, blas.function(f"cblas_{letter}gemm"))
        fixed += tuple(_NO_TRANSPOSE + form.is_transposed for form in (a, b))
        fixed += (x.shape[-1], a.leading, b.leading, y.shape[-1])
        head = task(blas.code[f"tiles_{real}"], _ARGUMENTS.size, len(tiles), pieces)

        def launch(buffers: Sequence[Storage], scalars: Sequence[Any], _: Array = tiles) -> None:
            arguments = _ARGUMENTS.pack(*[buffer.address for buffer in buffers], *fixed)
            workers.run(head + arguments, pieces > 1)

        return launch


@implements("plan", "cpu", ops.matmul)
def _matmul(engine: Engine, call: Call) -> Routine:
    blas = _openblas(engine.runtime)
    return OpenBlasMatmul(engine, call, blas) if blas else NumpyMatmul(engine, call)
