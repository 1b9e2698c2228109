"""Programs of views and writes, whose lines run on NumPy's arrays as they stand.

Values are small integers, so every device must agree exactly. Gradients are checked by NumPy too,
with a complex step.
"""

import dataclasses
import functools
import math
import random
import re
import textwrap
import warnings

import numpy as np

import ingle
import ingle.numpy
from ingle.device.device import as_device

KINDS = ("eager", "jit", "gradient", "group")
_SIZES = [1, 2, 2, 3, 4, 4, 5, 6]
_STEP = 1e-30
_LARGEST = 1 << 16


@dataclasses.dataclass(frozen=True)
class ViewProgram:
    """`once` runs first. Then each call runs `step` as a function, and `after` on its results."""

    kind: str
    once: tuple = ()
    step: tuple = ()
    after: tuple = ()
    arguments: tuple = ()
    calls: int = 1
    has_arrays: bool = False
    """Whether it runs on `ingle.numpy`'s arrays, and not on tensors."""

    def script(self, device_name):
        return (
            "from tests.fuzz.views import ViewProgram, check\n\n"
            f"check({self!r}, {device_name!r})".replace("', '", "',\n    '")
        )


def _assigned(lines):
    alive = {}
    for line in lines:
        if found := re.match(r"(v\d+) = ", line):
            alive[found[1]] = None
        elif found := re.match(r"del (v\d+)", line):
            alive.pop(found[1], None)
    return list(alive)


def _values(seed, shape):
    return np.random.default_rng(seed).integers(-3, 4, shape)


class _Run:
    """`xp` is NumPy or Ingle."""

    def __init__(self, xp, data, jit=lambda function: function):
        self.jit, self.seen = jit, []
        self.names = {"xp": xp, "data": data, "read": self.read, "flush": lambda: None}

    def read(self, *values):
        self.seen += [np.array(x) for x in values]

    def alive(self):
        return [x for name, x in self.names.items() if re.fullmatch(r"v\d+", name)]

    def whole(self, program):
        names, results = self.names, _assigned(program.step)
        exec("\n".join(program.once), names)
        outer = [each for each in _assigned(program.once) if each not in program.arguments]
        # `v += 1` would make a name local, so the step's updates are spelt as calls.
        body = "\n".join([*program.step, f"return [{', '.join(results)}]"])
        body = re.sub(
            r"^(v\d+) ([-+*])= (.*)$",
            lambda m: f"{m[1]}.__i{_NAMES[m[2]]}__({m[3]})" if m[1] in outer else m[0],
            body,
            flags=re.MULTILINE,
        )
        exec(f"def step({', '.join(program.arguments)}):\n{textwrap.indent(body, '    ')}", names)
        step = self.step = self.jit(names["step"])
        for _ in range(program.calls):
            names.update(zip(results, step(*map(names.get, program.arguments)), strict=True))
            exec("\n".join(program.after), names)
            self.read(*[names[each] for each in results])
        self.read(*self.alive())
        return self


_NAMES = {"+": "add", "-": "sub", "*": "mul"}


def _on_numpy(step=0.0):
    """With a complex step, each `data` moves in a direction of its own."""

    def data(seed, shape, dtype):
        values = _values(seed, shape) + (1j * _values(seed + 1, shape) if "c" in dtype else 0)
        return values + 1j * step * _values(seed + 2, shape) if step else values.astype(dtype)

    run = _Run(np, data)
    run.names["own"] = lambda x: np.array(x, order="C")
    run.names["indices"] = np.asarray
    run.names["detached"], run.names["use"] = run.names["own"], id
    return run


def _on_ingle(program, device, leaves):
    source = _on_numpy().names["data"]

    def data(seed, shape, dtype):
        x = ingle.asarray(source(seed, shape, dtype), device=device)
        if program.kind == "group" and shape and seed % 3:
            x = x.with_sharding(ingle.Sharding.split(seed % len(shape)))
        if program.kind == "gradient":
            leaves.append((x := x.require_grad(), _values(seed + 2, shape)))
            x = x * 1
        return ingle.numpy.asarray(x) if program.has_arrays else x

    xp = ingle.numpy if program.has_arrays else ingle
    run = _Run(xp, data, *([ingle.jit] if program.kind == "jit" else []))
    run.names["detached"] = lambda x: x.copy() if program.kind == "gradient" else x.detach()
    run.names["use"] = lambda x: ingle.abs(x) if hasattr(x, "detach") else None
    run.names["own"] = lambda x: x
    run.names["indices"] = functools.partial(xp.asarray, device=device.inner())
    run.names["flush"] = device.flush
    return run


