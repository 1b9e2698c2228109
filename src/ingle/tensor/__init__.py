"""`Device`, `Tensor`, dispatch, indexing and the autodiff tape."""

import sys
from types import ModuleType
from typing import NoReturn

from ingle.core.errors import ArgumentTypeError


class _Package(ModuleType):
    """This package has the name of PyTorch's commonest function, so people call it."""

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise ArgumentTypeError("make a tensor with ingle.asarray(data), not ingle.tensor(data)")


sys.modules[__name__].__class__ = _Package
