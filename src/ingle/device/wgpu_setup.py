"""An application's wgpu handles. Naming them needs no extra."""

from typing import Any, NamedTuple


class WgpuSetup(NamedTuple):
    """The wgpu-py handles behind a device."""

    adapter: Any
    device: Any
    queue: Any