def _weighted(values, convert):
    return sum((x * convert(_values(i, x.shape))).sum() for i, x in enumerate(values))


def check(program, device):
    """Raises if the device's results aren't NumPy's. It returns the step as the device ran it."""
    device, leaves = as_device(device), []
    if program.kind == "group":
        device = ingle.Device.group([device] * 2)
    elif program.kind == "gradient":
        device = device.autodiff()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ingle.ReplayWarning)
        run = _on_ingle(program, device, leaves).whole(program)
    for actual, expected in zip(run.seen, _on_numpy().whole(program).seen, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
    if leaves and run.alive():
        convert = functools.partial(ingle.asarray, dtype="float32", device=device)
        loss = _weighted(run.alive(), convert) + 0 * leaves[0][0].sum()
        grads = loss.backward()
        found = [(x.grad(grads), direction) for x, direction in leaves]
        slope = sum((g.numpy() * direction).sum() for g, direction in found if g is not None)
        expected = _weighted(_on_numpy(_STEP).whole(program).alive(), np.asarray).imag / _STEP
        np.testing.assert_allclose(slope, expected, rtol=1e-4, atol=1e-2)
    return run.step


class _Generator(random.Random):
    def start(self, kind, device, has_arrays):
        self.has_arrays = has_arrays
        self.kind, self.names, self.count = kind, _on_numpy().names, 0
        dtypes = ["float32"] * 3 + ["int32", "complex64"]
        self.dtype = "float32" if kind == "gradient" else self.choice(dtypes)
        self.dtype = self.dtype if device.supports_dtype(self.dtype) else "float32"
        self.sizes = _SIZES + self.choice([[], [], [], [0], [40, 72]])

    def variables(self):
        return [name for name in self.names if re.fullmatch(r"v\d+", name)]

    def operand(self):
        names = self.variables()
        name = self.choice(names[-3:] if self.random() < 0.5 else names)
        return name, self.names[name]

    def data(self, shape, dtype):
        if self.section == "step" and self.kind == "jit":
            return f"own({self.choice(['1', '2'])})"
        return f"data({self.randrange(1000)}, {shape}, '{dtype}')"

    def fresh(self):
        shape = tuple(self.choices(self.sizes, k=self.randint(1, 3)))
        return self.define(f"data({self.randrange(1000)}, {shape}, '{self.dtype}')")

    def define(self, text):
        self.count += 1
        return f"v{self.count} = {text}"

    def part(self, size):
        if size and self.random() < 0.3:
            return str(self.randrange(-size, size))
        start, stop = (self.choice(["", self.randint(-size, size)]) for _ in range(2))
        text = f"{start}:{stop}:{self.choice(['', '', '', 2, -1, -2, 3])}"
        return text if len(eval(f"range({size})[{text}]")) or self.random() < 0.1 else ":"

    def key(self, x):
        parts = [self.part(size) for size in x.shape[: self.randint(0, x.ndim)]]
        if self.random() < 0.15:
            parts.insert(self.randint(0, len(parts)), "None")
        return ", ".join([*parts, *["..."] * (not parts or self.random() < 0.2)])

    def shape_of_size(self, size):
        shape = []
        while size > 1:
            shape.append(self.choice([n for n in range(1, size + 1) if size % n == 0]))
            size //= shape[-1]
        return tuple(shape) or (size,)

    def view_of(self, text):
        x = eval(text, self.names)
        choices = {
            f"{text}[{self.key(x)}]": 8,
            f"{text}.reshape({self.shape_of_size(x.size)})": 4,
            f"{text}.reshape(-1)": 1,
            f"{text}.T": 2,
            f"xp.permute_dims({text}, {tuple(self.sample(range(x.ndim), x.ndim))})": 1,
            f"xp.flip({text}, axis=-1)": 1,
            f"xp.expand_dims({text}, axis=0)": 0.5,
            f"xp.squeeze({text})": 0.5,
            f"xp.broadcast_to({text}, {(2, *x.shape)})": 0.5,
            f"xp.unstack({text}, axis=-1)[-1]": 0.5 * (x.ndim > 1),
            f"xp.split({text}, 2)[1]": 0.5,
            f"list({text})[0]": 0.5 * (x.ndim > 1),
            f"{text}.{self.choice(['real', 'imag'])}": 3 * (x.dtype.kind == "c"),
        }
        text = self.choices(list(choices), list(choices.values()))[0]
        is_element = not isinstance(eval(text, self.names), np.ndarray)
        if self.has_arrays and (is_element or not x.ndim):
            raise ValueError("a scalar can't be written")
        return f"own({text})" if is_element else text

    def view(self):
        text = self.operand()[0]
        for _ in range(self.choice([1, 1, 1, 2, 3, 10])):
            text = self.view_of(text)
        return self.define(text)

    def independent(self):
        name = self.operand()[0]
        forms = [f"{name}.copy()", f"{name} + 1", f"{name}.flatten()", f"{name}[indices([0, 0])]"]
        forms += [f"detached({name})"]
        if self.has_arrays and not self.names[name].ndim:
            raise ValueError("a scalar can't be written")
        return self.define(f"own({self.choice(forms)})")

    def value(self, name, target):
        """Often another part of the same base."""
        for _ in range(self.choice([0, 30])):
            text = self.view_of(name if self.random() < 0.6 else self.operand()[0])
            found = eval(text, self.names)
            if found.shape == np.shape(target) and found.dtype == target.dtype:
                # NumPy gets `a[::2] = a[1:5]` wrong, so its side has a copy.
                return self.choice([f"own({text})", f"own({text})", f"({text} + 1)"])
        if self.random() < 0.4 or (self.section, self.kind) == ("step", "jit"):
            return str(self.randint(-2, 2))
        return f"data({self.randrange(1000)}, {np.shape(target)}, '{target.dtype}')"

    def write(self):
        name, x = self.operand()
        target = self.view_of(name) if self.random() < 0.25 else name
        x, how = eval(target, self.names), self.choice(["=", "=", "=", "+=", "-=", "*="])
        keys = [self.key(x)] * 6
        if x.size and x.ndim:
            rows = self.sample(range(len(x)), min(2, len(x)))
            mask = (_values(self.randrange(1000), len(x)) > 0).tolist()
            keys += [f"indices({rows})", f"indices({mask})"][: 1 if self.kind == "jit" else 2]
        if target == name and how != "=" and self.random() < 0.6:
            return f"{name} {how} {self.value(name, x)}"
        key = self.choice(keys)
        return f"{target}[{key}] {how} {self.value(name, eval(f'{target}[{key}]', self.names))}"

    def drop(self):
        return f"del {self.choice(_assigned(self.lines)[:-1])}"

    def observe(self):
        return self.choice([f"read({self.operand()[0]})", f"use({self.operand()[0]})", "flush()"])

    def section_of(self, section, length):
        self.section, self.lines = section, []
        actions = {self.write: 5}
        if section != "after":
            actions |= {self.view: 5, self.independent: 1, self.drop: 1.5}
        if (section, self.kind) != ("step", "jit"):
            actions |= {self.observe: 1.5, self.fresh: 0.3 * (section != "after")}
        while len(self.lines) < length:
            (action,) = self.choices(list(actions), list(actions.values()))
            try:
                line = (action if self.variables() else self.fresh)()
                exec(line, self.names)
            except (ValueError, IndexError, TypeError):  # NumPy refuses it too.
                continue
            self.lines.append(line)
        return tuple(self.lines)


def generate(seed, device, kind=None):
    g = _Generator(seed)
    has_arrays = seed % 2 == 1 and device.supports_dtype(ingle.float64)
    while True:
        g.start(kind or g.choices(KINDS, [5, 3, 2, 1])[0], device, has_arrays)
        once = g.section_of("once", g.randint(1, 10))
        outer = _assigned(once)
        arguments = tuple(g.sample(outer, g.randint(0, len(outer))))
        step, after = g.section_of("step", g.randint(1, 12)), g.section_of("after", g.randint(0, 3))
        calls = 5 if g.kind == "jit" else 2
        program = ViewProgram(g.kind, once, step, after, arguments, calls, has_arrays)
        with np.errstate(all="ignore"):
            seen = _on_numpy().whole(program).seen
        if max([np.abs(x).max(initial=0) for x in seen], default=math.inf) < _LARGEST:
            return program


def _failure(program, device_name):
    try:
        _on_numpy().whole(program)
    except Exception:  # A line was taken out that others need.
        return None
    try:
        check(program, device_name)
    except Exception as error:
        return error
    return None


def report(program, device_name):
    """A script that shows the failure, without the lines that don't matter, or `None`."""
    if (error := _failure(program, device_name)) is None:
        return None
    for section in ("after", "step", "arguments", "once") * 2:
        for line in reversed(getattr(program, section)):
            rest = tuple(each for each in getattr(program, section) if each is not line)
            simpler = dataclasses.replace(program, **{section: rest})
            if type(found := _failure(simpler, device_name)) is type(error):
                program, error = simpler, found
    return f"# {error!r}\n{program.script(device_name)}"
