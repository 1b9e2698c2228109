"""Linear maps, lookups, dropout and reshaping."""

from __future__ import annotations

from typing import ClassVar, Literal

from ingle.core.dtypes import DTypeLike
from ingle.core.shapes import wrap_index
from ingle.device.device import DeviceLike
from ingle.functions.arguments import as_choice
from ingle.functions.elementwise.logic import where
from ingle.functions.linalg.products import bilinear, linear
from ingle.functions.neural.dropout import dropout, dropped
from ingle.functions.neural.embedding_bags import embedding_bag
from ingle.functions.shape.indexing import embedding
from ingle.functions.shape.manipulation import flatten
from ingle.functions.shape.windows import spatial_shape
from ingle.nn import init
from ingle.nn.checks import check_features, check_probability, check_sizes
from ingle.nn.module import Module
from ingle.nn.parameters import like_input
from ingle.tensor.host import check_tensor
from ingle.tensor.placement import alias
from ingle.tensor.tensor import Tensor


def project(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`linear`, in the input's precision."""
    if x._type.dtype is weight._type.dtype:
        return linear(x, weight, bias)
    return linear(x, like_input(weight, x), None if bias is None else like_input(bias, x))


class Linear(Module):
    """`x @ weight.T + bias`, with a weight of shape `(out_features, in_features)`."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        check_sizes(self, in_features=in_features, out_features=out_features)
        self.in_features, self.out_features = in_features, out_features
        self.weight = init.layer_weight((out_features, in_features), in_features, dtype, device)
        self.bias = init.layer_weight((out_features,), in_features, dtype, device) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        check_features(self, x, self.in_features)
        return project(x, self.weight, self.bias)

    def extra_repr(self) -> str:
        bias = ", bias=False" if self.bias is None else ""
        return f"{self.in_features}, {self.out_features}{bias}"


class Bilinear(Module):
    """`ingle.bilinear`, with a weight of shape `(out_features, in1_features, in2_features)`."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        *,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        check_sizes(
            self, in1_features=in1_features, in2_features=in2_features, out_features=out_features
        )
        self.in1_features, self.in2_features = in1_features, in2_features
        self.out_features = out_features
        shape = (out_features, in1_features, in2_features)
        self.weight = init.layer_weight(shape, in1_features, dtype, device)
        self.bias = init.layer_weight(shape[:1], in1_features, dtype, device) if bias else None

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return bilinear(x1, x2, like_input(self.weight, x1), self.bias)

    def extra_repr(self) -> str:
        bias = ", bias=False" if self.bias is None else ""
        return f"{self.in1_features}, {self.in2_features}, {self.out_features}{bias}"


class Embedding(Module):
    """A learned vector for each index. That of `padding_idx` starts at zero, and isn't trained."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        check_sizes(self, num_embeddings=num_embeddings, embedding_dim=embedding_dim)
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = None if padding_idx is None else wrap_index(padding_idx, num_embeddings)
        self.weight = init.normal_(init.new_weight((num_embeddings, embedding_dim), dtype, device))
        if self.padding_idx is not None:
            values = self.weight.detach()
            values[self.padding_idx] = 0
            self.weight.assign(values)

    def forward(self, indices: Tensor) -> Tensor:
        rows = embedding(indices, self.weight)
        if self.padding_idx is None or not rows.requires_grad:
            return rows
        return where(indices[..., None] == self.padding_idx, rows.detach(), rows)

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}"


class EmbeddingBag(Module):
    """`ingle.embedding_bag`, with a weight that starts as that of an `Embedding` does."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        mode: Literal["sum", "mean", "max"] = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        check_sizes(self, num_embeddings=num_embeddings, embedding_dim=embedding_dim)
        as_choice("EmbeddingBag", "the mode", mode, "sum", "mean", "max")
        table = Embedding(num_embeddings, embedding_dim, padding_idx, dtype=dtype, device=device)
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.mode, self.include_last_offset = mode, include_last_offset
        self.padding_idx, self.weight = table.padding_idx, table.weight

    def forward(
        self,
        indices: Tensor,
        offsets: Tensor | None = None,
        per_sample_weights: Tensor | None = None,
    ) -> Tensor:
        return embedding_bag(
            indices,
            self.weight,
            offsets,
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=self.padding_idx,
        )

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}, mode={self.mode!r}"


class Dropout(Module):
    """In training, zeroes each element with probability `p`, and scales the rest up."""

    def __init__(self, p: float = 0.5) -> None:
        check_probability(self, p)
        self.p = p

    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.p, training=self.training)

    def extra_repr(self) -> str:
        return f"p={self.p}"


class _ChannelDropout(Dropout):
    _rank: ClassVar[int]

    def forward(self, x: Tensor) -> Tensor:
        spatial_shape(type(self).__name__, x, self._rank)
        return dropped(x, x.shape[: -self._rank] + (1,) * self._rank, self.p, self.training)


class Dropout1d(_ChannelDropout):
    """`Dropout` of whole channels of `(batch, channels, length)`."""

    _rank = 1


class Dropout2d(_ChannelDropout):
    """`Dropout` of whole channels of `(batch, channels, height, width)`."""

    _rank = 2


class Dropout3d(_ChannelDropout):
    """`Dropout` of whole channels of `(batch, channels, depth, height, width)`."""

    _rank = 3


class Identity(Module):
    """Gives its input."""

    def forward(self, x: Tensor) -> Tensor:
        return alias(check_tensor("Identity", x))


class Flatten(Module):
    """Merges some axes; by default, all but the batch's."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: Tensor) -> Tensor:
        return flatten(x, self.start_dim, self.end_dim)
