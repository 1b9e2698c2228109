"""Public names."""

from ingle.functions.complex_numbers import angle, conj, imag, real, to_complex
from ingle.functions.contraction import einsum, tensordot, vecdot
from ingle.functions.coordinates import gather_nd, one_hot, scatter_nd
from ingle.functions.dtype_info import can_cast, finfo, iinfo, isdtype, result_type
from ingle.functions.floating import (
    allclose,
    copysign,
    hypot,
    isclose,
    logaddexp,
    nan_to_num,
    nextafter,
    signbit,
)
from ingle.functions.inspection import __array_namespace_info__
from ingle.functions.manipulation import broadcast_shapes
from ingle.functions.ranking import median, topk
from ingle.functions.repetition import meshgrid, pad, repeat, roll, tile
from ingle.functions.searching import argwhere, bincount, count_nonzero, isin, nonzero, searchsorted
from ingle.functions.sets import unique_all, unique_counts, unique_inverse, unique_values
from ingle.functions.statistics import cumulative_max, cumulative_min, diff

__all__ = [
    "__array_namespace_info__",
    "allclose",
    "angle",
    "argwhere",
    "bincount",
    "broadcast_shapes",
    "can_cast",
    "conj",
    "copysign",
    "count_nonzero",
    "cumulative_max",
    "cumulative_min",
    "diff",
    "einsum",
    "finfo",
    "gather_nd",
    "hypot",
    "iinfo",
    "imag",
    "isclose",
    "isdtype",
    "isin",
    "logaddexp",
    "median",
    "meshgrid",
    "nan_to_num",
    "nextafter",
    "nonzero",
    "one_hot",
    "pad",
    "real",
    "repeat",
    "result_type",
    "roll",
    "scatter_nd",
    "searchsorted",
    "signbit",
    "tensordot",
    "tile",
    "to_complex",
    "topk",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
    "vecdot",
]
LAZY: dict[str, str] = {}
