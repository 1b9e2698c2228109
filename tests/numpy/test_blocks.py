"""On cpu, NumPy does small work on an array's own memory, and nothing else can tell."""

import functools
import gc
import itertools
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

import ingle
import ingle.numpy as np
from ingle.numpy import direct_loops
from ingle.tensor.route_tables import ROUTES

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.3, 1e-30, 70.0, numpy.inf, -numpy.inf, numpy.nan]


@pytest.fixture(autouse=True)
def cpu(open_device, monkeypatch):
    monkeypatch.setenv("INGLE_DEVICE", "cpu")
    gc.collect()  # An optimizer that is still alive would leave sums to the kernels.
    (device := open_device("cpu")).sync()
    return device


def factorized(xp):
    a = xp.asarray(numpy.eye(12) * 9 + numpy.arange(144).reshape(12, 12) % 5)
    for i in range(12):
        for j in range(i):
            a[i, j] -= a[i, :j] @ a[:j, j]
            a[i, j] /= a[j, j]
        a[i, i:] -= xp.dot(a[i, :i], a[:i, i:])
        a.T[i, :2] *= a[:, i].max() / xp.sum(abs(a[i]))
    return a


def test_a_loop_over_slices_needs_no_tensor_op(cpu):
    ROUTES.clear()
    before = cpu.stats().kernels_launched
    found = factorized(np)
    assert (len(ROUTES), cpu.stats().kernels_launched) == (0, before)
    numpy.testing.assert_array_equal(found, factorized(numpy))


@pytest.mark.parametrize("dtype", ["float32", "int8", "complex128"])
def test_direct_ufuncs_have_the_kernels_bits(cpu, dtype):
    pairs = numpy.array([*itertools.product(SPECIAL, SPECIAL)])
    with numpy.errstate(all="ignore"):
        x, y = pairs.T.astype(dtype)
        if dtype == "complex128":
            x.imag, y.imag = numpy.random.default_rng(0).normal(0, 9, (2, len(x)))

    def bits(function, given):
        found = numpy.asarray(function(*[np.asarray(v) if numpy.ndim(v) else v for v in given]))
        return numpy.where(found != found, 0, found).tobytes(), found.dtype

    names = [own.__name__ for own, codes in direct_loops.EXACT.items() if x.dtype.char in codes]
    names += ["multiply", "divide", "absolute", "exp", "power"] * (dtype != "int8")
    names += ["maximum", "minimum", "arctan2", "remainder"] * (dtype == "float32")
    for function in [getattr(np, name) for name in names]:
        cases = [(x, y)[: function.nin]]
        if function.nin == 2 and dtype != "int8":
            cases += [(x, 0.0), (x, -0.0), (x, 3), (-1.5, y), (x[:5, None], y[::-7])]
        for given in cases:
            planned, _ = cpu.profile(functools.partial(bits, function, given))
            assert bits(function, given) == planned, (function, given)


@pytest.mark.parametrize(
    "line",
    [
        "np.sort(a, axis=None), np.argsort(v), np.cumprod(v), np.trace(a), a.flatten('F')",
        "np.repeat(a, 2, 1), np.tile(v, 1), np.append(v, 2), np.column_stack([v, v])",
        "*np.where(a > 2), np.flatnonzero(v), np.count_nonzero(a, 0), np.take(a, k, axis=1)",
        "np.searchsorted(k, v, 'right'), np.interp(0.5, k, v[:2]), np.array([v, [1, 2, 3]])",
        "np.zeros_like(k), np.empty_like(v), v.astype('f4'), v.astype(v.dtype)",
    ],
)
def test_direct_functions_give_new_arrays_with_the_usual_values(cpu, line):
    a, v = np.array([[3.0, -1, 0], [3, 5, 2]]), np.array([2.0, 0, 2])
    scope = {"np": np, "a": a, "v": v, "k": np.array([0, 2])}
    before = cpu.stats().kernels_launched
    found = eval(f"({line})", scope)
    assert cpu.stats().kernels_launched == before
    planned, _ = cpu.profile(lambda: eval(f"({line})", scope), flush=True)
    a[...] = v[...] = 9
    for ours, usual in zip(found, planned, strict=True):
        numpy.testing.assert_array_equal(numpy.asarray(ours), numpy.asarray(usual), strict=True)


@pytest.mark.parametrize("size", [4, 100_000])
def test_a_write_reaches_no_snapshot_and_no_queued_op(size):
    a = np.asarray(numpy.zeros((size, 2)))
    row = a[1]
    for step in range(1, 4):
        row[0] = step
        kept, queued = ingle.asarray(a), a[:, :1] + np.ones((1, 20))
        row[0] = a[2, 1] = -1
        assert (kept[1, 0].item(), queued[1, 0]) == (step, step + 1)
        assert (a[1, 0], row[0]) == (-1, -1)


def test_views_follow_a_base_that_moves():
    a = np.zeros((3, 3)) + 1
    column, corner = a[:, 0], a[::-1, ::2]
    kept = a.detach()
    a += np.exp(a * 0)
    a[0, 0] = 7
    column[2] = 5
    assert (corner.tolist(), kept.sum()) == ([[5, 2], [2, 2], [7, 2]], 9)


def test_a_jitted_function_sees_direct_writes():
    state = np.zeros(4) + 0
    tail = state[2:]
    fast = ingle.jit(lambda x: x * np.exp(0 * tail) * tail)
    for step in range(6):
        tail[0] = step
        assert fast(np.ones(3)[1:]).tolist() == [step, 0]
    assert fast.report().replayed


def test_transforms_take_arrays_that_have_no_tensor():
    x = (np.arange(6.0) * 2)[::2]
    scale = x[::-1] + 1
    assert ingle.grad(lambda v: (v * scale).sum())(x).tolist() == [9, 5, 1]
    assert ingle.vmap(lambda v: v * scale[0])(x).tolist() == [0, 36, 72]


def test_narrow_defaults_hold():
    counts = (np.arange(4, dtype="int32") + 1)[1:]
    np.set_default_bits(32)
    try:
        assert (counts / 2).dtype == counts.mean().dtype == "float32"
    finally:
        np.set_default_bits(64)


def test_a_failed_op_cancels_a_later_write(cpu):
    a, large = np.zeros(3) + 1, np.ones(100_000) * 2
    a[0] = 2
    with pytest.raises(IndexError):
        picked = large[np.arange(100_000) + 1]
        a[0] = 3
        picked.sum()
    cpu.flush()
    assert a.tolist() == [2, 1, 1]


def test_threads_write_their_own_rows():
    a = np.zeros((4, 8)) + 0

    def work(i):
        for _ in range(200):
            a[i] += 1
            a[i, :2] = np.clip(a[i, :2], 0, 150)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert a.tolist() == [[150] * 2 + [200] * 6] * 4


def test_memory_goes_with_the_last_array(cpu):
    before = cpu.memory_usage().bytes_in_use
    gc.disable()
    try:
        a = np.asarray(numpy.ones((500, 500)))
        row, gone = a[3], weakref.ref(a)
        del a
        assert gone() is None and row.sum() == 500
        del row
        assert cpu.memory_usage().bytes_in_use <= before
    finally:
        gc.enable()
