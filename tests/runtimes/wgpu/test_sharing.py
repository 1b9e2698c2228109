"""Buffers that pass between Ingle and an application, and failures on the way."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import ingle
from ingle import Device

pytestmark = pytest.mark.minimums

VALUES = np.arange(128, dtype="f")


@pytest.fixture
def gpu(weakest):
    return weakest._backend.runtime.device


def filled(gpu, usage="STORAGE|COPY_SRC|COPY_DST"):
    return gpu.create_buffer_with_data(data=VALUES, usage=usage)


def contents(gpu, shared):
    return np.frombuffer(gpu.queue.read_buffer(shared.buffer, shared.offset, shared.size), "f")


def test_the_example(wgpu_device, capsys):
    runpy.run_path(Path(__file__).parents[3] / "examples/share_with_wgpu.py", run_name="__main__")
    assert capsys.readouterr().out.splitlines()[1:] == [
        "Ingle sees a mean of 10.0",
        "wgpu sees a mean of 0.000 and a deviation of 1.000",
    ]


def test_nothing_is_copied(gpu, weakest):
    buffer = filled(gpu)
    x = ingle.wgpu.from_buffer(buffer, (2, 64), device=weakest)
    shared = ingle.wgpu.as_buffer(x[1])
    assert (shared.buffer, shared.offset, shared.size) == (buffer, 256, 256)
    gpu.queue.write_buffer(buffer, 0, -VALUES)
    assert x.sum().item() == -VALUES.sum()


def test_an_offset_needs_only_the_dtypes_alignment(gpu, weakest):
    x = ingle.wgpu.from_buffer(filled(gpu), 8, device=weakest, offset=4)
    assert (x + 0).tolist() == list(range(1, 9))


def test_an_update_never_reaches_shared_memory(gpu, weakest):
    buffer = filled(gpu)
    theirs = ingle.wgpu.from_buffer(buffer, 128, device=weakest)
    ours = theirs * 1
    shared = ingle.wgpu.as_buffer(ours)
    theirs[0] = ours[0] = 9
    assert theirs[0].item() == ours[0].item() == 9
    del ours
    assert (theirs * 2).sum().item() == 2 * (VALUES.sum() + 9)  # It would take a freed buffer.
    assert bytes(gpu.queue.read_buffer(buffer)) == VALUES.tobytes()
    np.testing.assert_array_equal(contents(gpu, shared), VALUES)


@pytest.mark.parametrize("key", [slice(None, None, -1), slice(3, 9)])
def test_a_view_becomes_a_plain_array(gpu, weakest, key):
    shared = ingle.wgpu.as_buffer(ingle.asarray(VALUES, device=weakest)[key])
    np.testing.assert_array_equal(contents(gpu, shared), VALUES[key])
    entry = {"binding": 0, "visibility": "COMPUTE", "buffer": {"type": "read-only-storage"}}
    layout = gpu.create_bind_group_layout(entries=[entry])
    gpu.create_bind_group(layout=layout, entries=[{"binding": 0, "resource": shared}])


def test_refusals(gpu, weakest, new_setup):
    for buffer, size, offset, message in [
        (filled(new_setup().device), 1, 0, "another GPUDevice"),
        (filled(gpu, "UNIFORM"), 1, 0, "STORAGE and COPY_SRC"),
        (filled(gpu), 128, 4, "ends at byte 516"),
        (filled(gpu), 1, 2, "multiple of 4"),
    ]:
        with pytest.raises(ValueError, match=message):
            ingle.wgpu.from_buffer(buffer, size, device=weakest, offset=offset)
    with pytest.raises(ingle.DeviceError, match="needs a wgpu device, not flex"):
        ingle.wgpu.as_buffer(ingle.ones(1, device="flex"))
    x = ingle.asarray(VALUES, device=weakest)
    with pytest.raises(IndexError):
        ingle.wgpu.as_buffer(x[ingle.asarray([128], device=weakest)])


def test_a_shader_error_spoils_only_its_results(new_setup, monkeypatch):
    device = Device.wgpu_options().setup(new_setup()).init()
    x = ingle.asarray(VALUES, device=device)
    with monkeypatch.context() as patch:
        patch.setattr(device._backend.runtime, "render", lambda kernel: "@compute nonsense")
        with pytest.raises(ingle.DeviceError, match="can't compile the kernel exp"):
            ingle.exp(x).numpy()
    assert x.sum().item() == VALUES.sum()


@pytest.mark.parametrize("victim", ["buffer", "gpu"])
def test_what_is_destroyed_gives_an_error_and_not_zeros(wgpu_device, run_python, victim):
    program = f"""
        import ingle

        device, (_, gpu, _) = ingle.Device.wgpu_options().init_with_setup()
        buffer = gpu.create_buffer(size=16, usage="STORAGE|COPY_SRC")
        x = ingle.wgpu.from_buffer(buffer, 4, device=device)
        for _ in range(3):
            (x + 1).numpy()
        {victim}.destroy()
        try:
            print((x + 1).numpy())
        except ingle.DeviceError:
            print("refused")
    """
    assert run_python(program) == "refused"


def test_a_profile_uses_timestamps(wgpu_device):
    gpu = wgpu_device._backend.runtime.device
    if "timestamp-query" not in gpu.features or gpu.adapter.info["backend_type"] == "Metal":
        pytest.skip("the adapter has no timestamps")
    x = ingle.asarray(np.ones((30, 30), "f"), device=wgpu_device)
    _, profile = wgpu_device.profile(lambda: x @ x + 1, flush=True)
    assert profile.timing_method == "device"
    assert [kernel.name for kernel in profile.kernels] == ["matmul", "add"]
    assert profile.duration >= profile.kernels[0].duration > 0


@pytest.mark.parametrize("size", [128, 1 << 15])
@pytest.mark.parametrize("how", ["from_buffer", "as_buffer"])
def test_an_op_reads_a_shared_buffer_when_it_is_called(gpu, weakest, how, size):
    values = np.ones(size, "f")
    if how == "from_buffer":
        buffer = gpu.create_buffer_with_data(data=values, usage="STORAGE|COPY_SRC|COPY_DST")
        x = ingle.wgpu.from_buffer(buffer, size, device=weakest)
        copied = x.copy()
    else:
        x = ingle.asarray(values, device=weakest)
        copied, shared = x.copy(), ingle.wgpu.as_buffer(x)
        buffer = shared.buffer
    before = [x * 1, x[::2] + 0, x.max(), copied]
    gpu.queue.write_buffer(buffer, 0, values * 9)
    after = x * 1
    gpu.queue.write_buffer(buffer, 0, values * 5)
    assert [each.max().item() for each in (*before, after, x)] == [1, 1, 1, 1, 9, 5]
