"""Whatever works on a local device works on a remote one."""

import asyncio
import gc
import os
import pickle
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ingle
from ingle import Device, nn, optim
from ingle.backends.remote import messages
from ingle.backends.remote.client import client

EXTENSION = """
import numpy as np
from ingle import extension

@extension.op
def remote_cube_root(x):
    return x

@remote_cube_root.implementation("numpy")
def _(x):
    return np.cbrt(x)

@extension.op
def remote_spread(pair, *, scale: float):
    return {"gap": pair["high"], "middle": pair["low"]}

@remote_spread.implementation("numpy")
def _(pair, *, scale):
    return {"gap": (pair["high"] - pair["low"]) * scale, "middle": (pair["high"] + pair["low"]) / 2}
"""


def train(device, wrap=lambda step: step):
    device = device.autodiff()
    device.seed(7)
    model = nn.Sequential(nn.Linear(4, 8, device=device), nn.Linear(8, 3, device=device))
    optimizer = optim.AdamW(model.parameters(), lr=0.05)

    @wrap
    def step(x, labels):
        loss = ingle.cross_entropy(model(ingle.dropout(x, 0.1)), labels)
        optimizer.step(loss.backward())
        return loss.detach()

    x, labels = ingle.random.normal((6, 4), device=device), ingle.arange(6, device=device) % 3
    return [step(x, labels).item() for _ in range(6)]


def test_seeded_training_matches_the_local_run(device, host):
    _, remote = host(device)
    np.testing.assert_allclose(train(remote), train(device), 1e-5)


def test_the_environment_moves_an_unchanged_program(process):
    program = "import ingle; x = ingle.arange(3) * 2; print(x.tolist(), x.dtype, x.device)"
    settings = {"INGLE_DEVICE": f" {process.url.upper()}/1 ", "INGLE_TOKEN": process.token + "\r\n"}
    done = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | settings, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == (f"[0, 2, 4] int64 remote:{process.url}:1\n", "")


def test_enumeration_and_identity(process, monkeypatch):
    monkeypatch.setenv("INGLE_TOKEN", process.token)
    devices = Device.enumerate(process.url)
    assert list(devices) == [process.device(0), process.device(1)]
    assert [each.settings for each in devices] == [
        Device.flex().settings,
        Device.ndarray().settings,
    ]
    for each in devices:
        assert (
            Device(str(each)) == pickle.loads(pickle.dumps(each)) == Device.from_id(each.id) == each
        )
        assert process.token not in repr(each)
    with pytest.raises(ingle.DeviceError, match="no device 2: 0 is flex, 1 is ndarray"):
        process.device(2).sync()


@pytest.mark.parametrize(
    "url", ["http://localhost:1", "ws://", "ws://localhost:x", "ws://localhost:1/a", "localhost:1"]
)
def test_a_bad_url_is_refused(url):
    with pytest.raises(ingle.DeviceError, match="can't read the URL"):
        Device.remote(url)


def test_settings_are_each_clients_own(host):
    server, remote = host()
    remote.configure(float_dtype="float64")
    other = Device.remote(server.url.replace("127.0.0.1", "localhost"), token=server.token)
    assert ingle.asarray([0.1], device=remote).tolist() == [0.1]
    assert ingle.asarray([0.1], device=other).dtype == ingle.float32


def test_a_thousand_ops_and_a_read_take_one_round_trip(process, proxied):
    proxy, remote = proxied(process, delay=0.02)
    x = ingle.zeros(4, device=remote)
    x.tolist()
    trips, turns = remote.stats().round_trips, proxy.turns
    for _ in range(1000):
        x = x + 1
    assert x.tolist() == [1000] * 4
    assert (remote.stats().round_trips - trips, proxy.turns - turns) == (1, 1)


def test_several_tensors_are_read_in_one_round_trip(remote):
    tensors = [ingle.arange(n, device=remote) for n in (0, 3, 300_000)]
    before = remote.stats().round_trips
    assert [x.sum() for x in ingle.read(*tensors)] == [0, 3, 44_999_850_000]
    assert remote.stats().round_trips == before + 1


def test_a_repeated_sequence_is_sent_once(process, proxied):
    proxy, remote = proxied(process)
    x, sizes = ingle.ones(4, device=remote), []
    for _ in range(8):
        before = proxy.sent
        for _ in range(100):
            x = -ingle.abs(x)
        assert x.tolist() == [-1] * 4
        sizes.append(proxy.sent - before)
    assert min(sizes) < 100 < 2000 < sizes[0]


def test_sequences_are_replaced_when_their_table_is_full(host, monkeypatch):
    monkeypatch.setattr(messages, "MAX_SEQUENCE_WORDS", 200)
    _, remote = host()
    for count in [*range(20), *range(20)]:
        x = ingle.zeros(1, device=remote)
        for _ in range(count):
            x = x + 1
        assert x.item() == count


def test_an_upload_is_a_copy(remote):
    for size in (4, 2**20):
        array = np.ones(size, np.float32)
        x = ingle.asarray(array, device=remote)
        array[:] = 9
        result = x.numpy()
        result += 1
        assert (x.numpy() == 1).all()


def test_an_update_reaches_no_other_tensor(device, host):
    _, remote = host(device)
    x = ingle.zeros(4, device=remote)
    earlier = []
    for position in range(4):
        x[position] = 5
        x[position] = 1
        earlier.append(x.reshape(2, 2).detach())
    assert [each.sum().item() for each in earlier] == [1, 2, 3, 4]


