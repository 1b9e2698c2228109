"""Tensors of several bindings, on devices whose bindings are tiny."""

import dataclasses

import numpy as np
import pytest

import ingle
from ingle import Device, optim

BINDING = 4096
RNG = np.random.default_rng(0)


def with_bindings(count, new_setup):
    limits = {
        "max-storage-buffer-binding-size": BINDING,
        "max-storage-buffers-per-shader-stage": count,
    }
    device = Device.wgpu_options().setup(new_setup(limits=limits)).init()
    runtime = device._backend.runtime
    assert runtime.target.binding_bytes == BINDING
    runtime.target = dataclasses.replace(runtime.target, vector_bytes=16)
    return device


@pytest.fixture(scope="module")
def roomy(new_setup):
    return with_bindings(16, new_setup)


@pytest.fixture(scope="module")
def cramped(new_setup):
    """Eight bindings, as by WebGPU's defaults, under which a tensor takes two at most."""
    return with_bindings(8, new_setup)


def filling(bindings, dtype="f"):
    """Small whole numbers in rows of 64."""
    size = int(bindings * BINDING) // np.dtype(dtype).itemsize
    return RNG.integers(0, 9, size).astype(dtype).reshape(-1, 64)


def agrees(program, arrays, device):
    got, wanted = (
        program(*(ingle.asarray(each, device=on) for each in arrays)).numpy()
        for on in (device, Device.flex())
    )
    np.testing.assert_allclose(got, wanted, 1e-6)


def updated(x):
    x = x + 1
    x.device.flush()
    x[-3:, 5:9] = 7
    return x


PROGRAMS = {
    "elementwise": lambda x: x * x[::-1],
    "unaligned": lambda x: x.reshape(-1)[3:] + x.reshape(-1)[:-3],
    "reduction": lambda x: x.max(axis=0),
    "update": updated,
}


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_loads_and_stores_cross_bindings(name, dtype, roomy):
    agrees(PROGRAMS[name], [filling(2.5, dtype)], roomy)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_gathers_and_atomics_reach_every_binding(dtype, roomy):
    x, positions = filling(3, dtype).ravel(), RNG.integers(0, 3072, 500, np.int32)
    agrees(lambda x, i: ingle.scatter(x, i, x[i], axis=0, mode="add"), [x, positions], roomy)


def test_matmul_and_sort(cramped):
    x = filling(2)
    agrees(lambda x: x[::-1] @ x.mT, [x], cramped)
    agrees(lambda x: ingle.argsort(x), [x], cramped)


def test_a_long_sort_and_a_scatter_of_slices(cramped, monkeypatch):
    x, rows = filling(2), RNG.integers(0, 64, (64, 1), np.int32)
    halves = x.reshape(64, 32)
    agrees(lambda x, i: ingle.scatter(x, i, x + 1, axis=0, mode="add"), [halves, rows], cramped)
    monkeypatch.setattr("ingle.engine.gpu.sort._for_one_group", lambda *_: None)
    agrees(lambda x: ingle.argsort(x), [x.ravel()], cramped)


def test_fusion_keeps_within_the_bindings(cramped):
    arrays = [filling(2) for _ in range(5)]
    agrees(lambda a, b, c, d, e: ingle.where(a > b, c * d, e - a) + b * e, arrays, cramped)


def test_an_optimizer_steps(cramped):
    def step(w, x):
        w = ingle.asarray(w.numpy(), device=w.device.autodiff()).require_grad()
        optim.AdamW([w], lr=0.1).step((w * x).sum().backward())
        return w

    agrees(step, [filling(2) + 1, filling(2)], cramped)


def test_a_small_view_of_a_big_tensor_takes_one_binding(cramped):
    agrees(lambda x: sum(x[i, ::-1] for i in range(5, 320, 45)), [filling(20)], cramped)
    agrees(lambda x: x[:8] @ x[-8:].mT, [filling(20)], cramped)


def test_an_op_past_all_the_bindings_is_refused(cramped):
    x = ingle.asarray(filling(5), device=cramped)
    with pytest.raises(MemoryError, match=r"10 bindings of up to 4,096 bytes.* a kernel 8"):
        (x + 1).numpy()
    assert x.sum().item() == x.numpy().sum()
