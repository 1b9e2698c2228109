"""What is particular to a browser that can suspend Python. `without_jspi.py` has the other case."""

import asyncio
import importlib.util

import js
import numpy as np
import pytest
from pyodide.code import run_js
from pyodide.ffi import run_sync

import ingle
from ingle import Device, DeviceKind, nn, optim

VALUES = np.arange(128, dtype="f")


@pytest.fixture(scope="module")
def webgpu():
    return Device.wgpu()


@pytest.fixture
def page():
    """A page's own GPUDevice, with the default limits, and Ingle's device on it."""
    adapter = run_sync(js.navigator.gpu.requestAdapter())
    gpu = run_sync(adapter.requestDevice())
    yield gpu, Device.wgpu_options().setup(ingle.WgpuSetup(adapter, gpu, gpu.queue)).init()
    gpu.destroy()


def filled(gpu, usage=js.GPUBufferUsage.STORAGE | js.GPUBufferUsage.COPY_SRC):
    make = run_js("""(gpu, usage) => {
        const buffer = gpu.createBuffer({ size: 512, usage, mappedAtCreation: true });
        new Float32Array(buffer.getMappedRange()).set([...Array(128).keys()]);
        buffer.unmap();
        return buffer;
    }""")
    return make(gpu, usage)


def test_every_public_name_imports():
    for name in ingle.__all__:
        getattr(ingle, name)


def test_the_default_is_flex(webgpu):
    assert Device.default() == Device.flex()


@pytest.mark.skipif(importlib.util.find_spec("ml_dtypes"), reason="it is installed")
def test_a_missing_package_is_named(tmp_path):
    assert not Device.flex().supports_dtype(ingle.bfloat16)
    with pytest.raises(ingle.DTypeError, match="bfloat16 needs the package ml_dtypes"):
        ingle.asarray([1.0], dtype=ingle.bfloat16)
    with pytest.raises(ingle.UnsupportedError, match="needs the package safetensors"):
        ingle.store.save(tmp_path / "w", {"w": VALUES})


def test_weights_load(tmp_path, webgpu):
    header = b'{"w":{"dtype":"F32","shape":[128],"data_offsets":[0,512]}}'
    (tmp_path / "w").write_bytes(len(header).to_bytes(8, "little") + header + VALUES.tobytes())
    assert ingle.store.load(tmp_path / "w", device=webgpu)["w"].tolist() == VALUES.tolist()


def test_options():
    options = Device.wgpu_options().graphics_api("webgpu").power_preference("low-power")
    device, setup = run_sync(options.init_with_setup_async())
    assert device == Device.webgpu() and setup.device.constructor.name == "GPUDevice"
    with pytest.raises(ingle.WgpuInitError, match="a browser has only WebGPU"):
        Device.wgpu_options().graphics_api("metal").init()
    with pytest.raises(ingle.WgpuInitError, match="no adapter wgpu:discrete:7"):
        Device.wgpu_options().device_kind(DeviceKind.discrete(7)).init()
    with pytest.raises(TypeError, match="needs WgpuSetup"):
        Device.wgpu_options().setup(ingle.WgpuSetup(setup.device, setup.adapter, setup.queue))


def test_ops_fuse_and_are_profiled(webgpu):
    x = ingle.asarray(VALUES, device=webgpu)
    y, profile = webgpu.profile(lambda: ingle.tanh(x * 2 + 1) * x, flush=True)
    assert len(profile.kernels) == 1 and profile.duration >= 0
    np.testing.assert_allclose(y.numpy(), np.tanh(VALUES * 2 + 1) * VALUES, 1e-6)


def test_work_that_spans_many_subgroups(webgpu):
    values = np.random.default_rng(0).integers(0, 1000, 9001, np.int32)
    x = ingle.asarray(values, device=webgpu)
    for name in ("sum", "argmax", "cumulative_sum", "sort"):
        np.testing.assert_array_equal(getattr(ingle, name)(x).numpy(), getattr(np, name)(values))


