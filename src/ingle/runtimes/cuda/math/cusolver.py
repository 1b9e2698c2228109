"""cuSOLVER's routines, run on one matrix of a batch after another.

cuSOLVER's matrices are column-major, so each tensor here holds the transpose of what it sees.
"""

from __future__ import annotations

import functools
import importlib
import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from ingle.compiler.layout import Layout
from ingle.core import dtypes
from ingle.engine.memory import Storage
from ingle.engine.runtime import Launch, Runtime
from ingle.runtimes.cuda.math.jobs import DATA_TYPES, Job, JobRoutine

_LOWER = _NOT_TRANSPOSED = 0
_Q_BUILDERS = {
    dtypes.float32: "sorgqr",
    dtypes.float64: "dorgqr",
    dtypes.complex64: "cungqr",
    dtypes.complex128: "zungqr",
}


@functools.cache
def _session(runtime: Runtime) -> tuple[Any, int, int]:
    """The library, a handle on the device, and default parameters."""
    library = importlib.import_module("nvmath.bindings.cusolverDn")
    return library, library.create(), library.create_params()


class _Solver(JobRoutine):
    """The first result starts as a copy of the first operand, and the last is each status."""

    can_record = False

    def __init__(self, runtime: Runtime, job: Job, option: Any = None) -> None:
        self.runtime, self.job, self.option = runtime, job, option
        self.library, self.handle, self.params = _session(runtime)
        (*batch, self.columns, self.rows), self.dtype, _ = job.operands[0]
        self.count = math.prod(batch)
        self.type, self.real_type = DATA_TYPES[self.dtype], DATA_TYPES[dtypes.real_part(self.dtype)]
        self.on_device, self.on_host = self.workspace_sizes()
        self.host_workspace = np.empty(self.on_host, np.uint8)
        self.scratch = (max(self.on_device, 1),)

    @abstractmethod
    def workspace_sizes(self) -> tuple[int, int]:
        """In bytes, on the device and on the host."""

    @abstractmethod
    def solve(self, addresses: Sequence[int], work: int, status: int) -> None:
        """The addresses are one matrix's: the operands after the first, then the results."""

    def bind(self, layouts: Sequence[Layout]) -> Launch:
        operands, results = self.job.operands, self.job.results
        sizes = [spec.nbytes // self.count for spec in (*operands[1:], *results)]

        def launch(buffers: Sequence[Storage], scalars: Sequence[Any]) -> None:
            source, *rest, work = buffers
            self.runtime.copy(buffers[len(operands)], source, operands[0].nbytes)
            self.library.set_stream(self.handle, self.runtime.stream_number() or 0)
            for i in range(self.count):
                *addresses, status = (x.address + i * n for x, n in zip(rest, sizes, strict=True))
                self.solve(addresses, work.address, status)

        return launch


class _Generic(_Solver):
    """A routine whose arguments are those of its size query, then the workspaces and status."""

    @abstractmethod
    def arguments(self, *addresses: int) -> tuple[Any, ...]: ...

    def matrix(self, address: int) -> tuple[int, int, int]:
        return self.type, address, self.rows

    def workspace_sizes(self) -> tuple[int, int]:
        query = getattr(self.library, f"{self.name}_buffer_size")
        nowhere = [0] * (len(self.job.results) - 1)
        sizes: tuple[int, int] = query(self.handle, self.params, *self.query_arguments(*nowhere))
        return sizes

    def query_arguments(self, *addresses: int) -> tuple[Any, ...]:
        return self.arguments(*addresses)

    def solve(self, addresses: Sequence[int], work: int, status: int) -> None:
        workspaces = work, self.on_device, self.host_workspace.ctypes.data, self.on_host
        routine = getattr(self.library, self.name)
        routine(self.handle, self.params, *self.arguments(*addresses), *workspaces, status)


class Cholesky(_Generic):
    name = "xpotrf"

    def arguments(self, *addresses: int) -> tuple[Any, ...]:
        return _LOWER, self.rows, *self.matrix(*addresses), self.type


class LU(_Generic):
    """Gives both triangles, and the row that each was exchanged with, counted from 1."""

    name = "xgetrf"

    def arguments(self, *addresses: int) -> tuple[Any, ...]:
        matrix, pivots = addresses
        return self.rows, self.columns, *self.matrix(matrix), pivots, self.type

    def query_arguments(self, *addresses: int) -> tuple[Any, ...]:
        return self.rows, self.columns, *self.matrix(addresses[0]), self.type


class Householder(_Generic):
    """Gives `R` above the reflectors, and their scales."""

    name = "xgeqrf"

    def arguments(self, *addresses: int) -> tuple[Any, ...]:
        matrix, scales = addresses
        return self.rows, self.columns, *self.matrix(matrix), self.type, scales, self.type


class Eigen(_Generic):
    """Gives the vectors, if the option asks for them, and the values."""

    name = "xsyevd"

    def arguments(self, *addresses: int) -> tuple[Any, ...]:
        matrix, values = addresses
        job = int(self.option), _LOWER, self.rows
        return *job, *self.matrix(matrix), self.real_type, values, self.type


class Singular(_Generic):
    """For matrices that aren't wide. The option is LAPACK's: "A"ll vectors, "S"ome or "N"one."""

    name = "xgesvd"

    def arguments(self, *addresses: int) -> tuple[Any, ...]:
        matrix, values, left, right = addresses
        job = ord(self.option), ord(self.option), self.rows, self.columns
        factors = self.real_type, values, *self.matrix(left), self.type, right, self.columns
        return *job, *self.matrix(matrix), *factors, self.type


class Substitution(_Solver):
    """Takes the right-hand sides, then what `LU` gave."""

    name = "xgetrs"

    def workspace_sizes(self) -> tuple[int, int]:
        return 0, 0

    def solve(self, addresses: Sequence[int], work: int, status: int) -> None:
        factors, pivots, sides = addresses
        job = self.handle, self.params, _NOT_TRANSPOSED, self.rows, self.columns
        self.library.xgetrs(
            *job, self.type, factors, self.rows, pivots, self.type, sides, self.rows, status
        )


class Orthogonal(_Solver):
    """Makes `Q` from what `Householder` gave."""

    name = "orgqr"

    def arguments(self, scales: int, matrix: int) -> tuple[int, ...]:
        reflectors = self.job.operands[1].shape[-1]
        return self.handle, self.rows, self.columns, reflectors, matrix, self.rows, scales

    def workspace_sizes(self) -> tuple[int, int]:
        query = getattr(self.library, f"{_Q_BUILDERS[self.dtype]}_buffer_size")
        return query(*self.arguments(0, 0)) * self.dtype.itemsize, 0

    def solve(self, addresses: Sequence[int], work: int, status: int) -> None:
        build = getattr(self.library, _Q_BUILDERS[self.dtype])
        build(*self.arguments(*addresses), work, self.on_device // self.dtype.itemsize, status)
