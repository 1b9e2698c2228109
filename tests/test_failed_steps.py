"""After an error, whatever a step would have updated keeps its value, and the error comes once."""

import numpy as np
import pytest

import ingle
from ingle import nn, optim

WAYS = pytest.mark.parametrize("wrap", [lambda f: f, ingle.jit], ids=["eager", "jit"])


def too_big(device):
    return ingle.cumulative_sum(ingle.ones((2**44, 64), device=device), 1)[:20_000, 0]


class Trainer:
    def __init__(self, device, wrap, make_optimizer=None):
        self.device, tracked = device, device.autodiff()
        device.seed(0)
        self.model = nn.Sequential(
            nn.Embedding(9, 8, device=tracked),
            nn.BatchNorm1d(8, device=tracked),
            nn.Linear(8, 2100, device=tracked),  # Big enough to be updated in place.
        )
        make_optimizer = make_optimizer or (lambda p: optim.AdamW(p, lambda n: 0.1 / (1 + n)))
        self.optimizer = make_optimizer(self.model.parameters())
        self.step = wrap(self._step)

    def _step(self, tokens, offset=0, is_too_big=False):
        loss = ingle.cross_entropy(self.model(tokens), tokens % 5 + offset)
        if is_too_big:
            loss = loss * too_big(self.device)[0]
        self.optimizer.step(loss.backward())
        return loss

    def batch(self, number, bad=False):
        tokens = np.random.default_rng(number).integers(9, size=6, dtype=np.int32)
        tokens[3] = 77 if bad else tokens[3]
        return ingle.asarray(tokens, device=self.device)

    def state(self):
        named = self.model.state_dict() | self.optimizer.state_dict()
        return {name: np.asarray(value) for name, value in named.items()}


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name], name)


@WAYS
@pytest.mark.parametrize("good_steps", [0, 1, 2, 5])
def test_a_bad_token_loses_nothing(device, wrap, good_steps, tmp_path):
    trainer, twin = Trainer(device, wrap), Trainer(device, lambda f: f)
    for number in range(good_steps):
        trainer.step(trainer.batch(number)).item()
    before = trainer.state()
    with pytest.raises(IndexError, match="77"):
        trainer.step(trainer.batch(0, bad=True)).item()
    device.sync()
    assert_same(trainer.state(), before)
    trainer.model.save(tmp_path / "model.safetensors")
    losses = [trainer.step(trainer.batch(n)).item() for n in range(good_steps, 8)]
    expected = [twin.step(twin.batch(n)).item() for n in range(8)]
    np.testing.assert_allclose(losses, expected[good_steps:], rtol=2e-3)


@WAYS
@pytest.mark.parametrize("offset", [-5, 2100])
def test_a_bad_class_loses_nothing(device, wrap, offset):
    trainer = Trainer(device, wrap)
    for number in range(4):
        trainer.step(trainer.batch(number), 1 + number)
    trainer.model.eval()  # The statistics are updated before the loss can fail.
    before = trainer.state()
    with pytest.raises(IndexError):
        trainer.step(trainer.batch(0), offset).item()
    device.sync()
    assert_same(trainer.state(), before)


@WAYS
@pytest.mark.parametrize("make", [lambda p: optim.SGD(p, 0.1, 0.9), lambda p: optim.RMSprop(p)])
def test_other_optimizers_keep_their_state(cube, wrap, make):
    trainer = Trainer(cube, wrap, make)
    for number in range(4):
        trainer.step(trainer.batch(number))
    before = trainer.state()
    with pytest.raises(IndexError):
        trainer.step(trainer.batch(0, bad=True)).item()
    assert_same(trainer.state(), before)