def test_a_jitted_update_reaches_no_earlier_result(device, host):
    _, remote = host(device)
    state = ingle.zeros((4, 4), device=remote)

    @ingle.jit
    def advance():
        for _ in range(4):
            state.assign(state @ ingle.eye(4, device=remote) + 0.25)

    earlier = []
    for count in range(1, 13):
        advance()
        if count % 4 == 0:
            earlier.append(state.T.detach())
    assert [each.max().item() for each in earlier] == [4, 8, 12]


def test_a_jitted_update_keeps_its_tensors_ids(host, proxied):
    proxy, remote = proxied(host()[0])
    state = [ingle.zeros(4, device=remote) for _ in range(50)]

    @ingle.jit
    def advance():
        for each in state:
            each.assign(each + 1)

    for _ in range(4):
        before = proxy.sent
        advance()
        assert state[-1].tolist() == state[0].tolist()
    assert state[0].tolist() == [4] * 4
    assert proxy.sent - before < 200


def test_replies_dont_wait_for_a_heartbeats_acknowledgement(host):
    server, remote = host()
    remote.sync()
    (connection,) = server._server.connections
    accepted = connection.transport.get_extra_info("socket")
    assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_threads_share_a_device(remote):
    def count(step):
        x = ingle.zeros(2, device=remote)
        for done in range(1, 601):
            x = x + step
            if done % 50 == 0:
                assert x.tolist() == [done * step] * 2

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(4)))


def test_the_server_fuses_as_a_local_device_would(cube, host):
    def launches(device):
        x = ingle.asarray(np.ones((512, 256), np.float32), device=device)
        device.sync()
        before = device.stats().kernels_launched
        assert (ingle.tanh(x * 2 + 1) * 0 + x).sum(1).tolist() == [256] * 512
        return device.stats().kernels_launched - before

    assert launches(host(cube)[1]) == launches(cube) == 1


def test_a_profile_has_the_servers_kernels(device, host):
    _, remote = host(device)
    x = ingle.asarray(np.ones((64, 64), np.float32), device=remote)
    total, profile = remote.profile(lambda: (x @ x).sum().item())
    assert total == 64**3
    assert profile.duration > 0
    assert remote.profile(lambda: None)[1].duration is None


def test_dropped_tensors_are_freed(serving, eventually):
    with serving("--device", "flex") as server:
        remote = server.device()
        watcher = Device.remote(server.url.replace("127.0.0.1", "localhost"), token=server.token)
        start = remote.memory_usage().bytes_in_use
        with remote.persistent_allocations():
            x = ingle.asarray(np.ones(2**20, np.float32), device=remote)
        assert remote.memory_usage().bytes_in_use >= start + x.nbytes
        del x
        eventually(lambda: watcher.memory_usage().bytes_in_use < start + 2**20)


def test_an_extension_runs_where_it_is_registered(serving, remote, tmp_path, monkeypatch):
    (tmp_path / "roots.py").write_text(EXTENSION)
    module = {}
    exec(EXTENSION, module)
    root = module["remote_cube_root"]
    monkeypatch.chdir(tmp_path)
    with serving("--device", "flex", "--import", "roots.py", PYTHONSAFEPATH="1") as server:
        assert root(ingle.asarray([8.0], device=server.device())).tolist() == [2]
        low, high = ingle.asarray([1.0, 5.0], device=server.device())
        spread = module["remote_spread"]({"low": low, "high": high}, scale=2.0)
        assert (spread["gap"].item(), spread["middle"].item()) == (8, 3)
    x = ingle.asarray([27.0], device=remote)
    with pytest.raises(ingle.UnsupportedError, match="no op named 'custom_remote_cube_root'"):
        root(x).tolist()
    root.decomposition(lambda x: x ** (1 / 3))
    assert root(x).item() == pytest.approx(3)


def test_another_release_gets_primitives(host, monkeypatch):
    _, remote = host()
    x = ingle.zeros(4, device=remote)
    monkeypatch.setattr(client, "__version__", "0.0.0")
    names, encode = [], ingle.ir.codec.encode_call
    monkeypatch.setattr(
        ingle.ir.codec, "encode_call", lambda c: names.append(c.op.name) or encode(c)
    )
    assert ingle.softmax(x).tolist() == [0.25] * 4
    assert "exp" in names
    assert "softmax" not in names


def test_other_ways_to_read_and_store(remote):
    x = ingle.asarray([[127.0, 1.0], [-64.0, 2.0]], device=remote)
    (awaited,) = asyncio.run(ingle.read_async(x))
    assert awaited.tolist() == np.from_dlpack(x).tolist() == x.tolist()
    assert x.quantize("q8s").dequantize().tolist() == x.tolist()


def test_a_jitted_step_matches_the_local_run(device, host):
    _, remote = host(device)
    np.testing.assert_allclose(train(remote, ingle.jit), train(device), 1e-5)


def test_a_jitted_function_is_sent_once_and_freed_with_its_constants(host, proxied):
    table = np.arange(2**17, dtype=np.float32)
    proxy, remote = proxied(host(client_memory=4 * table.nbytes)[0])
    x = ingle.ones(1, device=remote)
    for _ in range(6):
        scaled = ingle.jit(lambda x, factor: (x * table).max() * factor)
        assert [scaled(x, factor).item() for factor in (0.0, 1.0)] == [0, table[-1]]
        before = proxy.sent
        assert [scaled(x, factor).item() for factor in (2.0, 0.5)] == [2 * table[-1], table[-1] / 2]
        assert proxy.sent - before < 400
        del scaled
        gc.collect()
