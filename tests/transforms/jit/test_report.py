import gc
import inspect
import types
import warnings
import weakref

import pytest

import ingle


def one():
    return ingle.ones(2, device="flex")


def place(function, line=0):
    return f"{__file__}:{inspect.getsourcelines(function)[1] + line}"


def test_a_report_counts_the_calls_and_names_what_changed():
    options = types.SimpleNamespace(t=1.0)

    def scaled(x):
        return x / options.t

    fast = ingle.jit(scaled)
    for options.t in [1.0] * 4 + [2.0] * 3:
        fast(one())
    report = fast.report()
    assert (report.replayed, report.recorded, report.plain) == (3, 2, 2)
    assert "3 replayed, 2 recorded, 2 run plainly" in report
    assert f"{place(scaled, 1)}: SimpleNamespace.t has changed, from 1.0 to 2.0" in report
    assert "return x / options.t" in report


def test_a_number_that_decides_is_named():
    def head(x, n):
        return x[:n]

    fast = ingle.jit(head)
    for n in (1, 2):
        fast(one(), n)
    assert f"{place(head, 1)}: a number argument" in fast.report()
    assert "from [1] to [2]" in fast.report()


def test_a_function_that_isnt_replayed_warns_once():
    state = types.SimpleNamespace(n="")

    def count():
        state.n += "|"

    fast = ingle.jit(count)
    with pytest.warns(ingle.ReplayWarning) as caught:
        for _ in range(200):
            fast()
    assert (len(caught), len(state.n), fast.report().plain) == (1, 200, 200)
    assert f"{place(count, 1)}: SimpleNamespace.n is changed by the call" in str(caught[0].message)


def test_ordinary_use_doesnt_warn():
    layers = [ingle.nn.LeakyReLU() for _ in range(40)]
    fast = ingle.jit(lambda layer, x: layer(x))
    with warnings.catch_warnings(action="error"):
        for layer in layers * 3:
            fast(layer, one())
    assert fast.report().replayed == 40


@pytest.mark.filterwarnings("ignore::ingle.ReplayWarning")
def test_replays_resume_once_the_state_settles():
    options = types.SimpleNamespace()
    fast = ingle.jit(lambda x: x * options.t)
    for step in range(400):
        options.t = min(step, 100)
        assert fast(one()).tolist() == [options.t] * 2
    assert fast.report().recorded == 1
    assert fast.report().replayed > 150


def test_replaced_tensors_are_let_go():
    holder, references = types.SimpleNamespace(), []
    fast = ingle.jit(lambda: holder.x * 2)
    for _ in range(6):
        holder.x = one()
        references.append(weakref.ref(holder.x))
        for _ in range(40):
            fast()
    gc.collect()
    assert [each() is not None for each in references] == [False] * 4 + [True] * 2


def test_arguments_arent_kept():
    fast = ingle.jit(lambda x, rest: x + rest["y"])
    for _ in range(4):
        x, y = one(), one()
        references = weakref.ref(x), weakref.ref(y), weakref.ref(fast(x, {"y": y}))
        del x, y
        assert [each() for each in references] == [None] * 3


def test_a_read_names_its_line_even_if_it_is_caught():
    def scaled(x):
        try:
            return x * x.sum().item()
        except Exception:
            return x

    with pytest.raises(ingle.UnsupportedError, match="can't be read") as caught:
        ingle.jit(scaled)(one())
    assert place(scaled, 2) in str(caught.value)
