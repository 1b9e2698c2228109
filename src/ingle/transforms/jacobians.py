"""Products with a function's Jacobian, and the whole of it, on any device and to any order."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ingle.autodiff.backward import zeros_of
from ingle.autodiff.linear_maps import pull_back, push_forward
from ingle.core.errors import ArgumentError, ArgumentTypeError, DTypeError, ShapeError
from ingle.core.modes import TRACKING, is_tracking
from ingle.core.shapes import as_integers
from ingle.core.trees import Structure, flatten
from ingle.device.device import Checkpointing
from ingle.functions.creation import eye
from ingle.functions.shape.manipulation import moveaxis
from ingle.tensor.placement import in_context
from ingle.tensor.routes import merge_devices
from ingle.tensor.tape import TapeNode
from ingle.tensor.tensor import Tensor
from ingle.transforms.differentiation import chosen_positions, context_of, dependence
from ingle.transforms.traced.arguments import as_leaf, check_function, device_of
from ingle.transforms.traced.trace import pinned
from ingle.transforms.vectorization import vmap


class _Linearization:
    """One call of a function, with the tape from its float arguments to its results."""

    def __init__(
        self, op: str, f: Callable[..., Any], primals: Sequence[Any], has_aux: bool
    ) -> None:
        check_function(op, f)
        leaves, self.structure = flatten(tuple(primals))
        self._op, self._device = op, device_of(leaves)
        self._context, self._is_tracking = context_of(leaves), is_tracking()
        with TRACKING:
            given = [*map(self._watched, leaves)]
            self.inputs = {i: pinned(x) for i, x in enumerate(given) if _has_derivative(x)}
            if not self.inputs:
                raise DTypeError(f"{op}: only floats have derivatives, and no argument holds any")
            result = f(*self.structure.build(given))
            if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
                raise ArgumentTypeError(f"{op}: has_aux needs a pair, not {type(result).__name__}")
            result, aux = result if has_aux else (result, None)
            outputs, self.result_structure = flatten(result)
            self.outputs = [as_leaf(f"{op}: the result", x, self._device) for x in outputs]
            others, aux_structure = flatten(aux)
            others = [*map(_pinned_if_dense, others)]
        nodes = [x._node for x in (*self.outputs, *others) if type(x) is Tensor and x._node]
        self._outer = dependence(nodes, {x._node for x in self.inputs.values()})[1]  # type: ignore[misc]
        self._is_nested = any(x._node in self._outer for x in self.outputs)
        self.result = self.result_structure.build(map(self._released, self.outputs))
        self.aux = aux_structure.build(map(self._released, others))

    def _watched(self, leaf: Any) -> Any:
        if isinstance(leaf, float | complex) or hasattr(leaf, "__array__"):
            leaf = as_leaf(f"{self._op}: an argument", leaf, self._device)
        if not _has_derivative(leaf):
            return leaf
        context = leaf.device._context or self._context or Checkpointing.DISABLED
        return in_context(leaf, context, TapeNode(lambda g: (g,), (leaf._node,)))

    def _released(self, x: Any) -> Any:
        """Without its history, unless an enclosing derivative needs that."""
        if type(x) is not Tensor:
            return x
        if x._node in self._outer and self._is_tracking:
            return in_context(x, x.device._context, x._node)
        return in_context(x, x.device._context and self._context, None)

    def _is_differentiable(self, given: Sequence[Tensor]) -> bool:
        is_nested = self._is_nested and self._is_tracking
        return is_tracking() and (is_nested or any(x.requires_grad for x in given))

    def forward(self, tangents: dict[int, Tensor]) -> list[Tensor]:
        """Each output's tangent, from those of some inputs."""
        differentiable = self._is_differentiable([*tangents.values()])
        seeds = {self.inputs[i]._node: _kept(x, differentiable) for i, x in tangents.items()}
        found = push_forward(seeds, [x._node for x in self.outputs], differentiable)  # type: ignore[arg-type]
        return [*map(functools.partial(_derivative, differentiable), found, self.outputs)]

    def backward(self, cotangents: dict[int, Tensor]) -> list[Tensor | None]:
        """Each argument's gradient, from those of some outputs. It is `None` for a non-float."""
        differentiable = self._is_differentiable([*cotangents.values()])
        inputs: list[Any] = [x._node for x in self.inputs.values()]
        outputs = [self.outputs[i]._node for i in cotangents]
        seeds = [_kept(x, differentiable) for x in cotangents.values()]
        found = pull_back(inputs, outputs, seeds, differentiable)
        grads = map(functools.partial(_derivative, differentiable), found, self.inputs.values())
        by_leaf = dict(zip(self.inputs, grads, strict=True))
        return [by_leaf.get(i) for i in range(len(self.structure.pick(None)))]

    def fitted(
        self, what: str, tree: Any, structure: Structure, primals: dict[int, Tensor]
    ) -> dict[int, Tensor]:
        """The tangents or cotangents in a tree, checked against the values that they belong to."""
        try:
            leaves = structure.pick(tree)
        except LookupError as error:
            raise ArgumentError(f"{self._op}: the {what}s are nested wrongly: {error}") from None
        found = {}
        for i, primal in primals.items():
            if leaves[i] is not None and _has_derivative(primal):
                device = primal.device.inner()
                x = found[i] = as_leaf(f"{self._op}: a {what}", leaves[i], device, primal.dtype)
                if x.shape != primal.shape:
                    raise ShapeError(
                        f"{self._op}: a {what} has shape {x.shape}, not {primal.shape}"
                    )
                if x.dtype is not primal.dtype:
                    raise DTypeError(f"{self._op}: a {what} is {x.dtype}, not {primal.dtype}")
                merge_devices(self._op, (primal._type.plain, x._type.plain))
        return found


