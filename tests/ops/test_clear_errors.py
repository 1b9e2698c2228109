"""Whatever is wrong with an argument, the error is one of Ingle's."""

import itertools

import numpy as np
import pytest

import ingle
from ingle import testing

CHAPTERS = """
    arranging contraction creation elementwise manipulation reductions searching selection special
    layers statistics systems
"""
WRONG = ["text", None, 2.5, -7, [[1], 2], object()]


def mistakes(args, kwargs):
    for place, wrong in itertools.product([*range(len(args)), *kwargs], WRONG):
        if place in kwargs:
            yield args, kwargs | {place: wrong}
        else:
            yield (*args[:place], wrong, *args[place + 1 :]), kwargs


@pytest.mark.parametrize(
    "row",
    [row for row in testing.rows(*CHAPTERS.split()) if hasattr(ingle, row.name)],
    ids=lambda row: row.name,
)
def test_a_wrong_argument_never_leaks_an_internal_error(row):
    def with_each_mistake(*args, **kwargs):
        for wrong_args, wrong_kwargs in mistakes(args, kwargs):
            try:
                row.function(*wrong_args, **wrong_kwargs)
            except ingle.IngleError:
                continue
            except Exception as error:
                pytest.fail(f"{row.name}{wrong_args} with {wrong_kwargs} raised {error!r}")

    device = ingle.Device.flex()
    probe = testing.Row(row.name, with_each_mistake, None, (), takes_device=row.takes_device)
    for case in testing.cases(row, exhaustive=False):
        tensors = [ingle.asarray(array, device=device) for array in case.arrays]
        testing.Case(probe, case.sample, case.dtype).run(tensors, device)


def test_operands_on_different_devices():
    with pytest.raises(
        ingle.DeviceMismatchError, match=r"operand 2 is on ndarray.*flex.*to_device"
    ):
        ingle.ones(2, device="flex") + ingle.ones(2, device="ndarray")


def test_a_numpy_array_beside_a_tensor_gives_a_tensor(device):
    x, host = ingle.ones(2, device=device), np.full(2, 3, np.float32)
    assert [(host - x).tolist(), (x - host).tolist()] == [[2, 2], [-2, -2]]
    assert (host @ x).device == device


def test_the_device_works_after_each_refusal(device):
    x = ingle.ones((2, 3), device=device)
    for bad in (lambda: x + x.T, lambda: x.sum(2), lambda: x & x, lambda: x @ x, lambda: bool(x)):
        with pytest.raises(ingle.IngleError):
            bad()
        assert float(x.sum()) == 6
