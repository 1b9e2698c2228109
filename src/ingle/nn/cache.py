"""The keys and values that attention has seen, for generating a token at a time."""

from __future__ import annotations

from ingle.core.dtypes import DTypeLike
from ingle.core.errors import ShapeError
from ingle.device.device import DeviceLike, as_device
from ingle.functions import creation
from ingle.functions.elementwise.logic import isfinite, where
from ingle.functions.shape import indexing
from ingle.functions.shape.indexing import checked_index, signed
from ingle.ir.checks import INTEGER, check_kind
from ingle.nn.checks import check_sizes
from ingle.tensor.dispatch import apply
from ingle.tensor.host import check_tensor
from ingle.tensor.tensor import Tensor


class KeyValueCache:
    """One attention layer's `keys` and `values`, each of shape `(batch, heads, slots, width)`.

    Its size is fixed and positions are tensors, so every token runs the same kernels on the same
    shapes, and a decoding step can be jitted. Positions of shape `(length,)` serve every row, and
    those of shape `(batch, length)` let sequences of different lengths decode together.
    """

    def __init__(
        self,
        batch: int,
        heads: int,
        slots: int,
        width: int,
        *,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        check_sizes(self, batch=batch, heads=heads, slots=slots, width=width)
        shape, plain = (batch, heads, slots, width), as_device(device).inner()
        self.keys = creation.zeros(shape, dtype=dtype, device=plain)
        self.values = creation.zeros(shape, dtype=dtype, device=plain)

    def write(self, keys: Tensor, values: Tensor, positions: Tensor) -> None:
        """Keep the keys and values of some tokens, without history, in the slots `positions`."""
        batch, heads, count, width = self.keys.shape
        self._check_positions(positions)
        if not keys.shape == values.shape == (batch, heads, positions.shape[-1], width):
            raise ShapeError(
                f"KeyValueCache: a cache of shape {self.keys.shape} can't take keys {keys.shape} "
                f"and values {values.shape} at positions of shape {positions.shape}"
            )
        slots = apply(checked_index, signed(positions.inner()), size=count)
        if slots.shape[-1] > 1:  # A pass over the whole cache would be too slow for each token.
            self._scrub_past(_by_row(slots).max(-2, keepdims=True))
        for held, new in ((self.keys, keys.inner()), (self.values, values.inner())):
            if slots.ndim == 1:
                held[:, :, slots] = new
            else:
                held.assign(indexing.scatter(held, _by_row(slots), new.astype(held.dtype), axis=2))

    def _check_positions(self, positions: Tensor) -> None:
        shape, batch = check_tensor("KeyValueCache", positions).shape, self.keys.shape[0]
        if not shape or shape[:-1] not in ((), (1,), (batch,)):
            raise ShapeError(
                f"KeyValueCache: positions have the shape (length,) or ({batch}, length), "
                f"not {shape}"
            )
        check_kind("KeyValueCache", positions.dtype, INTEGER, "positions")

    def _scrub_past(self, last: Tensor) -> None:
        """Zero the infinities and NaNs past slot `last`. No mask hides them: 0 * NaN is NaN."""
        is_seen = indexing.positions(self.keys.shape[2], self.keys.device, 1) <= last
        for held in (self.keys, self.values):
            held.assign(where(is_seen | isfinite(held), held, 0))

    def mask(self, positions: Tensor) -> Tensor:
        """For `attention`: each position sees the slots of its row up to its own."""
        self._check_positions(positions)
        return indexing.positions(self.keys.shape[2], self.keys.device) <= _by_row(positions)


def _by_row(positions: Tensor) -> Tensor:
    """In a shape that broadcasts against `(batch, heads, length, anything)`."""
    return positions[:, None] if positions.ndim == 1 else positions[:, None, :, None]
