"""Layers that compare two batches of vectors."""

from __future__ import annotations

from ingle.functions.linalg.distances import pairwise_distance
from ingle.functions.neural.normalization import cosine_similarity
from ingle.nn.module import Module
from ingle.tensor.tensor import Tensor


class PairwiseDistance(Module):
    """`ingle.pairwise_distance`."""

    def __init__(self, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> None:
        self.p, self.eps, self.keepdim = p, eps, keepdim

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return pairwise_distance(x1, x2, self.p, self.eps, self.keepdim)


class CosineSimilarity(Module):
    """`ingle.cosine_similarity`, by default along axis 1."""

    def __init__(self, dim: int = 1, eps: float = 1e-8) -> None:
        self.dim, self.eps = dim, eps

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return cosine_similarity(x1, x2, self.dim, self.eps)
