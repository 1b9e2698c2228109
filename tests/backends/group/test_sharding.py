"""Which sharding each family of ops gives, and what it costs."""

import math

import numpy as np
import pytest

import ingle
from ingle import ArgumentTypeError, Device, Sharding, ShardingError

WHOLE, PARTIAL, split = Sharding.replicated(), Sharding.partial_sum(), Sharding.split


def spread(data, group, sharding, dtype=np.float32):
    return ingle.asarray(np.asarray(data, dtype), device=group).with_sharding(sharding)


def noise(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(np.float32)


def parts(x):
    return [part.tolist() for part in x._handle.state.parts]


def test_new_tensors_are_replicated(pair):
    made = ingle.asarray([1], device=pair), ingle.ones(2, device=pair), ingle.eye(2, device=pair)
    assert [x.sharding for x in made] == [WHOLE] * 3


def test_leading_members_take_the_remainder(trio):
    assert parts(spread(range(5), trio, split(0))) == [[0, 1], [2, 3], [4]]
    assert parts(spread([7], trio, split(-1))) == [[7], [], []]
    assert parts(spread(range(8), trio, split(0, blocks=2))) == [[0, 1, 4, 5], [2, 6], [3, 7]]


@pytest.mark.parametrize(
    ("sharding", "error", "message"),
    [
        (lambda: PARTIAL, ShardingError, "only comes out of ops"),
        (lambda: split(2), ShardingError, r"shape \(2, 3\) has no axis 2"),
        (lambda: split(-3), ingle.AxisError, "no axis -3"),
        (lambda: split(1, blocks=2), ShardingError, "isn't 2 equal blocks"),
        (lambda: split(0, blocks=0), ShardingError, "at least 1"),
        (lambda: split("rows"), ArgumentTypeError, "axis"),
        (lambda: 0, ArgumentTypeError, "needs a Sharding"),
    ],
)
def test_bad_shardings_are_refused(pair, sharding, error, message):
    with pytest.raises(error, match=message):
        ingle.ones((2, 3), device=pair).with_sharding(sharding())


def test_off_a_group_everything_stays_replicated():
    x = ingle.arange(3, device=Device.flex())
    y = x.with_sharding(split(0))
    y += 1
    assert y.sharding == WHOLE and x.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("before", "after", "cost"),
    [
        (WHOLE, split(1), {}),
        (split(0), split(-2), {}),
        (split(0), WHOLE, {"all_gathers": 1}),
        (split(0), split(1), {"all_to_alls": 1}),
        (split(0, blocks=2), split(1), {"all_to_alls": 1}),
        (split(0, blocks=2), split(0), {"all_gathers": 1}),
        (PARTIAL, WHOLE, {"all_reduces": 1}),
        (PARTIAL, split(1), {"reduce_scatters": 1}),
    ],
    ids=str,
)
def test_any_change_of_sharding_takes_one_collective_at_most(device, traffic, before, after, cost):
    group, data = Device.group([device] * 3), np.arange(40.0).reshape(8, 5)
    if before == PARTIAL:
        x = spread([data - 3, data * 0 + 1, data * 0 + 2], group, split(0)).sum(0)
    else:
        x = spread(data, group, before)
    y = x.with_sharding(after)
    assert (x.sharding, y.sharding.kind, traffic(group)) == (before, after.kind, cost)
    np.testing.assert_array_equal(y.numpy(), data)


def attend(q, k):
    return ingle.attention(q, k, k, causal=True)


