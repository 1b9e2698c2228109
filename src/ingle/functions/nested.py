"""Nested lists that hold tensors, joined on the device so that gradients and `jit` see them."""

from __future__ import annotations

import itertools
from typing import Any

from ingle.core.dtypes import DType
from ingle.core.host_data import nesting_depth
from ingle.core.promotion import promote
from ingle.functions.manipulation import stack
from ingle.tensor.device import Device
from ingle.tensor.host import as_tensor, number_type
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor


def items_beside_tensors(data: Any) -> list[Any]:
    """All that nested lists hold, or nothing if there is no tensor among it."""
    if not isinstance(data, list | tuple):
        return []
    rows, items, has_tensors = [data], [], False
    for _ in range(nesting_depth(data)):
        kinds = set(map(type, itertools.chain.from_iterable(rows)))
        has_tensors |= any(issubclass(kind, Tensor) for kind in kinds)
        if not has_tensors and not any(issubclass(kind, list | tuple) for kind in kinds):
            return []
        level = list(itertools.chain.from_iterable(rows))
        rows = [each for each in level if isinstance(each, list | tuple)]
        items += [each for each in level if not isinstance(each, list | tuple)]
    return items + rows if has_tensors else []


def assembled(data: Any, items: list[Any], dtype: DType | None, device: Device | None) -> Tensor:
    """`data` as one tensor: by default, where the first tensor of its `items` is."""
    target = device or next(each.device for each in items if isinstance(each, Tensor))

    def operand(item: Any) -> DType | type:
        if isinstance(item, Tensor):
            return item.dtype
        return number_type(item) or as_tensor(item, None, target).dtype

    common = dtype or promote(map(operand, items), target.settings.defaults)

    def build(part: Any, depth: int) -> Tensor:
        if isinstance(part, Tensor):
            return converted(part, common).to_device(target)
        if isinstance(part, list | tuple) and depth:
            return stack([build(each, depth - 1) for each in part])
        return as_tensor(part, common, target.inner())

    return build(data, nesting_depth(data))
