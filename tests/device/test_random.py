import numpy as np
import pytest

import ingle
from ingle import Device, Distribution, random

COUNT = 20_000


def drawn(device, draw):
    device.seed(2**40 + 7)
    return [draw(device).numpy() for _ in range(2)]


@pytest.mark.parametrize(
    "draw",
    [
        lambda device: random.uniform((3, 333), device=device),
        lambda device: random.bernoulli(100, 0.3, device=device),
        lambda device: random.randint(100, -5, 1000, dtype="int32", device=device),
        lambda device: random.permutation(100, dtype="int32", device=device),
    ],
    ids=["uniform", "bernoulli", "randint", "permutation"],
)
def test_one_seed_gives_the_same_values_everywhere(device, draw):
    first, second = drawn(device, draw)
    np.testing.assert_array_equal([first, second], drawn(Device.ndarray(), draw))
    assert not np.array_equal(first, second)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_the_same_uniform_values_in_other_dtypes(device, dtype):
    if not device.supports_dtype(dtype):
        pytest.skip(f"{device} lacks {dtype}")

    def draw(on):
        return random.uniform(500, dtype=dtype, device=on)

    np.testing.assert_array_equal(drawn(device, draw), drawn(Device.ndarray(), draw))


def test_normal_values_agree_to_rounding(device):
    def draw(on):
        return random.normal(500, 1, 2, device=on)

    np.testing.assert_allclose(drawn(device, draw), drawn(Device.ndarray(), draw), atol=2e-3)


@pytest.mark.parametrize(
    ("distribution", "dtype", "mean", "std"),
    [
        (Distribution.default(), None, 0.5, 12**-0.5),
        (Distribution.uniform(-2, 4), None, 1, 3**0.5),
        (Distribution.uniform(0, 4), "int32", 1.5, 1.25**0.5),
        (Distribution.normal(3, 2), None, 3, 2),
        (Distribution.bernoulli(0.2), "bool", 0.2, 0.4),
    ],
    ids=str,
)
def test_moments(fresh_flex, distribution, dtype, mean, std):
    fresh_flex.seed(0)
    values = random.sample(COUNT, distribution, dtype=dtype, device=fresh_flex).numpy()
    assert values.dtype == (dtype or "float32")
    assert values.mean() == pytest.approx(mean, abs=4 * std / COUNT**0.5)
    assert values.std() == pytest.approx(std, rel=0.03)


def test_categorical_follows_its_logits(device):
    device.seed(0)
    logits = ingle.log(ingle.asarray([[0.1, 0.0, 0.9]] * 4000, device=device))
    counts = np.bincount(random.categorical(logits).numpy(), minlength=3)
    assert counts[1] == 0
    assert counts[0] == pytest.approx(400, abs=80)


def test_uniform_never_reaches_its_upper_bound(fresh_flex):
    fresh_flex.seed(0)
    assert random.uniform(COUNT, 1, 2, dtype="bfloat16", device=fresh_flex).max().item() < 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: random.uniform(2, 1, 0), "low <= high"),
        (lambda: random.uniform(2, 0, 1e5, dtype="float16", device="flex"), "can't hold"),
        (lambda: random.uniform(2, "0"), "low must be a real number"),
        (lambda: random.bernoulli(2, ingle.ones((3, 2))), "doesn't broadcast"),
        (lambda: random.normal(2, std=-1), "std can't be negative"),
        (lambda: random.bernoulli(2, 1.5), "probability"),
        (lambda: random.randint(2, 3, 3), "low < high"),
        (lambda: random.uniform(2, dtype="int32"), "uniform"),
        (lambda: random.uniform((2**20, 2**20)), "limit of 2"),
        (lambda: random.sample(2, "normal"), "needs a Distribution"),
        (lambda: Device.flex().seed(-1), "from 0 to 2"),
        (lambda: Device.flex().seed(1.5), "must be an integer"),
    ],
)
def test_bad_requests(call, message):
    with pytest.raises(ingle.IngleError, match=message):
        call()


def test_uniform_over_a_dtypes_whole_range(fresh_flex):
    fresh_flex.seed(0)
    values = random.uniform(COUNT, -3e38, 3e38, device=fresh_flex).numpy() / 3e38
    assert (values.mean(), values.std()) == pytest.approx((0, 3**-0.5), abs=0.02)
