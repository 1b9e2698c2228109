"""Which GPUs are taken, whose context is current, and copies from one GPU to another."""

import threading

import numpy as np
import pytest

import ingle
from ingle import Device, DeviceError
from ingle.cli import devices
from ingle.device import discovery, registry
from ingle.device.selector import Selector

TOO_OLD = {
    "card": ({"capabilities": [70]}, "sm_75 .* cuda:0, Mock GPU, is sm_70"),
    "driver": ({"version": 12080}, r"driver 580 .* has CUDA 12\.8"),
}


@pytest.fixture
def unopened(monkeypatch):
    others = {each: backend for each, backend in registry._opened.items() if each.name != "cuda"}
    monkeypatch.setattr(registry, "_opened", others)
    monkeypatch.setenv("INGLE_BACKENDS", "cuda,flex")


@pytest.mark.parametrize(("machine", "reason"), TOO_OLD.values(), ids=TOO_OLD)
def test_what_is_too_old_is_not_the_default_and_says_why(mock_driver, unopened, machine, reason):
    cu = mock_driver(**machine)
    assert discovery.open_default("").selector.name == "flex"
    assert discovery.enumerate_devices(["cuda"]) == []
    with pytest.raises(DeviceError, match=reason) as raised:
        registry.open_backend(Selector("cuda"))
    assert not cu.calls["cuDevicePrimaryCtxRetain"]
    assert str(raised.value) in _listed_reason()


def _listed_reason():
    with pytest.MonkeyPatch.context() as patch:  # A real GPU may have been opened by name.
        patch.setattr(devices, "Device", _Uncached)
        return devices._backend("cuda", None, False)["reason"]


class _Uncached:
    enumerate = staticmethod(Device.enumerate)

    def __init__(self, name):
        registry.open_backend(registry.parse(name))


def test_the_default_is_the_first_card_that_is_recent(mock_driver, unopened, monkeypatch):
    mock_driver(capabilities=[61, 75, 90])
    monkeypatch.setattr(registry, "open_backend", lambda selector: selector)
    assert discovery.open_default("") == Selector("cuda", 1)


def test_the_oldest_card_is_the_oldest_that_nvrtc_compiles_for():
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    from ingle.runtimes.cuda import driver

    assert min(nvrtc.nvrtcGetSupportedArchs()[1]) == driver._OLDEST_GPU


def uses(device):
    """Each way into a device, one at a time."""
    x = ingle.asarray(np.ones((16, 16), "f"), device=device)
    yield
    step = ingle.jit(lambda x: ((x / x.sum()).sum(axis=0) / x.max()).cumulative_sum(0) - x.min())
    for _ in range(4):
        step(x)
        yield
    for use in (device.flush, x.sum().item, x.T.__dlpack__, device.sync, device.memory_cleanup):
        use()
        yield
    with pytest.raises(IndexError):
        x[ingle.asarray([99], device=device)].tolist()
    yield


def test_the_threads_context_is_left_as_it_was(mock_gpus):
    contexts = mock_gpus[1].cu.thread.contexts
    contexts.append(0)
    assert all(contexts == [0] for _ in uses(mock_gpus[1].device))
    assert mock_gpus[1].give(mock_gpus[1].full(2, 3)).tolist() == [3, 3]
    assert contexts.pop() == 0


def test_a_real_threads_context_is_left_as_it_was(open_device):
    device, seen = open_device("cuda"), []
    from cuda.bindings import driver as cu

    def use(context):
        cu.cuCtxSetCurrent(context)
        seen.extend(int(cu.cuCtxGetCurrent()[1]) == int(context) for _ in uses(device))
        x = ingle.eye(16, device=device)
        seen.append((x @ x).sum().item() == 16 and int(cu.cuCtxGetCurrent()[1]) == int(context))

    _, own = cu.cuCtxCreate(None, 0, 0)
    cu.cuCtxPopCurrent()
    for context in (cu.CUcontext(0), own):
        thread = threading.Thread(target=use, args=[context])
        thread.start()
        thread.join()
    cu.cuCtxDestroy(own)
    assert seen == [True] * 24


def test_a_program_that_shares_nothing_waits_for_no_other_stream(mock_gpus):
    x = ingle.asarray([1.0, 2], device=mock_gpus[0].device)
    x += 1
    assert (x * 2).tolist() == [4, 6]
    assert not mock_gpus[0].cu.calls["cuStreamWaitEvent"] + mock_gpus[0].cu.calls["cuCtxWaitEvent"]


def test_a_loop_that_shares_never_drains_a_stream(mock_gpus):
    other = mock_gpus[0]
    other.cu.calls.clear()
    results = [other.read(other.take(other.give(other.full(8, i)) * 2)) for i in range(5)]
    assert not other.cu.calls["cuStreamSynchronize"]
    assert [result()[0] for result in results] == [0, 2, 4, 6, 8]


@pytest.fixture(params=["mock", "cuda"])
def two_gpus(request, open_device):
    if request.param == "mock":
        return [each.device for each in request.getfixturevalue("mock_gpus")]
    first, listed = open_device("cuda"), Device.enumerate("cuda")
    if len(listed) > 1:
        return listed[:2]
    again = registry.attribute("cuda", "open_device")(Selector("cuda", 0, request.node.name))
    return first, Device._of(again)  # Another stream and pool on the one card.


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_a_copy_between_gpus_stays_off_the_host(two_gpus, monkeypatch, dtype):
    first, second = two_gpus
    values = np.arange(12).reshape(3, 4).astype(dtype)
    x = ingle.asarray(values, device=first)
    with monkeypatch.context() as patch:
        for device in two_gpus:
            patch.setattr(device._backend.runtime, "read", None)
        earlier = ingle.asarray(values, device=second) * 3
        second.flush()  # Its operand's memory is free for the copy, but has yet to be read.
        moved = [(x.T * scale).to_device(second) for scale in (1, 2)]
        back = (moved[1] + moved[0]).to_device(first)
    np.testing.assert_array_equal(back, values.T * 3)
    np.testing.assert_array_equal(earlier, values * 3)


def test_a_copy_between_gpus_raises_its_sources_failure(two_gpus):
    first, second = two_gpus
    with pytest.raises(IndexError):
        ingle.ones(3, device=first)[ingle.asarray([5], device=first)].to_device(second)


def test_peer_access_is_enabled_once(mock_gpus):
    first, second = mock_gpus
    theirs = first.full(4, 1)
    moved = [first.give(theirs).to_device(second.device) for _ in range(2)]
    first.write(theirs, 9)
    first.read(theirs)()
    assert [each.tolist() for each in moved] == [[1] * 4] * 2
    assert (first.cu.calls["cuCtxEnablePeerAccess"], first.cu.calls["cuMemcpyPeerAsync"]) == (1, 2)


def test_an_import_to_another_gpu_goes_peer_to_peer(mock_gpus, monkeypatch):
    first, second = mock_gpus
    monkeypatch.setattr(Device, "default", lambda: first.device)
    x = ingle.from_dlpack(first.full(2, 3), device=second.device)
    assert (x.device, x.tolist(), first.cu.calls["cuMemcpyPeerAsync"]) == (second.device, [3, 3], 1)
