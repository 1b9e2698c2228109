"""What a fused kernel computes, with no sizes in it: one program serves every shape."""

from __future__ import annotations

from typing import Any, NamedTuple

from ingle.core.dtypes import DType


class Expression(NamedTuple):
    """`args` are the positions of earlier expressions. Besides the elementwise primitives:

    | op | value |
    |---|---|
    | axis, scalar, number | the loop variable, scalar operand or integer argument at `attr` |
    | affine | a sum of `args`, each times an integer argument; see `Coefficients` |
    | quotient, modulo | of a non-negative index by a size |
    | within | whether 0 <= index < size |
    | load | buffer `attr` at an index, under an optional mask |
    | checked | an index, wrapped if `attr[1]`; if out of range, 0, and buffer `attr[0]` gets it |
    | reduce, scan | the reduction or scan over the reduced axes, combined by `attr` |
    """

    op: str
    dtype: DType
    args: tuple[int, ...] = ()
    attr: Any = None


class Coefficients(NamedTuple):
    """Positions among the integer arguments; `None` is a factor of 1, or an offset of 0."""

    factors: tuple[int | None, ...]
    offset: int | None


class Store(NamedTuple):
    buffer: int
    position: int
    value: int
    combine: str = ""
    """"add", "prod" or "max" joins the value to what the buffer holds."""
    mask: tuple[int, ...] = ()
    """A condition for storing at all, the same for every element."""


class LoopProgram(NamedTuple):
    """Loops over the kept (not reduced) axes, and within them over the reduced axes.

    The axes are numbered in that order. A kernel takes `numbers` integer arguments, the first of
    which are the axes' sizes. A row is all iterations of the reduced axes for one of the kept.
    """

    expressions: tuple[Expression, ...]
    stores: tuple[Store, ...]
    buffers: tuple[DType, ...]
    scalars: tuple[DType, ...]
    numbers: int
    index_dtype: DType
    kept: int
    reduced: int
    along_reduced: bool
    """Vectors run along the last reduced axis. Otherwise they run along the last kept one."""
    lanes: int
    aligned: bool
    """Every run of `lanes` consecutive elements starts at a multiple of `lanes`."""
    resident: int = 0
    """How many elements of a short row each thread keeps in registers, from pass to pass."""
    fixed: tuple[tuple[int, int], ...] = ()
    """The integer arguments that are compiled in, by position: some sizes and small strides."""
    unrolls_first: bool = False
    """The first axis is short and fixed. It is written out, inside all the other loops."""
    splits_rows: bool = False
    """Rows are cut at the edges of overlays, so that a whole vector is on one side of each."""
    transposes: bool = False
    """Some access has its neighbours along the kept axis before the last."""

    @property
    def vector_axis(self) -> int:
        return self.kept + self.reduced - 1 if self.along_reduced else self.kept - 1

    def factors(self, index: int) -> dict[int, int | None]:
        """An index's factor for each axis, as in `Coefficients`. `{}` if it has other terms."""
        _, _, args, (factors, _) = self.expressions[index]
        terms = [self.expressions[arg] for arg in args]
        if any(each.op != "axis" for each in terms):
            return {}
        return {each.attr: factor for each, factor in zip(terms, factors, strict=True)}

    def edge_tests(self) -> list[int]:
        """The `within`s that hold for one stretch of each row along the last kept axis."""
        outer = range(self.unrolls_first, self.kept)
        return [
            number
            for number, each in enumerate(self.expressions)
            if each.op == "within"
            for factors in [self.factors(each.args[0])]
            if (self.kept - 1, None) in factors.items() and all(axis in outer for axis in factors)
        ]

    def varies_along_rows(self) -> list[bool]:
        """For each expression, whether it changes along the reduced axes."""
        varies: list[bool] = []
        for op, _, args, attr in self.expressions:
            own = op == "scan" or (op == "axis" and attr >= self.kept)
            varies.append(own or (op != "reduce" and any(varies[arg] for arg in args)))
        return varies

    def overwritable(self) -> dict[int, list[int]]:
        """For each buffer that is stored to, the input buffers that it may alias.

        Such an input is read only at the stored position, and only before the store.
        """
        varies, places = self.varies_along_rows(), dict[int, set[tuple[int, ...]]]()
        # Spare threads recompute a row, and would check an index that is already overwritten.
        has_checks = self.reduced and any(each.op == "checked" for each in self.expressions)
        if has_checks or any(
            s.combine or varies[s.position] or varies[s.value] for s in self.stores
        ):
            return {}
        for op, _, args, attr in self.expressions:
            if op == "load":
                places.setdefault(attr, set()).add(args)
        return {
            store.buffer: [
                buffer
                for buffer, read in places.items()
                if read == {(store.position,)}
                and self.buffers[buffer] is self.buffers[store.buffer]
            ]
            for store in self.stores
        }

    @property
    def name(self) -> str:
        """The ops that it fuses, for profiles."""
        names = (
            each.attr if each.op in ("reduce", "scan") else each.op for each in self.expressions
        )
        shown = [name for name in dict.fromkeys(names) if name not in _PLUMBING]
        return "_".join(shown[:8]).replace("checked", "index") or "copy"


_PLUMBING = ("axis", "scalar", "number", "affine", "quotient", "modulo", "within", "load")
