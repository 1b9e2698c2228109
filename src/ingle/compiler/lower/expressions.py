"""From a kernel spec to the expression of each stored element, in terms of the loop variables."""

from __future__ import annotations

import functools
import math

from ingle.compiler.kernel.program import Store
from ingle.compiler.kernel.target import Target
from ingle.compiler.layout import broadcast_strides
from ingle.compiler.lower.generalise import Draft, Lowered, generalise
from ingle.compiler.lower.indices import AffineIndex, ExpressionTable, SplitAxis, weighted_sum
from ingle.compiler.lower.kernel_spec import KernelSpec, SpecEntry
from ingle.compiler.schedule.dag import UPDATES, Pattern
from ingle.core import dtypes
from ingle.core.cache import cached
from ingle.core.shapes import Shape, contiguous_strides
from ingle.core.symbolic import surely_divides, surely_equal

Mask = tuple[int, ...]
"""The expression that guards a load which may be out of bounds, or `()` if there is none."""

_NARROW_INDEX_LIMIT = 2**31 - 2**20  # Leaves room for a loop to step past its end.


@cached
def lower(spec: KernelSpec, target: Target) -> Lowered:
    loops = spec.pattern
    while True:
        try:
            return generalise(_Lowering(spec, loops).draft(), target)
        except SplitAxis as split:
            size, reduced = loops[split.axis]
            halves = ((size // split.inner, reduced), (split.inner, reduced))
            loops = (*loops[: split.axis], *halves, *loops[split.axis + 1 :])


def _span(entry: SpecEntry) -> int:
    if entry.op != "buffer":
        return 0
    return sum(abs(s) * (size - 1) for s, size in zip(entry.attr.strides, entry.shape, strict=True))


class _Lowering:
    def __init__(self, spec: KernelSpec, loops: Pattern) -> None:
        self.spec, self.entries = spec, spec.entries
        reaches = (each for x in self.entries for each in (math.prod(x.shape), _span(x)))
        is_narrow = all(reach < _NARROW_INDEX_LIMIT for reach in reaches)
        self.indices = ExpressionTable(loops, dtypes.int32 if is_narrow else dtypes.int64)
        self.inputs = [i for i, entry in enumerate(self.entries) if entry.op == "buffer"]
        self.scalars = [i for i, entry in enumerate(self.entries) if entry.op == "scalar"]
        self.stored = [member.entry for member in spec.members if member.is_stored]
        self.checked: list[int] = []
        """The entries whose indices are checked."""
        self.members: dict[int, int] = {}
        self.known: dict[tuple[int, AffineIndex, Mask], int] = {}

    def draft(self) -> Draft:
        stores = []
        for number, per_row, is_stored in self.spec.members:
            entry, position = self.entries[number], self.indices.position(per_row)
            if entry.op in UPDATES:
                stores.append(self._update(number, entry, position))
                continue
            self.members[number] = self.value(number, position, ())
            if is_stored:
                where = self.indices.expression(position)
                stores.append(Store(len(self.inputs) + len(stores), where, self.members[number]))
        buffers = [self.entries[number].dtype for number in (*self.inputs, *self.stored)]
        return Draft(
            self.indices,
            stores,
            (*buffers, *[dtypes.int32] * len(self.checked)),
            tuple(self.entries[number].dtype for number in self.scalars),
            {i for i, number in enumerate(self.inputs) if not self.entries[number].attr.aligned},
            tuple(self.checked),
            in_order=self.entries[-1].op in ("scan", "scatter"),
        )

    def value(self, number: int, position: AffineIndex, mask: Mask) -> int:
        """The expression for an entry's element at a row-major position."""
        # Fusion has made sure that it is read at the loops' own position.
        if number in self.members:
            return self.members[number]
        key = number, position, mask
        if key not in self.known:
            self.known[key] = self._compute(number, self.entries[number], position, mask)
        return self.known[key]

    def _compute(self, number: int, entry: SpecEntry, position: AffineIndex, mask: Mask) -> int:
        op, inputs, shape, dtype, attr = entry
        indices = self.indices
        match op:
            case "buffer":
                where = indices.expression(indices.address(position, shape, attr.strides))
                return indices.add("load", dtype, (where, *mask), self.inputs.index(number))
            case "scalar":
                return indices.add(op, dtype, (), self.scalars.index(number))
            case "iota":
                return indices.add("cast", dtype, (indices.expression(position),))
            case "view":
                return self.value(inputs[0], indices.address(position, shape, *attr), mask)
            case "copy":
                return self._operand(inputs[0], shape, position, mask)
            case "reduce" | "scan":
                terms = self.value(inputs[0], indices.position(per_row=False), ())
                return indices.add(op, dtype, (terms,), attr[0])
            case "gather":
                source = self.entries[inputs[0]].shape
                place = self._indexed(number, source, shape, attr, position, mask)
                return self.value(inputs[0], place, mask)
            case "checked_index":
                given = self._operand(inputs[0], shape, position, mask)
                index = self._check(number, given, attr, mask, wraps=False)
                return indices.add("cast", dtype, (index,))
            case "overlay":
                return self._overlay(entry, position, mask)
        args = tuple([self._operand(each, shape, position, mask) for each in inputs])
        return indices.add(op, dtype, args)

    def _operand(self, number: int, shape: Shape, position: AffineIndex, mask: Mask) -> int:
        """An entry's element, broadcast to `shape`."""
        own = self.entries[number].shape
        if not own:
            position = AffineIndex()
        elif not surely_equal(own, shape) and number not in self.members:
            strides = broadcast_strides(own, contiguous_strides(own), shape)
            position = self.indices.address(position, shape, strides)
        return self.value(number, position, mask)

    def _check(self, number: int, given: int, size: int, mask: Mask, wraps: bool) -> int:
        """The expression for a bounds-checked index, which reports to entry `number`'s flag."""
        if number not in self.checked:
            self.checked.append(number)
        flag = len(self.inputs) + len(self.stored) + self.checked.index(number)
        attr = (flag, wraps), size
        return self.indices.add("checked", self.indices.dtype, (given, *mask), attr)

    def _indexed(
        self, number: int, source: Shape, shape: Shape, axis: int, position: AffineIndex, mask: Mask
    ) -> AffineIndex:
        """The position in `source` that an element of a gather reads, or of a scatter writes."""
        indices, size, strides = self.indices, source[axis], contiguous_strides(source)
        entry = self.entries[number]
        given = self._operand(entry.inputs[entry.op == "gather"], shape, position, mask)
        index = self._check(number, given, size, mask, wraps=True)
        others = list(broadcast_strides(source, strides, shape))
        others[axis] = 0
        rest = indices.address(position, shape, tuple(others))
        indices.bounded(index, size)
        return weighted_sum([(rest, 1), (AffineIndex(((index, 1),)), strides[axis])])

    def _overlay(self, entry: SpecEntry, position: AffineIndex, mask: Mask) -> int:
        (base, values), indices = entry.inputs, self.indices
        sizes = self.entries[values].shape
        tests: list[int] = []
        coordinates = indices.coordinates(position, entry.shape)
        inner = [
            self._inside(coordinate, start, size, step, tests)
            for coordinate, start, size, step in zip(
                coordinates, entry.attr[0], sizes, entry.attr[1], strict=True
            )
        ]
        place = weighted_sum(zip(inner, contiguous_strides(sizes), strict=True))
        if not tests:
            return self.value(values, place, mask)
        inside = self._all(tests)
        overlaid = self.value(values, place, (self._all([inside, *mask]),))
        return indices.add(
            "where", entry.dtype, (inside, overlaid, self.value(base, position, mask))
        )

    def _inside(
        self, coordinate: AffineIndex, start: int, size: int, step: int, tests: list[int]
    ) -> AffineIndex:
        """Map a coordinate into a slice. The conditions for being in it are added to `tests`."""
        indices = self.indices

        def require_within(index: AffineIndex, limit: int) -> None:
            if not indices.is_within(index, limit):
                tests.append(
                    indices.add("within", dtypes.bool_, (indices.expression(index),), limit)
                )

        index = weighted_sum([(coordinate.shifted(-start), 1 if step > 0 else -1)])
        if abs(step) > 1:
            index, rest = indices.divmod(index, abs(step))
            require_within(rest, 1)
        if indices.is_within(index, size):
            return index
        if surely_divides(size, start) and (parts := indices.exact_divmod(index, size)):
            require_within(parts[0], 1)  # One of several equal parts, as `concat` often makes.
            return parts[1]
        require_within(index, size)
        return indices.assume_in_range(index, size)

    def _all(self, tests: list[int]) -> int:
        return functools.reduce(
            lambda a, b: self.indices.add("bitwise_and", dtypes.bool_, (a, b)), tests
        )

    def _update(self, number: int, entry: SpecEntry, position: AffineIndex) -> Store:
        indices, combine = self.indices, ""
        if entry.op == "scatter":
            (_, values, *condition), (axis, combine, _) = entry.inputs, entry.attr
            shape = self.entries[values].shape
            place = self._indexed(number, entry.shape, shape, axis, position, ())
        else:
            values, first, *condition = entry.inputs
            strides = tuple(
                map(math.prod, zip(contiguous_strides(entry.shape), entry.attr, strict=True))
            )
            start = indices.add("cast", indices.dtype, (self.value(first, AffineIndex(), ()),))
            place = indices.address(position, self.entries[values].shape, strides)
            place = weighted_sum([(place, 1), (AffineIndex(((start, 1),)), 1)])
        mask = tuple(self.value(each, AffineIndex(), ()) for each in condition)
        where, value = indices.expression(place), self.value(values, position, ())
        return Store(len(self.inputs), where, value, combine, mask)
