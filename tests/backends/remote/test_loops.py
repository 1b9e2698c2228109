"""A loop travels as one op, and the server checks what is inside it."""

import numpy as np
import pytest

import ingle


def decayed(rate, xs):
    def step(total, x):
        return ingle.cond(x > 0, lambda: ingle.sigmoid(total * rate + x), lambda: total), total

    return ingle.scan(step, xs[0], xs)[1].sum()


@pytest.mark.parametrize("name", ["flex", "cpu"])
def test_a_loop_and_its_gradient_run_on_the_server(host, open_device, flex, name):
    _, remote = host(open_device(name))
    compiled, xs = ingle.jit(ingle.value_and_grad(decayed)), np.sin(np.arange(50, dtype="float32"))
    for rate in (0.5, 0.6, 0.7, 0.8):
        found, expected = (
            f(ingle.asarray(rate, device=place), ingle.asarray(xs, device=place))
            for f, place in ((compiled, remote), (ingle.value_and_grad(decayed), flex))
        )
        np.testing.assert_allclose([*map(float, found)], [*map(float, expected)], 1e-5)
    assert compiled.report().replayed == 2


def test_a_while_loop_takes_no_round_trips(remote):
    start, before = ingle.asarray(0, device=remote), remote._backend.stats.round_trips
    assert ingle.while_loop(lambda i: i < 100, lambda i: i + 1, start).item() == 100
    assert remote._backend.stats.round_trips == before + 1


def test_the_memory_limit_holds_inside_regions(host):
    _, remote = host(client_memory=2**20)
    x = ingle.ones(1024, device=remote)

    def step(c, _):
        return ingle.cond(c[0] > 0, lambda: (c[:, None] * c).sum(0), lambda: c), None

    with pytest.raises(ingle.OutOfMemoryError, match="server's limit"):
        ingle.scan(step, x, length=2)[0].numpy()
    with pytest.raises(ingle.OutOfMemoryError, match="server's limit"):
        ingle.scan(lambda c, _: (c * 2, c), x, length=1024)[1].numpy()
