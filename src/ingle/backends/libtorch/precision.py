"""Keeps PyTorch's global switches from changing Ingle's results."""

from __future__ import annotations

import contextlib
import threading
from typing import Any

import torch

from ingle.backends.libtorch.storage import Function
from ingle.core import dtypes
from ingle.ir.op import Call

_switching = threading.Lock()


def _switch(call: Call, device: Any, tf32: bool) -> tuple[Any, str, Any] | None:
    """What holds the switch that matters to a call, its name, and the value that it needs."""
    backends, dtype, is_matmul = torch.backends, call.output.dtype, call.op.name == "matmul"
    if not dtype.is_inexact or not (is_matmul or call.op.name.startswith("convolution")):
        return None
    if device.type == "cpu":
        owner = backends.mkldnn.matmul if is_matmul else backends.mkldnn.conv
        return owner, "fp32_precision", "ieee"
    if device.type != "cuda":
        return None
    if dtype.is_half and is_matmul:
        name = "fp16" if dtype is dtypes.float16 else "bf16"
        return backends.cuda.matmul, f"allow_{name}_reduced_precision_reduction", False
    owner = backends.cuda.matmul if is_matmul else backends.cudnn.conv
    return owner, "fp32_precision", "tf32" if tf32 else "ieee"


def at_precision(function: Function, call: Call, device: Any, tf32: bool) -> Function:
    """`function`, with the switch set for it alone. cuDNN, for one, defaults to TF32."""
    switch = _switch(call, device, tf32)
    if switch is None:
        return function
    owner, name, wanted = switch
    # Threads may multiply side by side on the CPU, where the default is already right.
    harmless = (wanted, "none") if device.type == "cpu" else ()

    def run(*operands: Any) -> Any:
        if not _switching.locked() and getattr(owner, name) in harmless:
            return function(*operands)
        with _switching, contextlib.ExitStack() as stack:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, wanted)
            return function(*operands)

    return run
