"""Training steps that fail on one member alone. Groups in one process and MPI ranks share these."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import ingle
from ingle import Device, Sharding, optim

_shared = runpy.run_path(Path(__file__).parents[2] / "test_failed_steps.py")
Trainer, assert_same = _shared["Trainer"], _shared["assert_same"]
ROWS = Sharding.split(0)


class SplitTrainer(Trainer):
    def __init__(self, device, wrap, splits_weights):
        def make_optimizer(parameters):
            for each in parameters if splits_weights else ():
                each.assign(each.with_sharding(ROWS))
            return optim.SGD(parameters, lambda n: 0.1 / (1 + n), momentum=0.9)

        super().__init__(device, wrap, make_optimizer)

    def batch(self, number, bad=False):
        return super().batch(number, bad).with_sharding(ROWS)


def check_a_bad_token(group, wrap, splits_weights):
    trainer = SplitTrainer(group, wrap, splits_weights)
    twin = SplitTrainer(Device.flex(), lambda f: f, False)
    for number in range(5):
        if number in (0, 1, 4):
            before = trainer.state()
            with pytest.raises(IndexError, match="77"):
                trainer.step(trainer.batch(0, bad=True)).item()
            group.sync()
            assert_same(trainer.state(), before)
        found, expected = (each.step(each.batch(number)).item() for each in (trainer, twin))
        assert found == pytest.approx(expected, rel=1e-4)
    assert trainer.optimizer.steps == 5


def check_a_bad_class(group, wrap, splits_weights):
    trainer = SplitTrainer(group, wrap, splits_weights)
    trainer.model.eval()  # The statistics are updated before the loss can fail.
    good, bad = (ingle.asarray([0] * 5 + [n], device=group).with_sharding(ROWS) for n in (1, 2100))
    for number in range(3):
        trainer.step(trainer.batch(number), good)
    before = trainer.state()
    with pytest.raises(IndexError):
        trainer.step(trainer.batch(0), bad).item()
    group.sync()
    assert_same(trainer.state(), before)


def check_each_kind_of_update(group, wrap, is_split):
    table = ingle.ones((3, 2), device=group)
    for update in _shared["UPDATES"]:
        x, mirror = (ingle.arange(12.0, device=d).reshape(6, 2) for d in (group, "flex"))
        x = x.with_sharding(ROWS) if is_split else x
        step = wrap(lambda rows, x=x, update=update: update(x, table[rows]))
        for last in (0, 1, 2, 3, -3, -4):
            rows = ingle.asarray([0, 1, 2, 0, 1, last], device=group).with_sharding(ROWS)
            if last in (3, -4):
                with pytest.raises(IndexError, match=str(last)):
                    step(rows)
                    x.tolist()
            else:
                step(rows)
                update(mirror, ingle.ones((6, 2), device="flex"))
            np.testing.assert_allclose(x.numpy(), mirror.numpy(), 1e-5, err_msg=update.__name__)
        group.sync()


CHECKS = [check_a_bad_token, check_a_bad_class, check_each_kind_of_update]
