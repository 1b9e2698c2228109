import contextlib
import os
import re
import secrets
import socket
import subprocess
import sys
import threading
import time
from dataclasses import dataclass

import pytest

from ingle import Device

pytest.importorskip("websockets")
pytest.importorskip("msgspec")

HEARTBEATS_BYTES = 15
"""A read as short as this holds heartbeats only."""


@dataclass
class Process:
    """An `ingle serve` on loopback."""

    popen: subprocess.Popen
    url: str
    token: str

    def device(self, index=0):
        return Device.remote(self.url, index, self.token)


@contextlib.contextmanager
def _serving(*arguments, **environment):
    token = secrets.token_hex(8)
    command = [sys.executable, "-m", "ingle", "serve", "--port", "0", *map(str, arguments)]
    environment = {**os.environ, "INGLE_TOKEN": token, **environment}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as popen:
        try:
            banner = popen.stdout.readline() + popen.stdout.readline()
            yield Process(popen, re.search(r"INGLE_DEVICE=(\S+)", banner)[1], token)
        finally:
            popen.kill()


@pytest.fixture(scope="session")
def serving():
    """A context manager: a server process with some command-line arguments."""
    return _serving


@pytest.fixture(scope="session")
def process():
    """A server process whose devices are flex and ndarray."""
    with _serving("--device", "flex", "--device", "ndarray") as running:
        yield running


@pytest.fixture
def remote(process):
    return process.device()


@pytest.fixture
def host():
    """A function that starts a server in this process, and gives it and its first device."""
    from ingle.remote import Server

    with contextlib.ExitStack() as stack:

        def start(devices="flex", **options):
            server = stack.enter_context(Server(devices, **options))
            return server, Device.remote(server.url, token=server.token)

        yield start


@pytest.fixture(scope="session")
def eventually():
    """A function that waits for a condition, and fails if it never holds."""

    def wait(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    return wait


class Proxy:
    """Relays a loopback port, after a delay each way, and counts what passes."""

    def __init__(self, url, delay):
        self.sent = self.received = self.turns = 0
        """A turn is the client speaking again after it has been answered."""
        self.frozen, self._answered = False, True
        self._delay, self._port = delay, int(url.rpartition(":")[2])
        self._sockets = [socket.create_server(("127.0.0.1", 0))]
        self.url = f"ws://127.0.0.1:{self._sockets[0].getsockname()[1]}"
        self._start(self._accept)

    def _start(self, target, *arguments):
        def run():
            with contextlib.suppress(OSError):
                target(*arguments)

        threading.Thread(target=run, daemon=True).start()

    def _accept(self):
        while True:
            client, _ = self._sockets[0].accept()
            server = socket.create_connection(("127.0.0.1", self._port))
            self._sockets += client, server
            self._start(self._relay, client, server, True)
            self._start(self._relay, server, client, False)

    def _relay(self, source, target, from_client):
        while (data := source.recv(2**20)) and not self.frozen:
            if len(data) > HEARTBEATS_BYTES:
                self.sent += from_client and len(data)
                self.received += not from_client and len(data)
                self.turns += from_client and self._answered
                self._answered = not from_client
            time.sleep(self._delay)
            target.sendall(data)

    def close(self):
        for each in self._sockets:
            with contextlib.suppress(OSError), each:
                each.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def proxied():
    """A function from a server to a `Proxy` in front of it, and the device behind that."""
    with contextlib.ExitStack() as stack:

        def start(server, delay=0.0):
            proxy = stack.enter_context(contextlib.closing(Proxy(server.url, delay)))
            return proxy, Device.remote(proxy.url, token=server.token)

        yield start
