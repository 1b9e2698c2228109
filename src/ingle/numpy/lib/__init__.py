"""`numpy.lib`."""

import functools
from typing import TYPE_CHECKING

from numpy.lib import NumpyVersion

from ingle.numpy.errors import refuse_name
from ingle.numpy.lib import stride_tricks

__all__ = ["NumpyVersion", "stride_tricks"]

if not TYPE_CHECKING:
    __getattr__ = functools.partial(refuse_name, __name__)
