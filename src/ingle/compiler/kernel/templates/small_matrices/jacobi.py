"""Symmetric eigenvalues and singular values by Jacobi's rotations.

A sweep pairs all columns in rounds, as a tournament does, so that a round's rotations are
independent. Sweeps go on until no team of the group has rotated.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ingle.compiler.kernel.builder import Register
from ingle.compiler.kernel.ir import Kernel
from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.templates.small_matrices.teams import Shared, Team, Teams, magnitude_bits
from ingle.core.dtypes import int32

_MOST_SWEEPS = 40


class _Rotation(NamedTuple):
    sine: Register
    half_tangent: Register

    @classmethod
    def zeroing(cls, first: Register, second: Register, mixed: Register) -> _Rotation:
        """The small one that makes the symmetric matrix of these three diagonal."""
        ratio = (second - first) / (mixed * 2)
        size = ratio.math("fabs")
        tangent = 1 / (size + (size < 2.0**30).select(size.fma(size, 1).math("sqrt"), size))
        secant = tangent.fma(tangent, 1).math("sqrt")
        tangent = (ratio < 0).select(-tangent, tangent)
        return cls(tangent / secant, tangent / (secant + 1))

    def __call__(self, x: Register, y: Register) -> tuple[Register, Register]:
        """As small corrections: a cosine that rounds to 1 would let lengths drift."""
        sine, half = self
        return (-sine).fma(half.fma(x, y), x), sine.fma((-half).fma(y, x), y)


class _Sweeps:
    def __init__(self, team: Team, side: Register) -> None:
        self._team, self._side = team, side
        self._rounds, self.pairs = (side - 1) | 1, (side + 1) >> 1
        self._latest, self._agreed = (team.builder.shared(int32, 1) for _ in range(2))
        """The last sweep that rotated, and a copy, since WGSL can't branch on an atomic."""
        self._sweep, self._last_rotation = (team.builder.variable(side.like(0)) for _ in range(2))

    @contextlib.contextmanager
    def rounds(self) -> Iterator[Register]:
        builder, zero = self._team.builder, self._side.like(0)
        is_first = builder.place("x", int32).eq(0)
        builder.store(self._latest, zero, zero, is_first)
        builder.do("barrier")
        with builder.repeat() as again:
            self._sweep.set(self._sweep.get() + 1)
            with builder.loop(0, self._rounds) as number:
                yield number
                builder.do("barrier")
            sweep = self._sweep.get()
            builder.store(self._latest, zero, self._last_rotation.get(), combine="max")
            builder.do("barrier")
            builder.store(self._agreed, zero, builder.load(self._latest, zero), is_first)
            builder.do("barrier")
            latest = builder.emit("uniform", int32, zero, attr=self._agreed)
            again.set(latest.eq(sweep) & (sweep < _MOST_SWEEPS))

    def note_rotation(self) -> None:
        self._last_rotation.set(self._sweep.get())

    def pair(self, number: Register, pair: Register) -> tuple[Register, Register, Register]:
        """A round's two columns, and whether both exist: an odd count has one too few."""
        first, second = number + pair, number - pair
        first = (first >= self._rounds).select(first - self._rounds, first)
        second = pair.eq(0).select(self._rounds, (second < 0).select(second + self._rounds, second))
        return first, second, second < self._side


def _normalise(
    team: Team, a: Shared, rows: Register, columns: Register
) -> tuple[Register, Register]:
    """Divide by a power of two near the greatest magnitude. Gives that, and whether it's finite."""
    builder, limits, peaks = team.builder, np.finfo(team.teams.dtype.numpy), team.vector()
    greatest = builder.variable(magnitude_bits(team.number_of(0)))
    with team.lanes(0, columns) as own:
        with team.each(0, rows) as row:
            greatest.set(magnitude_bits(a[row, own]).at_least(greatest.get()))
        peaks[own] = greatest.get().bitcast(team.teams.dtype)
    team.barrier()
    with team.each(0, columns) as column:
        greatest.set(peaks[column].unsigned().at_least(greatest.get()))
    exponent, top = greatest.get() >> limits.nmant, 2 * limits.maxexp - 1
    is_finite, exponent = exponent < top, exponent.at_least(1).at_most(top - 2)
    inverse = ((top - 1 - exponent) << limits.nmant).bitcast(team.teams.dtype)
    team.fill(a, (rows, columns), lambda *at: is_finite.select(a[at] * inverse, 0))
    return (exponent << limits.nmant).bitcast(team.teams.dtype), is_finite


def _order(team: Team, values: Shared, count: Register) -> Shared:
    """The positions of finite values, from the least."""
    order = team.vector(int32)
    team.barrier()
    with team.lanes(0, count) as own:
        rank, value = team.builder.variable(own.like(0)), values[own]
        with team.each(0, count) as other:
            is_before = (values[other] < value) | (values[other].eq(value) & (other < own))
            rank.set(rank.get() + is_before.to(int32))
        order[rank.get()] = own
    team.barrier()
    return order


