"""LU with partial pivoting, and what follows from it; triangular systems; Cholesky's factor.

A thread has a column, and the team meets at each step.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ingle.compiler.kernel import transcendental
from ingle.compiler.kernel.builder import Register
from ingle.compiler.kernel.ir import Kernel
from ingle.compiler.kernel.loops import divide
from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.templates.small_matrices.teams import Shared, Team, Teams, magnitude_bits
from ingle.core.dtypes import bool_, int32


class _Pivots(NamedTuple):
    order: Shared
    is_odd: Register
    is_singular: Register


def _pivot_row(team: Team, a: Shared, step: Register, rows: Register) -> Register:
    best, greatest = (team.builder.variable(each) for each in (step, magnitude_bits(a[step, step])))
    with team.each(step + 1, rows) as row:
        size = magnitude_bits(a[row, step])
        best.set((size > greatest.get()).select(row, best.get()))
        greatest.set(size.at_least(greatest.get()))
    return best.get()


def _eliminate(team: Team, rows: Register, blocks: Sequence[tuple[Shared, Register]]) -> _Pivots:
    """Factor the first block, and do the same to the rows of any other. Each has its width."""
    builder, (a, columns), order = team.builder, blocks[0], team.vector(int32)
    is_odd, is_singular = (builder.variable(builder.constant(False, bool_)) for _ in range(2))
    order[team.lane] = team.lane
    with builder.loop(0, rows.at_most(columns)) as step:
        team.barrier()
        best = _pivot_row(team, a, step, rows)
        pivot = a[best, step]
        is_odd.set(is_odd.get() ^ best.ne(step))
        is_singular.set(is_singular.get() | pivot.eq(0))
        team.barrier()
        for block, width in blocks:
            with team.lanes(0, width) as own:
                block[step, own], block[best, own] = block[best, own], block[step, own]
        with builder.when(team.lane.eq(0)):
            order[step], order[best] = order[best], order[step]
        team.barrier()
        with team.lanes(step + 1, rows) as row:
            a[row, step] /= pivot.eq(0).select(1, pivot)
        team.barrier()
        for block, width in blocks:
            with team.lanes(step + 1 if block is a else 0, width) as own:
                negated = -block[step, own]
                with team.each(step + 1, rows) as row:
                    block[row, own] = a[row, step].fma(negated, block[row, own])
    team.barrier()
    return _Pivots(order, is_odd.get(), is_singular.get())


def lu_kernel(teams: Teams, target: Target) -> Kernel:
    """Buffers: the matrices, both factors, and the rows' order. Parameters: rows and columns."""
    team = Team("lu", teams, target)
    rows, columns = shape = team.size(), team.size()
    a = team.load(team.buffer(), shape)
    order = _eliminate(team, rows, [(a, columns)]).order
    team.store(team.buffer(True), shape, lambda row, column: a[row, column])
    team.store(team.builder.buffer(int32, True), (rows.like(1), rows), lambda _, row: order[row])
    return team.builder.kernel


def determinant_kernel(teams: Teams, target: Target) -> Kernel:
    """Buffers: the matrices, the determinants, their signs and logarithms. Parameter: the side.

    Exponents are added apart, so that the product can't overflow on its way.
    """
    team, limits = Team("det", teams, target), np.finfo(teams.dtype.numpy)
    builder, side, digits, bias = team.builder, team.size(), limits.nmant, limits.maxexp - 1
    a = team.load(team.buffer(), (side, side))
    is_odd = _eliminate(team, side, [(a, side)]).is_odd
    product = builder.variable(is_odd.select(team.number_of(-1), 1))
    exponent = builder.variable(side.like(0))
    with team.each(0, side) as step:
        bits = a[step, step].unsigned()
        own = (bits >> digits).to(int32) & (2 * bias + 1)
        own = ((own > 0) & (own <= 2 * bias)).select(own - bias, 0)
        product.set(product.get() * (bits - (own.to(bits.dtype) << digits)).bitcast(teams.dtype))
        exponent.set(exponent.get() + own)
    fraction, power = product.get(), exponent.get()
    determinant, left = fraction, power
    for _ in range(3):
        part = left.at_least(1 - bias).at_most(bias)
        determinant *= ((part + bias).to(bits.dtype) << digits).bitcast(teams.dtype)
        left -= part
    sign = (fraction > 0).select(1, (fraction < 0).select(-1, fraction.math("fabs")))
    logarithm = transcendental.function("log", fraction.math("fabs"))
    for value in (determinant, sign, power.to(teams.dtype).fma(math.log(2), logarithm)):
        team.store_one(team.buffer(True), value)
    return builder.kernel


