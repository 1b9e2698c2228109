"""Messages that Ingle's own client would never send, to servers that the tests start."""

import contextlib
import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

import ingle
from ingle.backends.remote import messages as wire

pytestmark = pytest.mark.minimums

PAIR = ["float32", [2]]
ONES = np.ones(2, np.float32).tobytes()


def dial(server, credential=None):
    headers = {"Authorization": credential or f"Bearer {server.token}", wire.VERSION_HEADER: "1"}
    return connect(server.url, additional_headers=headers, proxy=None, compression=None)


def ask(socket, commands):
    """The bytes and the reply that the last of `commands` gets."""
    socket.send(wire.encode(commands))
    data = b""
    while True:
        for kind, *fields in msgspec.msgpack.decode(socket.recv(60)):
            if kind == "Reply":
                return data, msgspec.convert([kind, *fields], wire.Reply)
            data += fields[-1] if kind in ("Blob", "Chunk") else b""


def one_op(record, tensors=(1,), numbers=(), spec=PAIR, kind="call"):
    """Upload tensor 1, make tensor 2 by an op, and read that."""
    return [
        wire.Blob(len(ONES), ONES),
        wire.Upload(1, 0, spec),
        wire.Define(1, 0, kind, wire.encode(record)),
        wire.Sequence(0, [(1, len(tensors), len(numbers), 1)], [-1] * len(tensors) + [0]),
        wire.Run(0, 2, list(tensors), list(numbers)),
        wire.Read(0, [2]),
    ]


GOOD = one_op(["add", [PAIR, ["float32", None]], {}], [1], [2.0])


@pytest.mark.parametrize(
    ("commands", "message"),
    [
        (one_op(["exp", [["float32", [9]]], {}]), "but the operand is"),
        (one_op(["exp", [["float64", [2]]], {}]), "but the operand is"),
        (one_op(["exp", [["float32", [9]]], {}], spec=["float32", [9]]), "8 bytes aren't"),
        (one_op(["exp", [PAIR], {}], [7]), "doesn't have this tensor"),
        (one_op(["exp", [PAIR], {}], [1, 1]), "count of operands"),
        (one_op(["exp", [["float32", None]], {}]), "where a tensor is needed"),
        (one_op(["slice", [PAIR], {"starts": [1], "sizes": [2], "steps": [1]}]), "leave shape"),
        (one_op(["sum", [PAIR], {"axes": [0], "keepdims": "text"}]), "keepdims can't be"),
        (one_op(["scan", [PAIR], {"axis": 0, "combine": "text"}]), "can't combine"),
        (one_op(["cast", [PAIR], {"dtype": "text"}]), "dtype can't be"),
        (one_op(["softmax", [PAIR], {"axis": "text"}]), "axis can't be"),
        (one_op(["full", [["int8", None]], {"shape": [1]}], [], [300]), "doesn't fit int8"),
        (one_op(["text", [PAIR], {}]), "no op named"),
        (one_op({"nodes": []}, kind="graph"), "malformed"),
    ],
)
def test_each_op_is_checked_again(process, commands, message):
    with dial(process) as socket:
        data, reply = ask(socket, commands)
        assert data == b""
        assert message in reply.fault.text
        assert np.frombuffer(ask(socket, GOOD)[0], np.float32).tolist() == [3, 3]


@pytest.mark.parametrize("consumed", [[0], [1], [0, 0], []])
def test_an_update_must_fit_what_it_replaces(process, consumed):
    commands = one_op(["sum", [PAIR], {"axes": [0], "keepdims": True}])
    commands.insert(3, wire.DefineUpdate(2, 1, consumed))
    commands[4].steps = [(2, 1, 0, 1)]
    with dial(process) as socket:
        assert "can't replace" in ask(socket, commands)[1].fault.text


def test_clients_cant_see_each_others_tensors(process):
    with dial(process) as owner, dial(process) as other:
        ask(owner, GOOD)
        assert "doesn't have this tensor" in ask(other, [wire.Read(0, [2])])[1].fault.text
        ask(
            other,
            [wire.Sequence(0, [(0, 1, 0, 0)], [0]), wire.Run(0, 2, [], []), wire.Query(0, "sync")],
        )
        assert ask(owner, [wire.Read(0, [2])])[1].fault is None


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ("text", "binary"),
        (b"\xc1", "malformed"),
        (wire.encode([wire.Chunk(b"x")]), "doesn't fit its array"),
        (wire.encode([wire.Run(5, 0, [], [])]), "no sequence 5"),
        (wire.encode([wire.Query(9, "sync")]), "no device 9"),
        (wire.MAX_MESSAGE_BYTES + 1, None),
    ],
)
def test_a_malformed_message_ends_its_connection(process, remote, message, reason):
    with dial(process) as socket, pytest.raises(ConnectionClosed, match=reason):
        socket.send(bytes(message) if isinstance(message, int) else message)
        ask(socket, [wire.Query(0, "sync")])
    assert ingle.ones(2, device=remote).sum().item() == 2


