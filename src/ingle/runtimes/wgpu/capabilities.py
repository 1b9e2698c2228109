"""What kernels may assume of a wgpu device, from the features and limits that it was granted."""

from __future__ import annotations

from typing import Any, NamedTuple

from ingle.compiler.kernel.target import Target
from ingle.compiler.render.wgsl import Dialect
from ingle.core import dtypes
from ingle.core.dtypes import DType
from ingle.runtimes.wgpu.adapters import kind_name
from ingle.runtimes.wgpu.selection import WgpuInitError

_USEFUL_FEATURES = {
    "shader-int64",
    "shader-f64",
    "shader-float32-atomic",
    "shader-int64-atomic-all-ops",
    "subgroup",
    "timestamp-query",
}
_THREADS = 256
_LEAST_LIMITS = {
    "max-compute-invocations-per-workgroup": _THREADS,
    "max-compute-workgroup-size-x": _THREADS,
    "max-compute-workgroup-storage-size": 16384,
    "max-storage-buffers-per-shader-stage": 8,
}
"""WebGPU's defaults."""
_MOST_BUFFERS = 28
"""Metal has 31 slots, for uniforms and wgpu's own buffer too."""
_PARALLELISM = {"discrete": 1 << 16, "integrated": 1 << 13, "virtual": 1 << 13, "cpu": 1 << 10}
"""WebGPU doesn't say how many threads a GPU runs at once."""
_SUBGROUPS = {0x10DE: 32}
"""By vendor. wgpu-py doesn't report the size, and only NVIDIA's is the same for every kernel."""


class Capabilities(NamedTuple):
    target: Target
    dialect: Dialect
    supported: tuple[DType, ...]
    largest_buffer: int


def wanted_features(adapter: Any) -> list[str]:
    return sorted(_USEFUL_FEATURES & set(adapter.features))


def _size_class(limit: int) -> int:
    """The greatest of the pool's sizes that a limit allows, and that 32 bits can index."""
    limit = min(limit, 2**32 - 1)
    return limit & -max(1 << max(limit.bit_length() - 4, 0), 256)


def capabilities_of(device: Any) -> Capabilities:
    features, limits, kind = device.features, device.limits, kind_name(device.adapter)
    for name, least in _LEAST_LIMITS.items():
        if limits[name] < least:
            raise WgpuInitError(f"wgpu needs a {name} of {least}; this device has {limits[name]}")
    has_int64 = "shader-int64" in features
    # The math library takes a float64 apart with 64-bit integers.
    has_wide = {"float": has_int64 and "shader-f64" in features}
    supported = tuple(d for d in dtypes.REAL if d.itemsize < 8 or has_wide.get(d.kind, has_int64))
    widest_atomic = 8 if "shader-int64-atomic-all-ops" in features else 4
    atomic = [d for d in supported if d.itemsize <= widest_atomic and d.kind != "bool"]
    info = device.adapter.info
    subgroup = info.get("subgroup_size") or _SUBGROUPS.get(info["vendor_id"], 1)
    target = Target(
        # A software adapter already runs threads as vectors, and compiles each access slowly.
        vector_bytes=4 if kind == "cpu" else 16,
        threads=_THREADS,
        subgroup=subgroup if "subgroup" in features else 1,
        parallelism=_PARALLELISM[kind],
        max_buffers=min(limits["max-storage-buffers-per-shader-stage"], _MOST_BUFFERS),
        binding_bytes=_size_class(limits["max-storage-buffer-binding-size"]),
        native_math=True,
        shared_bytes=limits["max-compute-workgroup-storage-size"],
        atomics=frozenset((op, d) for op in ("add", "max") for d in atomic if not d.is_half),
    )
    return Capabilities(
        target,
        Dialect(has_int64, "shader-float32-atomic" in features, rounds_exactly=kind == "cpu"),
        supported,
        _size_class(limits["max-buffer-size"]),
    )
