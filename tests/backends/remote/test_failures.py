import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import ingle
from ingle import Device, DeviceError, extension
from ingle.remote import Server


def test_a_failed_op_spoils_only_what_depends_on_it(device, host):
    _, remote = host(device)
    x = ingle.arange(3, device=remote)
    bad = x[ingle.asarray([3], device=remote)] + 1
    good = x + 1
    for _ in range(2):
        with pytest.raises(ingle.IndexingError, match="out of range"):
            bad.tolist()
        assert good.tolist() == [1, 2, 3]


@pytest.mark.parametrize("wait", [ingle.Tensor.tolist, lambda x: x.device.sync()])
def test_a_failure_arrives_once_by_the_next_read_of_its_own_client(host, wait):
    server, remote = host()
    other = Device.remote(server.url.replace("127.0.0.1", "localhost"), token=server.token)
    x = ingle.arange(3, device=remote)
    x[ingle.asarray([3], device=remote)]
    remote.stats()
    other.sync()
    with pytest.raises(IndexError):
        wait(x)
    wait(x)


def test_a_failed_update_leaves_its_target(device, host):
    _, remote = host(device)
    x = ingle.zeros(3, device=remote)
    x[1] = ingle.ones((), device=remote)
    x[1] = ingle.ones(2**50, device=remote).sum()
    with pytest.raises(ingle.OutOfMemoryError):
        x.tolist()
    assert x.tolist() == [0, 1, 0]


def test_too_large_a_tensor_is_one_memory_error(remote):
    with pytest.raises(ingle.OutOfMemoryError):
        (ingle.ones(2**50, device=remote) + 1).numpy()
    assert ingle.ones(2, device=remote).sum().item() == 2


def test_a_server_that_goes_away_is_an_error(serving):
    with serving("--device", "flex") as server:
        x = ingle.ones(2, device=server.device()) + 1
        server.popen.kill()
        server.popen.wait()
        with pytest.raises(DeviceError, match=server.url):
            x.tolist()


@pytest.mark.parametrize("size", [2, 2**24], ids=["reading", "writing"])
def test_a_silent_server_is_an_error(process, proxied, monkeypatch, size):
    monkeypatch.setenv("INGLE_REMOTE_TIMEOUT", "2")
    proxy, remote = proxied(process)
    remote.sync()
    proxy.frozen = True
    with pytest.raises(DeviceError, match="silent for 2 s"):
        ingle.asarray(np.ones(size, np.float32), device=remote).tolist()


def test_a_busy_server_is_not_silent(host, monkeypatch):
    @extension.op
    def slowly(x):
        return x

    slowly.implementation("numpy")(lambda x: time.sleep(4) or x + 1)
    monkeypatch.setenv("INGLE_REMOTE_TIMEOUT", "3")
    _, remote = host(client_timeout=3)
    x = slowly(ingle.ones(1, device=remote))
    remote.flush()
    assert (x + ingle.asarray(np.ones(2**24, np.float32), device=remote)).max().item() == 3


def test_a_silent_client_is_dropped(host, proxied, eventually):
    server, _ = host(client_timeout=2)
    proxy, remote = proxied(server)
    remote.sync()
    assert server.clients == 1
    proxy.frozen = True
    eventually(lambda: server.clients == 0)


def test_a_restarted_server_has_none_of_the_old_tensors(host, eventually):
    server, remote = host()
    old = ingle.ones(2, device=remote) + 1
    assert old.tolist() == [2, 2]
    server.close()
    with pytest.raises(DeviceError):
        old.tolist()
    with Server("flex", port=server.port, token=server.token):
        assert (ingle.ones(2, device=remote) + 5).tolist() == [6, 6]
        with pytest.raises(DeviceError, match="before the connection was lost"):
            (old + 1).tolist()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gets_its_own_connection(process):
    program = """if True:
        import os, sys, ingle
        x = ingle.ones(2) + 1
        x.tolist()
        if os.fork() == 0:
            sys.exit(int(ingle.ones(7).sum().item()))
        print(os.waitstatus_to_exitcode(os.wait()[1]), x.tolist())
    """
    environment = os.environ | {"INGLE_DEVICE": process.url, "INGLE_TOKEN": process.token}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert output == "7 [2.0, 2.0]\n"


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_the_command_stops_cleanly(serving):
    with serving("--device", "flex") as server:
        server.device().sync()
        server.popen.send_signal(signal.SIGTERM)
        assert server.popen.wait() == 0


def test_a_failure_on_a_shared_fusing_device_reaches_only_its_client(cube, host):
    server, remote = host(cube)
    other = Device.remote(server.url.replace("127.0.0.1", "localhost"), token=server.token)
    bad = ingle.arange(3, device=remote)[ingle.asarray([3], device=remote)]
    remote.stats()  # The server has queued the op, and the other client's sync launches it.
    other.sync()
    cube.sync()
    with pytest.raises(IndexError):
        bad.device.sync()
