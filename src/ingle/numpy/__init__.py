"""NumPy's API on Ingle's devices: `import ingle.numpy as np`.

Each chapter lists its public names, which follow NumPy's documentation.
"""

import importlib as _importlib
import typing as _typing

import numpy as _numpy

from ingle.core.public import publish as _publish
from ingle.numpy import emath as emath
from ingle.numpy import fft as fft
from ingle.numpy import lib as lib
from ingle.numpy import linalg as linalg
from ingle.numpy import random as random
from ingle.numpy.arithmetic import *
from ingle.numpy.arrays import *
from ingle.numpy.bits import *
from ingle.numpy.calculus import *
from ingle.numpy.conversion import *
from ingle.numpy.creation import *
from ingle.numpy.data_types import *
from ingle.numpy.defaults import *
from ingle.numpy.diagonals import *
from ingle.numpy.errors import refuse_name as _refuse_name
from ingle.numpy.files import *
from ingle.numpy.from_numpy import *
from ingle.numpy.functional import *
from ingle.numpy.index_tricks import *
from ingle.numpy.indexing import *
from ingle.numpy.joining import *
from ingle.numpy.logic import *
from ingle.numpy.memory import *
from ingle.numpy.nan_reductions import *
from ingle.numpy.polynomials import *
from ingle.numpy.products import *
from ingle.numpy.quantiles import *
from ingle.numpy.reductions import *
from ingle.numpy.rounding import *
from ingle.numpy.searching import *
from ingle.numpy.selection import *
from ingle.numpy.sets import *
from ingle.numpy.shapes import *
from ingle.numpy.sorting import *
from ingle.numpy.statistics import *
from ingle.numpy.tiling import *
from ingle.numpy.transcendental import *
from ingle.numpy.ufuncs import *
from ingle.numpy.windows import *

__version__ = _numpy.__version__
"""That of the NumPy whose rules of promotion apply."""

_ON_FIRST_USE = {"polynomial": "numpy", "testing": __name__, "typing": "numpy"}
"""Modules by their packages. The table of ops says that they run on the host."""
_is_chapter = {name: isinstance(value, type(_numpy)) for name, value in globals().items()}
_MODULES = ("dtypes", "emath", "exceptions", "fft", "lib", "linalg", "random")

if not _typing.TYPE_CHECKING:
    __all__ = [
        n for n, is_so in _is_chapter.items() if n[0] != "_" and (not is_so or n in _MODULES)
    ]
    for _name in __all__:
        _value = _publish(__name__, globals()[_name])
        if isinstance(_value, type(_publish)) and not _value.__doc__:  # So `help` has an answer.
            _value.__doc__ = getattr(_numpy, _name, _value).__doc__

    def __getattr__(name):
        if name in _ON_FIRST_USE:
            return _importlib.import_module(f"{_ON_FIRST_USE[name]}.{name}")
        if name == "bfloat16":
            return _importlib.import_module("ml_dtypes").bfloat16
        return _refuse_name(__name__, name)