@WAYS
def test_an_unread_loop_skips_the_bad_step_and_says_so_once(device, wrap):
    def run(bad_at):
        trainer = Trainer(device, wrap, lambda p: optim.SGD(p, 0.1, momentum=0.9))
        total, errors = ingle.zeros((), device=device), 0
        for number in [0, 1, 2, 3, *[9] * (bad_at is not None), 4, 5]:
            try:
                total += trainer.step(trainer.batch(number, number == bad_at)).inner()
            except IndexError:
                errors += 1
        for _ in range(3):
            try:
                total.item()
                device.sync()
            except IndexError:
                errors += 1
        return errors, total.item(), trainer.state()

    (errors, total, state), (_, expected_total, expected) = run(9), run(None)
    assert errors == 1
    assert total == pytest.approx(expected_total, rel=1e-4)
    for name in expected:
        np.testing.assert_allclose(state[name], expected[name], 1e-3, 1e-5, err_msg=name)


@WAYS
def test_a_batch_that_failed_earlier_updates_nothing(cube, wrap):
    trainer, data = Trainer(cube, wrap), ingle.arange(9, device=cube)
    for number in range(4):
        trainer.step(data[trainer.batch(number)])
    before = trainer.state()
    batch = data[trainer.batch(0, bad=True)]
    cube.flush()
    with pytest.raises(IndexError, match="77"):
        trainer.step(batch).item()
    cube.sync()
    assert_same(trainer.state(), before)


def assign(x, value):
    x.assign(value)


def add(x, value):
    x += value


def power(x, value):
    x **= value


def write_a_slice(x, value):
    x[1:2] = value[:1]


def write_most(x, value):
    x[1:] = value[1:]


def write_with_a_new_axis(x, value):
    x[None, 2] = value[2]


def write_at_indices(x, value):
    x[ingle.asarray([0, 3], device=x.device)] = value[:2]


def write_under_a_mask(x, value):
    x[x > 2] = value[0, 0]


def add_twice(x, value):
    x += value
    x += value


UPDATES = [
    assign,
    add,
    power,
    write_a_slice,
    write_most,
    write_with_a_new_axis,
    write_at_indices,
    write_under_a_mask,
    add_twice,
]


@WAYS
@pytest.mark.parametrize("update", UPDATES)
def test_each_kind_of_update_keeps_the_old_value(cube, wrap, update):
    table = ingle.ones((3, 2), device=cube)
    x, mirror = (ingle.arange(12.0, device=d).reshape(6, 2) for d in (cube, "flex"))
    step = wrap(lambda rows: update(x, table[rows]))
    for last in (0, 1, 2, 1, 3, -3, -4):
        rows = ingle.asarray([0, 1, 2, 0, 1, last], device=cube)
        if last in (3, -4):
            with pytest.raises(IndexError, match=str(last)):
                step(rows)
                x.tolist()
        else:
            step(rows)
            update(mirror, ingle.ones((6, 2), device="flex"))
        np.testing.assert_allclose(x.numpy(), mirror.numpy(), rtol=1e-5)
    cube.sync()


@WAYS
@pytest.mark.parametrize("count", [2, 100])
def test_a_write_with_one_bad_index_writes_nothing(device, wrap, count):
    cache = ingle.zeros((200, 3), device=device)
    write = wrap(lambda positions: cache.__setitem__(positions, positions[:, None] + 1.0))
    for _ in range(4):
        write(ingle.zeros(count, dtype="int32", device=device))
    with pytest.raises(IndexError, match="200"):
        write(ingle.arange(201 - count, 201, dtype="int32", device=device))
        cache.tolist()
    assert cache.sum().item() == 3


def test_updates_before_the_failure_take_effect(device):
    early, late = (ingle.zeros(2, dtype=dtype, device=device) for dtype in ("int32", "complex64"))
    with pytest.raises(IndexError):
        early += 1
        early[ingle.asarray([5], device=device)]
        late += 1j
        device.sync()
    assert (early.tolist(), late.tolist()) == ([1, 1], [0, 0])


