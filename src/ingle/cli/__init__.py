"""The `ingle` command. Each subcommand is a module here, with `add_arguments` and `run`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from ingle.cli import devices, serve
from ingle.core.errors import IngleError
from ingle.core.version import __version__


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="ingle", description="Inspect and serve Ingle's devices.")
    parser.add_argument("--version", action="version", version=f"ingle {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for name, module in {"devices": devices, "serve": serve}.items():
        summary = (module.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(name, help=summary, description=summary)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        return int(args.run(args) or 0)
    except IngleError as error:
        print(f"ingle: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
