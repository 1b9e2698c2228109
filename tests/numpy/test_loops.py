"""Loops over elements and small slices, which take short cuts that must change no result."""

import random

import numpy
import pytest

import ingle
import ingle.numpy as np

KEYS = ["0", "-1", "1:", ":-1", "::2", "::-1", "..., 1", "..., :2", "None", "..."]
STEPS = [
    "{new} = {a}[{key}]",
    "{new} = {a}[{key}]",
    "{new} = {a}.T",
    "{new} = {a} + {b}",
    "{new} = 2 * {a}.copy()",
    "{new} = {a} - {a}.max()",
    "{new} = {a}[{a} > 3]",
    "{new} = np.flip({a})",
    "{new} = np.hstack([{a}, {a}])[:4]",
    "{a}[{key}] = 5",
    "{a}[{key}] = {b}",
    "{a}[{key}] += 1",
    "{a}[{key}] -= {b}",
    "{a}[{key}] = {a}[{key}][::-1]",
    "{a}[{a} > 4] = 1",
    "{a} += {b}",
    "{a} %= 7",
    "{a}.sort()",
    "{a}.flags.writeable",
    "{a}[...] = np.broadcast_to({a}, (9000, *{a}.shape)).max(0) + 1",
]


@pytest.fixture
def on_cpu(open_device, monkeypatch):
    monkeypatch.setenv("INGLE_DEVICE", str(open_device("cpu")))


@pytest.mark.parametrize("seed", range(3))
def test_random_reads_and_writes_give_numpys_values(on_cpu, seed):
    draw = random.Random(seed)
    for _ in range(20):
        ours, theirs = ({"np": each} for each in (np, numpy))
        lines = ["p = np.arange(16.0).reshape(4, 4); q = np.ones((4, 4)); r = np.array([1.0] * 4)"]
        for scope in (ours, theirs):
            exec(lines[0], scope)
        for _ in range(25):
            names = {role: draw.choice("pqr") for role in ("new", "a", "b")}
            line = draw.choice(STEPS).format(key=draw.choice(KEYS), **names)
            before = theirs.copy()
            try:
                exec(line, theirs)
            except (IndexError, ValueError, TypeError):
                continue
            if not all(theirs[name].ndim and theirs[name].size for name in "pqr"):
                theirs.update(before)
                continue
            lines.append(line)
            exec(line, ours)
        for name in "pqr":
            assert ours[name].tolist() == theirs[name].tolist(), "\n".join(lines)


def test_a_view_from_before_a_transform_follows_its_base(on_cpu):
    base = np.zeros(4)
    head = base[:2]

    def f(x):
        base[0] = x[0] * 3
        return head.sum()

    assert ingle.grad(f)(np.ones(1)).tolist() == [3]

    counts = np.zeros(4)
    tail = counts[2:]
    step = ingle.jit(lambda x: np.add(x, 1, out=x))
    for count in range(1, 6):
        step(counts)
        assert (tail + counts[:2]).tolist() == [2 * count] * 2


def test_small_draws_in_a_loop_have_the_usual_bits(on_cpu, monkeypatch):
    def draws():
        rng = np.random.default_rng(1)
        return [
            (rng.random((2, n % 20)).tolist(), rng.integers(5, size=n % 2).tolist())
            for n in range(150)
        ]

    here = draws()
    monkeypatch.setenv("INGLE_DEVICE", "flex")
    assert here == draws()


def test_a_loop_over_elements_reads_a_gpu_once_and_sees_writes(fusing, monkeypatch):
    monkeypatch.setenv("INGLE_DEVICE", str(fusing))
    x = np.arange(40, dtype=np.int32)
    assert [int(x[i]) for i in range(40)] == list(range(40))
    assert type(x[3]) is numpy.int32
    x[1:][2] = -1
    assert x[3] == -1


def longest_rises(xp, table):
    for i in range(1, len(table)):
        for j in range(i):
            table[i] = max(table[i], table[j] + (i * j % 3))
        table[:2] += xp.ones(2, table.dtype) * (i == 9)
    return table.tolist()


def test_a_loop_that_writes_elements_keeps_its_copy_up_to_date(fusing, monkeypatch):
    monkeypatch.setenv("INGLE_DEVICE", str(fusing))
    table = np.zeros(14, np.int32)
    assert longest_rises(np, table) == longest_rises(numpy, numpy.zeros(14, numpy.int32))
    assert type([table[3] for _ in range(80)][-1]) is numpy.int32
    before = table[3]
    with pytest.raises(IndexError):
        picked = ingle.ones(100_000)[ingle.arange(100_000) + 1]
        table[3] = -5
        fusing.sync()
    del picked
    assert table[3] == table.tolist()[3] == before


def test_writes_through_index_arrays_are_in_place(on_cpu):
    a, rows = np.asarray(numpy.zeros((600, 600), "f4")), np.arange(70_000) % 600
    column, device = a[:, 5], ingle.Device("cpu")
    device.sync()
    memory = device._backend.allocation(a._tensor._handle)
    a[rows, rows] = 1
    device.sync()
    assert device._backend.allocation(a._tensor._handle) == memory
    assert (a.sum(), column.sum(), column[5]) == (600, 1, 1)
