"""A compiled trace gives what the code itself would, or else nothing."""

import math
import operator
import random

import numpy as np
import pytest

from ingle.core.symbolic import (
    Trace,
    compiled,
    estimate,
    example,
    lifted,
    surely_divides,
    surely_equal,
    surely_less,
    symbolic_sizes,
)

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, min, max]
COMPARISONS = [operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge]


def random_program(seed):
    def run(*inputs):
        g, values, decisions = random.Random(seed), list(inputs), []
        for _ in range(12):
            a, b = g.choice(values), g.choice([*values, *g.sample(range(-4, 9), 3)])
            a, b = (b, a) if g.random() < 0.3 else (a, b)
            if g.random() < 0.2:
                decisions.append(g.choice(COMPARISONS)(a, b))
            else:
                values.append(g.choice(ARITHMETIC)(a, b))
        return tuple(values), tuple(decisions)

    return run


def test_random_arithmetic_is_replayed_exactly():
    served = 0
    for seed in range(1500):
        g, program, trace = random.Random(-seed), random_program(seed), Trace()
        least = g.choice([None, 0, 2])
        inputs = [trace.input(g.randrange(-6 if least is None else 2, 13), least) for _ in "ab"]
        try:
            bind = compiled(trace, inputs, program(*inputs))
        except ZeroDivisionError:
            continue
        assert bind(*example(inputs)) == program(*example(inputs))
        for _ in range(20):
            other = g.randrange(-6, 13), g.randrange(-6, 13)
            if (found := bind(*other)) is not None:
                assert found == program(*other), (seed, other)
                served += 1
    assert served > 3000


def test_what_always_holds_needs_no_guard():
    trace = Trace()
    batch, length = trace.input(8, 2), trace.input(37, 2)
    before, size = len(trace.steps), batch * length * 64
    assert size // (length * 64) is batch
    assert (size % 16, (size - 1) // length, size > 0) == (0, 64 * batch - 1, True)
    assert surely_divides(length, size) and surely_less(length - 1, length)
    assert len(trace.steps) == before


def test_a_coincidence_is_neither_used_nor_guarded():
    trace = Trace()
    a, b = trace.input(64, 2), trace.input(64, 2)
    assert not (surely_equal(a, b) or surely_divides(8, a) or surely_less(a, 100))
    assert compiled(trace, [a, b], a + b)(1001, 3) == 1004


def test_an_estimate_holds_for_sizes_of_its_magnitude():
    trace = Trace()
    size = trace.input(1000, 2)
    bind = compiled(trace, [size], estimate(size * 4))
    assert [bind(n) for n in (10, 200, 5000, 10**6)] == [None, 4000, 4000, None]


@pytest.mark.parametrize(
    "use", [range, float, math.sqrt, str, np.zeros, lambda n: {5: "x"}.get(n), "{:3}".format]
)
def test_code_that_takes_the_value_pins_it(use):
    trace = Trace()
    use(size := trace.input(5))
    bind = compiled(trace, [size], "same")
    assert (bind(5), bind(6)) == ("same", None)


def test_a_lifted_function_runs_for_each_size():
    trace = Trace()
    size = trace.input(4)
    bind = compiled(trace, [size], lifted(math.prod, (size, size + 1)) + 1)
    assert (bind(4), bind(9)) == (21, 91)


@pytest.mark.parametrize(
    ("sizes", "symbols"),
    [
        (lambda a, b: ((8, a, 64), (8 * a, 64), a - 1), 1),
        (lambda a, b: ((a, b), (a * b, 3), (a + b,)), 2),
        (lambda a, b: (1000 - a, 3 * a + 7, a), 1),
    ],
)
def test_sizes_that_follow_each_other_share_a_symbol(sizes, symbols):
    trace = Trace()
    found = symbolic_sizes(trace, [sizes(5, 11), sizes(19, 4), sizes(7, 30), sizes(12, 9)])
    assert len(trace.variables) == symbols
    assert compiled(trace, found, found)(*sizes(41, 6)) == sizes(41, 6)
