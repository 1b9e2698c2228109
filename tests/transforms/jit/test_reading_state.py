"""However a function reaches Python state, it follows changes to it."""

import argparse
import array
import collections
import contextlib
import contextvars
import copy
import dataclasses
import enum
import functools
import importlib
import itertools
import json
import math
import operator
import os
import queue
import random
import sys
import threading
import time
import types
import weakref
from fractions import Fraction

import numpy as np
import pytest

import ingle
from ingle import nn

pytestmark = pytest.mark.filterwarnings("ignore::ingle.ReplayWarning")

REPLAYED, PLAIN = [], []
K = 0


def replayed(way):
    """`way` gives a function that reads a number, and one that sets it."""
    REPLAYED.append(way)


def plain(way):
    PLAIN.append(way)


class Box:
    def __init__(self, **values):
        vars(self).update(values)


def setter(owner, name="t"):
    return functools.partial(setattr, owner, name)


def helper():
    return K


def identity(value):
    return value


@replayed
def a_global_in_a_helper():
    return helper, lambda value: globals().update(K=value)


@replayed
def a_closure_in_a_comprehension():
    k = 0

    def write(value):
        nonlocal k
        k = value

    return lambda: sum(k for _ in range(1)), write


@replayed
def one_of_many_closures():
    def make():
        k = 0

        def write(value):
            nonlocal k
            k = value

        return lambda: k, write

    pairs = [make() for _ in range(3)]
    return lambda: pairs[0][0]() + pairs[2][0](), pairs[2][1]


@replayed
def an_attribute():
    box = Box(inner=Box(t=0))
    return lambda: box.inner.t, setter(box.inner)


@replayed
def a_replaced_object():
    box = Box()
    return lambda: box.inner.t, lambda value: setattr(box, "inner", Box(t=value))


@replayed
def an_attribute_of_a_result():
    box = Box()
    return lambda: identity(box).t, setter(box)


@replayed
def an_attribute_of_a_choice():
    first, second = Box(t=9), Box()
    return lambda: (first if math.pi < 3 else second).t, setter(second)


@replayed
def a_variable_set_on_the_same_line():
    boxes = [Box(t=0), Box()]
    return lambda: sum([box.t for box in boxes]), setter(boxes[1])


@replayed
def through_a_new_object():
    box = Box()
    return lambda: Box(inner=box).inner.t, setter(box)


@replayed
def a_namespace():
    options = argparse.Namespace(inner=types.SimpleNamespace())
    return lambda: options.inner.t, setter(options.inner)


@replayed
def a_class_attribute():
    class Base:
        t = 0

    class Derived(Base):
        def read(self):
            return super().t

    return lambda: Derived().read(), setter(Base)


@replayed
def a_class_attribute_of_a_new_object():
    class Settings:
        t = 0

    return lambda: Settings().t, setter(Settings)


@replayed
def an_attribute_that_comes_to_hide_another():
    class Settings:
        t = 1

    settings = Settings()
    return lambda: type(settings).t * 0 + settings.t, lambda v: v == 1 or setter(settings)(v)


@replayed
def a_slot():
    class Slotted:
        __slots__ = ("t",)

    slotted = Slotted()
    return lambda: identity(slotted).t, setter(slotted)


@replayed
def a_property():
    class Settings:
        t = property(lambda self: self.hidden)

    settings = Settings()
    return lambda: settings.t, setter(settings, "hidden")


@replayed
def a_cached_property():
    class Settings:
        t = functools.cached_property(lambda self: self.hidden)

    settings = Settings()

    def write(value):
        settings.hidden = value
        vars(settings).pop("t", None)

    return lambda: settings.t, write


@replayed
def a_descriptor():
    class Field:
        def __get__(self, instance, owner):
            return self.t

    field = Field()
    settings = type("Settings", (), {"t": field})()
    return lambda: settings.t, setter(field)


@replayed
def a_dict_with_attributes():
    class Settings(dict):
        __getattr__ = dict.__getitem__

    settings = Settings()
    return lambda: settings.t, functools.partial(settings.__setitem__, "t")


@replayed
def a_proxy():
    class Proxy:
        def __getattr__(self, name):
            return getattr(box, name)

    box, proxy = Box(), Proxy()
    return lambda: proxy.t, setter(box)


@replayed
def renamed_attributes():
    class Settings:
        def __getattribute__(self, name):
            return super().__getattribute__({"alias": "t"}.get(name, name))

    settings = Settings()
    return lambda: settings.alias, setter(settings)


