import copy
import pickle

import pytest

import ingle
from ingle import Device, DeviceId, DeviceKind


def named(name):
    try:
        return Device(name)
    except ingle.DeviceError as error:
        assert "pip install" in str(error)
        pytest.skip(str(error))


IDS = {
    "flex": (1024, 0),
    "ndarray": (1536, 0),
    "cpu": (128, 0),
    "cuda": (0, 0),
    "cuda:3": (0, 3),
    "rocm:1": (32, 1),
    "wgpu": (100, 0),
    "metal": (100, 16384),
    "vulkan:discrete:2": (96, 8194),
    "dx12:integrated": (97, 3 << 13),
    "gl:virtual:1": (98, (4 << 13) + 1),
    "webgpu:cpu": (99, 5 << 13),
    "wgpu:existing:7": (101, 7),
    "libtorch": (1280, 0),
    "libtorch:cuda:1": (1281, 1),
}


@pytest.mark.parametrize("name", IDS)
def test_ids_names_and_pickles_lead_back(name):
    device = named(name)
    assert device.id == device.autodiff().id == DeviceId(*IDS[name])
    assert Device.from_id(device.id) == Device(str(device)) == device
    tracking = pickle.loads(pickle.dumps(device.autodiff().gradient_checkpointing()))
    assert tracking == device
    assert tracking.checkpointing == "balanced"


@pytest.mark.parametrize(
    "id",
    [(1, 0), (1024, 2**16), (1024, -1), (100, 7 << 13), (100, 1), (2560, 60000), (2816, 60000)],
)
def test_an_unknown_id(id):
    with pytest.raises(ingle.DeviceError, match="no device has the id"):
        Device.from_id(id)


def test_ids_of_devices_made_on_demand():
    first, second, group = Device.capture(), Device.capture(), Device.group(["flex", "flex"])
    assert [each.id.type_id >> 8 for each in (first, second, group)] == [11, 11, 12]
    assert first.id != second.id
    assert Device.from_id(first.id) == first
    assert ingle.ones(2, device=Device.from_id(group.id)).tolist() == [1, 1]


def test_a_remote_id_needs_no_connection():
    pytest.importorskip("websockets")
    first, second = (Device.remote("ws://127.0.0.1:1", index) for index in (0, 1))
    assert first.id.type_id >> 8 == 10
    assert first.id != second.id
    assert Device.from_id(second.id) == second


def test_equality_ignores_autodiff():
    flex = Device.flex()
    assert flex == flex.autodiff() == flex.autodiff().gradient_checkpointing()
    assert len({flex, flex.autodiff(), Device.ndarray()}) == 2
    assert flex != "flex"


def test_constructors_match_names():
    named("wgpu")
    assert Device.metal() != Device.wgpu() == Device.wgpu(DeviceKind.default())
    assert Device.vulkan(DeviceKind.discrete(1)) == Device("vulkan:discrete:1")
    assert Device.webgpu(DeviceKind.cpu()) == Device("webgpu:cpu")
    assert named("libtorch") == Device.libtorch() == Device.libtorch("CPU")
    assert Device.libtorch("cuda") == Device("libtorch:cuda:0") != Device.libtorch("cuda:1")


@pytest.mark.parametrize("name", ["FLEX", " Flex ", "flex:0", "flex : 0\n"])
def test_names_as_people_type_them(name):
    assert Device(name) == ingle.ones(1, device=name).device == Device.flex()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("gpu", "no device named 'gpu'; the names are cuda"),
        ("", "no device named ''"),
        ("flex:one", "write it like 'flex:0'"),
        ("flex:-1", "write it like"),
        ("flex:" + "9" * 5000, "write it like"),
        ("wgpu:1", "wgpu:discrete:1"),
        ("wgpu:fast", "kind is one of discrete"),
    ],
    ids=lambda text: text[:12],
)
def test_a_bad_name(name, message):
    with pytest.raises(ingle.DeviceError, match=message):
        Device(name)


def test_bad_arguments():
    with pytest.raises(TypeError, match="a device is a Device or a name"):
        ingle.ones(1, device=0)
    with pytest.raises(ValueError, match="from 0 to 8191"):
        DeviceKind.discrete(8192)
    with pytest.raises(TypeError, match=r"needs a kind like DeviceKind.discrete\(0\)"):
        Device.wgpu(0)


def test_a_device_is_immutable_and_copies_equal():
    device = Device.flex().autodiff()
    with pytest.raises(AttributeError):
        device.is_autodiff = False
    assert copy.copy(device).is_autodiff
    assert copy.deepcopy(device) == device


def test_repr():
    assert repr(Device.flex()) == "Device(flex)"
    assert repr(Device.flex().autodiff()) == "Device(flex, autodiff, checkpointing=disabled)"
    balanced = named("vulkan").autodiff().gradient_checkpointing()
    assert repr(balanced) == (
        "Device(vulkan, backend=cube, runtime=wgpu, autodiff, checkpointing=balanced)"
    )


def test_missing_hardware_fails_at_first_use():
    device = named("libtorch:cuda:99")
    with pytest.raises(ingle.DeviceError, match="libtorch:cuda:99"):
        ingle.ones(1, device=device)


def test_enumeration_lists_what_works(device):
    listed = Device.enumerate(str(device).partition(":")[0].upper())
    assert device.hardware().name in [each.hardware().name for each in listed]
    assert ingle.ones(1, device=listed[0]).item() == 1


def test_enumeration_by_name():
    assert Device.enumerate("ndarray", "flex", "flex") == [Device.ndarray(), Device.flex()]
    assert Device.enumerate("Flex:0") == [Device.flex()]
    assert Device.enumerate("capture") == []
    with pytest.raises(ingle.DeviceError, match="no device named 'tpu'"):
        Device.enumerate("tpu")
