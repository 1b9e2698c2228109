import asyncio
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ingle
from ingle import StreamId


def in_a_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_each_thread_has_a_stream_of_its_own():
    others = [in_a_new_thread(StreamId.current) for _ in range(3)]
    assert StreamId.current() == StreamId.current()
    assert len({StreamId.current(), *others}) == 4


def test_a_tensor_outlives_the_thread_that_queued_it(device):
    x = in_a_new_thread(lambda: ingle.arange(4.0, device=device) * 2)
    y = x + 1
    assert in_a_new_thread(lambda: (x + y).tolist()) == [1, 5, 9, 13]


def test_hand_over_between_running_threads(device):
    made = queue.Queue()

    def produce():
        x = ingle.zeros(64, device=device)
        for _ in range(100):
            x = x + 1
            made.put(x)

    producer = threading.Thread(target=produce)
    producer.start()
    totals = [(made.get(timeout=60) * 2).sum().item() for _ in range(100)]
    producer.join()
    assert totals == [128 * step for step in range(1, 101)]


def test_threads_differentiate_through_one_leaf(device):
    w = ingle.asarray([1.0, 2.0], device=device.autodiff()).require_grad()

    def gradient(scale):
        return w.grad((w * w * float(scale)).sum().backward()).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(gradient, range(40))) == [[2 * n, 4 * n] for n in range(40)]


def test_threads_never_draw_the_same_numbers(fresh_flex):
    with ThreadPoolExecutor(4) as pool:
        draws = pool.map(lambda _: ingle.random.uniform(4, device=fresh_flex).tolist(), range(40))
        assert len(set(map(tuple, draws))) == 40


def test_a_profile_tells_streams_apart(device):
    x = ingle.asarray([1.0], device=device)

    def work():
        (x + 1).item()
        return StreamId.current().value

    streams, profile = device.profile(lambda: {work(), in_a_new_thread(work)})
    assert {kernel.stream for kernel in profile.kernels} == streams


def test_read_keeps_the_order_across_devices(device):
    here, there = ingle.arange(3.0, device=device), ingle.asarray([True], device="ndarray")
    arrays = ingle.read(here * 2, there, here.sum(), here[:0])
    assert [array.tolist() for array in arrays] == [[0, 2, 4], [True], 3, []]
    assert all(type(array) is np.ndarray for array in arrays)
    assert ingle.read() == ()


def test_read_async_gives_the_values_at_the_call(device):
    async def main():
        x = ingle.arange(3.0, device=device) + 1
        pending = ingle.read_async(x, x.sum())
        x += 10
        return await asyncio.gather(pending, ingle.read_async(x))

    (before, total), (after,) = asyncio.run(main())
    assert (before.tolist(), total, after.tolist()) == ([1, 2, 3], 6, [11, 12, 13])


def test_read_async_leaves_the_loop_running(fresh_flex, monkeypatch):
    loop_ran, backend = threading.Event(), fresh_flex._backend
    monkeypatch.setattr(backend, "download", lambda x, spec: loop_ran.wait(60) and x.copy())

    async def main():
        reading = asyncio.ensure_future(ingle.read_async(ingle.ones(1, device=fresh_flex)))
        await asyncio.sleep(0)
        loop_ran.set()
        return await reading

    assert asyncio.run(main())[0].tolist() == [1]


@pytest.mark.parametrize("read", [ingle.read, ingle.read_async])
def test_only_tensors_are_read(read):
    with pytest.raises(TypeError, match="needs a tensor, got list"):
        read([1.0])


def test_sync_raises_what_failed_and_spares_the_rest(device):
    x, stray = ingle.arange(3.0, device=device), ingle.asarray([7], device=device)
    sound, held = x + 1, []
    with pytest.raises(IndexError):
        held.append(x[stray] * 2)
        device.sync()
    assert sound.tolist() == [1, 2, 3]
    device.sync()
