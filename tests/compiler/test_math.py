"""The functions and conversions that generated kernels compute themselves."""

import dataclasses

import ml_dtypes
import numpy as np
import pytest
from scipy import special

import ingle
from ingle.compiler.kernel import double_math, widened_math
from ingle.compiler.kernel.transcendental import is_own
from ingle.device.selector import Selector

pytestmark = pytest.mark.minimums

FUNCTIONS = {"exp": np.exp, "log": np.log, "tanh": np.tanh, "erf": special.erf}
MOST_ULPS = {"exp": 1.5, "log": 1.5, "tanh": 3, "erf": 2}
SPECIALS = [0.0, np.inf, np.nan, 1e-45, 1.1754942e-38, 1.1754944e-38, 1, 3.4028235e38]
EDGES = [88.72283, 88.72284, 87.33655, 103.97207, 103.97209, 104, 89, 10, 4, 2 / 3, 4 / 3]
EVERY_HALF = np.arange(1 << 16, dtype=np.uint16)
HALVES = [np.float16, ml_dtypes.bfloat16]


@pytest.fixture(scope="module")
def cpu(open_device):
    return open_device("cpu")


@pytest.fixture(scope="module")
def cpu_without_halves(cpu):
    """As on a processor that has no instruction to convert them."""
    from ingle.backends.cube.backend import CubeBackend
    from ingle.runtimes.cpu.runtime import CpuRuntime

    runtime = CpuRuntime()
    runtime.target = dataclasses.replace(runtime.target, native_halves=frozenset())
    return ingle.Device._of(CubeBackend(Selector("cpu", 0, "without halves"), runtime))


def errors_in_ulps(name, x, device):
    found = getattr(ingle, name)(ingle.asarray(x, device=device)).numpy()
    with np.errstate(all="ignore"):
        true = FUNCTIONS[name](x.astype(np.float64))
        nearest = true.astype(np.float32)
        ulp = np.ldexp(1.0, np.maximum(np.frexp(true)[1] - 24, -149))
        is_same = (found == nearest) | (np.isnan(found) & np.isnan(nearest))
        return np.where(is_same & ~np.isfinite(nearest), 0, np.abs(found - true) / ulp)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_error_over_the_whole_range(cpu, name):
    spread = np.arange(0, 1 << 32, 4099).astype(np.uint32).view(np.float32)
    edges = np.float32(EDGES).view(np.int32)[:, None] + np.arange(-64, 64, dtype=np.int32)
    edges = edges.ravel().view(np.float32)
    x = np.concatenate([spread, edges, -edges, np.linspace(-5, 5, 200_001, dtype=np.float32)])
    assert errors_in_ulps(name, x, cpu).max() <= MOST_ULPS[name]


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("copies", [1, 16], ids=["alone", "in a vector"])
def test_special_values(cpu, name, copies):
    for value in [*SPECIALS, *(-each for each in SPECIALS)]:
        x = np.full(copies, value, np.float32)
        assert errors_in_ulps(name, x, cpu).max() <= MOST_ULPS[name], value
        if value == 0 and name in ("tanh", "erf"):
            assert (
                getattr(ingle, name)(ingle.asarray(x, device=cpu)).numpy().tobytes() == x.tobytes()
            )


def assert_nearly_always_nearest(name, cpu, *operands):
    found = getattr(ingle, name)(*(ingle.asarray(x, device=cpu) for x in operands)).numpy()
    with np.errstate(all="ignore"):
        wanted = getattr(np, name)(*(x.astype(np.float64) for x in operands)).astype(np.float32)
    numbers = ~np.isnan(wanted)
    np.testing.assert_array_equal(np.isnan(found), ~numbers)
    gaps = abs(found[numbers].view(np.int32).astype(np.int64) - wanted[numbers].view(np.int32))
    assert gaps.max() <= 1
    assert gaps[abs(operands[0][numbers]) <= 2**20].mean() < 1e-4  # C's library has huge angles.


@pytest.mark.parametrize("name", sorted(widened_math.NAMES - {"exp", "log"}))
def test_the_functions_that_work_in_float64(cpu, name):
    if cpu._backend.runtime.target.register_bytes < 32:
        pytest.skip("narrow vectors leave these to C's library")
    rng, edges = np.random.default_rng(0), np.float32([*SPECIALS, 0.5, 2, 3, 1e3, 2**24, 2**20])
    edges = np.concatenate([edges, -edges])
    spread = np.arange(0, 1 << 32, 40009).astype(np.uint32).view(np.float32)
    usual = np.float32(rng.normal(size=(3, 20000)) * [[1], [9], [1e5]]).ravel()
    x = np.concatenate([spread, usual, np.float32(np.arange(1, 50000) * 13 * np.pi / 2)])
    operands = [np.concatenate([x, x, np.repeat(edges, len(edges))])]
    if name in ("pow", "atan2", "fmod"):
        others = rng.permutation(x), np.float32(rng.integers(-9, 9, len(x)) / 2)
        operands.append(np.concatenate([*others, np.tile(edges, len(edges))]))
    assert_nearly_always_nearest(name, cpu, *operands)


DERIVED = {"sinh", "cosh", "asinh", "acosh", "atanh", "asin", "acos"}


