"""Ingle: write a tensor program once, and choose at run time where it runs.

`__init__.pyi` lists the public names, each of which is imported on first use.
"""

import lazy_loader as _lazy_loader
import numpy as _numpy  # noqa: F401  First: it loads a sixth slower from a nested import.

from ingle import device, tensor
from ingle.core import old_pickles as _old_pickles
from ingle.core import spellings as _spellings
from ingle.core.boxes import accepting_boxes as _accepting_boxes
from ingle.core.public import publish as _publish
from ingle.core.version import __version__  # noqa: F401
from ingle.transforms.jit import jit

__array_api_version__ = "2025.12"

_old_pickles.install(_publish(__name__, jit))

_load, _, _names = _lazy_loader.attach_stub(__name__, __file__)

# These modules need extras, or would hide NumPy, so they can't be part of `import *`.
__all__ = [name for name in _names if name not in ("numpy", "onnx", "remote", "wgpu")]

_spellings.explain_calls(tensor, "make a tensor with ingle.asarray(data), not ingle.tensor(data)")
_spellings.explain_calls(device, "make a device with ingle.Device(name), not ingle.device(name)")


def __getattr__(name: str) -> object:
    if name not in _names:
        _spellings.refuse(__name__, name)
    # Only the first use pays for the look-up.
    globals()[name] = _publish(__name__, _accepting_boxes(_load(name)))
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__array_api_version__", "__version__"]
