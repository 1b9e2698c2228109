"""`scan` and `while_loop`: loops that are traced once, whatever their length."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ingle.core import dtypes
from ingle.core.errors import (
    ArgumentError,
    ArgumentTypeError,
    AutodiffError,
    DTypeError,
    ShapeError,
)
from ingle.core.shapes import as_integer
from ingle.core.trees import Structure, flatten
from ingle.device.device import Device
from ingle.ir import control
from ingle.tensor.dispatch import apply_many, filled
from ingle.tensor.tape import TapeNode
from ingle.tensor.tensor import Tensor
from ingle.transforms.control import interpreter  # noqa: F401  It registers kernels.
from ingle.transforms.control.branches import as_predicate
from ingle.transforms.control.hoisting import Sequential
from ingle.transforms.control.regions import closed
from ingle.transforms.traced.arguments import (
    as_leaf,
    check_carriable,
    check_function,
    on_one_device,
    write_back,
)
from ingle.transforms.traced.batching import Value
from ingle.transforms.traced.calls import Result, TracedCall
from ingle.transforms.traced.trace import Binding, Trace, Update, pinned

_Step = Callable[[Any, list[Tensor]], tuple[Any, Any]]
"""From the carry and the rows to the next carry and whatever else the loop gives."""


class _Body(NamedTuple):
    """A traced step. The tensors that it closes over and updates are the end of its carry."""

    trace: Trace
    inputs: list[Binding]
    carry: list[Result]
    others: list[Tensor]
    structure: Structure
    """That of `others`."""
    updates: list[Update]

    def finish(self, structure: Structure, finals: Sequence[Tensor]) -> Any:
        """The carry as the caller sees it."""
        count = len(self.carry) - len(self.updates)
        for update, x in zip(self.updates, finals[count:], strict=False):
            write_back(update, x)
        return structure.build(finals[:count])


def _traced(name: str, step: _Step, init: Any, xs: Sequence[Tensor], device: Device) -> _Body:
    """Trace again if the carry comes out tracked, or in another dtype than a number's default."""
    leaves, structure = flatten(init)
    initial = [as_leaf(f"{name}: the carry", each, device) for each in leaves]
    is_tracked = any(x.requires_grad for x in (*initial, *xs))
    trace = Trace(name)
    while True:
        body = _traced_once(trace, step, structure, initial, xs, device, is_tracked)
        new = [each.inner for each in body.carry]
        retyped = {
            i: as_leaf(name, each, device, new[i].dtype)
            for i, each in enumerate(leaves)
            if not hasattr(each, "dtype") and initial[i].dtype is not new[i].dtype
        }
        retyped = {i: x for i, x in retyped.items() if x.dtype is new[i].dtype}
        if not retyped and (is_tracked or not any(x.requires_grad for x in new)):
            _check_carry(name, initial, new)
            return body
        trace = Trace(name, keys=trace.keys)
        is_tracked |= any(x.requires_grad for x in new)
        for i, x in retyped.items():
            leaves[i] = initial[i] = x


def _traced_once(
    trace: Trace,
    step: _Step,
    structure: Structure,
    initial: Sequence[Tensor],
    xs: Sequence[Tensor],
    device: Device,
    is_tracked: bool,
) -> _Body:
    name = trace.name
    context = next(filter(None, (x.device._context for x in (*initial, *xs))), None)
    with trace.running():
        carry = [
            Binding(trace.input(x._type.spec, _placed(x, context), is_tracked), x, "carry")
            for x in initial
        ]
        rows = [
            Binding(trace.input(control.row_of(x._type.spec), x.device, x.requires_grad), x, "rows")
            for x in xs
        ]
        new, others = step(
            structure.build(pinned(each.inner) for each in carry),
            [pinned(each.inner) for each in rows],
        )
        new = [
            as_leaf(f"{name}: the carry", each, device, old.dtype)
            for each, old in zip(_like(name, structure, new), initial, strict=True)
        ]
        others, others_structure = flatten(others)
        others = [as_leaf(f"{name}: the function's result", each, device) for each in others]
        updates = trace.take_updates()
    check_carriable(trace, updates)
    hidden = [each.binding._replace(role="carry") for each in updates]
    trace.settle_escapes([*new, *others], hidden)
    results = [Result(x, "carry") for x in (*new, *(each.new for each in updates))]
    return _Body(trace, [*carry, *hidden, *rows], results, others, others_structure, updates)


def _placed(x: Tensor, context: Any) -> Device:
    return x.device._in_context(x.device._context or context) if context else x.device


def _like(name: str, structure: Structure, carry: Any) -> list[Any]:
    """The new carry's leaves, in the order of the old one's."""
    leaves, own = flatten(carry)
    try:
        picked = structure.pick(carry)
        if len(picked) == len(leaves) and {*map(id, picked)} == {*map(id, leaves)}:
            return picked
    except LookupError:
        pass
    raise ArgumentTypeError(f"{name}: the carry is nested as {structure}, but comes out as {own}")


