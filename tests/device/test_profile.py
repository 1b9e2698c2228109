import json

import numpy as np
import pytest

import ingle
from ingle import Device

pytestmark = pytest.mark.minimums


@pytest.fixture
def x(device):
    x = ingle.asarray(np.ones((32, 32), np.float32), device=device)
    device.sync()
    return x


def test_a_profile_lists_the_kernels(device, x):
    before = device.stats()
    result, profile = device.profile(lambda: ingle.exp(x @ x - 32).numpy())
    assert (result == 1).all()
    assert len(profile.kernels) == device.stats().kernels_launched - before.kernels_launched > 0
    assert 0 < max(kernel.duration for kernel in profile.kernels) <= profile.duration
    assert profile.timing_method in ("device", "system")
    if "cuda" in str(device):
        assert profile.timing_method == "device"
    heading, columns, *rows = str(profile).splitlines()
    assert heading.startswith(str(device))
    assert columns.split() == ["kernel", "calls", "total", "mean", "share"]
    assert len(rows) == len({kernel.name for kernel in profile.kernels})


def test_an_empty_window(device, x):
    earlier = x * 2
    result, profile = device.profile(lambda: 7, flush=True)
    assert (result, profile.duration, profile.kernels) == (7, None, ())
    assert "no kernel ran" in str(profile)
    assert earlier.numpy().max() == 2


def test_a_lazy_result_counts_only_if_flushed(cube):
    x = ingle.asarray([1.0, 2.0], device=cube)
    assert cube.profile(lambda: x * 2)[1].duration is None
    assert cube.profile(lambda: x * 2, flush=True)[1].duration > 0


def test_windows_nest_and_overlap(device, x):
    def launch():
        return (x + 1).numpy()

    outer = device.profile_start()
    launch()
    inner = device.profile_start()
    launch()
    late = device.profile_start()
    profiles = [device.profile_end(inner)]
    launch()
    profiles += [device.profile_end(outer), device.profile_end(late)]
    launch()
    assert [len(profile.kernels) for profile in profiles] == [1, 3, 1]
    assert profiles[0].duration < profiles[1].duration


def test_a_replay_is_profiled(device, x):
    step = ingle.jit(lambda x: (x @ x).sum())
    for _ in range(3):
        step(x).item()
    result, profile = device.profile(lambda: step(x).item())
    assert result == 32**3
    assert profile.duration > 0


def test_a_kernel_made_of_kernels_is_listed_once(fresh_flex):
    x = ingle.ones((1024, 256), device=fresh_flex)
    _, profile = fresh_flex.profile(lambda: ingle.softmax(x))
    assert [kernel.name for kernel in profile.kernels] == ["softmax"]


def test_the_trace(device, x, tmp_path):
    _, profile = device.profile(lambda: (x @ x + 1).sum(), flush=True)
    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    assert [event["name"] for event in slices] == [kernel.name for kernel in profile.kernels]
    assert max(each["ts"] + each["dur"] for each in slices) == pytest.approx(profile.duration * 1e6)


def test_a_failure_closes_the_window(device):
    with pytest.raises(ZeroDivisionError):
        device.profile(lambda: 1 / 0)
    assert not device._backend.kernel_log.windows


def test_bad_tokens(fresh_flex):
    token = fresh_flex.profile_start()
    with pytest.raises(ValueError, match="not ndarray's"):
        Device.ndarray().profile_end(token)
    fresh_flex.autodiff().profile_end(token)
    with pytest.raises(ValueError, match="already closed"):
        fresh_flex.profile_end(token)
    with pytest.raises(TypeError, match="needs a token"):
        fresh_flex.profile_end(None)


def test_stats_are_a_snapshot(device, x):
    before = device.stats()
    launched = before.kernels_launched
    held = x + 1
    device.flush()
    after = device.stats()
    assert (before.kernels_launched, after.kernels_launched) == (launched, launched + 1)
    assert after.host_fallbacks == before.host_fallbacks
    assert after.collectives == after.round_trips == 0
    assert held.numpy().max() == 2


def test_a_profile_shows_what_was_fused_and_its_source(cube):
    x = ingle.asarray([1.0, 2.0], device=cube)
    (kernel,) = cube.profile(lambda: ingle.sqrt(x * x + 1), flush=True)[1].kernels
    assert "sqrt" in kernel.name
    assert "sqrt" in kernel.source
