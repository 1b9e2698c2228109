"""Several jitted functions, and plain code, taking turns at the same tensors."""

import random

import pytest

import ingle


def stirred(x, rounds):
    """Enough launches for a static plan."""
    for _ in range(rounds):
        x = ingle.cumulative_sum(x) % 101
    return x


def play(seed, device, wrap):
    chance = random.Random(seed)
    state = [ingle.arange(8, device=device) + i for i in range(3)]
    a, b, c = state

    def first(extra):
        a.assign(stirred(a + b, 3) + extra.sum())
        return stirred(c, 1)

    def swap(extra):
        new_b, new_c = stirred(c, 3), b + stirred(extra, 1)[-1]
        b.assign(new_b)
        c.assign(new_c)
        return a + 1

    def update(extra, x):
        x[2:3] = stirred(x, 3)[-1:] + extra[0]
        return x + 1

    functions, seen = [wrap(each) for each in (first, swap, update)], []
    for _ in range(60):
        x, function = chance.choice(state), chance.choice(functions)
        for _ in range(chance.choice([1, 3])):
            extra = ingle.ones(chance.choice([2, 2, 2, 900]), dtype=x.dtype, device=device)
            seen.append(function(extra, *[x] * (function is functions[2])))
        match chance.randrange(8):
            case 0:
                x += 1
            case 1:
                seen.append(x.detach())
            case 2:
                seen.append(x[1:])
            case 3:
                x.assign(chance.choice(state)[::-1])
            case 4:
                device.memory_cleanup()
    return [each.tolist() for each in (*seen, *state)]


@pytest.mark.parametrize("seed", range(6))
def test_replays_agree_with_plain_calls(cube, seed):
    assert play(seed, cube, ingle.jit) == play(seed, ingle.Device.flex(), lambda each: each)
