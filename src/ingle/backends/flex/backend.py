"""The backend itself: ndarray, with a faster kernel wherever there is one."""

from __future__ import annotations

import sys
from typing import Any

from ingle.backend.base import Kernel
from ingle.backend.selector import Selector
from ingle.backend.settings import Settings
from ingle.backends.flex import kernels
from ingle.backends.flex.blocks import in_blocks
from ingle.backends.ndarray import NdarrayBackend
from ingle.core.dtypes import Array
from ingle.ir.op import Call


class FlexBackend(NdarrayBackend):
    def __init__(self, selector: Selector) -> None:
        super().__init__(selector, Settings())

    def prepare(self, call: Call) -> Kernel | None:
        function = kernels.tuned(call) or in_blocks(call, self.kernel_for)
        return self.launcher(function, call) if function else super().prepare(call)

    def prepare_in_place(self, call: Call) -> Kernel | None:
        write = kernels.in_place(call)
        if write is None:
            return None
        overwrite, copy = self.launcher(write, call), self.kernel_for(call)

        def run(x: Array, *operands: Any) -> Array:
            reusable = _owns_its_memory(x) and all(each is not x for each in operands)
            return (overwrite if reusable else copy)(x, *operands)  # type: ignore[no-any-return]

        return run


def _owns_its_memory(x: Array) -> bool:
    """Every view holds its base, so a base with no other holder is seen by `x` alone."""
    if x.base is None:
        return bool(x.flags.writeable)
    alone = sys.getrefcount(x.base) == 2  # The view's reference, and the argument's.
    return alone and x.flags.carray and type(x.base) is type(x) and x.base.flags.owndata