@replayed
def getattr_with_a_default():
    box = Box()
    return lambda: getattr(box, "t", 1), lambda value: value == 1 or setter(box)(value)


@replayed
def getattr_by_a_computed_name():
    box = Box()
    return lambda: getattr(box, f"t{1 + 1}"[: len("t2")]), setter(box, "t2")


@replayed
def a_caught_attribute_error():
    box = Box()

    def read():
        try:
            return identity(box).t
        except AttributeError:
            return 1

    return read, lambda value: value == 1 or setter(box)(value)


@replayed
def the_vars_of_an_object():
    box = Box()
    return lambda: sum(vars(box).values()) * 2 - box.__dict__["t"], setter(box)


@replayed
def a_format_field():
    box = Box()
    return lambda: int("{0.t}".format(box)), setter(box)  # noqa: UP030, UP032


@replayed
def an_item_deep_in_containers():
    data = {"a": [0, ({"b": collections.deque([0])},)]}
    return lambda: data["a"][1][0]["b"][-1], data["a"][1][0]["b"].append


@replayed
def a_long_list():
    data = [0] * 5000
    return lambda: sum(data), functools.partial(data.__setitem__, 4321)


@replayed
def a_length():
    data = []
    return lambda: len(data), lambda value: data.__setitem__(slice(None), [0] * value)


@replayed
def a_set():
    data = set()
    return lambda: max(data), lambda value: (data.clear(), data.add(value))


@replayed
def the_order_of_a_dict():
    data = collections.OrderedDict.fromkeys(range(9))
    return lambda: next(reversed(data)), data.move_to_end


@replayed
def a_view_of_a_dict():
    data = {}
    values, proxy = data.values(), types.MappingProxyType(data)
    return lambda: sum(values) * 2 - proxy["t"], functools.partial(data.__setitem__, "t")


@replayed
def a_bound_method_of_a_dict():
    data = {}
    return functools.partial(data.get, "t"), functools.partial(data.__setitem__, "t")


@replayed
def a_numpy_array():
    data = np.zeros(3)
    view = data[1:]
    return lambda: float(np.mean(view)), data.fill


@replayed
def a_buffer():
    data = array.array("i", [0])
    return lambda: data[0], functools.partial(data.__setitem__, 0)


@replayed
def a_default_argument():
    def read(t=0):
        return t

    return lambda: read(), lambda value: setattr(read, "__defaults__", (value,))


@replayed
def a_mutable_default():
    data = [0]

    def read(*, t=data):
        return t[0]

    return read, functools.partial(data.__setitem__, 0)


@replayed
def an_attribute_of_a_function():
    def read():
        return read.t

    return read, setter(read)


@replayed
def a_replaced_method():
    class Settings:
        pass

    settings = Settings()
    return lambda: settings.read(), lambda value: setattr(Settings, "read", lambda self: value)


@replayed
def a_replaced_special_method():
    class Settings:
        pass

    settings = Settings()
    return lambda: settings[0], lambda v: setattr(Settings, "__getitem__", lambda self, key: v)


@replayed
def a_special_method_that_ingle_calls():
    class Number:
        def __array__(self, dtype=None, copy=None):
            return np.array(self.t, np.float32)

    number = Number()
    return lambda: ingle.asarray(number, device="flex"), setter(number)


@replayed
def a_changed_class():
    kinds = [type("Kind", (Box,), {"__len__": lambda self, t=t: t}) for t in range(9)]
    box = Box()
    return lambda: len(box), lambda value: setattr(box, "__class__", kinds[value])


@replayed
def a_decorated_function():
    def decorate(function):
        return functools.wraps(function)(lambda *args: function(*args))

    box = Box()
    return decorate(lambda: box.t), setter(box)


@replayed
def a_generator():
    box = Box()

    def values():
        yield box.t

    return lambda: sum(values()), setter(box)


@replayed
def a_setting_that_is_put_back():
    box, other = Box(chosen=Box(t=9)), Box()

    @contextlib.contextmanager
    def choosing(choice):
        before, box.chosen = box.chosen, choice
        yield
        box.chosen = before

    def read():
        with choosing(other):
            return box.chosen.t

    return read, setter(other)


@replayed
def an_enum():
    mode, box = enum.Enum("Mode", "A B C D E"), Box()
    return lambda: box.mode.value * mode.A.value, lambda v: setattr(box, "mode", mode(v))


