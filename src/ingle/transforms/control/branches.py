"""`cond`: one of two functions, chosen on the device."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ingle.autodiff.linear_maps import pull_back
from ingle.core import dtypes
from ingle.core.errors import ArgumentTypeError, DTypeError, ShapeError
from ingle.core.promotion import promote
from ingle.core.trees import Structure, flatten
from ingle.device.device import Checkpointing, Device
from ingle.ir import control
from ingle.tensor.dispatch import apply_many
from ingle.tensor.host import number_type
from ingle.tensor.indexing import converted, reshaped
from ingle.tensor.tape import TapeNode
from ingle.tensor.tensor import Tensor
from ingle.transforms.control import interpreter  # noqa: F401  It registers kernels.
from ingle.transforms.control.regions import closed
from ingle.transforms.traced.arguments import as_leaf, check_function, on_one_device, write_back
from ingle.transforms.traced.batching import Value
from ingle.transforms.traced.calls import Result, TracedCall, or_zeros
from ingle.transforms.traced.trace import Binding, Trace, pinned

_Pairs = Mapping[int, tuple[Tensor | None, Tensor | None]]


def as_predicate(op: str, value: Any, device: Device) -> Tensor:
    x = as_leaf(f"{op}: the condition", value, device)
    if x.size != 1:
        raise ShapeError(f"{op}: the condition must be one element, not shape {x.shape}")
    return pinned(converted(reshaped(x.inner(), ()), dtypes.bool_))


class _Branches(TracedCall):
    """Its results are those of the true branch, and then those of the false one."""

    def __init__(
        self, trace: Trace, predicate: Tensor, inputs: Sequence[Binding], both: Sequence[Tensor]
    ) -> None:
        super().__init__(trace, inputs, [Result(x, "shared") for x in both])
        self._predicate, self._count = predicate, len(both) // 2
        self._branches = both[: self._count], both[self._count :]

    def execute(self, tape: Sequence[TapeNode]) -> list[Tensor]:
        known = {each.inner._handle: Value(each.outer) for each in self.inputs}
        outputs = [[x._handle for x in branch] for branch in self._branches]
        device = self.results[0].inner.device.inner()
        (true, false), operands = closed([], outputs, known, device)
        return list(apply_many(control.cond, self._predicate, *operands, true=true, false=false))

    def live_results(self, tape: set[TapeNode]) -> list[bool]:
        return [x._node in tape or y._node in tape for x, y in zip(*self._branches, strict=True)]

    def context_of(self, position: int) -> Checkpointing | None:
        true, false = (branch[position].device._context for branch in self._branches)
        return true or false

    def pulled_back(
        self, g: Mapping[int, Tensor], wanted: Sequence[bool], differentiable: bool
    ) -> dict[int, Tensor]:
        live = self.live_inputs(wanted)
        with self.trace.running():
            given = [self.new_input(x, x, "shared", differentiable) for x in g.values()]
            cotangents = [each.inner for each in given]
            true, false = (
                pull_back(
                    [*self.nodes_of(live)], [own[i]._node for i in g], cotangents, differentiable
                )
                for own in self._branches
            )
        return self._derived(
            given, dict(zip(live, zip(true, false, strict=True), strict=True)), differentiable
        )

    def pushed_forward(
        self, given: Mapping[int, Tensor], differentiable: bool
    ) -> dict[int, Tensor]:
        tangents, results = self.traced_tangents(given, differentiable)
        found = {position: each.inner for position, each in results.items()}
        pairs = {i: (found.get(i), found.get(self._count + i)) for i in range(self._count)}
        return self._derived(tangents, pairs, differentiable)

    def _derived(
        self, given: Sequence[Binding], pairs: _Pairs, differentiable: bool
    ) -> dict[int, Tensor]:
        """Run the branches' derivatives. Each computes what it needs of its branch again."""
        likes = {i: y if x is None else x for i, (x, y) in pairs.items()}
        present = {i: like for i, like in likes.items() if like is not None}
        with self.trace.running():
            both = [or_zeros(pairs[i][side], x) for side in (0, 1) for i, x in present.items()]
        call = _Branches(self.trace, self._predicate, [*given, *self.inputs], both)
        return dict(zip(present, call.run(differentiable), strict=True))


def cond(pred: Any, true: Callable[..., Any], false: Callable[..., Any], *operands: Any) -> Any:
    """`true(*operands)` if `pred` is true, and else `false(*operands)`, with no read of `pred`.

    Both are traced, and must return the same nesting, shapes and dtypes. Only one is computed,
    except under `vmap` with a mapped `pred`.
    """
    check_function("cond", true, false)
    return on_one_device((pred, operands), functools.partial(_cond, pred, true, false, operands))


def _cond(
    pred: Any, true: Callable[..., Any], false: Callable[..., Any], operands: Any, device: Device
) -> Any:
    leaves, structure = flatten(operands)
    predicate = as_predicate("cond", pred, device)
    leaves = [as_leaf("cond", x, device) if _is_numeric(x) else x for x in leaves]

    trace = Trace("cond", repeats=False)
    with trace.running():
        returned, updates = [], []
        for branch in (true, false):
            given = structure.build(pinned(x) if type(x) is Tensor else x for x in leaves)
            own, nesting = flatten(branch(*given))
            own = [pinned(x) if isinstance(x, Tensor) else x for x in own]
            returned.append((own, nesting))
            updates.append({id(each.target): each for each in trace.take_updates()})
        first, second = _matched(returned[0], returned[1], device)
        changed = updates[0] | updates[1]
        for made, results in zip(updates, (first, second), strict=True):
            results += [made[i].new if i in made else x.binding.inner for i, x in changed.items()]
    # What depends on a tensor may only be computed if its branch is taken.
    trace.settle_escapes([*first, *second], trace.captures.values())
    found = _Branches(trace, predicate, [], [*first, *second]).run()
    count = len(found) - len(changed)
    for update, x in zip(changed.values(), found[count:], strict=True):
        write_back(update, x)
    return returned[0][1].build(found[:count])


def _is_numeric(leaf: Any) -> bool:
    is_packed = isinstance(leaf, Tensor) and leaf.is_quantized
    return not is_packed and (number_type(leaf) is not None or hasattr(leaf, "__array__"))


def _matched(
    true: tuple[list[Any], Structure], false: tuple[list[Any], Structure], device: Device
) -> tuple[list[Tensor], list[Tensor]]:
    """Both branches' results as tensors, in one order. A number takes its counterpart's dtype."""
    (first, nesting), (leaves, other) = true, false
    try:
        order = nesting.pick(other.build(range(len(leaves))))
    except LookupError:
        order = None
    if order is None or len(order) != len(leaves) or any(type(i) is not int for i in order):
        raise ArgumentTypeError(f"cond: one branch returns {nesting}, and the other {other}")
    results: tuple[list[Tensor], list[Tensor]] = [], []
    for position, pair in enumerate(zip(first, map(leaves.__getitem__, order), strict=True)):
        kinds = [x.dtype if type(x) is Tensor else number_type(x) or bool for x in pair]
        dtype = promote(kinds, device.settings.defaults)
        x, y = (as_leaf("cond: a branch's result", each, device, dtype) for each in pair)
        if x.shape != y.shape:
            raise ShapeError(f"cond: result {position} has shapes {x.shape} and {y.shape}")
        if x.dtype is not y.dtype:
            raise DTypeError(f"cond: result {position} has dtypes {x.dtype} and {y.dtype}")
        results[0].append(x)
        results[1].append(y)
    return results
