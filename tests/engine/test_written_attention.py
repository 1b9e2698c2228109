"""Attention that is written out gets the flash kernels, and keeps its meaning."""

import math

import numpy as np
import pytest

import ingle
from tests.simulated_gpu import kernels_of, simulated

LENGTH = 40


def added(q, k, v, shown):
    return ingle.softmax(q @ k.mT * 0.3 + ingle.where(shown, 0.5, -math.inf), axis=-1) @ v


def filled(fill):
    return lambda q, k, v, shown: ingle.softmax(ingle.where(~shown, fill, q @ k.mT / 3)) @ v


def scaled_late(q, k, v, shown):
    return ingle.softmax((q @ k.mT + shown.astype(q.dtype)) * 0.3) @ v


def with_weights(q, k, v, shown):
    weights = ingle.softmax(q @ k.mT)
    return weights @ v + weights[..., :1]


def run(device, attend, shown):
    rng, device = np.random.default_rng(0), device.autodiff()
    *operands, g = (
        ingle.asarray(x, device=device) for x in rng.standard_normal((4, 2, LENGTH, 8), np.float32)
    )
    tracked = [x.require_grad() for x in operands]
    out = attend(*(-x for x in tracked), ingle.asarray(shown, device=device))
    gradients = (out * g).backward()
    results = [out.detach(), *(x.grad(gradients) for x in tracked)]
    del out, gradients
    return [x.numpy() for x in results]


def check(device, attend, shown, compared=4):
    found = []
    names = kernels_of(device, lambda: found.extend(run(device, attend, shown)))
    expected = run(ingle.Device.ndarray(), attend, shown)
    np.testing.assert_allclose(found[:compared], expected[:compared], atol=2e-5)
    return names


@pytest.mark.parametrize("attend", [added, filled(-math.inf), filled(-1e9), filled(0.5)])
def test_it_is_one_kernel_each_way(attend):
    names = check(simulated("warp"), attend, np.tri(LENGTH, dtype=bool))
    assert (names.count("attention"), names.count("attention_backward")) == (1, 1)
    assert not any("exp" in name for name in names)


@pytest.mark.parametrize(("fill", "compared"), [(-math.inf, 1), (-1e9, 4), (-1e38, 4)])
def test_a_row_that_is_all_hidden_is_as_written(fill, compared):
    check(simulated("warp"), filled(fill), np.tri(LENGTH, k=-3, dtype=bool), compared)


@pytest.mark.parametrize("attend", [scaled_late, with_weights])
def test_other_programs_are_left_alone(attend):
    assert "attention" not in check(simulated("warp"), attend, np.tri(LENGTH, dtype=bool))


def test_on_each_device(device):
    check(device, filled(-1e9), np.tri(LENGTH, k=-3, dtype=bool))
