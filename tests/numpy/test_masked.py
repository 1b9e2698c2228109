"""`a[mask]` is put off where it can be, which must change no result."""

import gc
import weakref

import numpy
import pytest

import ingle
import ingle.numpy as np
from ingle.numpy import masked
from tests.numpy.differential import assert_close, assert_same

LINES = [
    "a[m] = np.sqrt(a[m]) ** 3 + 2 * b[m]",
    "a[m] += 1; a[m] /= -b[m] - 1; b[m] = a[m]",
    "a[m] = np.float32(2) / a[a > 1]",
    "a[~m] = b[~m] * 2",
    "b[m] = 2 ** (b - 2)[m]",
    "r = a[m].mean(), np.sum(b[m] * 2), a[a > 99].sum(), a[m].max(), a[m].sum(keepdims=True)",
    "s = a[m]; a[...] = 0; m[...] = True; r = s, len(s)",
    "s = a[m]; t = s * 2; s[0] = 7; s.sort(); r = s, t, isinstance(t, np.ndarray)",
    "s = a[m]; t = s; s += 1; r = t, np.arange(len(t)) + a[m], np.arange(9)[b[m]]",
    "s = a[m]; np.add(s, 1, out=s); a[0][m[0]] = a[0][m[0]] * 5; r = s",
    "a.T[m.T] = abs(a.T[m.T] - 9); r = np.concatenate([a[m], b[m]]), a[m] @ b[m]",
]


@pytest.fixture
def putting_off(fusing, monkeypatch):
    monkeypatch.setenv("INGLE_DEVICE", str(fusing))
    monkeypatch.setattr(masked, "_MOST_TO_SUM_APART", 0)
    monkeypatch.setattr(masked, "MOST", 0)
    monkeypatch.setattr(ingle.numpy.direct, "MOST", 0)
    return fusing


@pytest.mark.parametrize("line", LINES)
def test_a_selection_acts_as_its_elements_do(putting_off, line):
    found = []
    for library in (np, numpy):
        a = library.arange(6, dtype="f4").reshape(2, 3)
        names = {"np": library, "a": a, "b": a.astype("i4"), "m": a > 1, "r": None}
        exec(line, names)
        found.append([names[each] for each in "abr"])
    assert_same(*found)
    assert_close(*found, 0)


def test_an_update_through_a_mask_is_replayed(putting_off):
    def step(z):
        inside = abs(z) < 2
        z[inside] = z[inside] ** 2 + 0.5
        return z[inside].mean()

    jitted, ours, theirs = ingle.jit(step), np.arange(4, dtype="f4") / 4, numpy.arange(4) / 4
    for _ in range(4):
        assert float(jitted(ours)) == pytest.approx(step(theirs))
    assert jitted.report().replayed


def test_a_selection_from_before_jit_is_an_ordinary_array(putting_off):
    x = np.arange(4, dtype="f4")
    as_global, as_argument = x[x > 1], x[x < 2]
    f = ingle.jit(lambda y: y + as_global * 2)
    assert [f(as_argument).tolist() for _ in range(3)] == [[4, 7]] * 3


def test_kept_selections_let_their_arrays_go(putting_off):
    kept, handles = [], []
    for count in range(12):
        x = np.arange(9, dtype="f4") + count
        kept.append(x[x > 7])
        handles.append(weakref.ref(masked.whole_and_mask(kept[-1])[0]))
    gc.collect()
    assert sum(each() is not None for each in handles) <= 4
    assert kept[0].tolist() == [8]


@pytest.mark.parametrize("step", [2, 1000])
def test_dense_and_sparse_masks_give_their_means(open_device, monkeypatch, step):
    monkeypatch.setenv("INGLE_DEVICE", str(open_device("cpu")))
    x = np.arange(100_000.0)
    assert x[x % step == 0].mean() == (100_000 - step) / 2
