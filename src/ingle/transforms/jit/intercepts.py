"""Lets symbolic numbers through `math`'s functions and `len`, which would pin them to one value.

C code can only ask a number for its value. So while a function is recorded, the names by which it
reaches those functions stand for wrappers, which do the same for any other thread.
"""

from __future__ import annotations

import contextlib
import functools
import math
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ingle.core.symbolic.numbers import call_on_numbers
from ingle.tensor.tensor import Tensor
from ingle.transforms.jit.guards import Guard
from ingle.transforms.jit.objects import ABSENT, origin_of


def _length(value: Any, /) -> int:
    return value.shape[0] if isinstance(value, Tensor) and value.ndim else len(value)


def _wrapper(guard: Guard) -> Callable[..., Any] | None:
    function = guard.expected
    if type(function) is types.BuiltinFunctionType and function.__self__ is math:
        return functools.partial(call_on_numbers, function)
    # A built-in is looked for among the globals first, where it is guarded as absent.
    return _length if function is ABSENT and guard.arguments[1:2] == ("len",) else None


def _namespace(guard: Guard) -> Any:
    owner = guard.arguments[0]
    if guard.read is getattr and owner is math:
        return vars(math)
    is_module = guard.read is dict.get and "__builtins__" in owner
    return owner if is_module and origin_of(owner.get("__name__")) == "program" else None


@contextlib.contextmanager
def intercepting(guards: Iterable[Guard]) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for guard in guards:
            if (wrapper := _wrapper(guard)) and (namespace := _namespace(guard)):
                name = guard.arguments[1]
                if namespace.get(name, ABSENT) is guard.expected:
                    undo.callback(_put_back, namespace, name, wrapper, guard.expected)
                    namespace[name] = wrapper
        yield


def _put_back(namespace: dict[str, Any], name: str, wrapper: Any, original: Any) -> None:
    if namespace.get(name) is wrapper:
        if original is ABSENT:
            del namespace[name]
        else:
            namespace[name] = original
