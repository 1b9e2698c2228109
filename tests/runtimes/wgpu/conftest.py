"""Devices of the tests' own, on the best adapter. Plain `wgpu` is in the shared device fixtures."""

import dataclasses

import pytest

import ingle
from ingle import Device

DEFAULT_LIMITS = {
    "max-buffer-size": 256 << 20,
    "max-storage-buffer-binding-size": 128 << 20,
    "max-uniform-buffer-binding-size": 64 << 10,
    "max-storage-buffers-per-shader-stage": 8,
    "max-dynamic-storage-buffers-per-pipeline-layout": 4,
    "max-dynamic-uniform-buffers-per-pipeline-layout": 8,
    "max-bind-groups": 4,
    "min-storage-buffer-offset-alignment": 256,
    "min-uniform-buffer-offset-alignment": 256,
    "max-compute-workgroup-storage-size": 16384,
    "max-compute-invocations-per-workgroup": 256,
    "max-compute-workgroup-size-x": 256,
    "max-compute-workgroup-size-y": 256,
    "max-compute-workgroup-size-z": 64,
    "max-compute-workgroups-per-dimension": 65535,
}
"""What WebGPU promises of every adapter."""


@pytest.fixture(scope="session")
def wgpu_device(open_device):
    return open_device("wgpu")


@pytest.fixture(scope="session")
def new_setup(wgpu_device):
    """A function that makes an application's handles, by default with the least of everything."""
    adapter = wgpu_device._backend.runtime.device.adapter

    def make(features=(), limits=DEFAULT_LIMITS):
        device = adapter.request_device_sync(required_features=features, required_limits=limits)
        return ingle.WgpuSetup(adapter, device, device.queue)

    return make


@pytest.fixture(scope="session")
def weakest(new_setup):
    """WebGPU's default limits and no optional feature."""
    return Device.wgpu_options().setup(new_setup()).init()


@pytest.fixture(scope="session")
def as_a_gpu(wgpu_device, new_setup):
    """A discrete GPU's kernels, on any adapter: vectors, shuffles, refined division."""
    real = wgpu_device._backend.runtime.device
    device = Device.wgpu_options().setup(new_setup(real.features, real.limits)).init()
    runtime = device._backend.runtime
    subgroup = max(runtime.target.subgroup, 4 if "subgroup" in real.features else 1)
    runtime.target = dataclasses.replace(runtime.target, vector_bytes=16, subgroup=subgroup)
    dialect = runtime.capabilities.dialect._replace(rounds_exactly=False)
    runtime.capabilities = runtime.capabilities._replace(dialect=dialect)
    return device
