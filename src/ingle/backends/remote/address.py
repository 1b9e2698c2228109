"""Servers' URLs, and the tokens that go with them. A token is never part of a selector."""

from __future__ import annotations

import ipaddress
import os
import re
import threading
from urllib.parse import urlsplit

from ingle.core.errors import ArgumentError, ArgumentTypeError, DeviceError
from ingle.core.shapes import as_integer
from ingle.device.selector import Selector

DEFAULT_PORTS = {"ws": 7433, "wss": 443}
"""That of `ingle serve`, and that of whatever ends TLS in front of it."""

_PRINTED = re.compile(r"remote:(\S+?:\d+)(#\d{1,9})?(?::(\d{1,9}))?")
_tokens: dict[str, list[str]] = {}
_lock = threading.Lock()


def join_url(scheme: str, host: str, port: int) -> str:
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def parse_url(text: str) -> tuple[str, int | None]:
    """The server's URL in its one spelling, and the index in `ws://host:port/index`, if any."""
    if not isinstance(text, str):
        raise ArgumentTypeError(f"remote: the URL must be a string, not {type(text).__name__}")
    if any(mark in text for mark in "@?#"):  # The URL isn't repeated, as it may hold a secret.
        raise DeviceError("remote: a URL has no credentials or query; set INGLE_TOKEN instead")
    refusal = DeviceError(
        f"remote: can't read the URL {text!r}; write it like 'ws://host:7433', with "
        "wss:// for TLS, and /1 at the end for the server's second device"
    )
    try:
        parts = urlsplit(text.strip())
        port = DEFAULT_PORTS[parts.scheme] if parts.port is None else parts.port
    except (KeyError, ValueError):
        raise refusal from None
    path = parts.path.strip("/")
    if parts.scheme not in ("ws", "wss") or not parts.hostname:
        raise refusal
    if not re.fullmatch("[0-9]{0,9}", path):
        raise refusal
    return join_url(parts.scheme, parts.hostname, port), int(path) if path else None


def given_token(token: str | None) -> str:
    """`token`, or else `INGLE_TOKEN`, without the line end that a file gives it."""
    if token is not None and not isinstance(token, str):
        raise ArgumentTypeError(f"remote: the token must be a string, not {type(token).__name__}")
    return (os.environ.get("INGLE_TOKEN", "") if token is None else token).strip()


def select(url: str, index: int = 0, token: str | None = None) -> Selector:
    """Another token for the same URL selects another device, which prints with a #number."""
    if isinstance(url, str) and (printed := _PRINTED.fullmatch(url)):
        variant = parse_url(printed[1])[0] + (printed[2] or "")
        return Selector("remote", int(printed[3] or index), variant)
    url, in_url = parse_url(url)
    index = as_integer("remote", "the index", index)
    if index < 0:
        raise ArgumentError(f"remote: the index can't be negative, got {index}")
    if index and in_url not in (None, index):
        raise ArgumentError(f"remote: the URL names device {in_url}, but the index is {index}")
    token = given_token(token)
    with _lock:
        used = _tokens.setdefault(url, [])
        if token not in used:
            used.append(token)
        position = used.index(token)
    return Selector("remote", in_url or index, f"{url}#{position + 1}" if position else url)


def credentials(variant: str) -> tuple[str, str]:
    """A selector's URL and token. One that came from another process takes `INGLE_TOKEN`."""
    url, _, number = variant.partition("#")
    used, position = _tokens.get(url, []), int(number or 1) - 1
    return url, used[position] if 0 <= position < len(used) else given_token(None)
