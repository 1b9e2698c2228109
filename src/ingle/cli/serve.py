"""Host this machine's devices for programs that run elsewhere."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import os
import re
import signal
import sys

from ingle.core.errors import ArgumentError

_UNITS = {"": 1, "b": 1} | {
    prefix + suffix: (1000 if suffix == "b" else 1024) ** power
    for power, prefix in enumerate("kmgt", 1)
    for suffix in ("", "b", "ib")
}
_OPTIONS = ("host", "port", "certificate", "key", "insecure", "peers")
_LIMITS = ("max_clients", "client_memory", "client_timeout")


def _size(text: str) -> int:
    found = re.fullmatch(r"(\d{1,20}(?:\.\d*)?)\s*([a-z]*)", text.strip().lower())
    if not found or found[2] not in _UNITS:
        raise argparse.ArgumentTypeError(f"{text!r} isn't a size such as 512MiB or 8GB")
    return int(float(found[1]) * _UNITS[found[2]])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Clients need the token: INGLE_TOKEN here, or else a new one, which is printed."
    add = parser.add_argument
    add("--device", action="append", metavar="NAME", help="repeatable; default: the best one")
    add("--host", help="default: 127.0.0.1; beyond loopback needs --certificate or --insecure")
    add("--port", type=int, default=7433, help="default: 7433; 0 takes a free one")
    add("--certificate", metavar="PEM", help="serve wss:// with this certificate chain")
    add("--key", metavar="PEM", help="the private key, if the certificate's file lacks it")
    add("--insecure", action="store_true", help="allow a network address without TLS")
    add(
        "--peer",
        action="append",
        dest="peers",
        metavar="URL",
        help="a server to fetch tensors from",
    )
    add("--import", action="append", dest="modules", metavar="MODULE", help="load an extension")
    add("--max-clients", type=int, metavar="N", help="default: 32")
    add("--client-memory", type=_size, metavar="SIZE", help="for each client; default: 64GiB")
    add("--client-timeout", type=float, metavar="SECONDS", help="of silence; default: 60")


def run(args: argparse.Namespace) -> None:
    if args.modules:
        sys.path.append(os.getcwd())  # Last, so that nothing there hides an installed package.
    for module in args.modules or ():
        try:
            importlib.import_module(module.strip().removesuffix(".py"))
        except (ImportError, TypeError, ValueError) as error:
            raise ArgumentError(f"serve: can't import {module!r}: {error}") from error
    from ingle.remote import Server  # Here, so that --help needs no extra.

    given = {name: getattr(args, name) for name in (*_OPTIONS, *_LIMITS)}
    options = {name: value for name, value in given.items() if value is not None}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), Server(args.device, **options) as server:
        hosted = ", ".join(f"{device} (/{index})" for index, device in enumerate(server.devices))
        lines = [f"INGLE_DEVICE={server.url}"]
        if server.token != os.environ.get("INGLE_TOKEN", "").strip():
            lines.append(f"INGLE_TOKEN={server.token}")
        print(
            f"Serving {hosted}. In the client's environment, set:", *lines, sep="\n  ", flush=True
        )
        server.serve_forever()
