"""What a signal handler raises reaches the program as it is, and the device's work goes on."""

import gc
import itertools
import signal
import sys

import numpy as np
import pytest

import ingle
from ingle import nn, optim
from ingle.core.signals import reraise_if_signalled
from ingle.device import registry
from ingle.device.selector import Selector
from ingle.tensor.dispatch import handles_after
from ingle.tensor.route_tables import forget_routes

pytestmark = pytest.mark.skipif(not hasattr(signal, "SIGUSR1"), reason="needs POSIX signals")


@pytest.fixture
def time_out():
    """A function that has a handler raise `TimeoutError`."""

    def handler(number, frame):
        raise TimeoutError("too slow")

    previous = signal.signal(signal.SIGUSR1, handler)
    yield lambda: signal.raise_signal(signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, previous)


@pytest.mark.parametrize("size", [8, 1 << 16], ids=["small", "in place"])
@pytest.mark.parametrize("part", ["planning", "allocating", "launching"])
def test_a_time_out_is_not_a_device_error(cube, time_out, monkeypatch, part, size):
    backend = cube._backend
    x = ingle.asarray(np.ones(size, np.float32), device=cube)
    owner, name = {
        "planning": (backend.queue.plans, "find"),
        "allocating": (backend.memory.dynamic, "allocate"),
        "launching": (backend.errors, "begin"),
    }[part]
    x += x[ingle.zeros(size, dtype="int32", device=cube)] * 2
    real = getattr(owner, name)

    def interrupted(*arguments):
        monkeypatch.undo()
        time_out()
        return real(*arguments)

    monkeypatch.setattr(owner, name, interrupted)
    with pytest.raises(TimeoutError, match="too slow"):
        cube.sync()
    assert set(x.tolist()) == {3}
    cube.sync()


@pytest.mark.parametrize("wrap", [lambda f: f, ingle.jit], ids=["eager", "jit"])
def test_a_training_step_runs_no_finalizer_that_could_swallow_ctrl_c(device, wrap):
    model = nn.Linear(512, 512, device=device.autodiff())
    optimizer, x = optim.AdamW(model.parameters()), ingle.ones((512, 512), device=device)
    step, called = wrap(lambda: optimizer.step(model(x).mean().backward())), set()
    for _ in range(5):
        step()
    sys.setprofile(
        lambda frame, *_: called.add((frame.f_globals["__name__"], frame.f_code.co_name))
    )
    try:
        step()
    finally:
        sys.setprofile(None)
    assert not [each for each in called if each[0].startswith("ingle") and each[1] == "__del__"]


@pytest.mark.parametrize("wrap", [lambda f: f, ingle.jit], ids=["eager", "jit"])
def test_what_a_program_drops_runs_no_python_that_could_swallow_ctrl_c(device, wrap, tmp_path):
    def work():
        model = nn.Linear(67, 67, device=device.autodiff())
        optimizer, x = optim.AdamW(model.parameters()), ingle.ones((67, 67), device=device)
        step = wrap(lambda: optimizer.step(model(x).mean().backward()))
        for _ in range(5):
            step()
        model.save(tmp_path / "model.safetensors")
        captured = ingle.Device.capture()
        return [step, captured, model(x), ingle.store.open(tmp_path / "model.safetensors")]

    kept, called = work(), []
    forget_routes()  # They hold the tensors' types.
    gc.collect()
    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code))
    try:
        kept.clear()
        gc.collect()
    finally:
        sys.setprofile(None)
    assert set(called) <= {each.__code__ for each in gc.callbacks}  # Hypothesis has one.


@pytest.mark.parametrize("at", [0, 1])
def test_a_time_out_leaves_an_optimizers_step_whole(device, time_out, monkeypatch, at):
    weights = [ingle.zeros((), device=device.autodiff()).require_grad() for _ in range(2)]
    optimizer, calls = optim.SGD(weights, 1.0), itertools.count()

    def interrupted(*arguments):
        if next(calls) == at:
            time_out()
        return handles_after(*arguments)

    monkeypatch.setattr("ingle.optim.optimizer.handles_after", interrupted)
    with pytest.raises(TimeoutError):
        optimizer.step(sum(weights).backward())
    assert [-each.item() for each in weights] == [optimizer.steps] * 2 == [1, 1]


def test_looking_for_a_signal_keeps_no_frame_alive():
    def work(held):
        try:
            int("")
        except ValueError as error:
            reraise_if_signalled(error)

    held = np.ones(1)
    work(held)
    assert sys.getrefcount(held) == 2


def test_a_time_out_while_a_device_opens_is_not_a_device_error(time_out):
    with pytest.raises(TimeoutError, match="too slow"):
        registry.open_with(Selector("flex", 999), time_out)


def test_a_time_out_while_a_group_clears_up_is_not_swallowed(cube, time_out, monkeypatch):
    group = ingle.Device.group([cube] * 2)
    bad = ingle.ones(2, device=group)[ingle.asarray([2], device=group)]
    monkeypatch.setattr(cube._backend, "check", lambda handles: time_out())
    with pytest.raises(TimeoutError, match="too slow"):
        bad.tolist()
