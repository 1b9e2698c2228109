"""The standard's inspection namespace."""

from __future__ import annotations

from typing import Any

from ingle.core.dtypes import ALL, DType
from ingle.core.promotion import complex_of
from ingle.core.shapes import MAX_RANK
from ingle.device.device import Device, DeviceLike, as_device
from ingle.functions.dtype_info import isdtype


class Info:
    """What this installation offers."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> Device:
        return Device.default()

    def devices(self) -> tuple[Device, ...]:
        """The default device, then each other local one that runs ops."""
        return tuple(dict.fromkeys([Device.default(), *Device.enumerate()]))

    def default_dtypes(self, *, device: DeviceLike | None = None) -> dict[str, DType]:
        settings = as_device(device).settings
        return {
            "real floating": settings.float_dtype,
            "complex floating": complex_of(settings.float_dtype),
            "integral": settings.int_dtype,
            "indexing": settings.int_dtype,
        }

    def dtypes(
        self, *, device: DeviceLike | None = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        """The standard's dtypes that a device supports. The standard has no half types."""
        supported = filter(as_device(device).supports_dtype, ALL)
        chosen = (dtype for dtype in supported if kind is None or isdtype(dtype, kind))
        return {dtype.name: dtype for dtype in chosen if not dtype.is_half}


def __array_namespace_info__() -> Info:  # noqa: N807
    """The capabilities, devices and dtypes of this namespace."""
    return Info()
