"""Attention's kernels at sizes round their tiles' edges, against float64."""

import contextlib
import dataclasses
import functools
import os

import numpy as np
import pytest

import ingle
from ingle.engine.attention import tiles
from ingle.engine.attention.launches import FlashAttentionBackward
from ingle.runtimes.rtc import gpu_target
from tests.simulated_gpu import kernels_of, open_simulated, simulated

TOLERANCES = {ingle.float32: 2e-5, ingle.float16: 3e-3, ingle.bfloat16: 2e-2}


def padding(rng, shape):
    return np.arange(shape[-1]) < rng.integers(shape[-1] + 1, size=(shape[0], 1, 1, 1))


def holes(rng, shape):
    return (rng.random(shape[-2:]) < 0.6) & (rng.random((shape[-2], 1)) < 0.9)


def bias(rng, shape):
    return rng.standard_normal(shape[1:]) * 2


def left_padding(rng, shape):
    return np.where(padding(rng, shape)[..., ::-1], 0, -1e38)


def key_bias(rng, shape):
    return np.where(rng.random(shape[-1]) < 0.2, -np.inf, rng.standard_normal(shape[-1]))


# Batch, heads, key heads, queries, keys, width and value width; a mask; options.
CASES = {
    "causal": ((2, 2, 2, 129, 129, 64, 64), None, {"causal": True}),
    "odd widths": ((1, 3, 1, 33, 65, 21, 35), holes, {}),
    "padding": ((3, 2, 2, 65, 191, 32, 32), padding, {}),
    "bias": ((2, 4, 2, 63, 70, 16, 80), bias, {"causal": True, "softcap": 3.0}),
    "decoding": ((2, 8, 2, 1, 500, 128, 128), padding, {}),
    "brief": ((1, 2, 1, 3, 300, 64, 64), holes, {}),
    "window": ((1, 2, 2, 200, 170, 24, 8), None, {"window": 40, "dropout_p": 0.3}),
    "causal window": ((1, 2, 1, 17, 260, 40, 40), key_bias, {"window": 90, "causal": True}),
    "odd start": ((1, 1, 1, 70, 134, 8, 8), bias, {"window": 50}),
    "left padding": ((3, 1, 1, 70, 70, 8, 8), left_padding, {"causal": True}),
    "sliced": ((1, 2, 1, 33, 130, 128, 104), padding, {"causal": True}),
    "tall": ((1, 2, 1, 259, 131, 72, 104), bias, {"window": 150, "dropout_p": 0.2}),
    "wide": ((1, 1, 1, 66, 64, 256, 256), None, {"scale": -0.05}),
}
QUICK = ("odd widths", "bias", "decoding", "window")


def attend(device, dtype, arrays, options):
    """The result and the gradients."""
    device.seed(0)
    *operands, g = (
        ingle.asarray(x, dtype=None if x.dtype == bool else dtype, device=device.autodiff())
        for x in arrays
    )
    tracked = [x.require_grad() for x in operands if x.dtype is dtype]
    q, k, v, mask = [*tracked, *operands[len(tracked) :], None][:4]
    out = ingle.attention(*(x.swapaxes(1, 2) for x in (q, k, v)), mask=mask, **options)
    gradients = (out * g).backward()
    results = [out, *(x.grad(gradients) for x in tracked)]
    return [x.numpy().astype(np.float64) for x in results]


def check(device, dtype, case, size=1.0):
    (batch, heads, groups, queries, keys, width, value_width), mask, options = CASES[case]
    rng = np.random.default_rng(0)
    shapes = (queries, heads, width), (keys, groups, width), (keys, groups, value_width)
    arrays = [rng.standard_normal((batch, *shape)) for shape in shapes]
    arrays[0] *= size
    arrays += [mask(rng, (batch, heads, queries, keys))] if mask else []
    arrays.append(rng.standard_normal((batch, heads, queries, value_width)))
    with np.errstate(over="ignore"):
        arrays = [x if x.dtype == bool else x.astype(dtype.numpy).astype(float) for x in arrays]
    expected = attend(ingle.Device.ndarray(), ingle.float64, arrays, options)
    for name, found, wanted in zip(
        "oqkvm", attend(device, dtype, arrays, options), expected, strict=False
    ):
        if size == 1 or name in "ov":  # The others are a rounding error times the size.
            limit = TOLERANCES[dtype] * max(np.abs(wanted).max(), 1)
            np.testing.assert_allclose(found, wanted, atol=limit, rtol=0, err_msg=name)


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients(device, case, dtype):
    is_quick = case in QUICK and (dtype is ingle.float32 or case == "decoding")
    if not (
        is_quick
        or device.dtype_usage(ingle.float16).accelerated
        or os.environ.get("INGLE_TEST_EXHAUSTIVE")
    ):
        pytest.skip("left to make test-exhaustive")
    check(device, dtype, case)


@pytest.mark.parametrize("units", ["warp", "warpgroup"])
@pytest.mark.parametrize("case", CASES)
def test_on_simulated_tensor_cores(units, case):
    device = simulated(units)
    names = kernels_of(device, lambda: check(device, ingle.bfloat16, case))
    assert {"attention", "attention_backward"} <= set(names)


@pytest.mark.parametrize("subgroup", [1, 32])
def test_wide_heads_pass_through_little_shared_memory_in_slices(subgroup, monkeypatch):
    target = dataclasses.replace(gpu_target(subgroup, 2), shared_bytes=48 << 10)
    chosen, choose = [], tiles.choose
    monkeypatch.setattr(tiles, "choose", lambda *given: chosen.append(choose(*given)) or chosen[-1])
    check(open_simulated(f"48 KiB {subgroup}", target), ingle.float32, "sliced")
    assert {each.kind for each in chosen} == {"sliced"}


def test_wide_heads_take_tall_tiles_in_ample_shared_memory(monkeypatch):
    target = dataclasses.replace(gpu_target(32, 2), shared_bytes=227 << 10)
    chosen, choose = [], tiles.choose
    monkeypatch.setattr(tiles, "choose", lambda *given: chosen.append(choose(*given)) or chosen[-1])
    check(open_simulated("227 KiB", target), ingle.float32, "tall")
    assert (128, 64) in {(each.rows, each.depth) for each in chosen}


def test_huge_scores_keep_their_gradients(device):
    check(device, ingle.float32, "odd widths", size=1e8)


@pytest.mark.parametrize(("size", "is_repaired"), [(1.0, False), (1e6, True)])
def test_a_librarys_gradient_is_redone_only_at_huge_scores(monkeypatch, size, is_repaired):
    """No library runs here, so unrepaired gradients keep the simulator's poison."""
    device = open_simulated(
        f"repairing {size}", simulated("warpgroup")._backend.runtime.target, False
    )
    repairing = functools.partialmethod(FlashAttentionBackward.__init__, repairs=True)
    monkeypatch.setattr(FlashAttentionBackward, "__init__", repairing)
    with contextlib.nullcontext() if is_repaired else pytest.raises(AssertionError, match="nan"):
        check(device, ingle.bfloat16, "causal", size)
