"""The Array API's linear algebra extension, and more solvers and factorizations."""

import functools
from typing import TYPE_CHECKING

from ingle.core import spellings
from ingle.core.public import publish_all
from ingle.device.host_ops import LinAlgError
from ingle.functions.linalg.contraction import tensordot, vecdot
from ingle.functions.linalg.factorizations import (
    EigResult,
    QRResult,
    SlogdetResult,
    SVDResult,
    cholesky,
    det,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    inv,
    matrix_rank,
    pinv,
    qr,
    slogdet,
    solve,
    svd,
    svdvals,
)
from ingle.functions.linalg.least_squares import LstsqResult, cond, lstsq
from ingle.functions.linalg.lu import LUResult, lu
from ingle.functions.linalg.matrices import (
    cross,
    diagonal,
    matrix_norm,
    matrix_power,
    outer,
    trace,
    vector_norm,
)
from ingle.functions.linalg.matrix_exp import matrix_exp
from ingle.functions.linalg.products import matmul
from ingle.functions.linalg.triangular import cholesky_solve, solve_triangular
from ingle.functions.shape.manipulation import matrix_transpose

__all__ = [
    "EigResult",
    "LUResult",
    "LinAlgError",
    "LstsqResult",
    "QRResult",
    "SVDResult",
    "SlogdetResult",
    "cholesky",
    "cholesky_solve",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "lu",
    "matmul",
    "matrix_exp",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
publish_all(globals())

if not TYPE_CHECKING:
    __getattr__ = functools.partial(spellings.refuse, __name__)
