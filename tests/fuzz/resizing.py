"""Programs whose sizes change from call to call, so that one generic plan must serve them all.

Each line speaks of its operands' shapes and of the sizes `a`, `b` and `c`, never of their values.
"""

import random

import ingle

from .programs import Program, Run, expected
from .reference import InexactError, reference

_SIZES = ([2, 3, 4, 5, 6, 7, 8, 9, 12, 16], [3, 8, 17, 32, 33, 64, 65, 70, 130], [2, 40, 300, 1100])
_SHAPES = (
    "a,",
    "a, b",
    "b, a",
    "a, 4",
    "b, c",
    "a, b, c",
    "2, a, 8",
    "a, a",
    "a * b, 3",
    "a + 1, c",
)
_REFUSALS = (InexactError, ingle.IngleError, IndexError, ZeroDivisionError)

# {x} and {y} are operands, {i} is an axis of x, {n} is its size, and {at} leads a key to it.
_VALUES = (
    *("{x} + {y}", "{x} * {y}", "{x} - {y}", "ingle.maximum({x}, {y})", "{x} + 1", "{x} * k"),
    *("ingle.where({x} > {y}, {x}, 2)", "abs({x})", "ingle.relu({x})", "{x} * {n}", "{x} * {x}"),
    *("{x}.astype('int32').astype({x}.dtype)", "{x}.astype('float16').astype({x}.dtype)"),
    *(
        "{x}.sum({i})",
        "{x}.sum({i}, keepdims=True)",
        "{x}.sum()",
        "{x} - {x}.sum({i}, keepdims=True)",
    ),
    *("{x} - {x}.max({i}, keepdims=True)", "{x}.argmax({i}).astype({x}.dtype)"),
    *("ingle.cumulative_sum({x}, axis={i})", "ingle.sort({x}, axis={i})"),
    *("{x}.T", "{x}.mT", "{x}.swapaxes({i}, 0)", "{x}[None]", "{x}[..., None]", "{x}.flatten()"),
    *("{x}.reshape(-1, {n})", "{x}.reshape({n}, -1)", "{x}.reshape({x}.shape[::-1])"),
    *("{x}[{at}1:]", "{x}[{at}:-1]", "{x}[{at}::2]", "{x}[{at}::-1]", "{x}[{at}{n} // 2:]"),
    *("{x}[{at}:{n} // 3]", "{x}[{at}k % 5:k % 5 + 3]", "{x}[{at}:k % 7]", "{x}[{at}k % {n}]"),
    *("{x}[{at}1:] - {x}[{at}:-1]", "{x}[{at}-1]", "{x}.flatten()[:{y}.size].reshape({y}.shape)"),
    *("ingle.concat([{x}, {y}], axis={i})", "ingle.concat([{x}, {x}[{at}:k % 4], {x}], axis={i})"),
    *("ingle.stack([{x}, {x} + 1], axis={i})", "ingle.roll({x}, 2, axis={i})"),
    *("ingle.pad({x}, ((1, 2),) * {x}.ndim)", "ingle.broadcast_to({x}, (3, *{x}.shape))"),
    *("{x} @ {y}", "{x} @ {x}.mT", "{x}.mT @ {y}", "ingle.linear({x}, {y})", "ingle.tril({x})"),
    *("{x}[..., None] * {x}[..., None, :]", "ingle.unfold({x}, 2, axis={i})"),
    "ingle.take({x}, ingle.arange({n} + 2, device=device) * 3 % {n}, axis={i})",
    "{x} + ingle.arange({x}.shape[-1], dtype={x}.dtype, device=device)",
)
_UPDATES = (
    *("{x} += {y}.detach()", "{x}[{at}k % {n}] = 1", "{x}[{at}{n} // 2:] = 2"),
    *("{x}[{at}1:] = {x}[{at}:-1].detach()", "{x}[{at}k % 3:k % 3 + 2] += 1"),
    "{x}[{at}ingle.arange(3, device=device) % {n}] = 3",
)


