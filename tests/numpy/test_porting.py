"""What goes wrong when a NumPy program is moved to plain tensors, and what other libraries need."""

import copy
import io
import json
import pickle
from collections import Counter

import numpy
import pytest
import scipy.integrate
import scipy.optimize
import scipy.sparse
import scipy.spatial
import scipy.special

import ingle
import ingle.numpy as np


def test_a_scalar_that_is_added_to_is_a_new_one(default):
    x = np.linspace(0, 1, 5)
    t, dt, times = x[0], np.diff(x).mean(), []
    for _ in range(3):
        t += dt
        times.append(t)
    assert times == [0.25, 0.5, 0.75]
    assert x[0] == 0


def test_equal_elements_merge_in_sets_and_counters(default):
    x = np.array([3, 1, 3, 3])
    assert set(x) == {1, 3}
    assert Counter(x) == {3: 3, 1: 1}
    assert {x.max(): "found"}[3] == "found"


def test_a_numpy_scalar_keeps_its_dtype(default):
    data = np.array([200, 100], np.uint8)
    for product in (data * np.int64(3), np.int64(3) * data):
        assert (type(product), product.dtype, product.tolist()) == (np.ndarray, "int64", [600, 300])
    assert (data * 3).tolist() == [88, 44]


def test_least_squares_leaves_its_starting_point(default):
    t = np.linspace(0, 2, 20)
    measured = 3 * np.exp(-1.5 * t)
    fit = scipy.optimize.least_squares(lambda p: p[0] * np.exp(-p[1] * t) - measured, np.ones(2))
    assert fit.x == pytest.approx([3, 1.5], abs=1e-6)


def test_sort_is_in_place(default):
    x = np.array([[3.0, 1.0, 2.0], [9.0, 8.0, 7.0]])
    assert x[0].sort() is None
    assert x.tolist() == [[1, 2, 3], [9, 8, 7]]


def test_a_mean_is_a_number_in_a_csv_file(default):
    pandas = pytest.importorskip("pandas")
    x = np.arange(4.0)
    assert pandas.DataFrame([{"mean": x.mean()}]).to_csv(index=False).split() == ["mean", "1.5"]
    frame = pandas.DataFrame({"x": x, "double": 2 * x})
    assert frame["double"].tolist() == [0, 2, 4, 6]
    assert (x + frame["x"]).tolist() == (frame["x"] + x).tolist() == [0, 2, 4, 6]
    assert np.sum(frame["x"]) == 6


def test_rows_and_edges_are_views(default):
    a = np.ones((2, 4))
    for row in a:
        row /= row.sum()
    edge = a[np.argmax(np.array([0, 1]))]
    edge[:] = 1
    assert a.tolist() == [[0.25] * 4, [1] * 4]


def test_a_loop_sees_its_own_writes(default):
    x = np.ones(4)
    for position, value in enumerate(x[:-1]):
        x[position + 1] += value
    assert x.tolist() == [1, 2, 3, 4]


def test_scalars_print_and_convert_as_numbers(default):
    total = np.arange(4.0).sum()
    assert (str(total), f"{total:.2f}", repr(total)) == ("6.0", "6.00", "np.float64(6.0)")
    assert (round(total), int(total), total.is_integer(), np.isscalar(total)) == (6, 6, True, True)
    assert [10, 20, 30][np.arange(3).max()] == 30
    assert pickle.loads(pickle.dumps(total)) == copy.deepcopy(total) == 6


def test_a_scalar_in_host_memory_is_numpys_own(on_flex):
    assert json.dumps({"mean": np.arange(4.0).mean()}) == '{"mean": 1.5}'


def test_matplotlib_draws_arrays(on_flex):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    x, axes = np.linspace(0, 1, 8), figure.subplots()
    (line,) = axes.plot(x, x**2)
    axes.scatter(x, x, c=x)
    axes.hist(x)
    axes.contourf(*np.meshgrid(x, x), np.outer(x, x))
    axes.imshow(np.outer(x, x))
    figure.savefig(io.BytesIO(), dpi=10)
    assert line.get_ydata()[-1] == 1


