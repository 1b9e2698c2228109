"""WebSockets for both sides. They run on one background event loop, so that heartbeats flow
whatever the program or the device is doing."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import logging
import math
import os
import threading
from collections.abc import AsyncIterator, Coroutine
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

from websockets.asyncio.client import ClientConnection, connect
from websockets.asyncio.connection import Connection
from websockets.exceptions import ConnectionClosed, InvalidProxy, InvalidStatus, WebSocketException

from ingle.backends.remote import address, messages
from ingle.backends.remote.blobs import Assembly
from ingle.backends.remote.messages import ProtocolError, Reply
from ingle.core.errors import DeviceError

T = TypeVar("T")

HEARTBEAT_SECONDS = 0.25
DEFAULT_TIMEOUT_SECONDS = 15.0
OPTIONS: dict[str, Any] = {
    "compression": None,
    "ping_interval": None,  # A pong would queue behind the ops of a busy server.
    "close_timeout": 1,
    "max_size": messages.MAX_MESSAGE_BYTES,
    "max_queue": 4,
    # Outside the tree of loggers, because websockets logs headers, and so tokens, when debugging.
    "logger": logging.Logger("ingle.websockets", logging.CRITICAL),
}

# By process: a forked child has no thread, and must leave its parent's sockets alone.
_loops: dict[int, asyncio.AbstractEventLoop] = {}


def event_loop() -> asyncio.AbstractEventLoop:
    process = os.getpid()
    if process not in _loops:
        loop = asyncio.new_event_loop()
        if _loops.setdefault(process, loop) is loop:
            threading.Thread(target=loop.run_forever, name="ingle-remote", daemon=True).start()
        else:
            loop.close()
    return _loops[process]


def spawn(work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
    return asyncio.run_coroutine_threadsafe(work, event_loop())


def server_timeout() -> float:
    """The seconds of silence after which a server counts as lost."""
    text = os.environ.get("INGLE_REMOTE_TIMEOUT", "").strip()
    with contextlib.suppress(ValueError):
        seconds = float(text or DEFAULT_TIMEOUT_SECONDS)
        if 1 <= seconds < math.inf:
            return seconds
    raise DeviceError(f"INGLE_REMOTE_TIMEOUT is a number of seconds, at least 1, not {text!r}")


def authorization(scheme: str, secret: str) -> str:
    return f"{scheme} {quote(secret, errors='surrogateescape')}"


class _ConnectWithoutRedirects(connect):
    """A redirect would take the token to an address that nobody named."""

    def process_redirect(self, exc: Exception) -> Exception:
        return exc


async def dial(url: str, credential: str, timeout: float) -> ClientConnection:
    """Through the proxy that the environment names, unless the server is on this machine."""
    host = (urlsplit(url).hostname or "").removesuffix(".")
    is_here = address.is_loopback(host) or host in ("0.0.0.0", "::") or host.endswith(".localhost")
    headers = {"Authorization": credential, messages.VERSION_HEADER: str(messages.VERSION)}
    try:
        return await _ConnectWithoutRedirects(
            url,
            proxy=None if is_here else True,
            additional_headers=headers,
            open_timeout=timeout,
            **OPTIONS,
        )
    except InvalidStatus as error:
        response = error.response
        reason = bytes(response.body[:300]).decode(errors="replace").strip()
        raise DeviceError(f"{url} refused: {reason} (HTTP {response.status_code})") from None
    except InvalidProxy as error:  # Its own text has the proxy's URL, and so any password.
        raise DeviceError(
            f"can't reach a server at {url}: the proxy in the environment is invalid "
            f"({error.msg}); write it like 'http://host:3128'"
        ) from None
    except (OSError, ValueError, ImportError, WebSocketException) as error:  # Import: of SOCKS.
        raise DeviceError(f"can't reach a server at {url}: {explain(error, timeout)}") from error


async def receive(socket: Connection, timeout: float) -> bytes:
    # Wait in two halves. A process that was suspended finds the first expired, and can use the
    # second to read what arrived meanwhile.
    try:
        async with asyncio.timeout(timeout / 2):
            message = await socket.recv()
    except TimeoutError:
        async with asyncio.timeout(timeout / 2):
            message = await socket.recv()
    if isinstance(message, str):
        raise ProtocolError("messages are binary, not text")
    return message


async def replies(socket: Connection, timeout: float, arrays: Assembly) -> AsyncIterator[Reply]:
    """A server's replies. The arrays that come ahead of each go to `arrays`."""
    while True:
        for item in messages.decode_answers(await receive(socket, timeout)):
            if isinstance(item, Reply):
                yield item
            else:
                arrays.add(item)


async def until_first_ends(*work: Coroutine[Any, Any, None]) -> BaseException | None:
    """Run coroutines side by side, and give the error of the first that ends, if it has one."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task in done).exception()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def explain(error: BaseException | None, timeout: float) -> str:
    if isinstance(error, TimeoutError):
        return f"it was silent for {timeout:g} s"
    if isinstance(error, ConnectionClosed):
        return (error.rcvd and error.rcvd.reason) or "the connection closed"
    return str(error) or repr(error)
