"""Nested lists that hold tensors, joined on the device so that gradients and `jit` see them."""

from __future__ import annotations

from typing import Any

from ingle.core.dtypes import DType
from ingle.core.promotion import promote
from ingle.core.shapes import MAX_RANK
from ingle.device.device import Device
from ingle.functions.shape.manipulation import stack
from ingle.tensor.host import number_type, uploaded
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor


def assembled(data: Any, items: list[Any], dtype: DType | None, device: Device | None) -> Tensor:
    """`data` as one tensor: by default, where the first tensor of its `items` is."""
    target = device or next(each.device for each in items if isinstance(each, Tensor))

    def operand(item: Any) -> DType | type:
        if isinstance(item, Tensor):
            return item.dtype
        return number_type(item) or uploaded(item, None, target).dtype

    common = dtype or promote(map(operand, items), target.settings.defaults)

    def build(part: Any, depth: int) -> Tensor:
        if isinstance(part, Tensor):
            return converted(part, common).to_device(target)
        if isinstance(part, list | tuple) and part and depth:
            return stack([build(each, depth - 1) for each in part])
        return uploaded(part, common, target.inner())

    return build(data, MAX_RANK)
