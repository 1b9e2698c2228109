"""The math library's error in ulps, over each function's whole domain."""

import math

import numpy as np
import pytest

import ingle

COUNT = 4096
ERF = np.vectorize(math.erf)
UNARY = {
    **dict.fromkeys(("sqrt", "exp", "log"), 2),
    **dict.fromkeys(("expm1", "log1p", "log2", "log10", "sin", "cos", "erf"), 4),
    **dict.fromkeys(("tanh", "sinh", "cosh", "asinh", "acosh", "atanh"), 6),
    **dict.fromkeys(("tan", "asin", "acos", "atan"), 6),
}
OF_A_PRODUCT = "sqrt log log1p exp tanh sin atan floor isnan isfinite"
BINARY = {"divide": 1.5, "atan2": 6, "pow": 24, "remainder": 1}
"""Division is rounded right only where `fma` is fused. A power's error grows with its logarithm."""


@pytest.fixture(params=["float32", "float64"])
def dtype(request, as_a_gpu):
    if not as_a_gpu.supports_dtype(getattr(ingle, request.param)):
        pytest.skip(f"the adapter has no {request.param}")
    return np.dtype(request.param)


def samples(dtype, seed):
    """Every size of normal number, and many ordinary ones."""
    rng, reach = np.random.default_rng(seed), np.finfo(dtype).maxexp - 2
    signs = rng.choice([-1, 1], COUNT)
    parts = [
        signs * 2 ** rng.uniform(-reach, reach, COUNT),
        signs + rng.uniform(-1, 1, COUNT) * 2 ** rng.uniform(-20, 0, COUNT),
        *(rng.uniform(-size, size, COUNT) for size in (1, 8, 0.7 * reach)),
        np.arange(COUNT) * math.pi / 2,
    ]
    return np.concatenate(parts).astype(dtype)


def check(name, operands, most_ulps, device):
    got = getattr(ingle, name)(*(ingle.asarray(x, device=device) for x in operands)).numpy()
    with np.errstate(all="ignore"):
        exact = (ERF if name == "erf" else getattr(np, name))(*(x.astype("d") for x in operands))
        wanted = exact.astype(got.dtype)
        # A GPU may flush subnormal results to 0.
        excess = np.maximum(np.abs(got - exact) - np.finfo(got.dtype).tiny, 0)
        ulps = np.where(np.isfinite(wanted), excess / np.spacing(np.abs(wanted)), np.inf)
    ulps[(got == wanted) | (np.isnan(got) & np.isnan(wanted))] = 0
    worst = np.argmax(ulps)
    at = [x[worst] for x in operands]
    assert ulps[worst] <= most_ulps, f"{got[worst]} for {exact[worst]} at {at}"


@pytest.mark.parametrize("name", UNARY)
def test_functions_of_one_number(name, dtype, as_a_gpu):
    check(name, [samples(dtype, 0)], UNARY[name], as_a_gpu)


@pytest.mark.parametrize("name", BINARY)
def test_functions_of_two(name, dtype, as_a_gpu):
    x, y = samples(dtype, 1), samples(dtype, 2)
    if name == "remainder":  # A subnormal on the way would be flushed.
        y = np.copysign(np.maximum(np.abs(y), 2.0**-100), y)
    pairs = np.concatenate([x, x]), np.concatenate([y, np.random.default_rng(3).permutation(y)])
    check(name, pairs, BINARY[name], as_a_gpu)


def test_exact_answers_are_exact(wgpu_device):
    n = ingle.arange(1, 3001, dtype=ingle.float32, device=wgpu_device)
    assert ingle.all(n * 7 / n == 7)
    assert ingle.all(ingle.sqrt(n * n) == n)
    assert (2 ** n[:100]).tolist() == [2.0**k for k in range(1, 101)]
    assert ingle.log2(2 ** n[:100]).tolist() == list(range(1, 101))


def test_the_compiler_cant_simplify_nan_away(wgpu_device):
    x = ingle.asarray([math.inf, math.nan, 2], device=wgpu_device)
    assert ingle.isnan(x - x).tolist() == ingle.isnan(x / x).tolist() == [True, True, False]


@pytest.mark.parametrize("name", OF_A_PRODUCT.split())
def test_infinity_and_nan_count_when_the_same_kernel_computed_them(name, dtype, as_a_gpu):
    """A compiler may assume that a product is finite, where it can't assume that of a load."""
    big = np.finfo(dtype).max
    values = np.array([math.inf, -math.inf, math.nan, big, -big], dtype)
    got = getattr(ingle, name)(ingle.asarray(values, device=as_a_gpu) * 2).numpy()
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(got, getattr(np, name)(values * 2), 1e-6)


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32", "float64"])
def test_the_device_says_whether_it_keeps_subnormals(name, wgpu_device):
    if not wgpu_device.supports_dtype(name):
        pytest.skip(f"the adapter has no {name}")
    least_normal = ingle.finfo(getattr(ingle, name)).smallest_normal
    half = ingle.asarray([least_normal], dtype=name, device=wgpu_device) * 0.5
    keeps = wgpu_device.dtype_usage(name).keeps_subnormals
    assert half.tolist() == [least_normal / 2 if keeps else 0]
