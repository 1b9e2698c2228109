import tracemalloc

import numpy as np
import pytest

import ingle
from ingle import Device
from ingle.backends.remote.server import peers

DATA = np.arange(2**20, dtype=np.float32)


def test_a_move_within_a_server_stays_there(process, proxied):
    proxy, first = proxied(process)
    second = Device.remote(proxy.url, 1, process.token)
    moved = ingle.arange(2**20, dtype="float32", device=first).to_device(second)
    assert (moved.device, moved[-1].item()) == (second, DATA[-1])
    assert proxy.sent + proxy.received < 2**14


@pytest.mark.parametrize("is_peer", [True, False])
def test_a_move_between_peers_skips_the_client(process, host, proxied, is_peer):
    server, _ = host(peers=[process.url.upper() + "/"] if is_peer else [])
    proxy, target = proxied(server)
    moved = ingle.asarray(DATA[::-1], device=process.device())[::-1].to_device(target)
    target.sync()
    assert (proxy.sent < 2**14) == is_peer
    np.testing.assert_array_equal(moved.numpy(), DATA)


def test_gradients_flow_back_across_servers(process, host):
    _, target = host(peers=process.url)
    x = ingle.asarray([1.0, 2.0], device=Device.flex().autodiff()).require_grad()
    y = (x.to_device(process.device()) * 3).to_device(target)
    assert x.grad((y * y).sum().backward()).tolist() == [18, 36]


def test_a_large_tensor_takes_no_extra_copy_in_the_client(remote):
    array = np.random.default_rng(0).integers(0, 256, 2**26 + 3, np.uint8)
    remote.sync()
    tracemalloc.start()
    try:
        back = ingle.asarray(array, device=remote).numpy()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.array_equal(back, array)
    assert peak < 1.5 * array.nbytes


def test_a_peer_that_refuses_is_an_error_and_nothing_is_lost(host, monkeypatch):
    server, source = host()
    _, target = host(peers=server.url)
    x = ingle.ones(2, device=source)
    with monkeypatch.context() as patch:
        patch.setattr(peers.Offers, "publish", lambda self, offered: "expired")
        with pytest.raises(ingle.DeviceError, match="401"):
            x.to_device(target)
    assert x.to_device(target).tolist() == [1, 1]
    assert x[:0].to_device(target).tolist() == []
