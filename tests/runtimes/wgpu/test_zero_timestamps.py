"""Drivers that offer timestamps and leave them at 0, as Metal does."""

import pytest

import ingle
from ingle import Device


@pytest.fixture
def setup(wgpu_device, new_setup, monkeypatch):
    if "timestamp-query" not in wgpu_device._backend.runtime.device.features:
        pytest.skip("the adapter has no timestamps")
    setup = new_setup(["timestamp-query"])
    monkeypatch.setattr(
        "wgpu.backends.wgpu_native.GPUCommandEncoder.resolve_query_set", lambda *_: None
    )
    return setup


def profile_on(setup, api, monkeypatch):
    monkeypatch.setitem(setup.adapter.info, "backend_type", api)
    device = Device.wgpu_options().setup(setup).init()
    x = ingle.asarray([1.0, 2.0], device=device)
    return device.profile(lambda: x * 2, flush=True)[1]


def test_metal_is_timed_by_the_system(setup, monkeypatch):
    profile = profile_on(setup, "Metal", monkeypatch)
    assert profile.timing_method == "system" and profile.duration > 0


def test_elsewhere_a_zero_is_an_error(setup, monkeypatch):
    with pytest.raises(ingle.DeviceError, match="timestamps unwritten"):
        str(profile_on(setup, "Vulkan", monkeypatch))
