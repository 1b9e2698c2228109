"""An op, and one checked use of it."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from ingle.core import dtypes
from ingle.core.dtypes import DType
from ingle.core.errors import ArgumentError
from ingle.core.promotion import Defaults, Operand, promote
from ingle.core.public import public
from ingle.core.shapes import Shape, check_shape


@public("ingle.extension")
class Spec(NamedTuple):
    """All that is known of an operand before it is computed."""

    shape: Shape
    dtype: DType
    scalar: bool = False
    """The operand is a Python number in place of a handle, still to be rounded to `dtype`."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


Rule: TypeAlias = Callable[..., Spec | tuple[Spec, ...]]
Promotion: TypeAlias = Callable[[Sequence[Operand], Defaults], Sequence[DType]]


def keep_dtypes(operands: Sequence[Operand], defaults: Defaults) -> list[DType]:
    """Tensors stay as they are. A Python float is as precise as any of them, and float32."""
    floats = [each for each in operands if isinstance(each, DType) and each.kind == "float"]
    numbers = defaults._replace(float=promote([dtypes.float32, *floats], defaults))
    return [each if isinstance(each, DType) else numbers.of(each) for each in operands]


def common_dtype(operands: Sequence[Operand], defaults: Defaults) -> list[DType]:
    return [promote(operands, defaults)] * len(operands)


def common_inexact(operands: Sequence[Operand], defaults: Defaults) -> list[DType]:
    """Like `common_dtype`, but integers and bools become the default float."""
    return [promote([*operands, float], defaults)] * len(operands)


OPS: dict[str, Op] = {}

SIZE_ATTRIBUTES = frozenset(
    {"count", "counts", "extents", "scale", "shape", "size", "sizes", "starts"}
)
"""The attributes that change with the operands' sizes, and so may be symbolic."""
Sizes: TypeAlias = tuple[Any, ...]


@dataclass(eq=False, repr=False)
class Op:
    """An operation: a name and a rule from operands and attributes to results.

    The rule takes a `Spec` for each operand, and the attributes as keywords. It refuses whatever
    a backend couldn't run safely. Attributes are hashable plain data: `None`, numbers, strings,
    dtypes and tuples of them. Loops and branches also hold a `Region`.
    """

    name: str
    rule: Rule
    promotion: Promotion = keep_dtypes
    """The dtypes that dispatch converts the operands to, ahead of the rule."""
    elementwise: bool = False
    layout: bool = False
    """The op only rearranges its one operand, so a backend needn't copy."""
    takes_scalars: bool = False
    replaces: tuple[int, ...] = ()
    """For an update, the operand that each result replaces, and falls back to as `commit` does."""
    expand: Callable[[Call], Any] | None = None
    """Gives the `Graph` of other ops that serves where a backend declines this one."""
    is_long: bool = False
    """That graph grows with the operands. It has no index to check, and gives no view."""

    def __post_init__(self) -> None:
        if self.name in OPS:
            raise ArgumentError(f"an op named {self.name!r} already exists")
        OPS[self.name] = self

    @functools.cached_property
    def operand_names(self) -> tuple[str, ...]:
        parameters = inspect.signature(self.rule).parameters.values()
        return tuple(p.name for p in parameters if p.kind < p.VAR_POSITIONAL)

    def call(self, *inputs: Spec, **attrs: Any) -> Call:
        """Check one use of this op, and work out its results."""
        result = self.rule(*inputs, **attrs)
        outputs = (result,) if isinstance(result, Spec) else result
        for output in outputs:
            check_shape(self.name, output.shape)
        return Call(self, inputs, tuple(sorted(attrs.items())), outputs)

    def __repr__(self) -> str:
        return self.name


class Call(NamedTuple):
    """The op record: an op with its attributes and the specs of its operands and results."""

    op: Op
    inputs: tuple[Spec, ...]
    attr_items: tuple[tuple[str, Any], ...]
    outputs: tuple[Spec, ...]

    @property
    def attrs(self) -> Mapping[str, Any]:
        return dict(self.attr_items)

    @property
    def output(self) -> Spec:
        return self.outputs[0]

    @property
    def sizes(self) -> Sizes:
        """The values of its `SIZE_ATTRIBUTES`, in the order of their names."""
        return tuple([value for name, value in self.attr_items if name in SIZE_ATTRIBUTES])


def primitive(**traits: Any) -> Callable[[Rule], Op]:
    """Declare the op that a rule describes, under the rule's name."""
    return lambda rule: Op(rule.__name__.rstrip("_"), rule, **traits)


def private(op: Op) -> Op:
    """An op that only a backend makes. It trusts its operands, so no file or client may name it."""
    return OPS.pop(op.name)