@replayed
def a_module():
    module = types.ModuleType("settings")
    return lambda: module.t, setter(module)


@replayed
def an_import_inside():
    module = sys.modules["_settings_of_a_test"] = types.ModuleType("_settings_of_a_test")

    def read():
        from _settings_of_a_test import t

        return t

    return read, setter(module)


@replayed
def the_environment():
    name = "INGLE_TEST_SETTING"
    return lambda: int(os.getenv(name)), lambda value: os.environ.update({name: str(value)})


@replayed
def a_context_variable():
    variable = contextvars.ContextVar("t")
    return lambda: variable.get(), variable.set


@replayed
def a_thread_local():
    local = threading.local()
    return lambda: local.t, setter(local)


@replayed
def a_weak_reference():
    box = Box()
    reference = weakref.ref(box)
    return lambda: reference().t, setter(box)


@replayed
def what_a_cache_holds():
    settings = functools.lru_cache(lambda: Box())
    return lambda: settings().t, lambda value: setter(settings())(value)


@replayed
def a_cleared_cache():
    box = Box()
    read = functools.cache(lambda: box.t)
    return read, lambda value: (setter(box)(value), read.cache_clear())


@replayed
def a_cache_of_one_of_ingles_functions():
    made = functools.cache(ingle.zeros)

    def write(value):
        made.cache_clear()
        made((), device="flex").assign(value)

    return lambda: made((), device="flex"), write


@replayed
def the_implementation_of_an_op():
    x = ingle.ones((), device="flex")
    op = ingle.extension.op(identity)
    return lambda: op(x), lambda value: op.implementation("numpy")(lambda x: x * value)


@replayed
def a_frozen_dataclass_made_inside():
    @dataclasses.dataclass(frozen=True)
    class Options:
        t: int

    box = Box()
    return lambda: dataclasses.replace(Options(0), t=box.t).t, setter(box)


@replayed
def a_gradient_rule():
    box, x = Box(), ingle.ones((), device="flex")
    scaled = ingle.custom_gradient(lambda g: g * box.t)(lambda x: x + 0)
    gradient = ingle.grad(lambda x: scaled(x))
    return lambda: gradient(x), setter(box)


@replayed
def a_dataclass_that_grad_takes_apart():
    @dataclasses.dataclass
    class Weights:
        w: ingle.Tensor

    weights = Weights(None)
    gradient = ingle.grad(lambda weights: weights.w**2 / 2)
    return (
        lambda: gradient(weights).w,
        lambda value: setattr(weights, "w", ingle.asarray(float(value), device="flex")),
    )


@replayed
def another_jitted_function():
    box = Box()
    return ingle.jit(lambda: box.t), setter(box)


@replayed
def a_layers_setting():
    layer, x = nn.LeakyReLU(), ingle.asarray(-1.0, device="flex")
    return lambda: -layer(x), setter(layer, "negative_slope")


@replayed
def the_members_of_a_module():
    model = nn.Module()
    model.weights = []

    def write(value):
        model.weights[:] = [ingle.ones((), device="flex") for _ in range(value)]

    return lambda: sum(model.parameters()), write


@replayed
def a_fraction():
    box = Box()
    return lambda: float(box.t * 1), lambda value: setter(box)(Fraction(value))


@plain
def an_attrgetter():
    box = Box()
    return lambda: operator.attrgetter("t")(box), setter(box)


@plain
def getattr_as_a_value():
    box = Box()
    return lambda: functools.reduce(getattr, ["t"], box), setter(box)


@plain
def getattr_in_a_partial():
    box = Box()
    return functools.partial(getattr, box, "t"), setter(box)


@plain
def getattribute_under_another_name():
    box, get = Box(), object.__getattribute__
    return lambda: get(box, "t"), setter(box)


@plain
def a_bound_getattribute():
    box = Box()
    get = box.__getattribute__
    return lambda: get("t"), setter(box)


@plain
def the_message_of_a_failed_assertion():
    box = Box()

    def read():
        try:
            raise AssertionError(box.t)
        except AssertionError as error:
            return error.args[0]

    return read, setter(box)


@plain
def a_class_pattern():
    box = Box()

    def read():
        match box:
            case Box(t=t):
                return t

    return read, setter(box)


@plain
def a_copy():
    box = Box()
    return lambda: copy.deepcopy(box).t + copy.copy(box).t * 0, setter(box)


@plain
def evaluated_text():
    return lambda: eval("K"), lambda value: globals().update(K=value)