FREE_OF_COLLECTIVES = {
    "broadcasting": (lambda x, y: x * y + 1, [((5,), split(0)), ((4, 5), WHOLE)], split(1)),
    "sum of another axis": (lambda x: x.sum(0), [((3, 5), split(1))], split(0)),
    "sum of the split axis": (lambda x: x.sum(1), [((3, 5), split(1))], PARTIAL),
    "mean of the split axis": (lambda x: x.mean(), [((3, 5), split(1))], PARTIAL),
    "rows": (ingle.matmul, [((3, 2, 4), split(0)), ((4, 5), WHOLE)], split(0)),
    "positions": (ingle.matmul, [((2, 3, 4), split(1)), ((4, 5), WHOLE)], split(1)),
    "columns": (ingle.matmul, [((3, 4), WHOLE), ((4, 5), split(1))], split(1)),
    "contraction": (ingle.matmul, [((3, 4), split(1)), ((4, 5), split(0))], PARTIAL),
    "transpose": (lambda x: x.T, [((3, 5), split(1))], split(0)),
    "heads": (lambda x: x.reshape(2, 3, 4, 2), [((2, 24), split(1, blocks=3))], split(2)),
    "one block": (lambda x: x[:, 4:8], [((2, 12), split(1, blocks=3))], split(1)),
    "strided slice": (lambda x: x[1:8:3], [((9, 2), split(0))], split(0)),
    "concat": (lambda x, y: ingle.concat([x, y]), [((2, 5), split(1)), ((1, 5), WHOLE)], split(1)),
    "split table": (lambda x: x[[4, 0, -1]], [((5, 2), split(0))], PARTIAL),
    "split features": (lambda x: x[[4, 0, -1]], [((5, 2), split(1))], split(1)),
    "softmax": (ingle.softmax, [((3, 5), split(0))], split(0)),
    "norm": (ingle.layer_norm, [((3, 5), split(0)), ((5,), WHOLE)], split(0)),
    "attention": (attend, [((1, 3, 5, 4), split(1))] * 2, split(1)),
    "shared key heads": (attend, [((1, 4, 5, 4), split(1)), ((1, 2, 5, 4), split(1))], split(1)),
    "images": (ingle.conv2d, [((3, 2, 5, 5), split(0)), ((4, 2, 3, 3), WHOLE)], split(0)),
    "filters": (ingle.conv2d, [((1, 2, 5, 5), WHOLE), ((3, 2, 3, 3), split(0))], split(1)),
    "channels": (ingle.conv2d, [((1, 3, 5, 5), split(1)), ((2, 3, 3, 3), split(1))], PARTIAL),
    "determinants": (ingle.linalg.det, [((3, 2, 2), split(0))], split(0)),
    "transforms": (ingle.fft.rfft, [((3, 4), split(0))], split(0)),
    "pooling": (lambda x: ingle.max_pool2d(x, 2), [((1, 3, 4, 4), split(1))], split(1)),
}


@pytest.mark.parametrize("name", FREE_OF_COLLECTIVES)
def test_families_of_ops_keep_their_operands_where_they_are(pair, traffic, name):
    function, operands, expected = FREE_OF_COLLECTIVES[name]
    result = function(*[spread(noise(*shape), pair, sharding) for shape, sharding in operands])
    assert (result.sharding, traffic(pair)) == (expected, {})
    alone = function(*[spread(noise(*shape), "flex", WHOLE) for shape, _ in operands])
    np.testing.assert_allclose(result.numpy(), alone.numpy(), atol=1e-5)


def test_a_loss_over_split_classes_gathers_no_logits(trio, traffic):
    def loss_and_gradient(device):
        logits = spread(noise(4, 7), device.autodiff(), split(1)).require_grad()
        loss = ingle.cross_entropy(logits, ingle.asarray([6, 0, 3, 3], device=device))
        return loss, logits.grad(loss.backward())

    loss, gradient = loss_and_gradient(trio)
    assert gradient.sharding == split(1) and set(traffic(trio)) == {"all_reduces"}
    for ours, theirs in zip((loss, gradient), loss_and_gradient(Device.flex()), strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-6)


def test_a_split_through_a_head_is_moved_and_not_gathered(trio, traffic):
    heads = spread(noise(2, 16), trio, split(1)).reshape(2, 4, 4)
    assert (heads.sharding, traffic(trio)) == (split(1), {"all_to_alls": 1})


def test_an_op_without_a_rule_is_counted(pair, traffic):
    running = ingle.cumulative_sum(spread([1, 2, 3], pair, split(0)))
    assert (running.tolist(), running.sharding) == ([1, 3, 6], WHOLE)
    assert (pair.stats().gathered_ops, traffic(pair)) == ({"scan": 1}, {"all_gathers": 1})


def test_a_partial_sum_passes_only_through_linear_ops(pair, traffic):
    p = spread([[5, -1], [-3, -2]], pair, split(0)).sum(0)
    linear = (-(p * 3 + p) / 2)[::-1].reshape(1, 2).sum(0)
    assert (linear.sharding, traffic(pair)) == (PARTIAL, {})
    assert linear.tolist() == [6, -4]
    for function, expected in [
        (ingle.relu, [2, 0]),
        (lambda p: p + 1, [3, -2]),
        (lambda p: p * p, [4, 9]),
        (lambda p: 6 / p, [3, -2]),
        (lambda p: p * math.inf, [math.inf, -math.inf]),
        (lambda p: p / 0, [math.inf, -math.inf]),
        (lambda p: (p / 4).astype(ingle.int32), [0, 0]),
    ]:
        result = function(spread([[5, -1], [-3, -2]], pair, split(0)).sum(0))
        assert (result.sharding, result.tolist()) == (WHOLE, expected)


def test_a_partial_sum_is_reduced_once_however_often_it_is_used(pair, traffic):
    p = spread([1, 2], pair, split(0)).sum()
    assert [(p * p).item(), (p + 1).item(), p.item()] == [9, 4, 3]
    assert traffic(pair) == {"all_reduces": 1}


