"""How many kernels a program takes, and that fusing changes neither results nor failures."""

import itertools
import signal
import sys

import numpy as np
import pytest

import ingle
from ingle import optim

from ..fuzz.programs import freezing_cpu


def normal(device, *shape):
    array = np.random.default_rng(shape).standard_normal(shape, np.float32)
    return ingle.asarray(array, device=device)


def launches(device, function, *arguments):
    device.sync()
    before = device.stats().kernels_launched
    result = function(*arguments)
    device.sync()
    return result, device.stats().kernels_launched - before


def gelu(x, w, b):
    y = x * w + b
    return 0.5 * y * (1 + ingle.tanh(0.7978845608 * (y + 0.044715 * y * y * y)))


def norm(x, w, b):
    centred = x - ingle.mean(x, axis=-1, keepdims=True)
    variance = ingle.mean(centred * centred, axis=-1, keepdims=True)
    return centred / ingle.sqrt(variance + 1e-5) * w + b


def stencil(u, w, b):
    centre = u[1:-1, 1:-1]
    return centre + 0.1 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * centre)


ONE_KERNEL = {
    "gelu": gelu,
    "norm": norm,
    "stencil": stencil,
    "softmax": lambda x, w, b: ingle.softmax(x * w, axis=-1),
    "log_softmax": lambda x, w, b: ingle.log_softmax(x + b, axis=-1),
    "layer_norm": lambda x, w, b: ingle.layer_norm(x, w, w),
    "rms_norm": lambda x, w, b: ingle.rms_norm(x, w),
    "standardize": lambda x, w, b: (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True),
    "normalize": lambda x, w, b: ingle.normalize(x * w),
    "cosine": lambda x, w, b: (x * w).sum(axis=-1) / ingle.sqrt((x * x).sum(axis=-1)),
    "transposed": lambda x, w, b: x.T * 2 + 1,
    "layout chain": lambda x, w, b: (x + 1).T.reshape(-1)[::-3] * 2,
    "concat": lambda x, w, b: ingle.concat([x * 2, -x], axis=1) + 1,
    "pad": lambda x, w, b: ingle.pad(x * w, 2) + 1,
    "windows": lambda x, w, b: ingle.unfold(x, 4, 2).max(axis=-1) + 1,
    "gather": lambda x, w, b: ingle.take(x, (w > 0).astype(ingle.int32), axis=0) * b,
}


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_a_program_is_one_kernel(cube, name):
    def run(device):
        operands = normal(device, 48, 200), normal(device, 200), normal(device, 1, 200)
        return launches(device, ONE_KERNEL[name], *operands)

    result, count = run(cube)
    assert count == 1
    np.testing.assert_allclose(result.numpy(), run(ingle.Device.ndarray())[0].numpy(), 1e-5, 1e-5)


@pytest.mark.parametrize("columns", [2, 7, 15, 16, 17, 35])
def test_the_last_part_of_a_row_leaves_its_neighbours_alone(cube, columns):
    x, w = normal(cube, 9, columns), normal(cube, columns)
    grown = np.exp(x.numpy() * w.numpy())
    for axis in (0, 1):
        wanted = grown / grown.sum(axis, keepdims=True)
        np.testing.assert_allclose(ingle.softmax(x * w, axis=axis).numpy(), wanted, 1e-5)
    framed = ingle.zeros((40, columns + 2), device=cube)
    cube.flush()
    framed[:9, 1:-1] = ingle.exp(x * w)
    np.testing.assert_allclose(framed.numpy(), np.pad(grown, ((0, 31), (1, 1))), 1e-5)


def test_layout_ops_launch_nothing(cube):
    x = normal(cube, 6, 8)
    assert launches(cube, lambda: ingle.unfold(x.reshape(2, 3, 8).mT[:, ::-2], 2))[1] == 0


def test_work_that_nobody_holds_is_dropped(cube):
    x = normal(cube, 6, 8)
    assert launches(cube, lambda: (x @ x.T + 1).shape)[1] == 0


def test_cross_entropy_is_a_pass_over_the_rows_and_a_mean(cube):
    logits, labels = normal(cube, 48, 200), ingle.asarray(np.arange(48, dtype="i4"), device=cube)
    assert launches(cube, ingle.cross_entropy, logits, labels)[1] <= 2


def test_an_adamw_update_is_a_kernel_for_each_parameter(cube):
    parameters = [normal(cube.autodiff(), 20, size).require_grad() for size in (30, 31, 32)]
    optimizer = optim.AdamW(parameters)
    for _ in range(2):
        grads = sum((each * each).sum() for each in parameters).backward()
        assert launches(cube, optimizer.step, grads)[1] == len(parameters)


def test_a_bad_index_spoils_nothing_else_in_its_kernel(cube):
    x = ingle.asarray([1.0, 2.0, 3.0], device=cube)
    good, bad = (ingle.asarray([0, 1, last], device=cube) for last in (0, 3))

    def program():
        return x + 1, x[good] + x, x[bad] + x

    before = cube.stats().kernels_launched
    plain, gathered, spoiled = program()
    assert (plain.tolist(), gathered.tolist()) == ([2, 3, 4], [2, 4, 4])
    assert cube.stats().kernels_launched == before + 1
    later, later_spoiled = x * 2, x * spoiled
    assert later.tolist() == [2, 4, 6]
    for each in (spoiled, later_spoiled):
        with pytest.raises(IndexError, match="3"):
            each.tolist()
    cube.sync()


@pytest.fixture
def replaying(cube):
    return freezing_cpu() if str(cube) == "cpu" else cube


def test_a_bad_index_in_a_replay_spoils_only_that_call(replaying):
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


def test_a_failed_allocation_spoils_only_what_depends_on_it(cube):
    x = ingle.asarray([1.0, 2.0, 3.0], device=cube)
    huge = ingle.ones(2**50, device=cube) + 1
    spoiled, fine = x + huge[:: 2**49].sum(), x + 1
    assert fine.tolist() == [2, 3, 4]
    for each in (huge, spoiled, spoiled * 2):
        with pytest.raises(MemoryError):
            each.tolist()
    cube.sync()


def test_sync_raises_a_failure_that_nobody_has_read_once(cube):
    spoiled = ingle.arange(3, device=cube)[ingle.asarray([7], device=cube)]
    with pytest.raises(IndexError, match="7"):
        cube.sync()
    cube.sync()
    with pytest.raises(IndexError, match="7"):
        spoiled.tolist()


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


@pytest.mark.parametrize("shape", [(16385, 40), (127, 131, 33)])
def test_an_update_by_row_totals_happens_once_in_place(cube, shape):
    terms = ingle.ones(shape, device=cube)
    totals = ingle.zeros(shape[:-1], device=cube)
    for _ in range(20):
        cube.flush()
        totals += terms.sum(-1)
    assert set(totals.numpy().flat) == {20 * shape[-1]}


def test_reshapes_of_a_transposed_value_share_one_copy(cube):
    def products(x, w):
        heads = (x + 1).permute_dims(1, 0, 2)
        return heads.reshape(24, 16) @ w, w @ heads.reshape(24, 16).mT

    assert launches(cube, products, normal(cube, 4, 6, 16), normal(cube, 16, 16))[1] == 3
