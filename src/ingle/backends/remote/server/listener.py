"""Admits connections, and joins each to a session on a thread of its own."""

from __future__ import annotations

import asyncio
import contextlib
import hmac
import logging
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from http import HTTPStatus

import msgspec
from websockets.asyncio.server import ServerConnection
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.http11 import Request, Response

from ingle.backends.remote import blobs, messages, transport
from ingle.backends.remote.messages import ProtocolError, Reply, Welcome
from ingle.backends.remote.server import peers
from ingle.backends.remote.server.limits import Limits
from ingle.backends.remote.server.session import Session
from ingle.device.backend import Backend
from ingle.device.clients import CLIENT

log = logging.getLogger("ingle.remote")

READ_AHEAD_MESSAGES = 4


class Listener:
    def __init__(
        self,
        backends: Sequence[Backend],
        welcome: Callable[[], Welcome],
        token: str,
        limits: Limits,
    ) -> None:
        self.clients = 0
        self._backends, self._welcome, self._limits = backends, welcome, limits
        self._expected = peers.digest(transport.authorization("Bearer", token))
        self._offers = peers.Offers()

    def check_handshake(self, socket: ServerConnection, request: Request) -> Response | None:
        """The response that refuses a handshake, or `None` to accept it."""
        if "Origin" in request.headers:
            return socket.respond(HTTPStatus.FORBIDDEN, "browser origins aren't served")
        credential = _credential(request)
        if not (self._is_token(credential) or credential in self._offers):
            advice = "the token is missing or wrong; set INGLE_TOKEN to the server's"
            return socket.respond(HTTPStatus.UNAUTHORIZED, advice)
        theirs = ",".join(request.headers.get_all(messages.VERSION_HEADER))
        if theirs != str(messages.VERSION):
            return socket.respond(
                HTTPStatus.BAD_REQUEST,
                f"the server speaks protocol version {messages.VERSION}, and the client version "
                f"{theirs[:20] or 'none'}; install the same release of Ingle on both",
            )
        return None

    def _is_token(self, credential: str) -> bool:
        return hmac.compare_digest(peers.digest(credential), self._expected)

    async def serve(self, socket: ServerConnection) -> None:
        assert socket.request is not None
        credential = _credential(socket.request)
        if not self._is_token(credential):
            await self._send_offer(socket, self._offers.claim(credential))
        elif self.clients >= self._limits.max_clients:
            reason = f"the server is full: its limit is {self._limits.max_clients} clients"
            await _close(socket, CloseCode.TRY_AGAIN_LATER, reason)
        else:
            self.clients += 1
            try:
                await self._run_session(socket)
            finally:
                self.clients -= 1

    async def _send_offer(self, socket: ServerConnection, offered: peers.Offered | None) -> None:
        with contextlib.suppress(ConnectionClosed, TimeoutError):
            if offered is not None:
                for message in blobs.pack([*blobs.split(offered.array), Reply(None, None, [])]):
                    await _send(socket, message, self._limits.client_timeout)
                await asyncio.wait_for(socket.wait_closed(), self._limits.client_timeout)
        socket.transport.abort()

    async def _run_session(self, socket: ServerConnection) -> None:
        welcome, timeout = self._welcome(), self._limits.client_timeout
        session = Session(self._backends, self._limits.client_memory, self._offers, welcome.peers)
        worker, name = _Worker(session, socket, timeout), socket.remote_address
        log.info("client %s connected", name)
        error = await transport.until_first_ends(
            worker.outcome(), worker.feed(), _send_heartbeats(socket, messages.encode([welcome]))
        )
        reason = transport.explain(error, timeout)
        log.info("client %s left: %r", name, reason)
        worker.stop()
        await _close(socket, CloseCode.POLICY_VIOLATION, f"the server ended the session: {reason}")
        with contextlib.suppress(Exception):
            await worker.outcome()


class _Worker:
    """A thread, and so a stream, for one client. A long op delays no heartbeat."""

    def __init__(self, session: Session, socket: ServerConnection, timeout: float) -> None:
        self._socket, self._timeout = socket, timeout
        self._inbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._read_ahead = asyncio.Semaphore(READ_AHEAD_MESSAGES)
        self._client = session.client
        self._done: Future[str | None] = Future()
        self._done.set_running_or_notify_cancel()
        threading.Thread(
            target=self._main, args=[session], name="ingle-client", daemon=True
        ).start()

    async def feed(self) -> None:
        while True:
            message = await transport.receive(self._socket, self._timeout)
            if message != messages.HEARTBEAT:
                await self._read_ahead.acquire()
                self._inbox.put(message)

    async def outcome(self) -> None:
        if reason := await asyncio.wrap_future(self._done):
            raise ProtocolError(reason)

    def stop(self) -> None:
        self._client.has_left = True
        self._inbox.put(None)

    def _main(self, session: Session) -> None:
        CLIENT.set(self._client)
        reason = None  # Text, because an error's traceback would keep tensors alive.
        try:
            while self._serve_one(session):
                transport.event_loop().call_soon_threadsafe(self._read_ahead.release)
        except (ProtocolError, msgspec.DecodeError, RecursionError) as error:
            reason = f"a message is malformed: {error}"
        except Exception as error:
            reason = transport.explain(error, self._timeout)
        try:
            session.close()
        finally:
            self._done.set_result(reason)

    def _serve_one(self, session: Session) -> bool:
        message = self._inbox.get()
        for command in messages.decode_commands(message) if message is not None else ():
            if self._client.has_left:
                break
            for answer in blobs.pack(session.execute(command)):
                transport.spawn(_send(self._socket, answer, self._timeout)).result()
        return not self._client.has_left


def _credential(request: Request) -> str:
    return ",".join(request.headers.get_all("Authorization"))


async def _send_heartbeats(socket: ServerConnection, greeting: bytes) -> None:
    await socket.send(greeting)
    while True:
        await asyncio.sleep(transport.HEARTBEAT_SECONDS)
        await socket.send(messages.HEARTBEAT)


async def _send(socket: ServerConnection, message: bytes, timeout: float) -> None:
    async with asyncio.timeout(timeout):
        await socket.send(message)


async def _close(socket: ServerConnection, code: CloseCode, reason: str) -> None:
    fitting = reason.encode(errors="replace")[:123].decode(errors="ignore")
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(transport.OPTIONS["close_timeout"]):
            await socket.close(code, fitting)
    socket.transport.abort()
