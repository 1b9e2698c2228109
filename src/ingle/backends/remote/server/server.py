"""`Server`: local devices, offered over a WebSocket."""

from __future__ import annotations

import asyncio
import contextlib
import os
import secrets
import socket
import ssl
import threading
from collections.abc import Iterable
from typing import Self

from websockets.asyncio import server as websockets_server

from ingle.backends.remote import address, transport
from ingle.backends.remote.messages import Hosted, Welcome, describe_settings
from ingle.backends.remote.server.limits import Limits
from ingle.backends.remote.server.listener import Listener
from ingle.core import dtypes
from ingle.core.errors import ArgumentError, ArgumentTypeError, DeviceError
from ingle.core.shapes import as_integer
from ingle.core.version import __version__
from ingle.device.backend import Backend
from ingle.device.device import Device, DeviceLike, as_device
from ingle.device.streams import StreamId
from ingle.functions import load_every_chapter
from ingle.ir.op import OPS

CLOSE_SECONDS = 10


class Server:
    """Hosts devices for `Device.remote`, from its creation until `close`, in the background.

    `devices` defaults to the default device, and `port` to a free one. `token` defaults to
    `INGLE_TOKEN`, or else a new one. A `host` beyond loopback needs `certificate` (a PEM file,
    with `key` if that is separate) or `insecure=True`. `peers` are the URLs of the servers that
    this one may fetch tensors from. `client_memory` is in bytes, and `client_timeout` in seconds.
    """

    def __init__(
        self,
        devices: Iterable[DeviceLike] | DeviceLike | None = None,
        *,
        host: str = "127.0.0.1",
        port: int = 0,
        token: str | None = None,
        certificate: str | os.PathLike[str] | None = None,
        key: str | os.PathLike[str] | None = None,
        insecure: bool = False,
        peers: Iterable[str] | str = (),
        max_clients: int = Limits.max_clients,
        client_memory: int = Limits.client_memory,
        client_timeout: float = Limits.client_timeout,
    ) -> None:
        if not isinstance(host, str):
            raise ArgumentTypeError(f"serve: the host is a name or an address, not {host!r}")
        host, tls = host.strip().strip("[]").lower(), _tls(certificate, key)
        if not (address.is_loopback(host) or tls or insecure):
            raise ArgumentError(
                f"serve: {host!r} isn't a loopback address, so the token and the tensors would "
                "cross the network in the clear; give a TLS certificate (--certificate), or "
                "accept that with --insecure"
            )
        self._limits = Limits(max_clients, client_memory, client_timeout)
        urls = [peers] if isinstance(peers, str) else peers
        self.peers = [address.parse_url(url)[0] for url in urls]
        self.token = address.given_token(token) or secrets.token_urlsafe(24)
        self.devices = _local_devices(devices)
        backends = [device._backend for device in self.devices]
        self._hosted = [_describe(backend) for backend in backends]
        StreamId.current()  # Stream 0 also means "unknown" in a profile, so no client may get it.
        self._listener = Listener(backends, self._welcome, self.token, self._limits)
        self._closed = threading.Event()
        listening = _listen(host, as_integer("serve", "the port", port))
        self.host, self.port = host, listening.getsockname()[1]
        named = socket.gethostname() if host in ("", "0.0.0.0", "::") else host
        self.url = address.join_url("wss" if tls else "ws", named, self.port)
        load_every_chapter()
        self._server = transport.spawn(self._start(listening, tls)).result()

    def _welcome(self) -> Welcome:
        memory = int(self._limits.client_memory)
        return Welcome(__version__, frozenset(OPS), self._hosted, self.peers, memory)

    async def _start(
        self, listening: socket.socket, tls: ssl.SSLContext | None
    ) -> websockets_server.Server:
        return await websockets_server.serve(
            self._listener.serve,
            sock=listening,
            ssl=tls,
            process_request=self._listener.check_handshake,
            server_header=None,
            **transport.OPTIONS,
        )

    @property
    def clients(self) -> int:
        """How many are connected."""
        return self._listener.clients

    def serve_forever(self) -> None:
        """Wait until another thread calls `close`."""
        while not self._closed.wait(1):  # On Windows, an endless wait would ignore Ctrl-C.
            pass

    def close(self) -> None:
        """Stop listening, drop every client and free its tensors."""
        transport.spawn(self._stop()).result()
        self._closed.set()

    async def _stop(self) -> None:
        self._server.close()
        with contextlib.suppress(TimeoutError):  # A running kernel can't be interrupted.
            await asyncio.wait_for(self._server.wait_closed(), CLOSE_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Server({self.url}, devices={', '.join(map(str, self.devices))})"


def _tls(
    certificate: str | os.PathLike[str] | None, key: str | os.PathLike[str] | None
) -> ssl.SSLContext | None:
    if certificate is None:
        if key is not None:
            raise ArgumentError("serve: a key needs its certificate")
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate, key)
    except OSError as error:
        raise ArgumentError(
            f"serve: can't load the certificate {certificate} with the key in "
            f"{key or certificate}, as PEM files: {error}"
        ) from error
    return context


def _local_devices(given: Iterable[DeviceLike] | DeviceLike | None) -> tuple[Device, ...]:
    listed = [given] if given is None or isinstance(given, str | Device) else list(given)
    devices = tuple(as_device(each).inner() for each in listed)
    if not devices:
        raise ArgumentError("serve: needs at least one device")
    for device in devices:
        if device._selector.name in ("remote", "capture"):
            raise ArgumentError(f"serve: hosts local devices that execute, which {device} is not")
    return devices


def _describe(backend: Backend) -> Hosted:
    backend.settings_locked = True
    return Hosted(
        str(backend.selector),
        describe_settings(backend.settings),
        {d.name: backend.dtype_usage(d) for d in dtypes.ALL if backend.supports_dtype(d)},
        backend.hardware(),
        backend.timing_method.value,
    )


def _listen(host: str, port: int) -> socket.socket:
    if not 0 <= port < 2**16:
        raise ArgumentError(f"serve: a port is from 0 to 65535, not {port}")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listening = socket.create_server(
            ("127.0.0.1" if host == "localhost" else host, port), family=family
        )
    except OSError as error:
        raise DeviceError(f"serve: can't listen on {host}, port {port}: {error}") from error
    # asyncio turns Nagle's algorithm off only where the protocol is named. With it on, a reply that
    # follows a heartbeat waits up to 40 ms for the client to acknowledge that.
    return socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP, listening.detach())
