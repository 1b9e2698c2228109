"""How many threads to compute on."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

from ingle.core.errors import DeviceError


def thread_count() -> int:
    """`INGLE_NUM_THREADS`, or else the cores that this process may use and has the quota for."""
    text = os.environ.get("INGLE_NUM_THREADS", "").strip()
    if not text:
        usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
        return min([len(usable) or os.cpu_count() or 1, *cpu_quotas(Path("/"))])
    if not text.isdecimal() or not 1 <= int(text) <= 4096:
        raise DeviceError(f"INGLE_NUM_THREADS must be a number from 1 to 4096, not {text!r}")
    return int(text)


def cpu_quotas(root: Path) -> Iterator[int]:
    """The quota, in cores rounded up, of each cgroup that limits this process.

    joblib's `cpu_count` reads only the top cgroup, so it misses the quota of a systemd unit or of a
    container that shares the host's cgroup namespace.
    """
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            mount, files = "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        # A container may have its own cgroup mounted at the top, where the walk ends.
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            match " ".join(_read(root / mount / group / name) for name in files).split():
                case [quota, period] if quota.isdecimal():  # No limit is "max", or -1.
                    yield math.ceil(int(quota) / int(period))


def _read(path: Path) -> str:
    with contextlib.suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""