class _System:
    """A matrix, and as many of its right-hand sides as a team has threads.

    Buffers: the matrices, the sides, the solutions. Parameters: the side, and the count of sides.
    """

    def __init__(self, team: Team) -> None:
        self._team, builder, wide = team, team.builder, team.number.dtype
        self.side, count, step = team.size(), builder.parameter(wide), team.teams.side
        number, chunk = divide(team.number, (count + (step - 1)) / step)
        self.width = (count - chunk * step).at_most(step).to(int32)
        self._first, self._count = number * self.side.to(wide) * count + chunk * step, count
        matrices, sides, self._result = team.buffer(), team.buffer(), team.buffer(True)
        self.a, self.b, side = team.matrix(), team.matrix(), self.side

        def element(row: Register, column: Register) -> Register:
            return builder.load(
                matrices, number * (side * side).to(wide) + (row * side + column).to(wide)
            )

        team.fill(self.a, (side, side), element)
        team.fill(self.b, (side, self.width), lambda *at: builder.load(sides, self._position(*at)))

    def _position(self, row: Register, column: Register) -> Register:
        return self._first + row.to(self._count.dtype) * self._count + column.to(self._count.dtype)

    def substitute(self, is_upper: Register, is_unit: Register) -> None:
        team, a, b, side = self._team, self.a, self.b, self.side
        with team.lanes(0, self.width) as own, team.builder.loop(0, side) as step:
            row = is_upper.select(side - 1 - step, step)
            rest, first = team.builder.variable(b[row, own]), is_upper.select(row + 1, 0)
            with team.each(first, first + step) as known:
                rest.set((-a[row, known]).fma(b[known, own], rest.get()))
            b[row, own] = found = is_unit.select(rest.get(), rest.get() / a[row, row])
            team.builder.store(self._result, self._position(row, own), found, team.exists)


def solve_kernel(teams: Teams, target: Target) -> Kernel:
    """As in `_System`, with a last buffer for whether each team's matrix is singular."""
    team = Team("solve", teams, target)
    system, true = _System(team), team.builder.constant(True, bool_)
    pivots = _eliminate(team, system.side, [(system.a, system.side), (system.b, system.width)])
    system.substitute(true, ~true)
    team.store_one(team.builder.buffer(int32, True), pivots.is_singular.to(int32))
    return team.builder.kernel


def triangular_kernel(teams: Teams, target: Target) -> Kernel:
    """As in `_System`, with parameters for an upper matrix, and for a diagonal of 1."""
    team = Team("solve_triangular", teams, target)
    system = _System(team)
    team.barrier()
    system.substitute(team.builder.parameter(bool_), team.builder.parameter(bool_))
    return team.builder.kernel


def cholesky_kernel(teams: Teams, target: Target) -> Kernel:
    """Buffers: the matrices, the factors, and whether each failed. Here a thread has a row."""
    team = Team("cholesky", teams, target)
    builder, side = team.builder, team.size()
    a, squares = team.load(team.buffer(), (side, side)), team.vector()
    has_failed = builder.variable(builder.constant(False, bool_))
    with builder.loop(0, side) as step:
        team.barrier()
        with team.lanes(step, side) as row:
            rest = builder.variable(a[row, step])
            with team.each(0, step) as known:
                rest.set((-a[row, known]).fma(a[step, known], rest.get()))
            squares[row] = rest.get()
        team.barrier()
        has_failed.set(has_failed.get() | ~(squares[step] > 0))
        root = squares[step].math("sqrt")
        with team.lanes(step, side) as row:
            a[row, step] = row.eq(step).select(root, squares[row] / root)
    team.barrier()
    team.store(team.buffer(True), (side, side), lambda i, j: (i >= j).select(a[i, j], 0))
    team.store_one(builder.buffer(int32, True), has_failed.get().to(int32))
    return builder.kernel