@pytest.mark.parametrize("flushes", [False, True])
@pytest.mark.parametrize("update", [assign, add, write_a_slice, add_twice])
def test_an_update_that_runs_out_of_memory_keeps_the_old_value(cube, update, flushes):
    x, earlier, later = (ingle.ones(20_000, device=cube) for _ in range(3))
    with pytest.raises(MemoryError):
        earlier += 1
        value = too_big(cube)
        if flushes:
            cube.flush()
        update(x, value)
        later += 1
        x.tolist()
    cube.sync()
    assert [set(each.tolist()) for each in (earlier, x, later)] == [{2}, {1}, {1}]


@WAYS
@pytest.mark.parametrize("good_steps", [0, 3])
def test_a_step_that_runs_out_of_memory_loses_nothing(cube, wrap, good_steps):
    trainer, twin = Trainer(cube, wrap), Trainer(cube, lambda f: f)
    for number in range(good_steps):
        for each in (trainer, twin):
            each.step(each.batch(number))
    with pytest.raises(MemoryError):
        trainer.step(trainer.batch(0), is_too_big=True).item()
    cube.sync()
    assert trainer.optimizer.steps == good_steps
    weights = [each.model[2].weight.numpy() for each in (trainer, twin)]
    np.testing.assert_allclose(*weights, atol=2e-3)
    assert trainer.step(trainer.batch(7)).item() == pytest.approx(
        twin.step(twin.batch(7)).item(), rel=2e-3
    )


def step_on_a_batch_that_has_raised(cube, wrap):
    """Only one of the gradients depends on the batch."""
    scale, shift = (ingle.ones(2, device=cube.autodiff()).require_grad() for _ in range(2))
    optimizer, data = optim.SGD([shift, scale], 1.0), ingle.ones(3, device=cube)
    step = wrap(lambda x: optimizer.step((scale * x + shift).sum().backward()))
    for _ in range(4):
        step(data[ingle.asarray([0, 1], device=cube)])
    batch = data[ingle.asarray([0, 3], device=cube)]
    with pytest.raises(IndexError):
        cube.sync()
    with pytest.raises(IndexError):
        step(batch)
        cube.sync()
    counts = optimizer.state_dict()["parameter_steps"].tolist()
    assert [1 - each[0].item() for each in (shift, scale)] == counts
    assert optimizer.steps == 4
    return counts


@WAYS
def test_a_step_is_dropped_whole_if_one_gradient_has_failed(cube, wrap):
    assert step_on_a_batch_that_has_raised(cube, wrap) == [4, 4]


@WAYS
@pytest.mark.parametrize("bad", [0, 1, 2])
def test_each_optimizer_of_a_step_counts_what_it_has_applied(device, wrap, bad):
    weights = [ingle.zeros(3, device=device.autodiff()).require_grad() for _ in range(2)]
    optimizers = [optim.SGD([each], 1.0) for each in weights]
    table, total = ingle.ones(3, device=device), ingle.zeros((), device=device)

    @wrap
    def step(*indices):
        for weight, optimizer, own in zip(weights, optimizers, indices, strict=False):
            optimizer.step(weight[own].sum().backward())
        add(total, table[indices[2]].sum())

    for _ in range(4):
        step(*[ingle.asarray([0], device=device) for _ in range(3)])
    with pytest.raises(IndexError):
        step(*[ingle.asarray([3 * (place == bad)], device=device) for place in range(3)])
        device.sync()
    assert [-each[0].item() for each in weights] == [each.steps for each in optimizers]
    assert bad < 2 or total.item() == 4


@WAYS
def test_an_optimizers_state_never_counts_a_step_that_will_fail(device, wrap):
    trainer, states = Trainer(device, wrap), []
    for number in range(4):
        trainer.step(trainer.batch(number))
    with pytest.raises(IndexError):
        trainer.step(trainer.batch(0, bad=True))
        states.append(trainer.optimizer.state_dict())
        device.sync()
    states.append(trainer.optimizer.state_dict())
    assert {int(state["steps"]) for state in states} == {4}
