"""Tensors that go from one server to another without passing through the client.

The source gives the client a ticket, and the target shows it to the source. So servers share no
token, and a ticket opens one tensor, once.
"""

from __future__ import annotations

import hashlib
import secrets
import weakref
from dataclasses import dataclass

from websockets.exceptions import WebSocketException

from ingle.backends.remote import blobs, transport
from ingle.backends.remote.messages import ProtocolError
from ingle.backends.remote.server.limits import Charge
from ingle.core.dtypes import Array
from ingle.core.errors import DeviceError

SCHEME = "Ticket"


def digest(credential: str) -> bytes:
    """What is compared in place of a secret, so that timing shows nothing of it."""
    return hashlib.sha256(credential.encode(errors="replace")).digest()


@dataclass(eq=False)
class Offered:
    array: Array
    charge: Charge


class Offers:
    """An offer lasts while its client's session holds it."""

    def __init__(self) -> None:
        self._open: weakref.WeakValueDictionary[bytes, Offered] = weakref.WeakValueDictionary()

    def publish(self, offered: Offered) -> str:
        ticket = secrets.token_urlsafe(32)
        self._open[digest(transport.authorization(SCHEME, ticket))] = offered
        return ticket

    def __contains__(self, credential: str) -> bool:
        return digest(credential) in self._open

    def claim(self, credential: str) -> Offered | None:
        return self._open.pop(digest(credential), None)


async def fetch(url: str, ticket: str, size: int) -> Array:
    """The bytes that a peer offers, which must be `size` of them."""

    def expect(found: int) -> None:
        if found != size or sizes:
            raise ProtocolError(f"it sent {found:,} bytes in place of {size:,}")
        sizes.append(found)

    sizes: list[int] = []
    timeout, assembly = transport.server_timeout(), blobs.Assembly(expect)
    socket = await transport.dial(url, transport.authorization(SCHEME, ticket), timeout)
    try:
        await anext(transport.replies(socket, timeout, assembly))
        return assembly.take()[0]
    except (OSError, WebSocketException, ProtocolError) as error:
        reason = transport.explain(error, timeout)
        raise DeviceError(f"to_device: the transfer from {url} failed: {reason}") from error
    finally:
        socket.transport.abort()
