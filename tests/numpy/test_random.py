import copy
import pickle

import numpy
import pytest
import scipy.stats

import ingle
import ingle.numpy as np

pytestmark = pytest.mark.usefixtures("on_flex")

DRAWS = {
    "beta": [(0.3, 2), (5, 5)],
    "binomial": [(1, 0.3), (1000, 0.9), (7, 1.0)],
    "chisquare": [(3,)],
    "exponential": [(2,)],
    "f": [(4, 9)],
    "gamma": [(0.2, 2), (30,)],
    "geometric": [(0.2,), (1,)],
    "gumbel": [(1, 2)],
    "hypergeometric": [(5, 20, 9)],
    "integers": [(-3, 4), (2**40,)],
    "laplace": [(1, 2)],
    "logistic": [(1, 2)],
    "lognormal": [(0, 0.5)],
    "logseries": [(0.7,)],
    "negative_binomial": [(3, 0.4)],
    "noncentral_chisquare": [(2, 5)],
    "noncentral_f": [(3, 8, 2)],
    "normal": [(1, 2)],
    "pareto": [(3,)],
    "poisson": [(0.5,), (300,), (0,)],
    "power": [(3,)],
    "random": [()],
    "rayleigh": [(2,)],
    "standard_cauchy": [()],
    "standard_t": [(3,)],
    "triangular": [(0, 1, 4)],
    "uniform": [(-1, 3)],
    "vonmises": [(3, 2)],
    "wald": [(2, 1)],
    "weibull": [(1.5,)],
    "zipf": [(1.7,)],
}


def are_alike(ours, theirs):
    return scipy.stats.ks_2samp(ours, theirs, method="asymp").pvalue > 1e-4


@pytest.mark.parametrize(
    ("name", "args"), [(name, x) for name, each in DRAWS.items() for x in each]
)
def test_arrays_and_single_draws_have_numpys_distribution(name, args):
    draw, reference = (getattr(each.random.default_rng(3), name) for each in (np, numpy))
    ours, theirs = draw(*args, size=4000), reference(*args, size=4000)
    assert ours.dtype == theirs.dtype and are_alike(ours.numpy(), theirs)
    singles = [draw(*args) for _ in range(300)]
    assert type(singles[0]) is type(reference(*args)) and are_alike(singles, theirs)
    if args:
        assert draw(np.full((2, 3), args[0]), *args[1:]).shape == (2, 3)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.dirichlet([0.5, 2, 3], 2000)[:, 0],
        lambda rng: rng.multinomial(9, [0.2, 0.5, 0.3], 2000)[:, 1],
        lambda rng: rng.multivariate_normal([1, 2], [[2, 1], [1, 3]], 2000).sum(1),
        lambda rng: rng.choice([5, 6, 7], 2000, p=[0.1, 0, 0.9]),
        lambda rng: rng.choice(4000, 2000, replace=False, p=numpy.arange(4000) / 7998000),
        lambda rng: rng.permuted(numpy.tile([1, 2, 3], (2000, 1)), axis=1)[:, 0],
        lambda rng: rng.permutation(4000)[:2000],
        lambda rng: rng.integers(0, 255, 2000, numpy.uint8, endpoint=True),
        lambda rng: rng.standard_normal(2000, numpy.float32),
    ],
)
def test_draws_of_vectors_and_from_arrays(draw):
    ours, theirs = draw(np.random.default_rng(5)), draw(numpy.random.default_rng(5))
    assert ours.dtype == theirs.dtype and are_alike(ours.numpy(), theirs)


def test_a_seed_gives_the_same_bits_on_every_device(default, monkeypatch):
    def draws():
        rng = np.random.default_rng(7)
        return rng.random(5).tolist(), rng.random(), rng.integers(9, size=5).tolist()

    here = draws()
    monkeypatch.setenv("INGLE_DEVICE", "flex")
    assert here == draws()


def test_state_is_copied_and_leaves_the_device_alone():
    ingle.Device.default().seed(1)
    expected = ingle.random.uniform((2,)).tolist()
    ingle.Device.default().seed(1)
    np.random.seed(4)
    np.random.rand()
    state, drawn = np.random.get_state(), [np.random.rand(), *np.random.randn(2)]
    np.random.set_state(state)
    assert [np.random.rand(), *np.random.randn(2)] == drawn
    assert ingle.random.uniform((2,)).tolist() == expected
    rng = np.random.default_rng(np.random.PCG64(1))
    assert copy.deepcopy(rng).random() == pickle.loads(pickle.dumps(rng)).random() == rng.random()


def test_shuffle_is_in_place():
    rng, rows, items = np.random.default_rng(0), np.arange(40).reshape(20, 2), list(range(20))
    rng.shuffle(rows)
    rng.shuffle(items)
    assert sorted(rows.tolist()) == np.arange(40).reshape(20, 2).tolist() != rows.tolist()
    assert sorted(items) == list(range(20)) != items


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.normal(0, -1),
        lambda rng: rng.normal(np.zeros(3), 1, 2),
        lambda rng: rng.integers(3, 3),
        lambda rng: rng.integers(0, 300, dtype=np.uint8),
        lambda rng: rng.choice(3, 4, replace=False),
        lambda rng: rng.choice(2, p=[0.5, 0.6]),
        lambda rng: rng.binomial(3, np.array([0.5, 1.5])),
        lambda rng: np.random.default_rng(-1),
    ],
)
def test_bad_parameters_are_refused(draw):
    with pytest.raises(ValueError) as error:
        draw(np.random.default_rng(0))
    assert isinstance(error.value, ingle.IngleError)
