"""Work that a thread keeps flushing is replayed, with no decorator."""

import numpy as np
import pytest

import ingle
from ingle import nn, optim


@pytest.fixture
def replaying(cube):
    if not cube._backend.runtime.can_record:
        pytest.skip(f"{cube} can't record launches")
    return cube


@pytest.fixture
def replays(replaying, monkeypatch):
    """A list that grows each time a recording of several launches is run."""
    runtime, calls = replaying._backend.runtime, []
    record, record_with_patches = runtime.record, runtime.record_with_patches

    def counted(work, replay):
        return lambda: (calls.append(len(work)), replay())

    def with_patches(work, changing):
        replay, patches = record_with_patches(work, changing)
        return counted(work, replay), patches

    monkeypatch.setattr(runtime, "record", lambda work: counted(work, record(work)))
    monkeypatch.setattr(runtime, "record_with_patches", with_patches)
    return calls


class Trainer:
    def __init__(self, device, width):
        device.seed(0)
        place = {"device": device.autodiff()}
        layers = nn.Embedding(20, width, **place), nn.Linear(width, width, **place)
        self.model = nn.Sequential(*layers, nn.Tanh(), nn.Linear(width, 5, **place))
        self.optimizer, self.device = optim.Adam(self.model.parameters(), lr=0.01), device

    def step(self, number, token=3):
        tokens = ingle.asarray([token, number % 20, 7, 1], device=self.device)
        loss = ingle.cross_entropy(self.model(tokens), tokens % 5)
        self.optimizer.step(loss.backward())
        return loss

    def weights(self):
        return np.concatenate([each.numpy().ravel() for each in self.model.parameters()])


def test_a_training_step_is_replayed_and_gives_the_same(replaying, flex, replays):
    ours, theirs = Trainer(replaying, 13), Trainer(flex, 13)
    losses = [[each.step(number) for number in range(40)] for each in (ours, theirs)]
    assert len(replays) > 20
    found, wanted = ([loss.item() for loss in own] for own in losses)
    np.testing.assert_allclose(found, wanted, 1e-3)


def test_a_replay_overwrites_nothing_that_is_held(replaying, replays):
    trainer = Trainer(replaying, 14)
    for number in range(30):
        trainer.step(number)
    snapshot, before = trainer.model.state_dict(), trainer.weights()
    for number in range(30):
        trainer.step(number)
    assert replays and (trainer.weights() != before).any()
    np.testing.assert_array_equal(
        np.concatenate([x.numpy().ravel() for x in snapshot.values()]), before
    )


def test_a_bad_token_in_a_replay_loses_nothing(replaying, replays):
    trainer = Trainer(replaying, 15)
    for number in range(30):
        trainer.step(number).item()
    before, replayed = trainer.weights(), len(replays)
    with pytest.raises(IndexError, match="index 20 is out of range"):
        trainer.step(0, token=20).item()
    assert len(replays) > replayed
    np.testing.assert_array_equal(trainer.weights(), before)
    assert trainer.optimizer.steps == 30 and np.isfinite(trainer.step(0).item())


def test_a_scalar_that_changes_late_is_followed(replaying, replays):
    x = ingle.asarray(np.eye(11, dtype=np.float32), device=replaying)

    def run(factor):
        y = x
        for _ in range(7):
            y = (y @ x) * factor
        return y.numpy()[0, 0]

    factors = [0.0] * 20 + [-0.0, 2.0, 2.0] + [1.0] * 40
    assert [run(each) for each in factors] == [each**7 for each in factors]
    assert replays
    assert [np.signbit(run(each)) for each in [0.0] * 200 + [-0.0]][-2:] == [False, True]


def test_earlier_results_keep_their_values(replaying, replays):
    x, results = ingle.asarray(np.eye(12, dtype=np.float32), device=replaying), []
    for number in range(30):
        y = ingle.asarray(np.full((12, 12), number, np.float32), device=replaying)
        for _ in range(7):
            y = y @ x + 1
        replaying.flush()
        results.append(y)
    assert replays and [each[0, 0].item() for each in results] == [n + 7 for n in range(30)]
