"""From a description of a kernel to loaded code, through the caches in memory and on disk."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeAlias

from ingle.compiler.kernel.ir import Kernel
from ingle.compiler.kernel.target import Target
from ingle.core.cache import Cache
from ingle.device.records import Stats
from ingle.engine.autotune import Autotuner
from ingle.engine.disk_cache import DiskCache
from ingle.engine.runtime import Runtime

Recipe: TypeAlias = tuple[Callable[[Any, Target], Kernel], Hashable]
"""A function that generates a kernel's IR, and its argument. Together they are the cache key."""


class Compiled(NamedTuple):
    loaded: Any
    source: str


class KernelCache:
    def __init__(self, runtime: Runtime, stats: Stats) -> None:
        self.runtime, self._stats = runtime, stats
        self._disk, self.autotuner = DiskCache(), Autotuner(runtime)
        self._loaded: Cache[Recipe, Compiled] = Cache("kernels")

    def get(self, recipe: Recipe) -> Compiled:
        found = self._loaded.get(recipe)
        if found is None:
            kernel, source = self._write(recipe)
            found = self._load(recipe, kernel, source, self._binary(source))
        return found

    def warm(self, recipes: Iterable[Recipe]) -> None:
        """Compile several kernels in parallel. One that fails will fail again in `get`."""
        missing = [recipe for recipe in dict.fromkeys(recipes) if self._loaded.get(recipe) is None]
        if len(missing) < 2 or not self.runtime.compiles_in_parallel:
            return
        with ThreadPoolExecutor(min(len(missing), os.cpu_count() or 1)) as threads:
            jobs = [
                (recipe, kernel, source, threads.submit(self._binary, source))
                for recipe in missing
                for kernel, source in [self._write(recipe)]
            ]
            for recipe, kernel, source, binary in jobs:
                if binary.exception() is None:
                    self._load(recipe, kernel, source, binary.result())

    def _write(self, recipe: Recipe) -> tuple[Kernel, str]:
        write, description = recipe
        kernel = write(description, self.runtime.target)
        return kernel, self.runtime.render(kernel)

    def _binary(self, source: str) -> bytes:
        key = hashlib.sha256(f"{self.runtime.toolchain}\n{source}".encode()).hexdigest()
        binary = self._disk.get(key)
        if binary is None:
            binary = self.runtime.compile(source)
            self._stats.kernels_compiled += 1
            self._disk.put(key, binary)
        return binary

    def _load(self, recipe: Recipe, kernel: Kernel, source: str, binary: bytes) -> Compiled:
        compiled = Compiled(self.runtime.load(binary, kernel), source)
        self._loaded.put(recipe, compiled)
        return compiled
