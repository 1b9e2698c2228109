"""A browser that can't suspend Python. pytest can't await there, so this is a plain program."""

import asyncio

import js
import numpy as np
from pyodide.ffi import can_run_sync
from pytest import raises

import ingle
from ingle import Device, nn, optim
from ingle.engine.deferred_errors import MOST_FLAGS


async def plain_reads_name_the_async_call(device):
    x = ingle.asarray([1.0, 2.0], device=device) * 2
    for read in (x.numpy, x.sum().item, device.sync):
        with raises(ingle.UnsupportedError, match=r"await ingle\.read_async"):
            read()
    assert (await ingle.read_async(x))[0].tolist() == [2, 4]


async def reads_give_the_values_at_the_call(device):
    x, on_flex = ingle.arange(3.0, device=device), ingle.ones(2)
    first = ingle.read_async(x, on_flex, x * 1j, x[:0])
    x += 1
    second = ingle.read_async(x)
    assert [each.tolist() for each in await second] == [[1, 2, 3]]
    assert [each.tolist() for each in await first] == [[0, 1, 2], [1, 1], [0, 1j, 2j], []]


async def a_cancelled_read_does_no_harm(device):
    x = ingle.arange(3.0, device=device)
    reading = asyncio.ensure_future(ingle.read_async(x))
    await asyncio.sleep(0)
    reading.cancel()
    assert (await ingle.read_async(x + 1))[0].tolist() == [1, 2, 3]


async def index_checks_outnumber_the_flags(device):
    table, picked = ingle.arange(4.0, device=device), []
    for step in range(MOST_FLAGS + 50):
        picked.append(table[ingle.asarray([9 if step == 3 else 2], device=device)])
        device.flush()
    assert (await ingle.read_async(picked[4] + picked[-1]))[0].tolist() == [4]
    with raises(IndexError, match="9"):
        await ingle.read_async(picked[3] + picked[-1])
    await device.sync_async()


async def training_survives_a_bad_batch(device):
    device = device.autodiff()
    model, tokens = nn.Embedding(4, 4, device=device), ingle.arange(4, device=device)
    optimizer = optim.Adam(model.parameters(), 0.2)

    @ingle.jit
    def step(x):
        loss = ingle.cross_entropy(model(x), tokens)
        optimizer.step(loss.backward())
        return loss

    losses = await ingle.read_async(*[step(tokens) for _ in range(20)])
    assert losses[-1] < losses[0] / 5
    (before,) = await ingle.read_async(model.weight)
    with raises(IndexError):
        await ingle.read_async(step(tokens + 1))
    np.testing.assert_array_equal((await ingle.read_async(model.weight))[0], before)
    assert optimizer.steps == 20


async def an_update_follows_an_unfinished_check(device):
    x = ingle.arange(4.0, device=device)
    picked = x[ingle.asarray([3], device=device)]
    device.flush()
    x += picked
    await device.sync_async()
    assert ingle.wgpu.as_buffer(x).size == 16
    assert (await ingle.read_async(x))[0].tolist() == [3, 4, 5, 6]


async def a_missing_adapter_is_explained(device):
    js.Object.defineProperty(js.navigator, "gpu", js.Object.new())
    with raises(ingle.WgpuInitError, match="this browser has no WebGPU"):
        await Device.wgpu_options().graphics_api("webgpu").init_async()


async def main():
    assert not can_run_sync()
    with raises(ingle.IngleError, match="init_async"):
        ingle.ones(1, device="wgpu")
    device = await Device.wgpu_options().init_async()
    for check in (
        plain_reads_name_the_async_call,
        reads_give_the_values_at_the_call,
        a_cancelled_read_does_no_harm,
        index_checks_outnumber_the_flags,
        training_survives_a_bad_batch,
        an_update_follows_an_unfinished_check,
        a_missing_adapter_is_explained,
    ):
        await check(device)
        print(check.__name__.replace("_", " "), flush=True)