def test_reductions_weigh_uneven_and_empty_parts_rightly(device):
    x = spread([1, 2, 9], Device.group([device] * 2), split(0))
    assert (x.mean().item(), x.prod().item(), x.argmax().item()) == (4, 18, 2)
    y = spread([-5, -2], Device.group([device] * 3), split(0))
    assert (y.max().item(), (-y).min().item(), y.prod().item()) == (-2, 2, 10)
    assert math.isnan(spread([1, math.nan, 3], x.device, split(0)).max().item())


def test_halves_are_summed_in_float32(device):
    x = spread([6e4, 6e4, -6e4, -6e4 + 32], Device.group([device] * 2), split(0), np.float16)
    assert x.sum().item() == 32
    assert (x @ ingle.ones_like(x)).item() == 32


def test_half_gradients_are_summed_in_float32(member):
    group = Device.group([member] * 2).autodiff()
    weights = spread([[6e4], [6e4], [-6e4], [-6e4 + 32]], group, split(0), np.float16)
    table = ingle.zeros((1, 2), dtype="float16", device=group).require_grad()
    rows = table[spread([0] * 4, group, split(0), np.int32)]
    norm = ingle.nn.LayerNorm(2, dtype="float16", device=group)
    normalised = norm(spread([[1, -1]] * 4, group, split(0), np.float16))
    grads = ((rows + normalised) * weights).astype("float32").sum().backward()
    assert table.grad(grads)[0].tolist() == norm.bias.grad(grads).tolist() == [32, 32]


@pytest.mark.parametrize("dtype", [ingle.float16, ingle.bfloat16], ids=str)
@pytest.mark.parametrize("batches", [((), ()), ((3,), (3,)), ((1,), (3,))], ids=str)
def test_a_half_matmul_over_a_split_axis_rounds_only_its_total(member, dtype, batches):
    group, rng = Device.group([member] * 2), np.random.default_rng(0)
    x, y = (rng.integers(-99, 99, (*batch, 24, 32)).astype(np.float32) for batch in batches)
    # The members' terms all but cancel, so rounding either would show.
    x[..., 12:, :], y[..., 12:, :] = x[..., :12, :], np.sign(y[..., 12:, :]) - y[..., :12, :]
    left, right = (spread(each, group, split(-2), dtype.numpy) for each in (x, y))
    product = left.mT @ right
    assert (product.numpy() == (x.mT @ y).astype(dtype.numpy)).all()
    if str(member) == "cuda" and batches[0] == batches[1]:
        kernels = group.profile(lambda: left.mT @ right, flush=True)[1].kernels
        assert len(kernels) == 3  # A product for each member, with no cast ahead, and their sum.


def test_an_index_past_every_part_is_refused(device):
    group = Device.group([device] * 2)
    with pytest.raises(IndexError):
        spread(range(5), group, split(0))[ingle.asarray([5], device=group)].tolist()


def test_an_update_keeps_the_split_and_reaches_no_other_tensor(device, traffic):
    group = Device.group([device] * 2)
    x = spread(range(5), group, split(0))
    same, view = x.with_sharding(split(0)), x[1:].copy()
    for _ in range(2):
        x[1:4] = 9
        x[[4, 0]] = ingle.asarray([7.0, 8.0], device=group)
        x += 1
    assert (x.sharding, x.tolist(), traffic(group)) == (split(0), [9, 10, 10, 10, 8], {})
    assert (same.tolist(), view.tolist()) == ([0, 1, 2, 3, 4], [1, 2, 3, 4])


@pytest.mark.parametrize("sharding", [WHOLE, split(1)], ids=str)
def test_a_cache_is_updated_in_its_own_memory(pair, sharding):
    def addresses():
        return [part.ctypes.data for part in cache._handle.state.parts]

    cache, slot = spread(np.zeros((6, 4)), pair, sharding), ingle.asarray([3], device=pair)
    for turn in range(3):
        before = addresses() if turn else None  # The first turn plans the updates.
        cache[1] = 1
        cache[slot] = 2
        cache += 1
        assert before in (None, addresses())
    assert cache[:, 0].tolist() == [3, 2, 3, 3, 3, 3]


def test_an_update_spares_the_values_that_share_its_parts(device):
    group = Device.group([device] * 2)
    for _ in range(3):
        source = ingle.arange(4.0, device=device) * 1
        moved = source.to_device(group)
        moved * moved
        moved += 1
        partial = spread([[1, 2], [3, 4]], group, split(0)).sum(0)
        total = partial.with_sharding(WHOLE)
        total += 1
        assert (source.tolist(), partial.tolist()) == ([0, 1, 2, 3], [4, 6])
        assert (moved.tolist(), total.tolist()) == ([1, 2, 3, 4], [5, 7])
