"""The tests of failed steps again, on a stream that runs only when something waits for it."""

import math
import runpy
from pathlib import Path

import pytest

import ingle

_shared = runpy.run_path(Path(__file__).parents[2] / "test_failed_steps.py")
globals().update({name: test for name, test in _shared.items() if name.startswith("test_")})


@pytest.fixture
def device(mock_gpus):
    return mock_gpus[0].device


@pytest.fixture
def cube(device):
    return device


@_shared["WAYS"]
def test_a_good_step_outlives_the_error_of_the_one_before(device, wrap):
    trainer = _shared["Trainer"](device, wrap)
    total = ingle.zeros((), device=device)
    for number in range(8):
        loss = trainer.step(trainer.batch(number, bad=number in (4, 6)))
        total += loss.inner()
    with pytest.raises(IndexError, match="77"):
        loss.item()
    device.sync()
    assert trainer.optimizer.steps == 6
    assert math.isfinite(total.item())
