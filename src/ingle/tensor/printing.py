"""How a tensor prints."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ingle.core.errors import IngleError
from ingle.tensor.host import download

if TYPE_CHECKING:
    from ingle.tensor.tensor import Tensor


def describe(x: Tensor) -> str:
    try:
        values = np.array2string(download(x), separator=", ", prefix="Tensor(")
    except IngleError as error:
        values = f"<{error}>"
    tracked = ", requires_grad=True" if x.requires_grad else ""
    return f"Tensor({values}, shape={x.shape}, dtype={x.dtype}, device={x.device}{tracked})"
