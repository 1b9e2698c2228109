import os
import random
import sys
import tracemalloc
from pathlib import Path

import pytest

import ingle
from ingle import store

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))

EXTREMES = [b"\0", b"\xff", b"\xff\xff\xff\x7f", b"\xff" * 8, bytes(8), b"\0\0\0\0\x01\0\0\0"]


def mutated(data, draw):
    data = bytearray(data)
    for _ in range(draw.choice([1, 1, 2, 4])):
        at, other = draw.randrange(len(data) + 1), draw.randrange(len(data) + 1)
        new = draw.choice([draw.randbytes(1), draw.choice(EXTREMES), data[other : other + 6]])
        replaced = draw.choice([len(new)] * 6 + [0, 1, 9, len(data)])
        data[at : at + replaced] = new
    return bytes(data)


def check_message(error, path):
    message = str(error).replace(str(path), "")
    assert len(message) < 300 and message.isprintable(), message


@pytest.fixture
def fuzz(tmp_path):
    """Damages `data` in seeded ways. Each file must give tensors or a short `DataError`.

    `wrap` makes a file of the damaged bytes. INGLE_TEST_EXHAUSTIVE=1 tries 50 times as many.
    """

    def run(data, wrap=bytes, rounds=400):
        draw, path, outcomes = random.Random(0), tmp_path / "fuzzed", set()
        for _ in range(rounds * (50 if os.environ.get("INGLE_TEST_EXHAUSTIVE") else 1)):
            path.write_bytes(wrap(mutated(data, draw)))
            try:
                store.load(path, device="flex", max_bytes=2**20)
                outcomes.add("loaded")
            except ingle.DataError as error:
                check_message(error, path)
                outcomes.add("refused")
        assert outcomes == {"loaded", "refused"}

    return run


@pytest.fixture
def refused():
    """Checks that a file gives a short `DataError`, and takes little memory on the way."""

    def check(path, cause, most_bytes=2**24):
        tracemalloc.start()
        try:
            with pytest.raises(ingle.DataError, match=cause) as caught:
                store.load(path, device="flex")
            assert tracemalloc.get_traced_memory()[1] < most_bytes
        finally:
            tracemalloc.stop()
        check_message(caught.value, path)

    return check
