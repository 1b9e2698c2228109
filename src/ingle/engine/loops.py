"""Finds the program's loops among queued ops. Each function gives where the pieces end."""

from __future__ import annotations

import itertools

from ingle.engine.tokens import Token

FEWEST_ITERATIONS = 24
_FEWEST_OPS_IN_A_PIECE = 16


def statements(tokens: list[Token]) -> list[int]:
    """After each update, if the same few statements come back, as in nested loops. Or else `[]`."""
    pairs = enumerate(itertools.pairwise(tokens), 1)
    cuts = [at for at, (token, following) in pairs if token.is_commit > following.is_commit]
    if len(cuts) < FEWEST_ITERATIONS:
        return []
    cuts.append(len(tokens))
    distinct = {tuple(tokens[start:stop]) for start, stop in itertools.pairwise([0, *cuts])}
    return cuts if 4 * sum(map(len, distinct)) <= len(tokens) else []


def iterations(tokens: list[Token]) -> list[int]:
    """Where to cut ops that are mostly one loop, or `[]` if they aren't."""
    count = len(tokens)
    if count < FEWEST_ITERATIONS * 2:
        return []
    for start in (count // 2, count // 4, 3 * count // 4):
        if period := _period(tokens, start):
            break
    else:
        return []
    # Begin after an update if there is one, so that few values cross a cut.
    ends = (i + 1 for i in range(start, start + period) if tokens[i].is_commit)
    start = next(ends, start)
    pattern = tokens[start : start + period] * -(-_FEWEST_OPS_IN_A_PIECE // period)
    cuts, position = {count}, 0
    while position < count:
        if tokens[position] is pattern[0] and tokens[position : position + len(pattern)] == pattern:
            cuts |= {position, position + len(pattern)}
            position += len(pattern)
        else:
            position += 1
    return sorted(cuts - {0}) if len(cuts) > 2 else []


def _period(tokens: list[Token], start: int) -> int | None:
    """The shortest with which the ops from `start` repeat for a good part of the segment."""
    span = len(tokens) // 8
    window = tokens[start : start + span]
    for period in range(1, len(tokens) // FEWEST_ITERATIONS + 1):
        if tokens[start + period] is window[0] and tokens[start + period :][:span] == window:
            return period
    return None
