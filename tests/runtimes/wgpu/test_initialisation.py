"""Options, adapters and setups. A selector initialises once, so some tests take a process."""

import asyncio
import gc
import signal
import sys

import pytest

import ingle
from ingle import Device, DeviceKind, WgpuInitError


@pytest.fixture
def options(wgpu_device):
    return Device.wgpu_options()


def test_the_builder_is_immutable(options):
    changed = options.tasks_max(3).graphics_api(" Vulkan ")
    assert options == Device.wgpu_options() != changed
    assert repr(changed) == "Device.wgpu_options().graphics_api('vulkan').tasks_max(3)"


@pytest.mark.parametrize(
    ("method", "argument", "error"),
    [
        ("graphics_api", "glide", ValueError),
        ("memory_config", "lots", ValueError),
        ("device_kind", "discrete", TypeError),
        ("tasks_max", 2.5, TypeError),
        ("setup", (1, 2, 3), TypeError),
    ],
)
def test_bad_options(options, method, argument, error):
    with pytest.raises(error, match=f"{method}: needs"):
        getattr(options, method)(argument)


def test_tasks_max_is_checked_before_anything_else(options, monkeypatch):
    missing = options.device_kind(DeviceKind.discrete(999))
    with pytest.raises(WgpuInitError, match="tasks_max must be positive, not 0"):
        missing.tasks_max(0).init()
    monkeypatch.setenv("INGLE_WGPU_MAX_TASKS", "many")
    with pytest.raises(WgpuInitError, match=r"INGLE_WGPU_MAX_TASKS .* 'many'"):
        missing.init()
    with pytest.raises(WgpuInitError, match="no adapter wgpu:discrete:999; wgpu has "):
        missing.tasks_max(1).init()


@pytest.mark.parametrize(("explicit", "submissions"), [(None, 3), (2, 6), (100, 1)])
def test_dispatches_are_batched(options, new_setup, monkeypatch, explicit, submissions):
    monkeypatch.setenv("INGLE_WGPU_MAX_TASKS", " 4\n")
    device = (options.tasks_max(explicit) if explicit else options).setup(new_setup()).init()
    x, batch = ingle.asarray([[0.0, 1], [1, 0]], device=device), device._backend.runtime.batch
    y, before = x, batch.submissions
    for _ in range(12):
        y = y @ x
    device.flush()
    assert batch.submissions - before == submissions
    assert y.tolist() == x.tolist()


def test_a_loop_reuses_its_bind_groups(weakest):
    x, made = ingle.zeros(3, device=weakest), weakest._backend.runtime._launchers.bind_groups
    before = made.cache_info().size
    for step in range(50):
        x = x + step
        weakest.flush()
    assert x.tolist() == [1225] * 3
    assert made.cache_info().size - before < 6


def test_exclusive_pages_pad_nothing(options, new_setup):
    def padding(config):
        device = options.memory_config(config).setup(new_setup()).init()
        x = ingle.asarray([0.0] * (2**16 + 64), device=device)
        return x.device.memory_usage().bytes_padding

    assert padding("Exclusive pages") == 0 < padding("adaptive")


@pytest.mark.skipif(sys.platform != "linux", reason="about Linux")
def test_an_explicit_api_never_falls_back(options):
    with pytest.raises(WgpuInitError, match="Metal exists only on Apple"):
        options.graphics_api("metal").init()
    with pytest.raises(ingle.DeviceError, match="WebGPU exists only in a browser"):
        ingle.ones(1, device=Device.webgpu())
    assert Device.enumerate("metal") == []


def test_existing_cant_be_initialised(options):
    with pytest.raises(WgpuInitError, match="only from"):
        options.device_kind(DeviceKind.existing(0)).init()
    with pytest.raises(WgpuInitError, match="only from"):
        Device.wgpu(DeviceKind.existing(8000)).sync()


def test_first_use_initialises(options):
    with pytest.raises(WgpuInitError, match="already initialised"):
        options.init()


