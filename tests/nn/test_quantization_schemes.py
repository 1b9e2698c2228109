"""Asymmetric and nonlinear codes, super-blocks, and the search for scales."""

import math

import numpy as np
import pytest

import ingle
from ingle import Device, QuantizationError, QuantScheme, store

FLEX = Device.flex()
TWO_LEVELS = QuantScheme("q4a", 8, "float16", super_block=(2, 16))
SCHEMES = [
    QuantScheme("q4f", 16, "float16"),
    QuantScheme("q5a", 16, "bfloat16"),
    QuantScheme("q4n", 16),
    QuantScheme("q3f", 4, "float16", super_block=32),
    TWO_LEVELS,
]


def floats(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def quantized(x, scheme, calibration="minmax", device=FLEX):
    return ingle.asarray(x, device=device).quantize(scheme, calibration)


def error(x, *arguments):
    return np.sqrt(np.mean(np.square(quantized(x, *arguments).numpy() - x, dtype=np.float64)))


@pytest.mark.parametrize("bits", [2, 3, 4, 5, 6, 8])
@pytest.mark.parametrize("length", [64, 7])
def test_every_code_of_each_width_comes_back(bits, length, device):
    codes = np.random.default_rng(0).integers(0, 2**bits, (9, length))
    codes[:, :2] = 0, 2**bits - 1
    x = (codes * 0.25 + np.arange(9)[:, None] - 4).astype("f4")
    q = quantized(x, QuantScheme(f"q{bits}a", length), device=device)
    np.testing.assert_allclose(q.numpy(), x, atol=1e-5)
    assert length == 7 or q.nbytes == 9 * (8 * bits + 8)
    signed = np.maximum(codes - 2 ** (bits - 1), 1 - 2 ** (bits - 1)).astype("f4")
    np.testing.assert_allclose(quantized(signed, f"q{bits}s", device=device).numpy(), signed, 1e-6)


@pytest.mark.parametrize("centre", [0, -40, 300])
@pytest.mark.parametrize("scheme", [QuantScheme("q8a", 8, "bfloat16"), TWO_LEVELS])
def test_rounded_offsets_and_scales_clip_nothing(scheme, centre):
    q = quantized(x := floats(16, 32) + centre, scheme)
    steps = np.repeat(q._packed.scales().numpy(), 8, axis=1)
    assert (abs(q.numpy() - x) <= steps * 0.501 + 1e-4).all()


def test_nonlinear_codes_are_the_nearest_of_the_table(device):
    table = np.float32(ingle.core.quant_scheme.CODE_FORMATS["q4n"].table)
    x = np.arange(-113, 113.1, 0.25, dtype="f4")
    found = quantized(x, "q4n", device=device).numpy()
    np.testing.assert_allclose(abs(found - x), abs(x[:, None] - table).min(1), atol=1e-4)


@pytest.mark.parametrize("scheme", [*SCHEMES, QuantScheme("q2s", 16, "e4m3", True)], ids=str)
def test_a_search_lowers_the_error(scheme):
    x = floats(32, 64)
    assert error(x, scheme, "search") < 0.97 * error(x, scheme, "minmax")


@pytest.mark.parametrize("scheme", [SCHEMES[0], TWO_LEVELS], ids=str)
def test_a_search_does_as_well_on_any_device(scheme, device):
    x = floats(32, 64)
    assert error(x, scheme, "search", device) == pytest.approx(error(x, scheme, "search"), rel=0.01)


@pytest.mark.parametrize("size", [1e-30, 1e30])
@pytest.mark.parametrize("value", ["q4f", "q4a", "e2m1"])
def test_a_search_works_at_any_magnitude(value, size):
    x, scheme = floats(8, 32), QuantScheme(value, 32)
    expected = error(x, scheme, "search") * size
    assert error(x * np.float32(size), scheme, "search") == pytest.approx(expected, 0.01, 0)


@pytest.mark.parametrize("name", ["Q4_0", "Q4_1", "Q5_0"])
def test_a_search_is_closer_than_ggufs_own_quantizer(name):
    gguf = pytest.importorskip("gguf")
    x, kind = floats(32, 64), gguf.GGMLQuantizationType[name]
    theirs = gguf.quants.dequantize(gguf.quants.quantize(x, kind), kind)
    scheme = QuantScheme(f"q{name[1]}{'fa'[int(name[-1])]}", 32, "float16")
    assert error(x, scheme, "search") < 0.98 * np.sqrt(np.mean((theirs - x) ** 2))


@pytest.mark.parametrize("calibration", ["minmax", "absmean", "search"])
@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
def test_zeros_constants_and_bad_values(scheme, calibration):
    assert quantized(np.zeros((0, 32), "f4"), scheme, calibration).numpy().shape == (0, 32)
    x = np.zeros((4, 32), "f4")
    x[2:] = -3
    found = quantized(x, scheme, calibration).numpy()
    assert not found[:2].any() and abs(found[2:] + 3).max() < 0.5
    for x[0, 0] in (math.nan, math.inf, -math.inf):
        with pytest.raises(QuantizationError, match="1 of 128 are infinite or NaN"):
            quantized(x, scheme, calibration)


@pytest.mark.parametrize("calibration", ["minmax", "search"])
def test_an_offset_that_its_dtype_cannot_hold_is_named(calibration):
    with pytest.raises(QuantizationError, match="float16 can't hold"):
        quantized(floats(2, 8) - 1e6, QuantScheme("q4a", 8, "float16"), calibration)


@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
def test_an_update_leaves_the_other_blocks_and_a_file_keeps_all(scheme, tmp_path):
    q = quantized(floats(4, 32), scheme, "search").T
    before = q.numpy()
    q[0, 0] = 50
    assert q[0, 0].item() == pytest.approx(50, rel=0.05)
    np.testing.assert_array_equal(q.numpy()[:, 2:], before[:, 2:])
    store.save(tmp_path / "q", {"q": q})
    back = store.load(tmp_path / "q", device=FLEX)["q"]
    assert (back.scheme, back.nbytes, back.tolist()) == (q.scheme, q.nbytes, q.tolist())


def test_a_super_block_follows_a_transpose_and_is_checked():
    q = quantized(floats(4, 32), TWO_LEVELS)
    assert q.nbytes == 64 + 2 * 16 + 2 * 2 * 4 and q.T.scheme.super_block == (16, 2)
    with pytest.raises(QuantizationError, match=r"super-block \(2, 16\) doesn't divide \(3, 32\)"):
        quantized(floats(3, 32), TWO_LEVELS)
    for block in (None, 3, (2, 8)):
        with pytest.raises(ingle.ArgumentError, match="whole blocks"):
            QuantScheme("q4s", block, super_block=16)
    with pytest.raises(ingle.ArgumentError, match="offsets and super-blocks need"):
        QuantScheme("q4a", 8, "e4m3")
