"""Default ports, proxies and redirects. Every name here leads to a test's own loopback socket."""

import contextlib
import http.server
import os
import select
import socket
import threading

import pytest

import ingle
from ingle import Device, DeviceError
from ingle.backends.remote.address import parse_url

pytestmark = pytest.mark.minimums

NAME = "gpu-box.test"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("wss://host", "wss://host:443"),
        (" WSS://Host/1 ", "wss://host:443"),
        ("wss://[::1]", "wss://[::1]:443"),
        ("wss://host:7433", "wss://host:7433"),
        ("ws://host", "ws://host:7433"),
    ],
)
def test_default_ports(given, expected):
    assert parse_url(given)[0] == expected


class Handler(http.server.BaseHTTPRequestHandler):
    """Tunnels to loopback, whatever the host, and redirects any other request to itself."""

    protocol_version = "HTTP/1.1"

    def do_CONNECT(self):
        self.server.seen.append(self.path)
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as target:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {self.connection: target, target: self.connection}
            with contextlib.suppress(OSError):
                while data := (source := select.select(other, [], [])[0][0]).recv(2**16):
                    other[source].sendall(data)
        self.close_connection = True

    def do_GET(self):
        self.server.seen.append(self.path)
        self.send_response(307)
        self.send_header("Location", f"ws://localhost:{self.server.server_port}/elsewhere")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def proxy(monkeypatch):
    for variable in [each for each in os.environ if each.lower().endswith("_proxy")]:
        monkeypatch.delenv(variable)
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *a, **k: resolve("127.0.0.1", *a, **k))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def use(server, name):
    remote = Device.remote(server.url.replace("127.0.0.1", name), token=server.token)
    assert ingle.ones(3, device=remote).sum().item() == 3


@pytest.mark.parametrize("variable", ["http_proxy", "HTTPS_PROXY", "ws_proxy"])
def test_the_environments_proxy_is_used(host, proxy, monkeypatch, variable):
    server, _ = host()
    monkeypatch.setenv(variable, proxy.url)
    use(server, NAME)
    assert proxy.seen == [f"{NAME}:{server.port}"]


def test_tls_goes_through_a_proxy(host, proxy, monkeypatch, tmp_path):
    authority = pytest.importorskip("trustme").CA()
    authority.issue_cert(NAME).private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    authority.cert_pem.write_to_path(tmp_path / "authority")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority"))
    monkeypatch.setenv("https_proxy", proxy.url)
    use(host(certificate=tmp_path / "pem")[0], NAME)
    assert len(proxy.seen) == 1


@pytest.mark.parametrize("name", ["127.0.0.1", "localhost", NAME])
def test_loopback_and_excepted_hosts_go_direct(host, proxy, monkeypatch, name):
    monkeypatch.setenv("https_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", "other.example, .test")
    use(host()[0], name)
    assert not proxy.seen


def test_a_bad_proxy_is_named_without_its_password(host, proxy, monkeypatch):
    monkeypatch.setenv("https_proxy", f"ftp://me:sesame@127.0.0.1:{proxy.server_port}")
    with pytest.raises(DeviceError, match=r"proxy .* ftp isn't supported") as refusal:
        use(host()[0], NAME)
    assert "sesame" not in str(refusal.value)


def test_a_redirect_is_not_followed(proxy):
    with pytest.raises(DeviceError, match="HTTP 307"):
        Device.remote(f"ws://127.0.0.1:{proxy.server_port}", token="secret").sync()
    assert proxy.seen == ["/"]