def test_a_jitted_training_step_matches_flex(webgpu):
    def train(device):
        device.seed(0)
        model = nn.Sequential(
            nn.Embedding(5, 8, device=device), nn.GELU(), nn.Linear(8, 5, device=device)
        )
        optimizer, tokens = optim.Adam(model.parameters(), 0.1), ingle.arange(5, device=device)

        @ingle.jit
        def step(x):
            loss = ingle.cross_entropy(model(x), x[::-1])
            optimizer.step(loss.backward())
            return loss

        losses = [step(tokens).item() for _ in range(8)]
        assert step.report().replayed
        return losses

    np.testing.assert_allclose(train(webgpu.autodiff()), train(Device.flex().autodiff()), 1e-3)


def test_tasks_share_a_device_while_others_are_suspended(webgpu):
    table = ingle.asarray(VALUES, device=webgpu)

    async def work(number):
        total, position = ingle.zeros((), device=webgpu), ingle.asarray([number], device=webgpu)
        for _ in range(5):
            picked = table[position].sum()
            webgpu.flush()
            total += picked  # It waits for the index check, halfway through a launch.
            webgpu.flush()
        return total.item()

    assert run_sync(asyncio.gather(*map(work, range(4)))) == [0, 5, 10, 15]


def test_a_bad_index_cancels_a_later_update(webgpu):
    x = ingle.asarray(VALUES, device=webgpu)
    picked = x[ingle.asarray([128], device=webgpu)]
    webgpu.flush()
    x += picked
    with pytest.raises(IndexError, match="128"):
        webgpu.sync()
    assert x.tolist() == VALUES.tolist()


def test_buffers_pass_both_ways_with_no_copy(page):
    gpu, device = page
    buffer = filled(gpu)
    x = ingle.wgpu.from_buffer(buffer, (2, 64), device=device)
    shared = ingle.wgpu.as_buffer(x[1])
    assert (shared.buffer, shared.offset, shared.size) == (buffer, 256, 256)
    read = run_js("""async (gpu, { buffer, offset, size }) => {
        const usage = GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST;
        const copy = gpu.createBuffer({ size, usage }), encoder = gpu.createCommandEncoder();
        encoder.copyBufferToBuffer(buffer, offset, copy, 0, size);
        gpu.queue.submit([encoder.finish()]);
        await copy.mapAsync(GPUMapMode.READ);
        return [...new Float32Array(copy.getMappedRange())];
    }""")
    assert list(run_sync(read(gpu, ingle.wgpu.as_buffer(x * 2)))) == list(VALUES * 2)
    with pytest.raises(ValueError, match="STORAGE and COPY_SRC"):
        ingle.wgpu.from_buffer(filled(gpu, js.GPUBufferUsage.UNIFORM), 1, device=device)


def test_a_tensor_past_the_limit_is_refused(page):
    with pytest.raises(MemoryError, match="268,435,456"):
        (ingle.ones(2**26 + 1, device=page[1]) + 1).numpy()
    assert ingle.ones(2, device=page[1]).sum().item() == 2


def test_a_lost_device_is_an_error_and_not_zeros(page):
    gpu, device = page
    x = ingle.asarray(VALUES, device=device)
    gpu.destroy()
    for _ in range(2):
        with pytest.raises(ingle.DeviceError, match="the device was lost"):
            (x + 1).numpy()


def test_a_destroyed_buffer_is_an_error_and_not_zeros(page):
    gpu, device = page
    x = ingle.wgpu.from_buffer(buffer := filled(gpu), 4, device=device)
    buffer.destroy()
    with pytest.raises(ingle.DeviceError, match="destroyed"):
        (x + 1).numpy()


def test_another_devices_buffer_is_an_error_and_not_zeros(page, webgpu):
    x = ingle.wgpu.from_buffer(filled(webgpu._backend.runtime.device.js), 4, device=page[1])
    with pytest.raises(ingle.DeviceError, match="can't be bound"):
        (x + 1).numpy()


def test_a_shader_error_is_an_error_and_not_zeros(page, monkeypatch):
    monkeypatch.setattr(page[1]._backend.runtime, "render", lambda kernel: "@compute nonsense")
    with pytest.raises(ingle.DeviceError, match="the kernel exp doesn't compile"):
        ingle.exp(ingle.asarray(VALUES, device=page[1])).numpy()
