"""Nobody waits for the work of a client that has gone."""

import contextlib
import os
import signal
import subprocess
import sys

import pytest

import ingle

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signals")

PRODUCTS = 2000
CLIENT = f"""if True:
    import sys, time, ingle
    x, big = ingle.eye(2048), ingle.ones(2**25) + ingle.arange(2**25)
    x.device.sync()

    def step(y):
        return y @ x

    step, y = ingle.jit(step) if sys.argv[1] == "jit" else step, x
    for _ in range({PRODUCTS}):
        y = step(y)
    y.device.flush()
    print("queued", flush=True)
    time.sleep(0.5)
    print("running", flush=True)
    ingle.asarray(bytearray(2**26), dtype="uint8")  # More than the server reads ahead.
    y.tolist()
"""


@contextlib.contextmanager
def busy_client(server, mode, program=CLIENT):
    environment = os.environ | {"INGLE_DEVICE": server.url, "INGLE_TOKEN": server.token}
    command = [sys.executable, "-c", program, mode]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as client:
        try:
            assert [client.stdout.readline() for _ in range(2)] == ["queued\n", "running\n"]
            yield
        finally:
            client.kill()


@pytest.mark.parametrize(("name", "mode"), [("flex", "plain"), ("cpu", "plain"), ("cpu", "jit")])
def test_a_killed_clients_work_and_memory_go(serving, open_device, eventually, name, mode):
    with serving("--device", open_device(name)) as server:
        other = server.device()
        kept = ingle.arange(3, device=other) + 1
        with busy_client(server, mode):
            pass
        assert (kept * 2).tolist() == [2, 4, 6]
        eventually(lambda: other.memory_usage().bytes_reserved < 2**20)
        assert other.stats().kernels_launched < PRODUCTS / 2


def test_ctrl_c_stops_a_busy_server(serving, open_device):
    with serving("--device", open_device("cpu")) as server, busy_client(server, "plain"):
        server.popen.send_signal(signal.SIGINT)
        assert server.popen.wait(60) == 0


def test_an_endless_loop_ends_with_its_client(serving, open_device):
    program = """if True:
        import ingle, time
        i = ingle.while_loop(lambda i: i >= 0, lambda i: (i + 1) % 8, ingle.asarray(0))
        i.device.flush()
        print("queued", flush=True)
        time.sleep(0.5)
        print("running", flush=True)
        i.item()
    """
    with serving("--device", open_device("cpu")) as server:
        with busy_client(server, "plain", program):
            pass
        assert (ingle.arange(3, device=server.device()) * 2).tolist() == [0, 2, 4]