def test_only_named_peers_are_dialled(process, host, proxied):
    proxy, _ = proxied(host()[0])
    with dial(process) as socket:
        fault = ask(socket, [wire.Pull(0, 1, PAIR, proxy.url, "ticket")])[1].fault
    assert "only the peers that its operator named" in fault.text
    assert proxy.sent == 0


def test_a_ticket_opens_one_tensor_once(process):
    with dial(process) as socket:
        ask(socket, GOOD)
        credential = f"Ticket {ask(socket, [wire.Offer(0, 5, 2)])[1].answer}"
        with dial(process, credential) as peer:
            data, _ = ask(peer, [])
        assert np.frombuffer(data, np.float32).tolist() == [3, 3]
        with pytest.raises(InvalidStatus, match="401"):
            dial(process, credential)


ODD = [None, True, -1, 0, 1, 2, 3, 2**31, 2**63, -(2**63), 0.5, "", "int8", "sum", b"", [], [1], {}]
TEMPLATES = [
    ["add", [PAIR, ["float32", None]], {}],
    ["slice", [PAIR], {"starts": [1], "sizes": [2], "steps": [-1]}],
    ["unfold", [PAIR], {"axis": 0, "size": 2, "step": 1}],
    ["broadcast_to", [PAIR], {"shape": [3, 2]}],
    ["sum", [PAIR], {"axes": [0], "keepdims": False}],
    ["argsort", [PAIR], {"axis": 0, "dtype": {"dtype": "int32"}}],
    ["softmax", [PAIR], {"axis": 0}],
]


def mutated(value, rng):
    """`value` with one part, at any depth, replaced."""
    if not isinstance(value, list | tuple | dict) or not value or rng.random() < 0.1:
        return rng.choice(ODD)
    copy = dict(value) if isinstance(value, dict) else list(value)
    key = rng.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    copy[key] = mutated(copy[key], rng)
    return copy


def send_malformed(server, seed):
    rng = random.Random(seed)
    for _ in range(60):
        record = rng.choice(TEMPLATES)
        numbers = [2.0] * (len(record[1]) - 1)
        valid = wire.encode(one_op(record, [1], numbers))
        position = rng.randrange(len(valid))
        message = rng.choice(
            [
                wire.encode(one_op(mutated(record, rng), [1], numbers)),
                wire.encode(mutated(msgspec.msgpack.decode(valid), rng)),
                valid[:position] + rng.randbytes(1) + valid[position + 1 :],
            ]
        )
        with dial(server) as socket, contextlib.suppress(ConnectionClosed):
            socket.send(message)
            ask(socket, [wire.Query(0, "sync")])


def compute(client, seed):
    rng = np.random.default_rng(seed)
    for _ in range(15):
        a, b = rng.integers(-9, 9, (2, 32, 32)).astype(np.float32)
        x, y = (ingle.asarray(each, device=client) for each in (a, b))
        np.testing.assert_array_equal((x @ y + seed).numpy(), a @ b + seed)


DOOMED = """if True:
    import ingle, numpy
    held = [ingle.asarray(numpy.ones(2**20, "float32")) for _ in range(4)]
    print(held[0][0].item(), flush=True)
    while True:
        held = [x + 1 for x in held]
"""


def be_killed(server):
    environment = os.environ | {"INGLE_DEVICE": server.url, "INGLE_TOKEN": server.token}
    with subprocess.Popen(
        [sys.executable, "-c", DOOMED], env=environment, stdout=subprocess.PIPE
    ) as popen:
        line = popen.stdout.readline()
        popen.kill()
    assert line.strip() == b"1.0"


def test_eight_clients_outlast_bad_neighbours(device, serving, proxied, eventually):
    if str(device) not in ("flex", "cpu", "cuda"):
        pytest.skip("one eager device and the fusing ones stand for the rest")
    with serving("--device", device) as server, ThreadPoolExecutor(12) as pool:
        watcher = server.device()
        start = watcher.memory_usage().bytes_in_use
        clients = [proxied(server)[1] for _ in range(8)]  # Each URL has its own connection.
        jobs = [pool.submit(be_killed, server) for _ in range(2)]
        jobs += [pool.submit(send_malformed, server, seed) for seed in range(2)]

        def keep_computing(client, seed):
            compute(client, seed)
            while not all(job.done() for job in jobs):
                time.sleep(0.3)
                compute(client, seed)

        list(pool.map(keep_computing, clients, range(8)))
        for job in jobs:
            job.result()
        eventually(lambda: watcher.memory_usage().bytes_in_use == start)
