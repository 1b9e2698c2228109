"""Opens the first release's pickles, which name classes and functions by their private paths.

A finder at the end of `sys.meta_path` stands in for each of those modules that no longer exists.
A module that still exists, but has lost a name, calls `keep_old_names(globals())`.
"""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Both tables leave "ingle." off the released paths. They are stored data: never rename one.
_EXPORTED_BY = {
    "ingle": """
        backend.identity backend.profiling backend.streams backend.wgpu_errors
        backend.wgpu_selection backend.wgpu_setup backends.capture.captured
        backends.capture.errors backends.capture.scope backends.group.stats core.distribution
        core.errors core.group_errors core.quant_scheme core.tensor_data core.tolerance
        functions.activations functions.adaptive_pooling functions.arithmetic functions.attention
        functions.complex_numbers functions.contraction functions.convolution
        functions.coordinates functions.creation functions.ctc functions.custom_gradient
        functions.differentiation functions.distances functions.dtype_info functions.floating
        functions.grid_sampling functions.image_patches functions.interop functions.interpolation
        functions.layers functions.logic functions.losses functions.manipulation functions.norms
        functions.pooling functions.products functions.ranking functions.reading
        functions.rectifiers functions.repetition functions.searching functions.selection
        functions.sets functions.sorting functions.spectrogram functions.statistics
        functions.transcendental tensor.backward tensor.device tensor.profile tensor.sharding
        tensor.tensor
    """,
    "ingle.extension": "backend.base backend.records backend.selector backend.settings",
    "ingle.fft": "functions.fourier",
    "ingle.linalg": "backend.host_ops functions.factorizations functions.linear_algebra",
    "ingle.store": "store.entries store.files",
    "ingle.testing": "testing.cases testing.checks testing.comparison testing.row",
    "ingle.wgpu": "backends.cube.runtimes.wgpu.initialisation",
}
"""For each public namespace, the released modules whose names it exports."""

_RENAMED = {
    "backend.profiling:KernelRecord": "ingle.extension:KernelRecord",
    "backends.capture.captured:_restore": "ingle:CapturedGraph._restore",
    "backends.cube.elements:DivergentLoopError": "ingle:ExtensionError",
    "tensor.device:_restore": "ingle:Device._restore",
    "tensor.device_controls:DeviceControls": "ingle:Device",
    "tensor.habits:Habits": "ingle:Tensor",
    "tensor.methods:Methods": "ingle:Tensor",
    "tensor.operators:Operators": "ingle:Tensor",
    "tensor.quantization:QuantizationMethods": "ingle:Tensor",
    "tensor.sharding:ShardingMethods": "ingle:Tensor",
    "tensor.tape:Node": "ingle.tensor.tape:TapeNode",
    "tensor.tensor:ChainedAssignmentWarning": "builtins:UserWarning",
    "tensor.tensor:_restore": "ingle:Tensor._restore",
}
"""The released names that aren't found in that way."""


def keep_old_names(module: dict[str, Any]) -> None:
    """Let the released module with these globals find the names that have left it."""
    module["__getattr__"] = functools.partial(_look_up, module["__name__"].removeprefix("ingle."))


def _look_up(module: str, name: str) -> Any:
    if renamed := _RENAMED.get(f"{module}:{name}"):
        namespace, path = renamed.split(":")
        return functools.reduce(getattr, path.split("."), importlib.import_module(namespace))
    for namespace, modules in _EXPORTED_BY.items():
        if module in modules.split() and not name.startswith("_"):
            return getattr(importlib.import_module(namespace), name)
    raise AttributeError(f"module 'ingle.{module}' has no attribute {name!r}")


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith("ingle."):
            return None
        modules = " ".join(_EXPORTED_BY.values()).split() + [key.split(":")[0] for key in _RENAMED]
        if not any(f"ingle.{each}.".startswith(f"{name}.") for each in modules):
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        pass

    def exec_module(self, module: ModuleType) -> None:
        keep_old_names(vars(module))


def install(jit: Callable[..., Any]) -> None:
    sys.meta_path.append(_Finder())
    # Not left to the finder: importing this module would replace the function `ingle.jit`.
    sys.modules["ingle.jit"] = package = ModuleType("ingle.jit")
    vars(package)["jit"] = jit
