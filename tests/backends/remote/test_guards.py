"""What a server refuses. Every socket here is a test's own, on loopback."""

import logging
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import ingle
from ingle import Device, DeviceError
from ingle.backends.remote import messages
from ingle.backends.remote.server import server as server_module
from ingle.cli import main
from ingle.remote import Server


@pytest.mark.parametrize("token", ["", "wrong", "é\n€"])
def test_the_token_is_always_needed(host, token):
    server, remote = host()
    remote.sync()
    with pytest.raises(DeviceError, match="token is missing or wrong"):
        Device.remote(server.url, token=token).sync()
    assert server.clients == 1


def test_the_token_is_never_logged(host, caplog):
    caplog.set_level(logging.DEBUG)
    server, remote = host(token="  open-sesame\n")
    remote.sync()
    with pytest.raises(DeviceError) as refusal:
        Device.remote(server.url, token="open-barley").sync()
    assert "connected" in caplog.text
    assert "open-" not in f"{caplog.text} {server!r} {remote!r} {refusal.value}"
    with pytest.raises(DeviceError, match="INGLE_TOKEN") as refusal:
        Device.remote(f"{server.url}?token=open-sesame")
    assert "open-" not in str(refusal.value)


def test_the_command_prints_a_token_that_it_makes():
    command = [sys.executable, "-m", "ingle", "serve", "--device", "FLEX", "--port", "0"]
    environment = os.environ | {"INGLE_TOKEN": ""}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as popen:
        try:
            banner = "".join(popen.stdout.readline() for _ in range(3))
            url, token = re.findall(r"INGLE_\w+=(\S+)", banner)
            assert url.startswith("ws://127.0.0.1:")
            assert len(token) >= 32
            assert ingle.ones(2, device=Device.remote(url, token=token)).sum().item() == 2
        finally:
            popen.kill()


@pytest.mark.parametrize("address", ["0.0.0.0", "::", "", "192.0.2.1", "gpu-box"])
def test_a_network_address_needs_tls_or_consent(address, monkeypatch, capsys):
    monkeypatch.setattr(server_module, "_listen", lambda *_: pytest.fail("it would have listened"))
    with pytest.raises(ingle.ArgumentError, match="--insecure"):
        Server("flex", host=address)
    assert main(["serve", "--device", "flex", "--host", address]) == 1
    assert "--insecure" in capsys.readouterr().err


def test_tls(host, tmp_path, monkeypatch):
    authority = pytest.importorskip("trustme").CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    server, remote = host(certificate=tmp_path / "pem")
    assert server.url.startswith("wss://")
    with pytest.raises(DeviceError, match="certificate verify failed"):
        remote.sync()
    authority.cert_pem.write_to_path(tmp_path / "authority")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority"))
    assert ingle.asarray(np.ones(2**20, np.float32), device=remote).numpy().sum() == 2**20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"devices": []}, "at least one device"),
        ({"devices": Device.capture()}, "local devices that execute"),
        ({"port": 70000}, "port"),
        ({"client_timeout": "5"}, "client_timeout"),
        ({"max_clients": 0}, "max_clients"),
        ({"certificate": "missing.pem"}, "can't load the certificate missing.pem"),
        ({"key": "key.pem"}, "needs its certificate"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ingle.ArgumentError, match=message):
        Server(**{"devices": "flex", **options})


def test_a_port_in_use(host):
    with pytest.raises(DeviceError, match="can't listen"):
        Server("flex", port=host()[0].port)


def test_browser_origins_are_refused(host):
    server, _ = host()
    headers = {"Authorization": f"Bearer {server.token}", messages.VERSION_HEADER: "1"}
    with pytest.raises(InvalidStatus, match="403"):
        connect(server.url, origin="http://localhost", additional_headers=headers, proxy=None)


def test_another_protocol_version_is_refused(process, monkeypatch):
    monkeypatch.setattr(messages, "VERSION", 2)
    with pytest.raises(DeviceError, match="speaks protocol version 1, and the client version 2"):
        Device.remote(process.url.replace("127.0.0.1", "localhost"), token=process.token).sync()


def test_the_number_of_clients_is_limited(host):
    server, remote = host(max_clients=1)
    remote.sync()
    with pytest.raises(DeviceError, match="full: its limit is 1 clients"):
        Device.remote(server.url.replace("127.0.0.1", "localhost"), token=server.token).sync()
    remote.sync()


def test_an_updated_view_counts_in_full(host):
    _, remote = host(client_memory=2**20)
    one = ingle.ones(1, device=remote)
    views = [ingle.broadcast_to(one, (2**16,)).detach() for _ in range(6)]
    for view in views:
        view[0] = one[0]
    with pytest.raises(ingle.OutOfMemoryError):
        remote.sync()


def test_a_clients_memory_is_limited(serving):
    with serving("--device", "flex", "--client-memory", "1 MiB") as server:
        remote, quarter = server.device(), np.ones(2**16, np.float32)
        held = [ingle.asarray(quarter, device=remote)[::-1] for _ in range(3)]
        for too_much in (
            lambda: ingle.asarray(np.ones(2**20, np.float32), device=remote),
            lambda: ingle.concat(held[:2]),
            lambda: ingle.broadcast_to(held[0], (1000, 2**16)).sum(),
        ):
            with pytest.raises(ingle.OutOfMemoryError, match="limit of 1,048,576 bytes"):
                too_much().numpy()
        del held[1:]
        for _ in range(10):
            assert ingle.concat([held[0], held[0]]).sum().item() == 2**17
