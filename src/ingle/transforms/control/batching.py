"""The batching rules of loops and branches: each batches its regions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from ingle.functions.shape.indexing import positions
from ingle.ir import control, ops
from ingle.ir.control import Region
from ingle.ir.op import Spec
from ingle.tensor.batching import Batch, batching
from ingle.tensor.dispatch import apply, apply_many, filled
from ingle.tensor.indexing import reshaped, slices_at
from ingle.tensor.tensor import Tensor
from ingle.tensor.tracer import trace
from ingle.transforms.control import interpreter  # noqa: F401  It registers kernels.
from ingle.transforms.control.regions import can_fail
from ingle.transforms.traced.batching import Value, dependence, evaluate


def _region(function: Callable[..., Sequence[Tensor]], specs: Sequence[Spec]) -> Region:
    return Region.of(trace(function, *specs))


def _specs(tensors: Sequence[Tensor]) -> list[Spec]:
    return [x._type.spec for x in tensors]


def _batched(region: Region, mapped: Sequence[bool], whole: Sequence[bool], size: int) -> Region:
    """The region for some mapped inputs. Results that must be `whole` are mapped in any case."""

    def function(*inputs: Tensor) -> list[Tensor]:
        found = evaluate(region, [*map(Value, inputs, mapped)], inputs[0].device, size)
        pairs = zip(found, whole, strict=True)
        return [x.whole(size) if is_whole else x.tensor for x, is_whole in pairs]

    pairs = zip(region.inputs, mapped, strict=True)
    return _region(function, [Spec((size, *x.shape), x.dtype) if own else x for x, own in pairs])


def _settled(body: Region, mapped: list[bool], first: int, count: int) -> list[bool]:
    """Mark the carried inputs that become mapped, and give the same for the body's results."""
    while True:
        found = dependence(body, mapped)
        results = [found[number] for number in body.outputs]
        carry = [a or b for a, b in zip(mapped[:count], results[first:], strict=False)]
        if carry == mapped[:count]:
            results[first : first + count] = carry
            return results
        mapped[:count] = carry


def _scan(batch: Batch) -> Sequence[Tensor]:
    attrs, size, mapped = batch.call.attrs, batch.size, list(batch.mapped)
    carried, sliced = attrs["carried"], attrs["sliced"]
    whole = _settled(attrs["body"], mapped, 0, carried)
    operands = [batch.whole(i) if mapped[i] else x for i, x in enumerate(batch.operands)]
    for i in range(carried, carried + sliced):
        operands[i] = operands[i].swapaxes(0, 1) if mapped[i] else operands[i]
    found = batch.apply(*operands, body=_batched(attrs["body"], mapped, whole, size))
    return [
        Value(x.swapaxes(0, 1) if whole[i] and i >= carried else x, whole[i]).whole(size)
        for i, x in enumerate(found)
    ]


def _chosen(mask: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return apply(ops.where, reshaped(mask, (*mask.shape, *(1,) * (x.ndim - 1))), x, y)


def _where_active(
    region: Region, active: Tensor, inputs: Sequence[Tensor], mapped: Sequence[bool]
) -> list[Tensor]:
    """The results of the examples that are active, of which there must be one. The rest are junk.

    The others take an active one's inputs, so that they meet no index out of range, say.
    """
    (size,) = active.shape
    if size and can_fail(region):
        own = positions(size, active.device)
        lanes = apply(ops.where, active, own, apply(ops.where, active, own, 0).max())
        inputs = [slices_at(x, lanes, 0) if m else x for x, m in zip(inputs, mapped, strict=True)]
    found = evaluate(region, [*map(Value, inputs, mapped)], active.device, size)
    return [each.whole(size) for each in found]


def _while_loop(batch: Batch) -> Sequence[Tensor]:
    body, size, count = batch.call.attrs["body"], batch.size, len(batch.call.outputs)
    mapped = list(batch.mapped[1:])
    whole = _settled(body, mapped, 1, count)
    ends_apart = whole[0] or batch.mapped[0]
    if ends_apart:
        mapped[:count] = [True] * count
    operands = [batch.whole(i) if mapped[i - 1] else x for i, x in enumerate(batch.operands) if i]
    if not ends_apart:
        found = batch.apply(batch.operands[0], *operands, body=_batched(body, mapped, whole, size))
        return [
            Value(x, is_mapped).whole(size) for x, is_mapped in zip(found, mapped, strict=False)
        ]

    def step(active: Tensor, *inputs: Tensor) -> list[Tensor]:
        goes_on, *new = _where_active(body, active, inputs, mapped)
        carry = map(functools.partial(_chosen, active), new, inputs)
        return [(active & goes_on).any(), active & goes_on, *carry]

    operands = [batch.whole(0), *operands]
    return batch.apply(operands[0].any(), *operands, body=_region(step, _specs(operands)))[1:]


def _cond(batch: Batch) -> Sequence[Tensor]:
    (predicate, *operands), mapped, size = batch.operands, batch.mapped[1:], batch.size
    true, false = batch.call.attrs["true"], batch.call.attrs["false"]
    if not batch.mapped[0]:
        whole = [True] * len(batch.call.outputs)
        true, false = (_batched(each, mapped, whole, size) for each in (true, false))
        return batch.apply(predicate, *operands, true=true, false=false)

    def zeros(active: Tensor, *inputs: Tensor) -> list[Tensor]:
        return [filled((size, *x.shape), 0, x.dtype, active.device) for x in batch.call.outputs]

    def branch(region: Region, active: Tensor) -> Sequence[Tensor]:
        def run(active: Tensor, *inputs: Tensor) -> list[Tensor]:
            return _where_active(region, active, inputs, mapped)

        if not can_fail(region):
            return run(active, *operands)
        specs = _specs([active, *operands])
        taken, skipped = _region(run, specs), _region(zeros, specs)
        return apply_many(control.cond, active.any(), active, *operands, true=taken, false=skipped)

    first, second = branch(true, predicate), branch(false, ~predicate)
    return [*map(functools.partial(_chosen, predicate), first, second)]


batching(_scan, control.scan_loop)
batching(_while_loop, control.while_loop)
batching(_cond, control.cond)
