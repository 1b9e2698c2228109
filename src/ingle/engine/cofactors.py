"""The determinant's gradient by the inverse where that is accurate, which costs far less."""

from __future__ import annotations

import contextlib

from ingle.core import dtypes
from ingle.core.dtypes import DType
from ingle.device.backend import Backend, Handle, Kernel
from ingle.device.host_ops import LinAlgError
from ingle.device.implementations import implements
from ingle.functions.dtype_info import finfo
from ingle.functions.linalg.factorization_gradients import cofactors, inverse
from ingle.ir import library_ops
from ingle.ir.op import Call
from ingle.tensor.dispatch import apply
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor
from ingle.tensor.tracer import trace

_MOST_CONDITION, _MOST_CONDITION_IF_WIDENED = 1e3, 1e9


def _by_inverse(x: Tensor, *, dtype: DType) -> tuple[Tensor, Tensor]:
    """The cofactors, and whether every matrix is well conditioned, with a normal determinant."""
    wide = converted(x, dtype)
    inverted, det = inverse(wide), apply(library_ops.det, wide)
    condition = abs(wide).sum(-1).max(-1) * abs(inverted).sum(-1).max(-1)
    is_sound = condition < (_MOST_CONDITION if dtype is x.dtype else _MOST_CONDITION_IF_WIDENED)
    is_sound &= (abs(det) >= finfo(dtype).smallest_normal) & (abs(det) <= finfo(dtype).max)
    return converted(det[..., None, None] * inverted.mT, x.dtype), is_sound.all()


@implements("dispatch", "cube", cofactors, when=lambda call: call.output.size > 0)
def _kernel(backend: Backend, call: Call) -> Kernel:
    dtype = dtypes.float64 if backend.supports_dtype(dtypes.float64) else dtypes.float32
    graph = trace(_by_inverse, *call.inputs, dtype=dtype)
    by_inverse, by_svd = map(backend.prepare_graph, (graph, cofactors.expand(call)))  # type: ignore[misc]

    def run(x: Handle) -> Handle:
        with contextlib.suppress(LinAlgError):  # A matrix is singular.
            result, is_sound = by_inverse(x)
            if backend.download(is_sound, graph.specs[graph.outputs[1]]):
                return result
        return by_svd(x)

    return run
