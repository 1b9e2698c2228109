import contextlib
import os
import re
import secrets
import subprocess
import sys
import time
from dataclasses import dataclass

import pytest

from ingle import Device

pytest.importorskip("websockets")
pytest.importorskip("msgspec")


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