@plain
def the_globals():
    return lambda: globals()["K"], lambda value: globals().update(K=value)


@plain
def an_import_by_name():
    module = sys.modules["_settings_of_a_test"] = types.ModuleType("_settings_of_a_test")
    return lambda: importlib.import_module("_settings_of_a_test").t, setter(module)


@plain
def a_queue():
    waiting = queue.SimpleQueue()
    return waiting.qsize, lambda value: [waiting.put(0) for _ in range(value - waiting.qsize())]


@plain
def a_large_array():
    data = np.zeros(3 << 20)
    return lambda: float(data[0]), data[:1].fill


@plain
def a_pytorch_tensor():
    data = pytest.importorskip("torch").zeros(())
    return lambda: ingle.asarray(data.numpy(), device="flex"), data.fill_


def follow(way):
    read, write = way()
    fast, x = ingle.jit(lambda x: x * read()), ingle.ones((), device="flex")
    for value in (1, 2, 3, 4):
        write(value)
        assert [fast(x).item() for _ in range(4)] == [value] * 4, fast.report()
    return fast.report()


@pytest.mark.parametrize("way", REPLAYED, ids=lambda way: way.__name__)
def test_state_is_followed_and_replayed(way):
    report = follow(way)
    assert report.replayed >= 4, report


@pytest.mark.parametrize("way", PLAIN, ids=lambda way: way.__name__)
def test_state_that_cant_be_checked_is_followed(way):
    follow(way)


def test_a_file(tmp_path):
    path = tmp_path / "t.json"
    follow(lambda: (lambda: json.loads(path.read_text()), lambda v: path.write_text(str(v))))


@pytest.mark.parametrize(
    "source",
    [
        lambda: random.random(),
        lambda: np.random.rand(),
        lambda: np.random.default_rng().random(),
        lambda: identity(np).random.rand(),
        lambda: time.perf_counter_ns() % 1_000_003,
        lambda: int.from_bytes(os.urandom(3)),
        functools.partial(np.random.default_rng(0).random),
        functools.partial(next, itertools.count()),
        (i for i in range(99)).__next__,
    ],
)
def test_a_source_that_never_repeats(source):
    fast, x = ingle.jit(lambda x: x * source()), ingle.ones((), device="flex")
    assert len({fast(x).item() for _ in range(6)}) == 6


@pytest.mark.parametrize("values", [(1, 1.0, True), (0.0, -0.0), ((1,), (1.0,))])
def test_equal_values_are_told_apart(values):
    box = Box()
    fast = ingle.jit(lambda: repr(box.t))
    for box.t in values:
        assert [fast() for _ in range(3)] == [repr(box.t)] * 3


def test_state_that_isnt_read_may_change():
    trainer = Box(scale=2.0, step=0, losses=[], options={"shift": 1, "epoch": 0})
    trainer.model = nn.Linear(1, 1, device="flex")

    def loss(trainer, x):
        return sum(trainer.model.parameters()).sum() + x * trainer.scale + trainer.options["shift"]

    fast, x = ingle.jit(lambda x: loss(trainer, x)), ingle.ones((), device="flex")
    trainer.model.seen = 0
    for trainer.step in range(10):
        trainer.losses.append(fast(x))
        trainer.options["epoch"] = trainer.model.seen = trainer.step
        trainer.scale = float("2")
    assert fast.report().replayed == 8, fast.report()


def test_the_default_device(monkeypatch):
    fast = ingle.jit(lambda: ingle.ones(1) + 1)
    for name in ("flex", "ndarray"):
        monkeypatch.setenv("INGLE_DEVICE", name)
        assert {str(fast().device) for _ in range(4)} == {name}


def test_each_thread_has_its_own_state():
    local, x = threading.local(), ingle.ones((), device="flex")
    fast, seen = ingle.jit(lambda x: x * local.t), {}

    def work(value):
        local.t = value
        seen[value] = {fast(x).item() for _ in range(30)}

    threads = [threading.Thread(target=work, args=(value,)) for value in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert seen == {value: {value} for value in range(4)}


def test_a_deleted_variable_raises_what_the_function_would():
    k = 2
    fast, x = ingle.jit(lambda x: x * k), ingle.ones((), device="flex")  # noqa: F821
    assert [fast(x).item() for _ in range(3)] == [2] * 3
    del k
    with pytest.raises(NameError, match="'k'"):
        fast(x)
