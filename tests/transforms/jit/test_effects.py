"""A jitted function leaves the state that the function would, and returns the same objects."""

import collections
import copy
import dataclasses
import functools
import io
import logging
import os
import pickle
import sys
import threading
import types

import numpy as np
import pytest

import ingle
from ingle import nn, optim

pytestmark = pytest.mark.filterwarnings("ignore::ingle.ReplayWarning")

CALLS = 6
PROGRAMS = []
program = PROGRAMS.append


def tensor(value, device="flex"):
    return ingle.asarray(float(value), device=device)


def leaf(value, device):
    return tensor(value, device.autodiff()).require_grad()


def identity(value):
    return value


@program
def a_counter(jit, device):
    state, x = types.SimpleNamespace(n=0), tensor(1, device)

    @jit
    def step(x):
        state.n += 1
        return x * state.n

    return [step(x).item() for _ in range(CALLS)], state.n


@program
def writes_that_change_nothing_at_first(jit, device):
    state, table, seen = types.SimpleNamespace(a=1, b=1), {"c": 1}, []

    @jit
    def step():
        state.a = identity(state).b = table["c"] = 1
        setattr(state, "d", 1)  # noqa: B010

    for call in range(4 * CALLS):
        step()
        seen.append((vars(state).copy(), table.copy()))
        if call % CALLS == CALLS - 1:
            name = "abcd"[call // CALLS]
            (table if name == "c" else vars(state))[name] = 2
    step()
    return seen, vars(state)


@program
def a_stored_number_argument(jit, device):
    state, table, x = types.SimpleNamespace(), {}, tensor(1, device)

    @jit
    def step(x, n):
        if n < 4:
            state.n = n * 2
            table.update(n=n)
        return x * n

    return [(step(x, n).item(), repr(state), type(table["n"])) for n in (1, 1, 1, 1, 5, 2, 2, 3)]


@program
def an_array_and_a_buffer(jit, device):
    counts, text = np.zeros(1), io.StringIO()
    first, second = jit(lambda: counts.__iadd__(1)), jit(lambda: print("x", file=text))
    for _ in range(CALLS):
        first(), second()
    return counts.tolist(), text.getvalue()


@program
def changed_arguments(jit, device):
    @dataclasses.dataclass
    class State:
        x: ingle.Tensor

    @jit
    def step(state, log):
        state.x = state.x + 1
        log["x"] = state.x

    state, log = State(tensor(0, device)), {"x": None}
    return [(step(state, log), state.x.item(), log["x"].item()) for _ in range(CALLS)]


@program
def a_number_written_to_an_argument(jit, device):
    step = jit(lambda options: options.update(n=1))
    return [(step(options := {"n": n}), options) for n in (1, 1, 1, 2, 3)]


@program
def a_rate_set_in_the_step(jit, device):
    w = leaf(1, device)
    optimizer = optim.SGD([w], lr=0.0)

    @jit
    def step():
        optimizer.lr = min(1, optimizer.steps / 2)
        optimizer.step((w * 1).backward())

    values = [(step(), w.item())[1] for _ in range(4)]
    assert values == [1, 0.5, -0.5, -1.5]
    return values


@program
def a_count_read_after_the_step(jit, device):
    w = leaf(1, device)
    optimizer = optim.SGD([w], lr=lambda step: 1 / (1 + step))

    @jit
    def step():
        optimizer.step((w * w).backward())
        return w.detach() * optimizer.steps, optimizer.lr

    return [(x.item(), rate) for x, rate in (step() for _ in range(CALLS))]


@program
def a_rate_that_is_put_back(jit, device):
    w = leaf(1, device)
    optimizer = optim.SGD([w], lr=0.25)

    @jit
    def step():
        optimizer.lr = 0.125
        optimizer.step((w * w).backward())
        optimizer.lr = 0.25

    return [(step(), w.item()) for _ in range(CALLS)]


@program
def a_new_optimizer_in_each_call(jit, device):
    w = leaf(1, device)
    step = jit(lambda: optim.Adam([w], lr=0.25).step((w * w).backward()))
    return [(step(), round(w.item(), 4)) for _ in range(CALLS)]


@program
def parameters_that_fall_out_of_step(jit, device):
    a, b, c = (leaf(1, device) for _ in range(3))
    optimizer, seen = optim.Adam([a, b], lr=0.125), []
    step = jit(lambda: optimizer.step((a * a + b * b * c).backward()))
    for call in range(3 * CALLS):
        step()
        if call == CALLS:
            optimizer.step((a * a).backward())
        if call == 2 * CALLS:
            optimizer.param_groups[0]["params"].append(c)
        seen.append([round(x.item(), 4) for x in (a, b, c)])
    return seen


@program
def a_metric_that_is_reset(jit, device):
    class Metric:
        def reset(self):
            self.total = tensor(0, device)

        @jit
        def update(self, x):
            self.total += x

    metric, totals = Metric(), []
    for _ in range(3):
        metric.reset()
        for _ in range(CALLS):
            metric.update(tensor(1, device))
        totals.append(metric.total)
    return [x.item() for x in totals]


@program
def a_new_cache(jit, device):
    holder, caches = types.SimpleNamespace(), []
    write = jit(lambda x, position: holder.cache.write(x, x, position))
    for value in (1, 2, 3):
        holder.cache = nn.KeyValueCache(1, 1, 4, 1, device=device)
        caches.append(holder.cache)
        for i in range(4):
            x = ingle.full((1, 1, 1, 1), float(value), device=device)
            write(x, ingle.asarray([i], device=device))
    return [cache.keys.tolist() for cache in caches]


@program
def a_pytorch_argument(jit, device):
    data = pytest.importorskip("torch").zeros(2)
    step = jit(lambda data: ingle.from_dlpack(data, device=device) * 2)
    return [step(data.add_(1)).tolist() for _ in range(CALLS)]


@program
def a_seed_inside(jit, device):
    @jit
    def draw(seed):
        before = ingle.random.uniform(2, device=device)
        device.seed(seed)
        return before, ingle.random.uniform(2, device=device)

    device.seed(9)
    drawn = [x.tolist() for seed in (0, 0, 0, 0, 1, 2, 0) for x in draw(seed)]
    return drawn, ingle.random.uniform(2, device=device).tolist()


@program
def the_types_of_numbers(jit, device):
    exact = jit(lambda n: (type(n) is int, type(n + 1), n))
    kind = jit(lambda n: (isinstance(n, float), n * 2))
    numbers = [1, 1, 2, 3, 1.5, 2.5, *np.float32([1, 2, 3]), *np.uint8([1, 2, 3]), True]
    return [repr((exact(n), kind(n))) for n in numbers]


@program
def a_number_given_to_numpy_and_to_a_cache(jit, device):
    doubled = functools.lru_cache(lambda n: n * 2)
    functions = [lambda n: (np.ones(1, np.float32) * n).dtype, lambda n: doubled(n)]
    results = [repr(function(n)) for function in map(jit, functions) for n in (1, 1, 1, 2, 3, 1)]
    return results, doubled.cache_info().currsize


@program
def the_sign_of_zero(jit, device):
    step = jit(lambda x, n: 1 / (x * n))
    return [step(tensor(1, device), n).item() for n in (0.0, 0.0, 0.0, -0.0)]


@program
def history_beside_a_step(jit, device):
    a, b = leaf(1, device), leaf(1, device)
    optimizer = optim.SGD([a], lr=0.125)

    @jit
    def step():
        optimizer.step((a * a).backward())
        return b * 3

    gradients = [b.grad((step() + b).backward()).item() for _ in range(CALLS)]
    assert gradients == [4] * CALLS
    return a.item()


@program
def history_from_before_the_call(jit, device):
    w = leaf(3, device)
    step = jit(lambda y: w.grad((y * y + w).backward()))
    return [step(w * w * n).item() for n in range(CALLS)]


@program
def history_that_is_used_up(jit, device):
    w, total = leaf(3, device), tensor(0, device)

    @jit
    def step():
        nonlocal total
        loss = w * w
        loss.backward()
        total += loss
        return loss

    for _ in range(CALLS):
        loss = step()
        for x in (loss, total):
            with pytest.raises(ingle.AutodiffError, match="already passed"):
                (x + w).backward()
    return loss.requires_grad, total.requires_grad, total.item()


@program
def arguments_that_are_one_leaf(jit, device):
    a, b = leaf(2, device), leaf(3, device)
    step = jit(lambda x, y: x.grad((x * y).backward()))
    return [step(a, y).item() for y in (b, b, b, a.require_grad(), a, a, a, b)]


@program
def the_same_objects(jit, device):
    kept, x = [tensor(1, device)], tensor(2, device)

    @jit
    def step(x):
        y = x + 1
        return x, kept, kept[0], y, y, x is kept[0]

    def identities(x):
        same, held, item, y, z, is_kept = step(x)
        return same is x, held is kept, item is kept[0], y is z, is_kept

    return [identities(each) for each in (x, x, x, kept[0], kept[0], kept[0], x)]


@program
def new_objects(jit, device):
    given = [1]
    functions = [lambda _: np.zeros(1), lambda _: [[]] * 2, identity, lambda _: {1}]
    functions += [lambda _: collections.defaultdict(list), lambda _: types.SimpleNamespace(a=[])]
    seen = []
    for function in map(jit, functions):
        results = [function(given) for _ in range(CALLS)]
        seen.append((repr(results), len({*map(id, results)}), results[-1] is given))
    nested = jit(functions[1])
    return seen, [(lists := nested(0))[0] is lists[1] for _ in range(CALLS)]


@program
def the_order_of_keys(jit, device):
    step = jit(lambda **given: list(given))
    return [step(**dict.fromkeys(keys, tensor(0, device))) for keys in ("ab", "ab", "ab", "ba")]


@program
def objects_as_arguments(jit, device):
    layers = [nn.LeakyReLU(0.5 * i) for i in range(12)]
    step, seen = jit(lambda layer, method, x: method(layer(x))), []
    for _ in range(4):
        seen += [step(layer, layer.forward, tensor(-1, device)).item() for layer in layers]
        layers[3].negative_slope += 1
    return seen


@program
def an_error_part_way(jit, device):
    total = tensor(0, device)

    @jit
    def step(n):
        total.assign(total + 1)
        return total * (1 / n)

    for n in (1, 2, 3, 4):
        step(n)
    with pytest.raises(ZeroDivisionError):
        step(0)
    return total.item()


@program
def a_mode_that_is_put_back(jit, device):
    layer = nn.Dropout(0.5)

    @jit
    def predict(x):
        layer.eval()
        y = layer(x)
        layer.train()
        return y

    results = [(predict(tensor(1, device)).item(), layer.training) for _ in range(CALLS)]
    layer.eval()
    return results, predict(tensor(1, device)).item(), layer.training


@program
def a_quantized_argument(jit, device):
    w = ingle.arange(64.0, device=device).reshape((2, 32))
    step = jit(lambda w: (w.is_quantized, (w * 2).sum(), w.T))
    results = [step(each) for each in [w.quantize("q8s")] * 3 + [w] * 3]
    return [(a, b.item(), c.is_quantized) for a, b, c in results]


@program
def another_device(jit, device):
    step = jit(lambda x: (x + 1).to_device("ndarray") * 2)
    return [step(tensor(i, device)).item() for i in range(CALLS)]


@program
def a_value_that_is_read_on_a_later_call(jit, device):
    step = jit(lambda x, n: x.item() if n == 4 else None)
    return [step(tensor(n, device), n) for n in range(CALLS)]


@pytest.mark.parametrize("name", ["flex", "cpu"])
@pytest.mark.parametrize("run", PROGRAMS, ids=lambda run: run.__name__)
def test_it_does_what_the_function_would(run, name, open_device):
    assert run(ingle.jit, open_device(name)) == run(identity, open_device(name))


def test_output_doesnt_stop_replays(capsys):
    @ingle.jit
    def step(x):
        print("step", x.shape, file=sys.stderr)
        logging.getLogger(__name__).debug("step")
        return x + 1

    assert [step(tensor(i)).item() for i in range(CALLS)] == [i + 1 for i in range(CALLS)]
    assert capsys.readouterr().err == "step ()\n" * 2
    assert step.report().replayed == CALLS - 2


def test_what_is_printed_is_never_stale(capsys):
    numbers, values = ingle.jit(lambda n: print(n)), ingle.jit(lambda x: print(f"{x}"))
    for i in range(CALLS):
        numbers(i), values(tensor(i))
    assert capsys.readouterr().out.split() == [f"{n}" for i in range(CALLS) for n in (i, i / 1)]


def test_a_schedule_that_changes_what_the_step_reads_next():
    state, w = types.SimpleNamespace(scale=1), leaf(1, ingle.Device.flex())

    def schedule(step):
        state.scale = 1 + (step >= 4)
        return 0.125

    optimizer = optim.SGD([w], lr=schedule)

    @ingle.jit
    def step():
        optimizer.step((w * w).backward())
        return state.scale

    assert [step() for _ in range(4)] == [1] * 4
    with pytest.raises(ingle.UnsupportedError, match=r"test_effects.py:\d+: .*scale"):
        step()
    assert (optimizer.steps, w.item(), step()) == (4, 0.75**4, 2)


class Model(nn.Module):
    def __init__(self, device):
        self.encoder = ingle.jit(nn.Sequential(nn.Linear(2, 2, device=device), nn.Dropout(0.5)))
        self.fast = ingle.jit(self.forward)

    def forward(self, x):
        return self.encoder(x)


def test_a_jitted_module_is_a_module():
    device = ingle.Device.flex().autodiff()
    model, x = Model(device), ingle.ones(2, device=device)
    assert isinstance(model.encoder, nn.Sequential)
    assert list(model.state_dict()) == ["encoder.0.weight", "encoder.0.bias"]
    optimizer, before = optim.SGD(model.eval().parameters(), lr=1.0), model(x).numpy()
    optimizer.step(model(x).sum().backward())
    np.testing.assert_allclose(model(x).numpy(), before - 3, 1e-6)
    model.freeze()
    assert len({tuple(model(x).tolist()) for _ in range(CALLS)}) == 1
    assert len({tuple(model.train()(x).tolist()) for _ in range(20)}) > 1
    assert model.encoder.report().replayed >= 20


def test_a_jitted_module_shares_its_state_with_the_original():
    layer = nn.Linear(1, 1, device="flex")
    fast, x = ingle.jit(layer), ingle.ones(1, device="flex")
    for value in (1.0, 2.0):
        layer.weight, fast.bias = x[None] * value, x * value
        assert [fast(x).item() for _ in range(3)] == [layer(x).item()] * 3 == [2 * value] * 3
    assert len(nn.Sequential(layer, fast).modules()) == 2


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_runs_its_own_weights(copied):
    model, x = Model("flex").eval(), ingle.ones(2, device="flex")
    before = [model.fast(x).tolist() for _ in range(3)]
    other = copied(model)
    for weight in other.parameters():
        weight.assign(weight * 0 + 1)
    assert [other.fast(x).tolist() for _ in range(3)] == [[3, 3]] * 3
    assert [other(x).tolist() for _ in range(3)] == [[3, 3]] * 3
    assert other.encoder.report().replayed == 1
    assert model.fast(x).tolist() == before[0]


def test_a_decorated_function_is_pickled_by_name(run_python):
    program = """
        import copy, pickle, ingle

        @ingle.jit
        def step(x):
            return x + 1

        print(pickle.loads(pickle.dumps(step)) is step is copy.deepcopy(step))
    """
    assert run_python(program) == "True"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_that_is_forked_during_a_recording_can_record(run_python):
    program = """
        import contextlib, os, signal, sys, threading, ingle
        from ingle.tensor import recording

        x, inside, done = ingle.ones(2, device="flex"), threading.Event(), threading.Event()
        fast, usual = ingle.jit(lambda x: x + 1), recording.recording
        fast(x)

        @contextlib.contextmanager
        def stall(recorder):  # Every lock that a recording takes is held here.
            with usual(recorder):
                inside.set(), done.wait()
                yield

        recording.recording = stall
        thread = threading.Thread(target=fast, args=(x,))
        thread.start(), inside.wait()
        recording.recording = usual
        if not os.fork():
            signal.alarm(60)
            print([fast(x).tolist()[0] for _ in range(4)], fast.report().replayed > 0, flush=True)
            os._exit(0)
        os.wait(), done.set(), thread.join()
    """
    assert run_python(program) == "[2.0, 2.0, 2.0, 2.0] True"


def test_another_trace_function_is_put_back():
    previous, results = sys.gettrace(), []

    def tracer(frame, event, argument):
        return None

    def work():
        sys.settrace(tracer)
        fast = ingle.jit(lambda x: x + 1)
        results.extend((fast(tensor(1)).item(), sys.gettrace()) for _ in range(3))

    thread = threading.Thread(target=work)
    thread.start(), thread.join()
    assert (results, sys.gettrace()) == ([(2, tracer)] * 3, previous)
