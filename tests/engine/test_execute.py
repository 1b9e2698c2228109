"""Running a plan: what a failure poisons, Ctrl-C, and results that overwrite their inputs."""

import itertools
import signal
import sys

import numpy as np
import pytest

import ingle

from ..fuzz.programs import recording_cpu


def test_a_bad_index_poisons_nothing_else_in_its_kernel(cube):
    x = ingle.asarray([1.0, 2.0, 3.0], device=cube)
    good, bad = (ingle.asarray([0, 1, last], device=cube) for last in (0, 3))

    def program():
        return x + 1, x[good] + x, x[bad] + x

    before = cube.stats().kernels_launched
    plain, gathered, poisoned = program()
    assert (plain.tolist(), gathered.tolist()) == ([2, 3, 4], [2, 4, 4])
    assert cube.stats().kernels_launched == before + 1
    later, later_poisoned = x * 2, x * poisoned
    assert later.tolist() == [2, 4, 6]
    for each in (poisoned, later_poisoned):
        with pytest.raises(IndexError, match="3"):
            each.tolist()
    cube.sync()


@pytest.fixture
def replaying(cube):
    return recording_cpu() if str(cube) == "cpu" else cube


def test_a_bad_index_in_a_replay_poisons_only_that_call(replaying):
    x = ingle.asarray([1.0, 2.0, 3.0], device=replaying)

    @ingle.jit
    def step(indices):
        sums = [ingle.cumulative_sum(x * factor) for factor in (1, 2, 3, 4)]
        return x + 1, x[indices] + x, sums

    for last in (0, 0, 0, 3, 0):
        plain, gathered, _ = step(ingle.asarray([0, 1, last], device=replaying))
        assert plain.tolist() == [2, 3, 4]
        if last:
            with pytest.raises(IndexError):
                gathered.tolist()
        else:
            assert gathered.tolist() == [2, 4, 4]
    replaying.sync()


@pytest.mark.parametrize("wrap", [ingle.jit, lambda step: step], ids=["jit", "eager"])
def test_an_unread_bad_index_cancels_only_the_rest_of_its_step(replaying, wrap):
    table = ingle.asarray([1.0, 2.0, 3.0], device=replaying)
    totals = [ingle.zeros(1, device=replaying) for _ in range(4)]

    @wrap
    def step(indices):
        for number, total in enumerate(totals):
            total += ingle.cumulative_sum(table[indices[number]])[-1]

    errors = []
    for call in range(601):
        indices = ingle.asarray([[0, 1], [0, 9 * (call == 5)], [2, 2], [1, 1]], device=replaying)
        try:
            step(indices) if call < 600 else totals[0].item()
            replaying.flush()
        except IndexError as error:
            errors.append(error)
    assert ["9" in str(error) for error in errors] == [True]
    assert [total.item() for total in totals] == [600 * 3, 599 * 2, 599 * 6, 599 * 4]
    replaying.sync()


def test_a_replay_may_check_more_indices_than_there_are_flags(replaying):
    x = ingle.asarray([1.0, 2.0, 3.0], device=replaying)
    step = ingle.jit(lambda rows: [ingle.cumulative_sum(x[row]) for row in ingle.unstack(rows)])
    rows = np.zeros((520, 2), np.int32)
    for last in (0, 0, 0, 3):
        rows[-1] = last
        results = step(ingle.asarray(rows, device=replaying))
        assert results[-2].tolist() == [1, 2]
    with pytest.raises(IndexError):
        results[-1].tolist()


def test_a_failed_allocation_poisons_only_what_depends_on_it(cube):
    x = ingle.asarray([1.0, 2.0, 3.0], device=cube)
    huge = ingle.ones(2**50, device=cube) + 1
    poisoned, fine = x + huge[:: 2**49].sum(), x + 1
    assert fine.tolist() == [2, 3, 4]
    for each in (huge, poisoned, poisoned * 2):
        with pytest.raises(MemoryError):
            each.tolist()
    cube.sync()


def test_sync_raises_a_failure_that_nobody_has_read_once(cube):
    poisoned = ingle.arange(3, device=cube)[ingle.asarray([7], device=cube)]
    with pytest.raises(IndexError, match="7"):
        cube.sync()
    cube.sync()
    with pytest.raises(IndexError, match="7"):
        poisoned.tolist()


CUBE_LAYERS = ("ingle.compiler", "ingle.engine", "ingle.runtimes", "ingle.backends.cube")


def interrupted_flush(device, countdown):
    """Whether a flush was still going at that call or return, where Python looks for Ctrl-C."""

    def interrupt(frame, event, argument):
        nonlocal countdown
        is_ours = frame.f_globals.get("__name__", "").startswith(CUBE_LAYERS)
        # Python doesn't look between taking a lock and entering its `with` block.
        is_return = event == "c_return" and argument.__name__ != "__enter__"
        if is_ours and (event == "call" or is_return):
            countdown -= 1
            if countdown == -1:
                signal.raise_signal(signal.SIGINT)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell may ignore it.
    try:
        sys.setprofile(interrupt)
        device.flush()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
        assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler
    return False


# An interrupt can leave an allocation half made, which its finaliser then reports.
half_made = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


@half_made
def test_ctrl_c_at_any_point_of_a_flush_loses_nothing(cube):
    indices = ingle.asarray([3, 0], device=cube)

    def queue():
        cache = ingle.asarray(np.arange(8, dtype=np.float32), device=cube)
        total = cache.sum()
        cache[2:3] = total
        return cache, ingle.cumulative_sum(cache)[indices] + 1

    held = queue()
    cube.flush()
    for countdown in itertools.count():
        held = cache, picked = queue()
        if not interrupted_flush(cube, countdown):
            break
        assert (picked * 2).tolist() == [66, 2], countdown
        assert cache.tolist() == [0, 1, 28, 3, 4, 5, 6, 7], countdown
        cube.sync()
    assert countdown > 20 and held


@half_made
def test_ctrl_c_never_breaks_off_an_update_in_place(cube):
    indices, ones = ingle.asarray([1, 1], device=cube), ingle.asarray([1.0, 1.0], device=cube)
    for countdown in itertools.chain([10**9], itertools.count()):
        totals = ingle.scatter(ingle.asarray([5.0, 6.0], device=cube), indices, ones, mode="add")
        weights = ingle.asarray(np.ones(2**15, np.float32), device=cube) * 3
        is_interrupted = interrupted_flush(cube, countdown)
        assert totals.tolist() == [5, 8]
        assert set(weights.tolist()) == {3}
        if countdown < 10**9 and not is_interrupted:
            break
    assert countdown > 20


def test_a_result_takes_over_an_input_only_if_nothing_else_holds_it(cube):
    if not cube._backend.runtime.can_overwrite:
        pytest.skip("a dispatch can't bind one buffer both to read and to write")
    values = np.arange(2**16, dtype=np.int32)
    x, held, viewed = (ingle.asarray(values, device=cube) for _ in range(3))
    view = viewed[1:]
    cube.memory_cleanup()
    before = cube.memory_usage().bytes_peak
    x = x * 2
    cube.sync()
    assert cube.memory_usage().bytes_peak == before
    nothing, x, viewed, shifted = x - x, x + 1, viewed + 1, held + 1
    assert not nothing.numpy().any()
    for found, wanted in [(x, 2 * values + 1), (viewed, values + 1), (shifted, values + 1)]:
        np.testing.assert_array_equal(found.numpy(), wanted)
    np.testing.assert_array_equal(view.numpy(), values[1:])
    np.testing.assert_array_equal(held.numpy(), values)
