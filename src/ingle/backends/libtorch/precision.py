"""Keeps PyTorch's global switches from changing Ingle's results."""

from __future__ import annotations

import contextlib
import threading
from typing import Any

import torch

from ingle.core import dtypes
from ingle.device.eager import Function
from ingle.device.settings import Settings
from ingle.ir import ops
from ingle.ir.op import Call

_switching = threading.Lock()


def _switch(call: Call, device: Any, tf32: bool) -> tuple[Any, str, Any] | None:
    """The object that holds a call's switch, the switch's name, and the value that it needs."""
    backends, dtype, is_matmul = torch.backends, call.output.dtype, call.op is ops.matmul
    if not dtype.is_inexact:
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


def at_precision(function: Function, call: Call, device: Any, settings: Settings) -> Function:
    """A matmul or convolution, with the switch set while it runs: cuDNN defaults to TF32."""
    switch = _switch(call, device, settings.matmul_precision == "tf32")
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
