"""A device as two 16-bit numbers."""

from __future__ import annotations

import threading
from typing import NamedTuple

from ingle.core.errors import DeviceError
from ingle.core.public import public
from ingle.core.upcalls import Upcalls
from ingle.device import registry
from ingle.device.selector import Selector


@public("ingle")
class DeviceId(NamedTuple):
    """The high byte of `type_id` is the backend; cube's low byte is runtime * 32 + kind."""

    type_id: int
    index_id: int


_WGPU, _REMOTE, _PLUGGED_IN = 3 * 32, 10 << 8, 255 << 8
_TYPE_IDS = {
    ("cuda", ""): 0 * 32,
    ("rocm", ""): 1 * 32,
    ("cpu", ""): 4 * 32,
    ("flex", ""): 4 << 8,
    ("libtorch", ""): 5 << 8,
    ("libtorch", "cuda"): 5 << 8 | 1,
    ("libtorch", "mps"): 5 << 8 | 2,
    ("libtorch", "xpu"): 5 << 8 | 3,
    ("ndarray", ""): 6 << 8,
    ("capture", ""): 11 << 8,
    ("group", ""): 12 << 8,
}
_NAMES = {type_id: name for name, type_id in _TYPE_IDS.items()}
_OTHER_TYPE_IDS = {
    "remote": _REMOTE,
    "libtorch": 5 << 8 | 255,
    "capture": 11 << 8 | 255,
    "group": 12 << 8 | 255,
}

_numbered: dict[int, list[Selector]] = {}
"""By type, the selectors that no formula fits, such as URLs, in the order this process met them."""
_numbering = threading.Lock()


def id_of(selector: Selector) -> DeviceId:
    name, index, variant = selector
    if name in registry.GRAPHICS_APIS:
        kind, index_id = Upcalls.wgpu_to_numbers(selector)
        return DeviceId(_WGPU + kind, index_id)
    if (name, variant) in _TYPE_IDS and index < 2**16:
        return DeviceId(_TYPE_IDS[name, variant], index)
    if (name, variant) in _TYPE_IDS and name not in registry.MADE_ON_DEMAND:
        raise DeviceError(f"{selector} has no id: its index needs more than 16 bits")
    type_id = _OTHER_TYPE_IDS.get(name, _PLUGGED_IN)
    with _numbering:
        met = _numbered.setdefault(type_id, [])
        if selector not in met:
            if len(met) == 2**16:
                raise DeviceError(f"{selector} has no id: all {2**16} of its type are taken")
            met.append(selector)
        return DeviceId(type_id, met.index(selector))


def selector_of(id: DeviceId) -> Selector:
    type_id, index_id = id
    unknown = DeviceError(f"no device has the id ({type_id}, {index_id})")
    if not 0 <= index_id < 2**16:
        raise unknown
    if type_id in _NAMES:
        name, variant = _NAMES[type_id]
        selector = Selector(name, index_id, variant)
        if name in registry.MADE_ON_DEMAND and registry.find(selector) is None:
            raise unknown
        return selector
    if 0 <= type_id - _WGPU < 32 and (
        found := Upcalls.wgpu_from_numbers(type_id - _WGPU, index_id)
    ):
        return found
    if index_id < len(_numbered.get(type_id, ())):
        return _numbered[type_id][index_id]
    raise unknown
