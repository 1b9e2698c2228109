"""Measures what a device can do, with ordinary ops."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable

from ingle.core import dtypes, host_state
from ingle.core.dtypes import DType
from ingle.core.errors import DeviceError, OutOfMemoryError
from ingle.device.device import Device
from ingle.device.records import PerformanceStats
from ingle.functions.creation import arange, astype
from ingle.functions.elementwise.transcendental import sin
from ingle.tensor.tensor import Tensor

_LONG_ENOUGH = 0.02
"""Seconds: in a batch this long, the cost of timing and synchronising is negligible."""
_BATCHES = 3


def measure(device: Device) -> PerformanceStats:
    """Measure the bandwidth, the FLOP/s and the cost of a launch. It takes a few seconds."""
    host_state.unrepeatable("measures a device")
    device = device.inner()
    accelerated = [dtype for dtype in dtypes.FLOATS if device.dtype_usage(dtype).accelerated]
    return PerformanceStats(
        bytes_per_second=_bandwidth(device),
        flops={dtype: _flops(device, dtype) for dtype in (dtypes.float32, *accelerated)},
        launch_seconds=_launch_cost(device),
    )


def _values(size: int, dtype: DType, device: Device) -> Tensor:
    """Varied values, made without advancing the device's random generator."""
    x = astype(sin(arange(size, dtype=dtypes.float32, device=device)), dtype)
    device.sync()
    return x


def _seconds(device: Device, work: Callable[[], Tensor]) -> float:
    """The time of one `work`, in the best of a few batches."""

    def batch(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            held = work()  # A lazy device drops work that nobody holds.
            device.flush()
            del held
        device.sync()
        return time.perf_counter() - start

    batch(1)
    count = 1
    while batch(count) < _LONG_ENOUGH:
        count *= 4
    return min(batch(count) for _ in range(_BATCHES)) / count


def _rates(sizes: Iterable[int], run: Callable[[int], tuple[float, float]]) -> list[float]:
    """Work per second at growing sizes, until one is slow or too big. `run` gives both."""
    rates: list[float] = []
    for size in sizes:
        try:
            work, seconds = run(size)
        except (OutOfMemoryError, DeviceError):
            if not rates:
                raise
            break
        rates.append(work / seconds)
        if seconds > _LONG_ENOUGH:
            break
    return rates


def _bandwidth(device: Device) -> float:
    def run(size: int) -> tuple[float, float]:
        x = _values(size, dtypes.float32, device)
        return 2 * x.nbytes, _seconds(device, lambda: x + 1)

    return _rates((2**22, 2**24, 2**26), run)[-1]  # The smaller ones may fit a cache.


def _flops(device: Device, dtype: DType) -> float:
    def run(size: int) -> tuple[float, float]:
        x = _values(size * size, dtype, device).reshape((size, size))
        return 2 * size**3, _seconds(device, lambda: x @ x)

    return max(_rates((256, 512, 1024, 2048, 4096), run))


def _launch_cost(device: Device) -> float:
    x = _values(1, dtypes.float32, device)
    return _seconds(device, lambda: x + 1)