def float64_operands(name):
    rng, count = np.random.default_rng(0), 20000
    edges = np.array([*SPECIALS, 5e-324, 1e-300, 1e-17, 0.5, 2, 3, 709.78, 709.79, 745.1, 2**31])
    edges = np.concatenate([edges, [2.0**53, 1.79e308], -edges])
    scales, centres = [[1e-15], [1e-3], [1], [30], [500]], [[0], [1], [0], [0], [0]]
    usual = (rng.normal(size=(5, count)) * scales + centres).ravel()
    anywhere = rng.integers(0, 2**64, count, np.uint64).view(np.float64)
    x = np.concatenate([usual, anywhere, np.arange(count) * 3.5 * np.pi])
    if name not in ("pow", "atan2", "fmod"):
        return [np.concatenate([x, edges])]
    far = rng.uniform(-700, 700, len(x)) / np.log(abs(x))
    others = rng.permutation(x), rng.integers(-19, 19, len(x)) / 2, far
    return [
        np.concatenate([x, x, x, np.repeat(edges, len(edges))]),
        np.concatenate([*others, np.tile(edges, len(edges))]),
    ]


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="nothing is wider than float64")
@pytest.mark.parametrize("name", sorted(double_math.FUNCTIONS))
def test_the_error_in_float64(cpu, name):
    if not is_own(name, ingle.float64, cpu._backend.runtime.target):
        pytest.skip("this processor leaves it to C's library")
    with np.errstate(all="ignore"):
        operands = float64_operands(name)
        found = getattr(ingle, name)(*(ingle.asarray(x, device=cpu) for x in operands)).numpy()
        true = getattr(np, name)(*(x.astype(np.longdouble) for x in operands))
        nearest = true.astype(np.float64)
    is_ordinary = np.isfinite(nearest) & (nearest != 0)
    assert_same_numbers(found[~is_ordinary], nearest[~is_ordinary])
    errors = abs(found[is_ordinary] - true[is_ordinary]) / np.spacing(abs(nearest[is_ordinary]) / 2)
    assert errors.max() / 2 < (2.5 if name in DERIVED else 1)


def test_float64_results_that_can_be_exact_are(cpu):
    n, whole = (ingle.arange(count, dtype=ingle.float64, device=cpu) for count in (23, 100_000))
    powers = [float(10**each) for each in range(23)]
    assert (10**n).tolist() == powers
    assert ingle.log10(ingle.asarray(powers, dtype=n.dtype, device=cpu)).tolist() == n.tolist()
    assert ingle.log2(2 ** (n * 40 - 400)).tolist() == (n * 40 - 400).tolist()
    assert ((whole * whole) ** ingle.full_like(whole, 1.5)).tolist() == [i**3 for i in range(10**5)]
    assert (4 * ingle.atan(n))[1].item() == ingle.acos(-n)[1].item() == np.pi


@pytest.mark.parametrize("name", ["asin", "sinh", "sin"])
def test_those_functions_in_half_precision(cpu, name):
    x = np.linspace(-1, 1, 37).astype(np.float16)
    found = getattr(ingle, name)(ingle.asarray(x, device=cpu)).numpy()
    np.testing.assert_array_equal(
        found, getattr(np, name)(x.astype("f8")).astype("f4").astype("f2")
    )


def assert_same_numbers(found, wanted):
    with np.errstate(invalid="ignore"):
        is_nan = np.isnan(wanted)
        np.testing.assert_array_equal(np.isnan(found), is_nan)
    bits = f"u{wanted.itemsize}"
    np.testing.assert_array_equal(found[~is_nan].view(bits), wanted[~is_nan].view(bits))


def around_each_rounding_point(half, wide):
    """Every number of a half type, every midpoint between two, and their neighbours in `wide`."""
    numbers = (EVERY_HALF[: 1 << 15].view(half)).astype(np.float64)
    numbers = numbers[np.isfinite(numbers)]
    following = np.append(numbers[1:], 2 * numbers[-1] - numbers[-2])
    points = np.concatenate([numbers, (numbers + following) / 2]).astype(wide)
    near = [points, np.nextafter(points, wide(np.inf)), np.nextafter(points, wide(0))]
    positive = np.concatenate([*near, np.array(SPECIALS, wide)])
    return np.concatenate([positive, -positive])


def assert_converts(device, half, wide):
    with np.errstate(all="ignore"):
        halves, numbers = EVERY_HALF.view(half), around_each_rounding_point(half, wide)
        widened, narrowed = halves.astype(wide), numbers.astype(half)
        rounded = narrowed.astype(wide)
    narrow, given = ingle.asarray(halves, device=device), ingle.asarray(numbers, device=device)
    assert_same_numbers(narrow.astype(given.dtype).numpy(), widened)
    assert_same_numbers(given.astype(narrow.dtype).numpy(), narrowed)
    assert_same_numbers(given.astype(narrow.dtype).astype(given.dtype).numpy(), rounded)


@pytest.mark.parametrize("wide", [np.float32, np.float64])
@pytest.mark.parametrize("half", HALVES)
def test_software_conversions_of_every_half(cpu_without_halves, half, wide):
    assert_converts(cpu_without_halves, half, wide)


@pytest.mark.parametrize("half", HALVES)
def test_a_devices_own_conversions_of_every_half(cube, half):
    if str(cube).startswith("wgpu"):
        pytest.skip("WGSL may flush subnormal numbers, and needn't keep NaN")
    assert_converts(cube, half, np.float32)


@pytest.mark.parametrize(("half", "step"), [(ingle.float16, 2**-10), (ingle.bfloat16, 2**-7)])
def test_a_scalar_is_rounded_to_a_half_once(cube, half, step):
    one = ingle.ones(1, dtype=half, device=cube)
    assert (one * (1 + step / 2 + 2**-40)).tolist() == [1 + step]