def test_scipy_takes_arrays(on_flex):
    x = np.array([0.0, 1.0])
    assert scipy.special.erf(x) == pytest.approx([0, 0.8427008])
    assert (scipy.sparse.eye(2).tocsr() @ x).tolist() == (x @ scipy.sparse.eye(2)).tolist()
    path = scipy.integrate.solve_ivp(lambda t, y: np.array([y[1], -y[0]]), (0, 1), x, rtol=1e-8)
    assert path.y[0, -1] == pytest.approx(numpy.sin(1), abs=1e-5)


def test_writes_between_numpys_arrays_and_ours_land(on_flex):
    theirs, ours = numpy.zeros(2), np.ones(2)
    alias = theirs
    theirs += ours
    np.add(ours, ours, out=theirs, where=np.array([True, False]))
    assert alias.tolist() == [2, 1]
    scipy.special.gamma(theirs + 2, out=ours)
    assert ours.tolist() == [6, 2]
    distances = scipy.spatial.distance.cdist(np.eye(2), np.eye(2), "cityblock")
    np.fill_diagonal(distances, 9)
    np.add.at(distances, np.array([0, 0]), 1)
    assert isinstance(distances, np.ndarray) and distances.tolist() == [[11, 4], [2, 9]]


def test_files_and_pickles(on_flex, tmp_path):
    x = np.arange(6).reshape(2, 3)
    np.save(tmp_path / "x.npy", x)
    np.savez(tmp_path / "x.npz", x=x)
    np.savetxt(tmp_path / "x.txt", x)
    with np.load(tmp_path / "x.npz") as archive:
        copies = [archive["x"], np.load(tmp_path / "x.npy"), np.loadtxt(tmp_path / "x.txt")]
    for each in [*copies, pickle.loads(pickle.dumps(x)), copy.deepcopy(x), np.from_dlpack(x)]:
        assert type(each) is np.ndarray and np.array_equal(each, x)
    assert pickle.loads(pickle.dumps([np.add, np.sum])) == [np.add, np.sum]


def test_numpys_assertions_take_arrays(on_flex):
    np.testing.assert_equal({"x": [np.ones(2)]}, {"x": [numpy.ones(2)]})
    with pytest.raises(AssertionError, match="Mismatched elements"):
        np.testing.assert_almost_equal(np.ones(2), np.arange(2))


def test_what_is_missing_says_so(on_flex):
    with pytest.raises(AttributeError, match="NumPy's names that Ingle doesn't offer"):
        _ = np.ma
    with pytest.raises(ingle.DTypeError, match="arrays hold numbers"):
        np.array(["a", "b"])


def test_32_bit_defaults(on_flex):
    np.set_default_bits(32)
    try:
        x = np.linspace(0, 1, 3) * np.sqrt(2) + np.arange(3)
        assert [each.dtype for each in (x, x.argmax(), (x > 0).sum())] == ["f4", "i4", "i4"]
        assert (np.ones(2, np.float64) * x[:2]).dtype == "f8"
    finally:
        np.set_default_bits(64)
    assert (np.arange(3) / 2).dtype == "f8"


def test_a_device_without_float64_says_how_to_do_without(on_flex, monkeypatch):
    backend = ingle.Device.default()._backend
    monkeypatch.setattr(backend, "supports_dtype", lambda dtype: dtype is not ingle.float64)
    for make in (np.zeros, np.linspace, np.random.rand, lambda *n: np.arange(*n) / 2):
        with pytest.raises(ingle.DTypeError, match=r"set_default_bits\(32\)"):
            make(1, 3) if make is not np.zeros else make(3)


def test_importing_it_changes_nothing_else(run_python):
    program = """
        import ingle, ingle.numpy
        x = ingle.asarray([1.5], device="flex")
        print(x.dtype, type(ingle.exp(x)).__name__, type(x.sum()).__name__, x.argmax().dtype)
    """
    assert run_python(program) == "float32 Tensor Tensor int32"
