"""Compiled kernels, and the bind groups that their launches reuse."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, TypeAlias

from ingle.compiler.kernel.ir import Geometry, Kernel
from ingle.compiler.kernel.loops import ceil_div
from ingle.compiler.render import wgsl
from ingle.compiler.render.wgsl import interface
from ingle.core.cache import Cache
from ingle.core.errors import DeviceError, OutOfMemoryError, UnsupportedError
from ingle.engine.memory import Storage
from ingle.engine.runtime import Launch
from ingle.runtimes.wgpu.batch import Batch
from ingle.runtimes.wgpu.binding import api

_MOST_BIND_GROUPS = 1 << 14

Split: TypeAlias = tuple[wgsl.Pieces, ...]
"""How many bindings each of a kernel's buffers takes."""


class Shader:
    """A kernel, with a pipeline for each way that it has been launched."""

    def __init__(self, device: Any, source: str, kernel: Kernel, dialect: wgsl.Dialect) -> None:
        self._device, self._source, self._kernel, self._dialect = device, source, kernel, dialect
        self.name, self.packer = kernel.name, interface.arguments_packer(kernel)
        self.argument_bytes = ceil_div(self.packer.size, 16) * 16
        self.itemsizes = [buffer.dtype.itemsize for buffer in kernel.buffers]
        self._bound = interface.bound_buffers(kernel)
        self.bound = [kernel.buffers.index(buffer) for buffer in self._bound]
        self._has_barrier = interface.has_barrier(kernel)
        self._layouts: dict[Split, Any] = {}
        self._pipelines: dict[tuple[int, Split], Any] = {}

    def layout(self, split: Split) -> Any:
        if split not in self._layouts:
            kinds: list[dict[str, Any]] = [{"type": "uniform", "has_dynamic_offset": True}]
            for buffer, pieces in zip(self._bound, split, strict=True):
                kind = "storage" if buffer.writable else "read-only-storage"
                kinds += [{"type": kind}] * pieces.number
            entries = [
                {"binding": binding, "visibility": api.ShaderStage.COMPUTE, "buffer": kind}
                for binding, kind in enumerate(kinds)
            ]
            self._layouts[split] = self._device.create_bind_group_layout(entries=entries)
        return self._layouts[split]

    def workgroup(self, geometry: Geometry) -> int:
        return geometry.x * geometry.y if self._has_barrier else interface.USUAL_WORKGROUP

    def pipeline(self, workgroup: int, split: Split) -> Any:
        if (workgroup, split) not in self._pipelines:
            source = self._source
            if any(pieces.number > 1 for pieces in split):
                by_buffer = dict(zip(self._bound, split, strict=True))
                source = wgsl.render(self._kernel, self._dialect, by_buffer)
            source = interface.resized(source, workgroup)
            self._pipelines[workgroup, split] = self._compile(source, split)
        return self._pipelines[workgroup, split]

    def _compile(self, source: str, split: Split) -> Any:
        device = self._device
        try:
            module = api.shader_module(device, self.name, source)
            layout = device.create_pipeline_layout(bind_group_layouts=[self.layout(split)])
            return device.create_compute_pipeline(layout=layout, compute={"module": module})
        except api.GPUError as error:
            raise DeviceError(f"wgpu can't compile the kernel {self.name}: {error}") from error


class Launchers:
    def __init__(self, device: Any, batch: Batch, binding_bytes: int) -> None:
        self._device, self._batch, self._binding_bytes = device, batch, binding_bytes
        self._most_groups = device.limits["max-compute-workgroups-per-dimension"]
        self._most_bindings = device.limits["max-storage-buffers-per-shader-stage"]
        self.bind_groups = Cache[tuple[Any, ...], tuple[Any, Any]]("bind groups", _MOST_BIND_GROUPS)
        """With their pipelines. They recur, since each step of a loop gets the same blocks."""

    def _refusal(self, shader: Shader, groups: int) -> Launch:
        """Raise only at the launch, so that an out-of-memory error for the result comes first."""

        def refuse(buffers: Sequence[Storage], scalars: Sequence[Any]) -> None:
            raise UnsupportedError(
                f"{shader.name}: needs {groups:,} workgroups, "
                f"and wgpu launches {self._most_groups**2:,} at most"
            )

        return refuse

    def _split(self, shader: Shader, bindings: Sequence[Sequence[Any]]) -> Split:
        if (count := sum(map(len, bindings))) > self._most_bindings:
            raise OutOfMemoryError(
                f"{shader.name}: its operands and results take {count} bindings of up to "
                f"{self._binding_bytes:,} bytes; this device gives a kernel {self._most_bindings}"
            )
        return tuple(wgsl.Pieces(len(each), self._binding_bytes) for each in bindings)

    def _bind(self, key: tuple[Any, ...], buffers: Sequence[Storage]) -> tuple[Any, Any]:
        shader, workgroup = key[:2]
        bindings = [buffers[i].block.bindings(self._binding_bytes) for i in shader.bound]
        split = self._split(shader, bindings)
        pipeline = shader.pipeline(workgroup, split)
        arguments = {"buffer": self._batch.arguments, "size": shader.argument_bytes}
        resources = itertools.chain([arguments], *bindings)
        entries = [{"binding": i, "resource": each} for i, each in enumerate(resources)]
        try:
            made = self._device.create_bind_group(layout=shader.layout(split), entries=entries)
        except api.GPUError as error:
            raise DeviceError(f"wgpu can't bind the buffers of {shader.name}: {error}") from error
        # The application may destroy its own buffer, and wgpu aborts on a stale bind group.
        if not any(buffer.block.is_foreign for buffer in buffers):
            self.bind_groups.put(key, (pipeline, made))
        return pipeline, made

    def make(self, shader: Shader, geometry: Geometry, numbers: Sequence[int]) -> Launch:
        height = max(ceil_div(geometry.groups, self._most_groups), 1)
        if height > self._most_groups:
            return self._refusal(shader, geometry.groups)
        grid, header = (ceil_div(geometry.groups, height), height), interface.header(geometry)
        workgroup, dispatch = shader.workgroup(geometry), self._batch.dispatch
        # Compile now: in a launch, it would be profiled as the kernel's time, and delay Ctrl-C.
        shader.pipeline(workgroup, (wgsl.Pieces(1, self._binding_bytes),) * len(shader.bound))
        known, itemsizes = self.bind_groups, shader.itemsizes

        def launch(buffers: Sequence[Storage], scalars: Sequence[Any]) -> None:
            key = (shader, workgroup, *[buffer.block.key for buffer in buffers])
            pipeline, bind_group = known.get(key) or self._bind(key, buffers)
            starts = [each.offset // size for each, size in zip(buffers, itemsizes, strict=True)]
            arguments = (*header, *starts, *scalars, *numbers)
            dispatch(pipeline, bind_group, grid, shader.packer, arguments)

        return launch