def _sizes(g):
    """Each call's. Some come back, some are equal by chance, and some are 0 or 1."""
    choices, varies = g.choice(_SIZES), g.choice([(1, 0, 0), (1, 0, 0), (1, 1, 0), (1, 1, 1)])
    first = g.choice(choices), g.choice(_SIZES[0]), g.choice(_SIZES[0])
    options = choices * 3 + [0, 1], _SIZES[0] * 3 + [0, 1], _SIZES[0] * 3 + [1]
    calls = [first]
    for _ in range(11):
        drawn = zip(options, first, varies, strict=True)
        new = tuple(g.choice(among) if is_free else size for among, size, is_free in drawn)
        calls.append(g.choice(calls) if g.random() < 0.2 else new)
    return calls + [calls[-1]] * g.choice([0, 0, 24])  # Enough runs to be replayed.


class _Writer:
    """Tries each line on the reference at every size, and keeps it if most of them take it."""

    def __init__(self, g):
        self.g, self.lines, self.names = g, [], []
        self.sizes = _sizes(g)
        self.runs = {call: Run(reference(False)) for call in range(min(len(self.sizes), 13))}
        for call, run in self.runs.items():
            run.call = call
            run.names |= dict(zip("abc", self.sizes[call], strict=True), k=2 - call)

    def attempt(self, line, name=None):
        passed = {}
        for call, run in self.runs.items():
            names = {
                n: x.copy() if n in line[:3] else x for n, x in run.names.items() if n[0] == "v"
            }
            names = run.names | (names if name is None else {})
            try:
                exec(line, names)
            except _REFUSALS:
                continue
            if name is None or (names[name].size < 100_000 and names[name].ndim < 5):
                passed[call] = names
        if len(passed) < max(len(self.runs) - 1, 9):
            return False
        for call in self.runs.keys() - passed.keys():
            del self.runs[call]
        for call, names in passed.items():
            self.runs[call].names = names
        self.lines.append(line)
        self.names += [name] * bool(name)
        return True

    def filled(self, template):
        g = self.g
        x, y = g.choice(self.names[-2:] if g.random() < 0.7 else self.names), g.choice(self.names)
        axis = g.randrange(next(iter(self.runs.values())).names[x].ndim or 1)
        return template.format(x=x, y=y, i=axis, n=f"{x}.shape[{axis}]", at=":, " * axis)


def generate(seed, jit):
    g = random.Random(seed)
    while True:
        writer, dtype = _Writer(g), g.choice(["float32", "float32", "int32"])
        shape = g.choice(_SHAPES)
        for i in range(g.randint(1, 3)):
            shape = g.choice([shape, g.choice(_SHAPES)])
            writer.attempt(f"v{i} = data({i}, ({shape}), {dtype!r}, 2)", f"v{i}")
        if not writer.names:
            continue
        inputs, writer.lines = writer.lines, []
        is_tracked = dtype == "float32" and g.random() < 0.3
        if is_tracked:
            writer.attempt(f"v3 = {writer.names[0]}.detach().require_grad()", "v3")
        length = g.randint(2, 14)
        for number in range(4, 60):
            if len(writer.lines) < length and g.random() < 0.12 and not is_tracked:
                writer.attempt(writer.filled(g.choice(_UPDATES)))
            elif len(writer.lines) < length:
                writer.attempt(f"v{number} = {writer.filled(g.choice(_VALUES))}", f"v{number}")
        if is_tracked:
            total = " + ".join(f"({x} * {x}.detach()).sum()" for x in ("v3", writer.names[-1]))
            writer.attempt(f"v99 = v3.grad(({total}).backward())", "v99")
        kept = {writer.names[-1], *(name for name in writer.names if g.random() < 0.15)}
        dropped = [name for name in writer.names if name not in kept]
        ending = [
            f"keep({', '.join(sorted(kept))})",
            *[f"del {', '.join(dropped)}"] * bool(dropped),
        ]
        # A size that a line refused gives way to a neighbour's, for which `k` may differ.
        good = [
            writer.sizes[call if call in writer.runs else min(writer.runs)]
            for call in range(13)[: len(writer.sizes)]
        ]
        sizes = good + good[-1:] * (len(writer.sizes) - len(good))
        program = Program(
            each="\n".join([f"a, b, c = {sizes}[call]", "flush()", *inputs, "flush()"]),
            step="\n".join([*writer.lines, *ending, "flush()"]),
            calls=len(sizes),
            jit=jit,
            may_round=False,
        )
        try:
            expected(program)
        except _REFUSALS:
            continue
        return program