def _has_derivative(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and leaf.dtype.is_inexact


def _pinned_if_dense(leaf: Any) -> Any:
    return pinned(leaf) if isinstance(leaf, Tensor) and not leaf.is_quantized else leaf


def _kept(x: Tensor, differentiable: bool) -> Tensor:
    return pinned(x) if differentiable else x.inner()


def _derivative(differentiable: bool, x: Tensor | None, like: Tensor) -> Tensor:
    return zeros_of(like._type) if x is None else _kept(x, differentiable)


def jvp(
    f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """`f(*primals)`, and its derivative in the direction of `tangents`, by forward mode.

    The tangents are nested as the primals are, with `None` for zeros. With `has_aux`, `f` returns a
    pair, whose second item comes third here.
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise ArgumentTypeError(
            "jvp: primals and tangents are tuples, with an item for each argument, not "
            f"{type(primals).__name__} and {type(tangents).__name__}"
        )
    leaves, structure = flatten(tuple(tangents))  # `f` may update a tensor that is also a tangent.
    tangents = structure.build(map(_pinned_if_dense, leaves))
    call = _Linearization("jvp", f, primals, has_aux)
    found = call.forward(call.fitted("tangent", tangents, call.structure, call.inputs))
    return (call.result, call.result_structure.build(found), call.aux)[: 2 + bool(has_aux)]


def vjp(f: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`f(*primals)`, and a function from a cotangent of that to a tuple of the primals' cotangents.

    That function can be called many times. With `has_aux`, `f` returns a pair, whose second item
    comes third here.
    """
    call = _Linearization("vjp", f, primals, has_aux)

    def pullback(cotangent: Any) -> Any:
        outputs = dict(enumerate(call.outputs))
        given = call.fitted("cotangent", cotangent, call.result_structure, outputs)
        return call.structure.build(call.backward(given))

    return (call.result, pullback, call.aux)[: 2 + bool(has_aux)]


def _basis(x: Tensor) -> Tensor:
    return eye(x.size, dtype=x.dtype, device=x.device.inner()).reshape(x.size, *x.shape)


def _by_columns(call: _Linearization) -> list[list[Any]]:
    blocks = [call.structure.pick(None) for _ in call.outputs]
    for i, x in call.inputs.items():
        columns = vmap(lambda tangent, i=i: call.forward({i: tangent}))(_basis(x))
        for row, block, y in zip(blocks, columns, call.outputs, strict=True):
            row[i] = moveaxis(block, 0, -1).reshape(*y.shape, *x.shape)
    return blocks


def _by_rows(call: _Linearization) -> list[list[Any]]:
    blocks = []
    for i, y in enumerate(call.outputs):
        rows = vmap(lambda cotangent, i=i: call.backward({i: cotangent}))(_basis(y))
        blocks.append([None if x is None else x.reshape(*y.shape, *x.shape[1:]) for x in rows])
    return blocks


def _jacobian(
    op: str, f: Callable[..., Any], argnums: int | Sequence[int], has_aux: bool, holomorphic: bool
) -> Callable[..., Any]:
    check_function(op, f)
    positions = as_integers(op, "argnums", argnums)

    @functools.wraps(f, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        chosen = chosen_positions(positions, len(args), op)

        def of_chosen(*primals: Any) -> Any:
            replaced = dict(zip(chosen, primals, strict=True))
            return f(*[replaced.get(i, each) for i, each in enumerate(args)], **kwargs)

        call = _Linearization(op, of_chosen, [args[i] for i in chosen], has_aux)
        _check_kinds(op, [*call.inputs.values()], call.outputs, holomorphic)
        blocks = _by_columns(call) if op == "jacfwd" else _by_rows(call)
        trees = [call.structure.build(row) for row in blocks]
        found = call.result_structure.build(
            tree if isinstance(argnums, Sequence) else tree[0] for tree in trees
        )
        return (found, call.aux) if has_aux else found

    return jacobian


def _check_kinds(
    op: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], holomorphic: bool
) -> None:
    for x in (*inputs, *outputs):
        if not x.dtype.is_inexact or (holomorphic and x.dtype.kind != "complex"):
            wanted = "complex numbers, since it is holomorphic" if holomorphic else "floats"
            raise DTypeError(f"{op}: the function must take and return {wanted}, not {x.dtype}")
    role, basis = ("argument", inputs) if op == "jacfwd" else ("result", outputs)
    if not holomorphic and any(x.dtype.kind == "complex" for x in basis):
        raise DTypeError(f"{op}: a complex {role} needs holomorphic=True; or use jvp or vjp")


def jacfwd(
    f: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
) -> Callable[..., Any]:
    """A function for `f`'s Jacobian, by forward mode. That suits few inputs and many outputs.

    It has the result's shape and then the argument's. For nested ones, each leaf of the result
    holds a tree like the argument. With `has_aux`, it gives `(jacobian, aux)`.
    """
    return _jacobian("jacfwd", f, argnums, has_aux, holomorphic)


def jacrev(
    f: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
) -> Callable[..., Any]:
    """Like `jacfwd`, by reverse mode. That suits many inputs and few outputs."""
    return _jacobian("jacrev", f, argnums, has_aux, holomorphic)


def hessian(
    f: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
) -> Callable[..., Any]:
    """A function for `f`'s second derivatives: `jacfwd` of `jacrev`."""
    return jacfwd(jacrev(f, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic)
