"""Making groups, and what they report."""

import multiprocessing
import threading

import numpy as np
import pytest

import ingle
from ingle import Device, DeviceMismatchError, GroupError, Sharding
from ingle.backends.flex import FlexBackend
from ingle.device.selector import Selector

FLEX = Device.flex()


class Watched(FlexBackend):
    """A device of its own, that notes what reaches it."""

    def __init__(self, ordinal):
        super().__init__(Selector("flex", ordinal))
        self.uploaded, self.received, self.threads = [], [], set()

    def upload(self, array):
        self.uploaded.append(array.shape)
        return super().upload(array)

    def copy(self, handle, spec):
        return handle.copy()

    def receive(self, source, handle, spec):
        self.received.append(spec.shape)
        return handle.copy()

    def prepare(self, call):
        kernel = super().prepare(call)
        return kernel and (lambda *xs: self.threads.add(threading.get_ident()) or kernel(*xs))


@pytest.fixture
def watched():
    members = [Watched(900), Watched(901)]
    return Device.group([Device._of(member) for member in members]), *members


def test_each_group_is_a_new_device(pair):
    other = Device.group(["flex", " FLEX "])
    assert pair != other and pair == pair.autodiff()
    assert pair.id.type_id >> 8 == 12 and Device.from_id(pair.id) == pair
    with pytest.raises(DeviceMismatchError, match="to_device"):
        ingle.ones(2, device=pair) + ingle.ones(2, device=other)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        (list, "one or more"),
        (lambda: "flex", "a list"),
        (lambda: FLEX, "a list"),
        (lambda: [FLEX, 3], "a device or a device's name, not 3"),
        (lambda: [FLEX, Device.ndarray()], "one backend"),
        (lambda: [FLEX, FLEX.autodiff()], r"autodiff\(\) on the group"),
        (lambda: [Device.group([FLEX])], "local devices"),
        (lambda: [Device("capture")], "local devices"),
    ],
)
def test_bad_members_are_refused(members, message):
    with pytest.raises(GroupError, match=message):
        Device.group(members())


def test_a_name_alone_makes_no_group():
    with pytest.raises(GroupError, match=r"Device\.group\(members\)"):
        ingle.ones(1, device="group:60000")


def test_default_dtypes_are_the_first_that_all_members_support():
    first, second = Watched(902), Watched(903)
    Device._of(first).configure(float_dtype=ingle.float64, int_dtype=ingle.int64)
    second.supports_dtype = lambda dtype: dtype is not ingle.float64
    group = Device.group([Device._of(first), Device._of(second)])
    assert (group.settings.float_dtype, group.settings.int_dtype) == (ingle.float32, ingle.int64)
    assert not group.supports_dtype(ingle.float64)
    with pytest.raises(GroupError, match="belongs to the members"):
        group.configure(matmul_precision="tf32")


def test_data_that_is_split_before_use_is_uploaded_a_shard_to_each_member(watched):
    group, first, second = watched
    data = np.arange(15.0).reshape(5, 3)
    x = ingle.asarray(data, device=group)
    expected, data[0, 0] = data.copy(), 99
    split = x.with_sharding(Sharding.split(0))
    assert (first.uploaded, second.uploaded) == ([(3, 3)], [(2, 3)])
    np.testing.assert_array_equal(split.numpy(), expected)


def test_members_copy_from_each_other_and_not_through_the_host(watched):
    group, first, second = watched
    x = ingle.arange(5, device=Device._of(first)).to_device(group).with_sharding(Sharding.split(0))
    assert second.received == [(2,)]
    assert x.with_sharding(Sharding.replicated()).tolist() == [0, 1, 2, 3, 4]
    assert x.sum().item() == 10
    assert (first.received, second.received) == ([(2,), ()], [(2,), (3,), ()])
    assert not first.uploaded and not second.uploaded


def test_a_big_all_reduce_brings_each_member_under_two_terms():
    members = [Watched(910 + number) for number in range(4)]
    group = Device.group([Device._of(member) for member in members])
    terms = np.random.default_rng(0).integers(9, size=(4, 301, 1001), dtype=np.int32)
    total = ingle.asarray(terms, device=group).with_sharding(Sharding.split(0)).sum(0)
    np.testing.assert_array_equal(total.numpy(), terms.sum(0))
    assert all(sum(map(np.prod, member.received)) < 2 * total.size for member in members)


def test_members_run_big_ops_side_by_side(watched):
    group, first, second = watched
    x = ingle.ones((1024, 512), device=group).with_sharding(Sharding.split(0))
    first.threads.clear(), second.threads.clear()
    doubled = x + x
    assert len(first.threads | second.threads) == 2
    assert doubled.sum().item() == 2 * x.size


def _big_sum(group):
    x = ingle.ones((1024, 512), device=group).with_sharding(Sharding.split(0))
    assert (x + x).sum().item() == 2 * x.size


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_use_a_group(pair):
    _big_sum(pair)
    child = multiprocessing.get_context("fork").Process(target=_big_sum, args=[pair], daemon=True)
    child.start()
    child.join(200)
    assert child.exitcode == 0


def test_one_seed_gives_one_devices_numbers(trio):
    trio.seed(5), FLEX.seed(5)
    here, there = (ingle.random.normal((4, 3), device=each).numpy() for each in (trio, FLEX))
    np.testing.assert_array_equal(here, there)


def test_gradients_flow_into_a_group_and_out_again(device):
    x = ingle.asarray([1.0, 2.0, 3.0], device=device.autodiff()).require_grad()
    split = x.to_device(Device.group([device] * 2)).with_sharding(Sharding.split(0))
    loss = (split * split).to_device(FLEX).sum()
    assert loss.item() == 14 and x.grad(loss.backward()).tolist() == [2, 4, 6]


def test_stats_are_a_snapshot_of_the_members_work(pair):
    x, before = ingle.arange(4, device=pair).with_sharding(Sharding.split(0)), pair.stats()
    ingle.sort(x)
    assert pair.stats().kernels_launched > before.kernels_launched
    assert pair.stats().gathered_ops == {"argsort": 1} and not before.gathered_ops


def test_a_profile_covers_the_members(device):
    group = Device.group([device] * 2)
    x = ingle.ones((4, 4), device=group).with_sharding(Sharding.split(0))
    total, profile = group.profile(lambda: (x @ x).sum().item())
    assert total == 64 and profile.duration > 0
