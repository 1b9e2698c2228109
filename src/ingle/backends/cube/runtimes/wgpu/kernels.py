"""Compiled kernels, and the bind groups that their launches reuse."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import wgpu

from ingle.backends.cube.kernel.ir import Geometry, Kernel
from ingle.backends.cube.kernel.loops import ceil_div
from ingle.backends.cube.memory import Storage
from ingle.backends.cube.render.wgsl import interface
from ingle.backends.cube.runtime import Launch
from ingle.backends.cube.runtimes.wgpu.batch import Batch
from ingle.core.errors import DeviceError, UnsupportedError

_MOST_BIND_GROUPS = 1 << 14


class Shader:
    """A kernel, with a pipeline for each workgroup size that it has been launched with."""

    def __init__(self, device: Any, source: str, kernel: Kernel) -> None:
        self._device, self._source, self.name = device, source, kernel.name
        self.packer = interface.arguments_packer(kernel)
        self.argument_bytes = ceil_div(self.packer.size, 16) * 16
        self.itemsizes = [buffer.dtype.itemsize for buffer in kernel.buffers]
        bound = interface.bound_buffers(kernel)
        self.bound = [kernel.buffers.index(buffer) for buffer in bound]
        self._has_barrier = interface.has_barrier(kernel)
        self._pipelines: dict[int, Any] = {}
        kinds = [{"type": "storage" if each.writable else "read-only-storage"} for each in bound]
        self._entries = [
            {"binding": binding, "visibility": wgpu.ShaderStage.COMPUTE, "buffer": kind}
            for binding, kind in enumerate(
                [{"type": "uniform", "has_dynamic_offset": True}, *kinds]
            )
        ]

    @functools.cached_property
    def layout(self) -> Any:
        return self._device.create_bind_group_layout(entries=self._entries)

    def pipeline(self, threads: int) -> Any:
        size = threads if self._has_barrier else interface.USUAL_WORKGROUP
        if size not in self._pipelines:
            self._pipelines[size] = self._compile(interface.resized(self._source, size))
        return self._pipelines[size]

    def _compile(self, source: str) -> Any:
        device = self._device
        try:
            module = device.create_shader_module(label=self.name, code=source)
            layout = device.create_pipeline_layout(bind_group_layouts=[self.layout])
            return device.create_compute_pipeline(layout=layout, compute={"module": module})
        except wgpu.GPUError as error:
            raise DeviceError(f"wgpu can't compile the kernel {self.name}: {error}") from error


class Launchers:
    def __init__(self, device: Any, batch: Batch) -> None:
        self._device, self._batch = device, batch
        self._most_groups = device.limits["max-compute-workgroups-per-dimension"]
        self.bind_groups: dict[tuple[Any, ...], Any] = {}
        """By shader and blocks. The pool hands out the same blocks at each step of a loop."""

    def _refusal(self, shader: Shader, groups: int) -> Launch:
        """It waits for the launch, so that a result too big for memory is reported as that."""

        def refuse(buffers: Sequence[Storage], scalars: Sequence[Any]) -> None:
            raise UnsupportedError(
                f"{shader.name}: needs {groups:,} workgroups, "
                f"and wgpu launches {self._most_groups**2:,} at most"
            )

        return refuse

    def _bind_group(self, shader: Shader, key: tuple[Any, ...], buffers: Sequence[Storage]) -> Any:
        resources = [{"buffer": self._batch.arguments, "size": shader.argument_bytes}]
        resources += [buffers[position].block.binding for position in shader.bound]
        entries = [{"binding": i, "resource": each} for i, each in enumerate(resources)]
        try:
            made = self._device.create_bind_group(layout=shader.layout, entries=entries)
        except wgpu.GPUError as error:
            raise DeviceError(f"wgpu can't bind the buffers of {shader.name}: {error}") from error
        if len(self.bind_groups) >= _MOST_BIND_GROUPS:
            self.bind_groups.clear()
        # The application may destroy its own buffer, and wgpu aborts on a stale bind group.
        if not any(buffer.block.is_foreign for buffer in buffers):
            self.bind_groups[key] = made
        return made

    def make(self, shader: Shader, geometry: Geometry, numbers: Sequence[int]) -> Launch:
        height = max(ceil_div(geometry.groups, self._most_groups), 1)
        if height > self._most_groups:
            return self._refusal(shader, geometry.groups)
        grid, header = (ceil_div(geometry.groups, height), height), interface.header(geometry)
        pipeline, dispatch = shader.pipeline(geometry.x * geometry.y), self._batch.dispatch
        known, itemsizes = self.bind_groups, shader.itemsizes

        def launch(buffers: Sequence[Storage], scalars: Sequence[Any]) -> None:
            key = (shader, *[buffer.block.address for buffer in buffers])
            bind_group = known.get(key) or self._bind_group(shader, key, buffers)
            starts = [each.offset // size for each, size in zip(buffers, itemsizes, strict=True)]
            arguments = (*header, *starts, *scalars, *numbers)
            dispatch(pipeline, bind_group, grid, shader.packer, arguments)

        return launch