def eigh_kernel(teams: Teams, target: Target) -> Kernel:
    """Buffers: the matrices, the values, the vectors, and the failures. Parameter: the side."""
    team = Team("eigh", teams, target)
    builder, side, source, a = team.builder, team.size(), team.buffer(), team.matrix()
    shape, tiny = (side, side), float(np.finfo(teams.dtype.numpy).eps) / 16

    def from_lower(i: Register, j: Register) -> Register:
        return builder.load(source, team.position(shape, i.at_least(j), i.at_most(j)))

    team.fill(a, shape, from_lower)
    scale, is_finite = _normalise(team, a, side, side)
    vectors, angles, sweeps = team.identity(side), team.vector(), _Sweeps(team, side)

    def rotations(number: Register) -> Iterator[tuple[Register, Register, _Rotation]]:
        with team.lanes(0, side), builder.loop(0, sweeps.pairs) as pair:
            rotation = _Rotation(angles[pair * 2], angles[pair * 2 + 1])
            with builder.when(rotation.sine.ne(0)):
                yield *sweeps.pair(number, pair)[:2], rotation

    with sweeps.rounds() as number:
        with team.lanes(0, sweeps.pairs) as pair:
            p, q, exists = sweeps.pair(number, pair)
            angles[pair * 2] = angles[pair * 2 + 1] = team.number_of(0)
            with builder.when(exists), builder.when(a[p, q].math("fabs") > tiny):
                angles[pair * 2], angles[pair * 2 + 1] = _Rotation.zeroing(
                    a[p, p], a[q, q], a[p, q]
                )
                sweeps.note_rotation()
        team.barrier()
        own = team.lane
        for p, q, rotate in rotations(number):
            for matrix in (a, vectors):
                matrix[own, p], matrix[own, q] = rotate(matrix[own, p], matrix[own, q])
        team.barrier()
        for p, q, rotate in rotations(number):
            first, second = rotate(a[p, own], a[q, own])
            a[p, own], a[q, own] = own.eq(q).select(0, first), own.eq(p).select(0, second)
    with team.lanes(0, side) as own:
        angles[own] = a[own, own]
    order = _order(team, angles, side)
    team.store(team.buffer(True), (side.like(1), side), lambda _, j: angles[order[j]] * scale)
    team.store(team.buffer(True), shape, lambda i, j: vectors[i, order[j]])
    team.store_one(builder.buffer(int32, True), (~is_finite).to(int32))
    return builder.kernel


def _products(
    team: Team, a: Shared, rows: Register, pairs: list[tuple[Register, Register]]
) -> list[Register]:
    totals = [team.builder.variable(team.number_of(0)) for _ in pairs]
    with team.each(0, rows) as row:
        for total, (first, second) in zip(totals, pairs, strict=True):
            total.set(a[row, first].fma(a[row, second], total.get()))
    return [total.get() for total in totals]


def svd_kernel(teams: Teams, target: Target) -> Kernel:
    """Rotates the columns of tall matrices until they are orthogonal. A thread has a pair.

    Buffers: the matrices, the rotated ones, the singular values, the transposed right factors, and
    whether each failed. Parameters: the rows and the columns.
    """
    team = Team("svd", teams, target)
    builder, rows, columns = team.builder, team.size(), team.size()
    a, epsilon = team.load(team.buffer(), (rows, columns)), float(np.finfo(teams.dtype.numpy).eps)
    scale, is_finite = _normalise(team, a, rows, columns)
    vectors, sweeps = team.identity(columns), _Sweeps(team, columns)
    with sweeps.rounds() as number, team.lanes(0, sweeps.pairs) as pair:
        p, q, exists = sweeps.pair(number, pair)
        with builder.when(exists):
            first, second, mixed = _products(team, a, rows, [(p, p), (q, q), (p, q)])
            bound = first.math("sqrt") * second.math("sqrt") * epsilon
            # A column that is far below the rounding errors has no direction to correct.
            is_noise = first.at_most(second) < epsilon**4
            with builder.when((mixed.math("fabs") > bound) & ~is_noise):
                rotate = _Rotation.zeroing(first, second, mixed)
                for matrix, height in ((a, rows), (vectors, columns)):
                    with team.each(0, height) as row:
                        matrix[row, p], matrix[row, q] = rotate(matrix[row, p], matrix[row, q])
                with builder.when(mixed.math("fabs") > bound * 4):
                    sweeps.note_rotation()
    negated = team.vector()
    with team.lanes(0, columns) as own:
        negated[own] = -_products(team, a, rows, [(own, own)])[0].math("sqrt")
    order = _order(team, negated, columns)
    team.store(team.buffer(True), (rows, columns), lambda i, j: a[i, order[j]])
    team.store(team.buffer(True), (rows.like(1), columns), lambda _, j: -negated[order[j]] * scale)
    team.store(team.buffer(True), (columns, columns), lambda i, j: vectors[j, order[i]])
    team.store_one(builder.buffer(int32, True), (~is_finite).to(int32))
    return builder.kernel
