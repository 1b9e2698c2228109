"""Paths as users give them, and files that are replaced whole or not at all."""

from __future__ import annotations

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from ingle.core.errors import ArgumentError, ArgumentTypeError, IngleError
from ingle.core.public import public

PathLike: TypeAlias = str | os.PathLike[str]


MALFORMED = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)
"""What decoding JSON of the wrong form can raise."""


@public("ingle.store")
class FileError(IngleError, OSError):
    """A file can't be read or written."""


@public("ingle.store")
class MissingFileError(FileError, FileNotFoundError):
    """A file or a folder doesn't exist."""


def as_path(op: str, path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"{op}: needs a path, not {type(path).__name__}")
    if "\0" in str(path):
        raise ArgumentError(f"{op}: the path {path!r} holds a null character")
    return Path(path).expanduser()


def brief(text: object, most: int = 160) -> str:
    """For a message: a name or a value from a file, which may be huge or hold control codes."""
    whole = str(text)
    shown = "".join(each if each.isprintable() else "?" for each in whole[:most])
    return shown if len(whole) <= most else f"{shown}..."


def reason(error: Exception) -> str:
    """Why a file's JSON can't be decoded, in a line that shows none of its bytes."""
    if isinstance(error, UnicodeError):
        return "it isn't text"
    if isinstance(error, KeyError) and not isinstance(error, IngleError):
        return f"{brief(error, 40)} is missing"
    return brief(error)


@contextlib.contextmanager
def reading(path: PathLike) -> Iterator[None]:
    """Turns the system's errors into Ingle's."""
    try:
        yield
    except FileNotFoundError as error:
        raise MissingFileError(f"{path} doesn't exist") from error
    except OSError as error:
        raise FileError(f"can't read {path}: {error}") from error


@contextlib.contextmanager
def replacing(op: str, path: PathLike) -> Iterator[Path]:
    """A draft to write, which then takes `path`'s place and permissions. Folders are made."""
    target = as_path(op, path).resolve()
    draft = target.parent / f".{secrets.token_hex(8)}.partial"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.touch()
            permissions = (target if target.is_file() else draft).stat().st_mode
            draft.chmod(0o600)
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            draft.chmod(permissions)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except FileError:
        raise
    except OSError as error:
        raise FileError(f"{op}: can't write {path}: {error}") from error
