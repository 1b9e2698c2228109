"""Reading PyTorch's tensors, without importing PyTorch."""

from __future__ import annotations

import sys
from typing import Any

from ingle.core import dtypes
from ingle.core.errors import ArgumentError, DataError


def through_numpy(data: Any, may_copy: bool = True) -> Any:
    """One of PyTorch's tensors as an array, on the same memory if possible; all else as it is.

    NumPy's own conversion refuses parameters, `bfloat16`, and tensors on a GPU.
    """
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(data, torch.Tensor):
        return data
    if data.is_meta:
        raise DataError("this PyTorch tensor is on the meta device, and has no values")
    is_float8 = data.is_floating_point() and data.element_size() == 1
    is_lazy = data.is_conj() or data.is_neg()
    is_dense = data.layout is torch.strided and not data.is_quantized
    if not may_copy and (is_float8 or is_lazy or not (is_dense and data.is_cpu)):
        raise ArgumentError("asarray: this PyTorch tensor needs a copy, but copy=False")
    x = data.detach().cpu()
    x = x.dequantize() if x.is_quantized else x.to_dense()
    if x.dtype is torch.bfloat16:
        return x.resolve_neg().view(torch.int16).numpy().view(dtypes.bfloat16.numpy)
    try:
        return (x.float() if is_float8 else x).numpy(force=True)
    except (TypeError, RuntimeError) as error:
        raise DataError(f"a PyTorch tensor of {x.dtype} can't be read: {error}") from None
