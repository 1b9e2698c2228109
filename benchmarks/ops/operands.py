"""The two sets of shapes, and descriptions of random operands that PyTorch draws."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch


@dataclass(frozen=True)
class Shapes:
    """Shapes of about `size` elements: round and large, or odd with short rows."""

    is_large: bool
    size: int

    def __str__(self):
        return self.pick("large", "awkward")

    def pick(self, large, awkward):
        return large if self.is_large else awkward

    def batched(self, *shape, share=1):
        """`shape` after a first axis that brings it to `size / share` elements."""
        count = max(self.size // share // math.prod(shape), 2)
        return (self.pick(count, count | 1), *shape)

    @property
    def vector(self):
        return self.batched()

    @property
    def matrix(self):
        return self.batched(self.pick(4096, 37))

    @property
    def square(self):
        side = math.isqrt(self.size)
        return (self.pick(side, side - 3),) * 2

    @property
    def cube(self):
        return self.batched(*self.pick((64, 256), (13, 7)))

    def images(self, rank=2, share=2):
        large = {1: (64, 4096), 2: (64, 64, 64), 3: (32, 16, 32, 32)}
        awkward = {1: (5, 301), 2: (5, 29, 31), 3: (3, 9, 11, 13)}
        return self.batched(*self.pick(large, awkward)[rank], share=share)

    def systems(self, large, count=4099):
        """One matrix whose side is `large` at a GPU's size, or `count` small ones."""
        side = max(large * math.isqrt(self.size) // 4096, 16)
        return self.pick((side, side), (max(count * self.size >> 24, 17) | 1, 7, 7))


@dataclass(frozen=True)
class Draw:
    shape: tuple
    low: float
    high: float
    dtype: torch.dtype
    change: Callable | None = None
    is_tracked: bool = True

    def then(self, change):
        return replace(self, change=change)

    def constant(self):
        return replace(self, is_tracked=False)

    def make(self, device, seed):
        options = {"device": device, "generator": torch.Generator(device).manual_seed(seed)}
        if self.dtype.is_floating_point or self.dtype.is_complex:
            wide = torch.promote_types(self.dtype, torch.float32)
            values = torch.rand(self.shape, dtype=wide, **options) * (self.high - self.low)
            values = (values + self.low).to(self.dtype)
        else:
            values = torch.randint(self.low, self.high, self.shape, **options).to(self.dtype)
        return (self.change(values) if self.change else values).contiguous()


def floats(*shape, low=-2, high=2, dtype=torch.float32):
    return Draw(shape, low, high, dtype)


def fractions(*shape):
    return floats(*shape, low=0.05, high=0.95)


def complexes(*shape):
    return floats(*shape, low=0.1, high=1, dtype=torch.complex64)


def integers(*shape, below, low=0, dtype=torch.int32):
    return Draw(shape, low, below, dtype)


def indices(*shape, below):
    """In int64, which most of PyTorch's ops insist on."""
    return integers(*shape, below=below, dtype=torch.int64)


def mask(*shape):
    return integers(*shape, below=2, dtype=torch.bool)


def ties(*shape, distinct=1000):
    return integers(*shape, below=distinct).then(torch.Tensor.float)
