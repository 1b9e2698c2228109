"""A generator's own stream of Ingle's random bits, as uniform numbers and integers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ingle.core import dtypes, host_state
from ingle.core.dtypes import Array, DType
from ingle.core.errors import TracingError
from ingle.core.host_state import OBSERVERS
from ingle.core.modes import DETOURS
from ingle.core.shapes import Shape
from ingle.core.threefry import threefry
from ingle.device.device import Device
from ingle.device.generator import Generator
from ingle.functions.random import offsets_below, random_bits, unit_interval
from ingle.numpy.arrays import ndarray, wrap
from ingle.numpy.conversion import array, cast, on_host
from ingle.numpy.defaults import default_float, supported
from ingle.numpy.errors import checked_by_numpy
from ingle.tensor.recording import nested
from ingle.tensor.tensor import Tensor

_FEW, _DRAWS_IN_A_LOOP, _PREFETCHED = 32, 16, 256
_BLOCK = 1024
"""Single numbers come in blocks, so that a Python loop doesn't wait for the device each time."""


def _as_seed(seed: Any) -> int:
    if isinstance(seed, np.random.Generator):
        seed = seed.bit_generator
    if isinstance(seed, np.random.BitGenerator):
        return int(seed.random_raw()) << 32 & (2**64 - 1) ^ int(seed.random_raw())
    with checked_by_numpy("seed"):
        if not isinstance(seed, np.random.SeedSequence):
            seed = np.random.SeedSequence(on_host(seed))
        return int(seed.generate_state(1, np.uint64)[0])


class Stream:
    _small_draws = 0
    _table: tuple[list[int], int, Any] = [], 0, ()

    def __init__(self, seed: Any) -> None:
        self._keys = Generator()
        self._words: list[int] = []
        if seed is not None:
            self.seed(seed)
        host_state.unrepeatable("makes a random generator")

    def seed(self, seed: Any) -> None:
        self.__setstate__((_as_seed(seed), 0, ()))

    def __getstate__(self) -> tuple[int, int, tuple[int, ...]]:
        host_state.unrepeatable("reads a random generator's state")
        return self._keys.seed, self._keys.draws, tuple(self._words)

    def __setstate__(self, state: tuple[int, int, tuple[int, ...]]) -> None:
        host_state.unrepeatable("seeds a random generator")
        self._keys = getattr(self, "_keys", None) or Generator()
        self._keys.restore(state[0], state[1])
        self._words = list(state[2])

    def bits(self, shape: Shape, device: Device) -> Tensor:
        return random_bits(shape, device, self._keys)

    def word(self) -> int:
        """64 bits on the host."""
        host_state.unrepeatable("draws a single random number")
        if nested():
            raise TracingError(
                "a single random number is drawn on the host, so all examples or steps would share "
                "it; pass size=(), which draws on the device"
            )
        if not self._words:
            self._words = self.bits((2 * _BLOCK,), Device.default()).numpy().view("<u8").tolist()
        return self._words.pop()

    def below(self, span: int) -> int:
        """One integer from 0 up to `span`, on the host."""
        return (self.word() << 64 | self.word() if span > 2**32 else self.word()) % span

    def unit(self, shape: Shape | None, dtype: DType | None = None) -> Any:
        """Numbers in [0, 1). With no shape, one Python float."""
        if shape is None and not nested():
            kept = 24 if dtype is dtypes.float32 else 53
            return (self.word() >> 64 - kept) * 2.0**-kept
        shape = shape or ()
        device = Device.default()
        dtype = supported(dtype or default_float(), device)
        count = math.prod(shape)
        if 0 < count <= _FEW and min(shape, default=1) > 0 and dtype is dtypes.float64:
            self._small_draws += 1
            is_plain = device._selector.name == "cpu" and not (DETOURS or OBSERVERS)
            if is_plain and self._small_draws > _DRAWS_IN_A_LOOP:
                return array(self._prefetched()[:count].reshape(shape), device=device)
        return wrap(unit_interval(shape, dtype, device, self._keys))

    def _prefetched(self) -> Array:
        """The first doubles of the next draw, with the same bits, from a table of many draws."""
        *key, draw = self._keys.next_key()
        self._keys.next_key()  # A double takes two.
        own, first, table = self._table
        if own != key or not 0 <= draw - first < len(table):
            first, draws = draw, (np.arange(_PREFETCHED) + draw).astype(np.uint32)
            low, high = (np.full(1, each, np.uint32) for each in key)
            bits = threefry(np.arange(_FEW, dtype=np.uint32), low, high, draws[:, None])
            table = ((bits[:-1] >> 5) * 2.0**26 + (bits[1:] >> 6)) * 2.0**-53
            self._table = key, first, table
        return table[draw - first]

    def offsets(self, shape: Shape, span: int | ndarray) -> Tensor:
        """Unsigned integers below `span`."""
        device = Device.default()
        first, second = self.bits(shape, device), self.bits(shape, device)
        if isinstance(span, int):
            return offsets_below(first, second, span)
        return (cast(first, dtypes.uint64) << 32 | second) % cast(span._tensor, dtypes.uint64)
