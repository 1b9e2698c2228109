"""QR by Householder's reflections, with LAPACK's signs. A thread has a column."""

from __future__ import annotations

from ingle.compiler.kernel.builder import Register
from ingle.compiler.kernel.ir import Kernel
from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.templates.small_matrices.teams import Shared, Team, Teams, magnitude_bits


def _tail_size(team: Team, a: Shared, step: Register, rows: Register) -> Register:
    """The greatest magnitude below the diagonal."""
    greatest = team.builder.variable(magnitude_bits(team.number_of(0)))
    with team.each(step + 1, rows) as row:
        greatest.set(magnitude_bits(a[row, step]).at_least(greatest.get()))
    return greatest.get().bitcast(team.teams.dtype)


def qr_kernel(teams: Teams, target: Target) -> Kernel:
    """Buffers: the matrices, Q and R. Parameters: the rows, the columns, and Q's columns."""
    team = Team("qr", teams, target)
    builder, rows, columns, inner = team.builder, team.size(), team.size(), team.size()
    a, transposed_q = team.load(team.buffer(), (rows, columns)), team.identity(rows)
    vector = team.vector()
    with builder.loop(0, rows.at_most(columns)) as step:
        team.barrier()
        head, tail = a[step, step], _tail_size(team, a, step, rows)
        is_needed = tail.ne(0)
        scale = is_needed.select(tail.at_least(head.math("fabs")), 1)  # So that squares fit.
        with team.lanes(step, rows) as row:
            vector[row] = a[row, step] / scale
        team.barrier()
        squares, first = builder.variable(team.number_of(0)), vector[step]
        with team.each(step, rows) as row:
            squares.set(vector[row].fma(vector[row], squares.get()))
        diagonal = -squares.get().math("sqrt").math("copysign", first)
        lead = first - diagonal
        for block, start, width in ((a, step + 1, columns), (transposed_q, 0, rows)):
            with builder.when(is_needed), team.lanes(start, width) as own:
                product = builder.variable(lead * block[step, own])
                with team.each(step + 1, rows) as row:
                    product.set(vector[row].fma(block[row, own], product.get()))
                factor = product.get() / (lead * diagonal)
                block[step, own] = factor.fma(lead, block[step, own])
                with team.each(step + 1, rows) as row:
                    block[row, own] = factor.fma(vector[row], block[row, own])
        with builder.when(is_needed & team.lane.eq(step)):
            a[step, step] = diagonal * scale
    team.barrier()
    team.store(team.buffer(True), (rows, inner), lambda row, column: transposed_q[column, row])
    team.store(team.buffer(True), (inner, columns), lambda i, j: (i <= j).select(a[i, j], 0))
    return builder.kernel
