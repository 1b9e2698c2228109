"""Ops and backends of your own.

    @extension.op
    def cube_root(x):
        return x  # The result's spec is the operand's.

    @cube_root.implementation("numpy")
    def _(x):
        return np.cbrt(x)

A whole backend is a subclass of `Backend`, named by an `ingle.backends` entry point.
"""

from ingle.core.public import publish_all
from ingle.device.backend import Backend, Kernel
from ingle.device.kernel_log import KernelRecord
from ingle.device.records import (
    DTypeUsage,
    Hardware,
    Memory,
    MemoryUsage,
    PerformanceStats,
    PoolUsage,
    Stats,
)
from ingle.device.selector import Selector
from ingle.device.settings import Settings
from ingle.extension import kernel
from ingle.extension.custom_op import CustomOp, op
from ingle.ir.op import Call, Spec

__all__ = [
    "Backend",
    "Call",
    "CustomOp",
    "DTypeUsage",
    "Hardware",
    "Kernel",
    "KernelRecord",
    "Memory",
    "MemoryUsage",
    "PerformanceStats",
    "PoolUsage",
    "Selector",
    "Settings",
    "Spec",
    "Stats",
    "kernel",
    "op",
]
publish_all(globals())
