"""`numpy.testing`: NumPy's own assertions, on host copies of the arrays."""

from __future__ import annotations

import functools
from typing import Any

import numpy.testing

from ingle.numpy.conversion import on_host
from ingle.numpy.errors import refuse_name


def _on_host(value: Any) -> Any:
    if type(value) is dict:
        return {key: _on_host(each) for key, each in value.items()}
    return type(value)(map(_on_host, value)) if type(value) in (list, tuple) else on_host(value)


def __getattr__(name: str) -> Any:
    if name not in numpy.testing.__all__:
        refuse_name(__name__, name)
    theirs = getattr(numpy.testing, name)
    if not name.startswith("assert_") or not name.endswith(("equal", "close", "less", "ulp")):
        return theirs

    @functools.wraps(theirs)
    def compare(*args: Any, **kwargs: Any) -> Any:
        return theirs(*_on_host(args), **_on_host(kwargs))

    return compare
