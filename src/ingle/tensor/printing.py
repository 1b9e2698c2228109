"""How a tensor prints. It follows NumPy's print options, and reads only what it shows."""

from __future__ import annotations

import contextlib
import itertools

import numpy as np

from ingle.core import dtypes, host_state
from ingle.core.dtypes import Array
from ingle.core.errors import IngleError, TracingError
from ingle.tensor import recording
from ingle.tensor.host import check_readable, download, download_all
from ingle.tensor.tensor import Tensor


def describe(x: Tensor) -> str:
    host_state.unrepeatable("prints a tensor")
    try:
        values = _values(x)
    except TracingError:
        values = "<traced>"
    except IngleError as error:
        values = f"<{error}>"
    tracked = ", requires_grad=True" if x.requires_grad else ""
    return f"Tensor({values}, shape={x.shape}, dtype={x.dtype}, device={x.device}{tracked})"


def formatted(x: Tensor, spec: str) -> str:
    host_state.unrepeatable("prints a tensor")
    if not spec and not x.ndim:
        with contextlib.suppress(IngleError):  # `repr` says why a value can't be read.
            return str(download(x)[()])
    return format(x.item(), spec) if spec else repr(x)


def _values(x: Tensor) -> str:
    if transform := recording.nested():
        return transform.outside(_values, x)
    check_readable(x)
    options = np.get_printoptions()
    summarised = x.size > options["threshold"]
    array = _corners(x.inner(), options["edgeitems"]) if summarised else download(x)
    if x.dtype is dtypes.bfloat16:
        array = array.astype(np.float32)
    threshold = 0 if summarised else None
    return np.array2string(array, separator=", ", prefix="Tensor(", threshold=threshold)


def _corners(x: Tensor, edge: int) -> Array:
    """The ends of each long axis, around one element for NumPy to replace with "..."."""
    ends = (slice(edge + 1), slice(-max(edge, 1), None))
    keys = list(itertools.product(*[ends if n > 2 * edge + 1 else [slice(None)] for n in x.shape]))
    parts = download_all([x[key] for key in keys])
    corners = np.empty([min(size, 2 * edge + 1) for size in x.shape], parts[0].dtype)
    for key, part in zip(keys, parts, strict=True):
        corners[key] = part
    return corners
