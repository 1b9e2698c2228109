"""NVIDIA's and AMD's Python bindings under one spelling, since HIP mirrors CUDA call for call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ingle.core.errors import DeviceError


class VendorApi:
    """Each attribute is a function of the bindings that raises `DeviceError` if it fails.

    It has CUDA's name without the prefix: `api.StreamSynchronize` is `cuStreamSynchronize` or
    `hipStreamSynchronize`. `renamed` gives the names that differ by more than that.
    """

    def __init__(self, bindings: Any, prefix: str, title: str, **renamed: str) -> None:
        self.bindings, self._prefix, self.title, self._renamed = bindings, prefix, title, renamed

    def checked(self, returned: tuple[Any, ...]) -> Any:
        """The bindings return a status, and then the result, if there is one."""
        if returned[0]:
            raise DeviceError(f"{self.title} reports {returned[0].name}")
        return returned[-1]

    def unchecked(self, name: str) -> Any:
        return getattr(self.bindings, self._full_name(name))

    def _full_name(self, name: str) -> str:
        return self._prefix + self._renamed.get(name, name)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if not name[0].isupper():
            raise AttributeError(name)
        full_name = self._full_name(name)

        def call(*arguments: Any) -> Any:
            returned = getattr(self.bindings, full_name)(*arguments)
            return self.checked(returned) if returned[0] else returned[-1]

        setattr(self, name, call)
        return call
