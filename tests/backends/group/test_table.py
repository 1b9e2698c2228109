"""The op table on groups: a result never depends on how its inputs were split."""

import itertools
import os

import pytest

import ingle
from ingle import Device, Sharding, testing

pytestmark = pytest.mark.slow

EXHAUSTIVE = os.environ.get("INGLE_TEST_EXHAUSTIVE") == "1"
ROWS = testing.essential_rows()
GROUPS = {size: Device.group([Device.flex()] * size) for size in (2, 3)}


def split_along(axis):
    def place(array, device):
        x = ingle.asarray(array, device=device)
        return x.with_sharding(Sharding.split(axis % x.ndim)) if x.ndim else x

    return testing.Harness(place=place)


def split_differently():
    """One input after another takes another axis, or two blocks, or stays whole."""
    turns = itertools.cycle(range(7))

    def place(array, device):
        x, turn = ingle.asarray(array, device=device), next(turns)
        if turn == 3 or not x.ndim:
            return x
        blocks = 2 if turn > 3 and x.shape[turn % x.ndim] % 2 == 0 else 1
        return x.with_sharding(Sharding.split(turn % x.ndim, blocks=blocks))

    return testing.Harness(place=place)


def as_partial_sum(array, device):
    x = ingle.asarray(array, device=device)
    if not (x.ndim and x.size):
        return x
    return x.with_sharding(Sharding.split(0))[ingle.arange(len(x), device=device)]


def check(row, group, harness):
    testing.check_values(row, group, harness)
    testing.check_gradients(row, group, harness)
    testing.check_errors(row, group, harness)


def most_axes(row):
    return max((array.ndim for case in testing.cases(row) for array in case.arrays), default=0)


@pytest.mark.parametrize("row", ROWS, ids=str)
@pytest.mark.parametrize("size", GROUPS)
def test_inputs_split_along_each_axis(row, size):
    for axis in range(max(most_axes(row), 1)):
        # Finite differences are slow, so the two sizes take turns at the gradients.
        is_its_turn = EXHAUSTIVE or (axis + size) % 2
        (check if is_its_turn else testing.check_values)(row, GROUPS[size], split_along(axis))


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_inputs_split_differently_or_partial(row):
    run = check if EXHAUSTIVE else testing.check_values
    run(row, GROUPS[3], split_differently())
    if not row.signed_zeros:  # Terms that cancel give +0, whichever sign the total would have had.
        run(row, GROUPS[2], testing.Harness(place=as_partial_sum))


@pytest.mark.parametrize("name", ["add", "sum", "max", "matmul", "reshape", "take", "softmax"])
def test_a_row_of_each_family_on_each_kind_of_member(name, member):
    (row,) = (row for row in ROWS if row.name == name)
    group = Device.group([member] * 3)
    for axis in (0, -1):
        (check if EXHAUSTIVE else testing.check_values)(row, group, split_along(axis))
