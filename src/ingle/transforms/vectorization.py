"""`vmap`: a function of one example, as a function of a batch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ingle.core.errors import ArgumentError, ArgumentTypeError, ShapeError, TracingError
from ingle.core.shapes import as_integer, wrap_axis
from ingle.core.trees import Structure, flatten
from ingle.functions.shape.manipulation import moveaxis
from ingle.ir.control import row_of
from ingle.tensor.tensor import Tensor
from ingle.tensor.updates import rebind
from ingle.transforms.control import batching  # noqa: F401  It registers rules.
from ingle.transforms.traced.arguments import as_leaf, check_function, device_of, write_back
from ingle.transforms.traced.calls import Result
from ingle.transforms.traced.sweeps import Parallel
from ingle.transforms.traced.trace import Binding, Trace, pinned


def vmap(
    f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, *, axis_size: int | None = None
) -> Callable[..., Any]:
    """`f` for each slice of its arguments along an axis, with the results stacked, as batched ops.

    `in_axes` is an axis, `None` for an argument that all examples share, or a tuple with one for
    each positional argument, nested as far into it as need be. Keyword arguments are mapped along
    axis 0. `out_axes` is likewise. `axis_size` is needed only if no argument is mapped.
    """
    check_function("vmap", f)
    for name, axes in ("in_axes", in_axes), ("out_axes", out_axes):
        for axis in flatten(axes)[0]:
            as_integer("vmap", name, axis)

    @functools.wraps(f, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = flatten((args, kwargs))
        axes = _spread("in_axes", in_axes, structure.children[0])
        axes += [0] * (len(leaves) - len(axes))
        device = device_of(leaves)
        rows = {
            i: _in_front(leaves[i], axis, device) for i, axis in enumerate(axes) if axis is not None
        }
        size = _common_size([x.shape[0] for x in rows.values()], axis_size)

        trace = Trace("vmap")
        with trace.running():
            inputs = {
                i: Binding(trace.input(row_of(x._type.spec), x.device, x.requires_grad), x, "rows")
                for i, x in rows.items()
            }
            given = {i: pinned(each.inner) for i, each in inputs.items()}
            own_args, own_kwargs = _rebuilt(structure, (args, kwargs), leaves, given)
            outputs, result_structure = flatten(f(*own_args, **own_kwargs))
            places = _spread("out_axes", out_axes, result_structure)
            outputs = [
                x if axis is None and not isinstance(x, Tensor) else as_leaf(_RESULT, x, device)
                for x, axis in zip(outputs, places, strict=True)
            ]
            now = {i: pinned(x) for i, x in given.items() if isinstance(leaves[i], Tensor)}
            changed = {i: x for i, x in now.items() if x._handle is not inputs[i].inner._handle}
            updates = trace.take_updates()
        del given, own_args, own_kwargs

        stacked = {i: x for i, x in enumerate(outputs) if places[i] is not None}
        shared = {i: x for i, x in enumerate(outputs) if places[i] is None and type(x) is Tensor}
        _check_shared(trace, [*shared.values()], [each.new for each in updates])
        trace.settle_escapes(outputs)
        results = [Result(x, "rows") for x in (*stacked.values(), *changed.values())]
        found = Parallel(trace, [*inputs.values()], results, size).run()
        results = [Result(x, "rows") for x in (*shared.values(), *(each.new for each in updates))]
        common = [x.reshape(x.shape[1:]) for x in Parallel(trace, [], results, 1).run()]

        for i, x in zip(stacked, found, strict=False):
            outputs[i] = _moved(x, 0, wrap_axis("vmap", places[i], x.ndim))
        for i, x in zip(shared, common, strict=False):
            outputs[i] = x
        for i, x in zip(changed, found[len(stacked) :], strict=True):
            rebind(leaves[i], _moved(x, 0, axes[i]))
        for update, x in zip(updates, common[len(shared) :], strict=True):
            write_back(update, x)
        return result_structure.build(outputs)

    return mapped


_RESULT = "vmap: the function's result"


def _spread(name: str, axes: Any, structure: Structure) -> list[Any]:
    """An axis for each leaf, from a tree that may stop short of them."""
    if not flatten(axes)[1].children:
        return [None if axes is None or axes in ((), [], {}) else axes] * len(structure.pick(None))
    try:
        shallow = structure._replace(children=(Structure(None),) * len(structure.children))
        branches = shallow.pick(axes) if structure.container else None
    except LookupError:
        branches = None
    if branches is None:
        raise ArgumentError(f"vmap: {name} has {axes!r} where the values are nested as {structure}")
    pairs = zip(branches, structure.children, strict=True)
    return [axis for branch, child in pairs for axis in _spread(name, branch, child)]


def _rebuilt(
    structure: Structure, tree: Any, leaves: Sequence[Any], given: dict[int, Tensor]
) -> Any:
    """The arguments, with some leaves replaced. One that has none of those is passed as it is."""
    positions = iter(range(len(leaves)))

    def argument(own: Structure, value: Any) -> Any:
        mine = [next(positions) for _ in own.pick(None)]
        if given.keys().isdisjoint(mine):
            return value
        return own.build(given.get(i, leaves[i]) for i in mine)

    (args, kwargs), (by_position, by_name) = tree, structure.children
    own_args = [*map(argument, by_position.children, args)]
    return own_args, dict(
        zip(kwargs, map(argument, by_name.children, kwargs.values()), strict=True)
    )


def _in_front(leaf: Any, axis: int, device: Any) -> Tensor:
    if not isinstance(leaf, Tensor | np.ndarray) or not leaf.ndim:
        what = "a 0-d tensor" if isinstance(leaf, Tensor) else f"a {type(leaf).__name__}"
        error = ShapeError if isinstance(leaf, Tensor) else ArgumentTypeError
        raise error(f"vmap: {what} has no axis {axis} to map over; give it None in in_axes")
    x = as_leaf("vmap: an argument", leaf, device)
    return pinned(_moved(x, wrap_axis("vmap", axis, x.ndim), 0))


def _moved(x: Tensor, source: int, destination: int) -> Tensor:
    return x if source == destination else moveaxis(x, source, destination)


def _common_size(sizes: list[int], axis_size: int | None) -> int:
    if axis_size is not None:
        sizes.append(as_integer("vmap", "axis_size", axis_size))
    if not sizes:
        raise ArgumentError("vmap: no argument is mapped; map one, or give axis_size")
    if any(size != sizes[0] for size in sizes) or sizes[0] < 0:
        raise ShapeError(f"vmap: the mapped axes must have one size, not {sizes}")
    return sizes[0]


def _check_shared(trace: Trace, outputs: Sequence[Tensor], updated: Sequence[Tensor]) -> None:
    for x in filter(trace.varies, outputs):
        raise ShapeError(
            f"vmap: out_axes is None for a result of shape {x.shape} that differs between examples"
        )
    for x in filter(trace.varies, updated):
        raise TracingError(
            f"vmap: the function updates a tensor of shape {x.shape} that all examples share with "
            "values that differ between them. Map that tensor too, or don't update it in place. "
            "For a batch norm, call eval()"
        )