def test_each_setup_is_a_new_identity(options, new_setup, wgpu_device):
    setup = new_setup()
    first, same = options.setup(setup).init_with_setup()
    second = asyncio.run(options.setup(setup).init_async())
    assert same is setup
    assert len({first, second, wgpu_device}) == 3
    assert Device.from_id(first.id) == first == Device.wgpu(DeviceKind.existing(first.id.index_id))
    assert ingle.ones(3, device=first).to_device(second).sum().item() == 3


def test_a_refused_setup_changes_nothing(options, new_setup):
    setup = new_setup()
    last = options.setup(setup).init().id.index_id
    for chosen in (options.device_kind(DeviceKind.default()), options.graphics_api("auto")):
        with pytest.raises(WgpuInitError, match="has its own adapter"):
            chosen.setup(setup).init()
    with pytest.raises(WgpuInitError, match="its device's own"):
        options.setup(setup._replace(queue=new_setup().queue)).init()
    small = new_setup(limits={"max-storage-buffers-per-shader-stage": 4})
    with pytest.raises(WgpuInitError, match="max-storage-buffers-per-shader-stage of 8"):
        options.setup(small).init()
    assert options.setup(setup).init().id.index_id == last + 1


def test_a_selector_initialises_once(wgpu_device, run_python):
    program = """
        import asyncio, gc, ingle
        from ingle import Device

        options = Device.wgpu_options()
        for attempt in (options.tasks_max(-1), options, options):
            try:
                device, setup = asyncio.run(attempt.init_with_setup_async())
                print(device == Device.wgpu(), setup.queue is setup.device.queue)
                del device, setup
                gc.collect()
            except ingle.WgpuInitError as error:
                print(str(error).partition(",")[0])
        listed = Device.enumerate("wgpu")[0]
        print(listed.hardware() == Device.wgpu().hardware(), ingle.ones(2, device="wgpu").tolist())
    """
    assert run_python(program).splitlines() == [
        "tasks_max must be positive",
        "True True",
        "wgpu is already initialised",
        "True [1.0, 1.0]",
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="hides Linux's drivers")
def test_with_no_adapter(wgpu_device, run_python):
    program = """
        import ingle
        print(ingle.Device.default(), ingle.Device.enumerate("wgpu"))
        try:
            ingle.ones(1, device="wgpu")
        except ingle.WgpuInitError as error:
            print(error)
    """
    drivers = ("VK_ICD_FILENAMES", "VK_DRIVER_FILES", "__EGL_VENDOR_LIBRARY_FILENAMES")
    printed = run_python(program, INGLE_BACKENDS="wgpu,flex", **dict.fromkeys(drivers, "/none"))
    assert printed == "flex []\nwgpu found no adapter: check that a GPU driver is installed"


def test_a_tensor_in_a_reference_cycle_leaves_its_buffer_usable(options, new_setup):
    device = options.setup(new_setup()).init()
    cycle = [ingle.asarray([1.0], device=device)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    device._backend.memory.take_back()
    (pooled,) = (
        x for each in device._backend.memory.dynamic.classes.values() for x in each.spare.values()
    )
    assert (
        pooled.block.buffer._internal is not None
    )  # Using a released buffer would abort the process.
    assert (ingle.asarray([2.0], device=device) + 1).tolist() == [3]


def test_ctrl_c_waits_for_a_submission(options, new_setup, monkeypatch):
    setup = new_setup()
    device, submit = options.setup(setup).init(), setup.queue.submit
    x = ingle.asarray([1.0], device=device) + 1

    def interrupted(commands):
        signal.raise_signal(signal.SIGINT)
        submit(commands)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(setup.queue, "submit", interrupted)
            device.flush()
    finally:
        signal.signal(signal.SIGINT, before)
    assert x.tolist() == [2]


def test_listing_adapters_prints_nothing_without_a_desktop(wgpu_device, run_python):
    program = """
        import os
        os.environ.pop("XDG_RUNTIME_DIR", None)
        os.environ.pop("NODEVICE_SELECT", None)
        os.dup2(1, 2)
        import ingle
        assert ingle.Device.enumerate("wgpu") and "NODEVICE_SELECT" not in os.environ
    """
    assert "XDG_RUNTIME_DIR" not in run_python(program)