def _check_carry(name: str, old: Sequence[Tensor], new: Sequence[Tensor]) -> None:
    for position, (x, y) in enumerate(zip(old, new, strict=False)):
        what = f"{name}: tensor {position} of the carry"
        if x.shape != y.shape:
            raise ShapeError(f"{what} goes in with shape {x.shape}, but comes out with {y.shape}")
        if x.dtype is not y.dtype:
            raise DTypeError(f"{what} goes in as {x.dtype}, but comes out as {y.dtype}")


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """`carry, y = f(carry, x)` for each row `x` of `xs`. It gives the last carry, and `y` stacked.

    All three may be nested, and `xs` may be `None` if `length` is given. The carry starts as
    `init`, and keeps its shapes and dtypes. With `reverse`, the rows are visited from the last, and
    each `y` still lines up with its `x`.
    """
    check_function("scan", f)
    return on_one_device((init, xs), functools.partial(_scan, f, init, xs, length, reverse))


def _scan(
    f: Callable[..., Any], init: Any, xs: Any, length: int | None, reverse: bool, device: Device
) -> tuple[Any, Any]:
    leaves, structure = flatten(xs)
    stacks = [as_leaf("scan: xs", each, device) for each in leaves]
    steps = _length(stacks, length)

    def step(carry: Any, rows: list[Tensor]) -> tuple[Any, Any]:
        result = f(carry, structure.build(rows))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise ArgumentTypeError(
                f"scan: the function must return a pair, (carry, y), not {type(result).__name__}"
            )
        return result[0], result[1]

    body = _traced("scan", step, init, stacks, device)
    results = [*body.carry, *(Result(x, "rows") for x in body.others)]
    found = Sequential(body.trace, body.inputs, results, steps, bool(reverse)).run()
    count = len(body.carry)
    return body.finish(flatten(init)[1], found[:count]), body.structure.build(found[count:])


def _length(stacks: Sequence[Tensor], length: int | None) -> int:
    if any(not x.ndim for x in stacks):
        raise ShapeError("scan: a 0-d tensor in xs has no rows")
    lengths = [x.shape[0] for x in stacks]
    lengths += [] if length is None else [as_integer("scan", "length", length)]
    if not lengths:
        raise ArgumentError("scan: needs xs or a length")
    if any(each != lengths[0] for each in lengths):
        raise ShapeError(f"scan: xs and length must give one number of steps, not {lengths}")
    if not 0 <= lengths[0] <= control.MAX_LENGTH:
        raise ArgumentError(f"scan: the length is from 0 to 2**31 - 1, not {lengths[0]}")
    return int(lengths[0])


class _While(TracedCall):
    """Its first input and result are the predicate, which is carried."""

    def execute(self, tape: Sequence[TapeNode]) -> list[Tensor]:
        device = self.results[0].inner.device.inner()
        predicate, *carry = (each for each in self.inputs if each.role == "carry")
        known = {x.inner._handle: Value(x.outer) for x in self.inputs if x.role != "carry"}
        outputs = [each.inner._handle for each in self.results]
        (body,), shared = closed([x.inner._handle for x in carry], [outputs], known, device)
        operands = [each.outer.inner() for each in (predicate, *carry)]
        return [predicate.outer, *apply_many(control.while_loop, *operands, *shared, body=body)]

    def pulled_back(
        self, g: Mapping[int, Tensor], wanted: Sequence[bool], differentiable: bool
    ) -> dict[int, Tensor]:
        raise AutodiffError(
            "while_loop has no gradient by reverse mode, since it keeps none of its steps. Use "
            "scan with a fixed length, or jvp or jacfwd, or detach() its results"
        )

    def pushed_forward(
        self, given: Mapping[int, Tensor], differentiable: bool
    ) -> dict[int, Tensor]:
        tangents, results = self.traced_tangents(given, differentiable)
        both = _While(self.trace, [*self.inputs, *tangents], [*self.results, *results.values()])
        return dict(zip(results, both.run(differentiable)[len(self.results) :], strict=True))


def while_loop(cond: Callable[[Any], Any], body: Callable[[Any], Any], init: Any) -> Any:
    """`carry = body(carry)` for as long as `cond(carry)` is true. It returns the last carry.

    The carry may be nested. It starts as `init`, and keeps its shapes and dtypes. Forward mode goes
    through the loop, and reverse mode doesn't.
    """
    check_function("while_loop", cond, body)
    return on_one_device(init, functools.partial(_while_loop, cond, body, init))


def _while_loop(
    cond: Callable[[Any], Any], body: Callable[[Any], Any], init: Any, device: Device
) -> Any:
    leaves, structure = flatten(init)
    if not leaves:
        raise ArgumentError("while_loop: the carry holds no tensor")

    def holds(carry: Any) -> Tensor:
        own, nesting = flatten(carry)
        copies = [as_leaf("while_loop: the carry", each, device) for each in own]
        return as_predicate("while_loop", cond(nesting.build(copies)), device)

    def step(carry: Any, rows: list[Tensor]) -> tuple[Any, Any]:
        new = body(carry)
        _like("while_loop", structure, new)
        return new, holds(new)

    first = holds(init)
    traced = _traced("while_loop", step, init, [], device)
    trace, inputs, results = traced.trace, traced.inputs, traced.carry
    with trace.running():
        flag = Binding(trace.input(control.PREDICATE, device), first, "carry")
        if trace.position is not None:
            results = [*results, Result(trace.position + 1, "carry")]
    if trace.position is not None:
        inputs = [*inputs, Binding(trace.position, filled((), 0, dtypes.uint32, device), "carry")]
    found = _While(trace, [flag, *inputs], [Result(traced.others[0], "carry"), *results]).run()
    return traced.finish(structure, found[1:])
