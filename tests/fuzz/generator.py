"""A program from a seed. Each line runs on the reference as it is written, to learn its shape."""

import dataclasses
import math
import random
from itertools import zip_longest

import ingle

from . import resizing
from .expressions import RULES, axis_of, key_of
from .programs import SECTIONS, Program, Run, expected
from .python_state import Nest
from .reference import InexactError, reference

MODES = ("eager", "jit", "group", "sizes", "jit-sizes")
_DTYPES = ("float32", "int32", "float16", "bfloat16", "float64", "int64", "int8", "uint8", "bool")
_SIZES = {
    "odd": [1, 2, 2, 3, 3, 4, 5, 6, 7, 9, 17, 19, 33],
    "round": [1, 2, 4, 4, 8, 8, 12, 16, 16, 24, 32, 48, 64],
    "equal": [4, 4, 4, 4, 1, 16],
    "empty": [0, 1, 1, 2, 3, 4, 17],
    "points": [2, 2, 3, 3, 4, 17, 35, 70, 131, 260],
    "long": [1, 2, 3, 8, 33, 65, 130, 256, 300, 1024, 1025, 4100, 9001, 70000, 140000],
}
_REFUSALS = (InexactError, ingle.IngleError, IndexError)


def _follows_ieee(device):
    """WGSL may contract, divide inexactly, and assume that every number is finite."""
    return device.id.type_id >> 5 != 3


@dataclasses.dataclass
class Variable:
    name: str
    shape: tuple
    dtype: ingle.DType
    section: str
    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))

    def __str__(self):
        return self.name


class Generator(random.Random):
    def start(self, program, device):
        self.program, self.run = program, Run(reference(program.may_round))
        self.lines = {section: [] for section in SECTIONS}
        self.variables, self.unused, self.leaves, self.count = [], [], [], 0
        self.numbers, self.held = [], []
        family = self.choices(list(_SIZES), [8, 8, 3, 1, 4, 3])[0]
        self.sizes, self.largest = _SIZES[family], 400_000 if family == "long" else 20_000
        self.specials = self.chance(0.25) and _follows_ieee(device)
        self.dtypes = [name for name in _DTYPES if device.supports_dtype(getattr(ingle, name))]
        self.usual_dtype = self.choice(self.dtypes) if self.chance(0.3) else "float32"
        self.recency, self.novelty = self.choice([0.3, 0.7, 0.9]), self.choice([0.03, 0.25])
        self.convolves_exactly = "cuda" not in str(device)  # cuDNN may transform its operands.
        # Leaving some rules out makes long chains of the others likely.
        factors = self.choice([[0, 1, 1, 3], [0, 0, 0, 1]])
        self.weights = [weight * self.choice(factors) + 0.01 for weight in RULES.values()]

    def chance(self, probability):
        return self.random() < probability

    def dtype(self):
        return self.usual_dtype if self.chance(0.4) else self.choice(self.dtypes)

    def execute(self, line, section=None):
        exec(line, self.run.names)
        self.lines[section or self.section].append(line)

    def define(self, text, section=None):
        value, name = eval(text, self.run.names), f"v{self.count}"
        if value is None or value.size > self.largest or value.ndim > 5:
            raise InexactError
        self.count += 1
        self.run.names[name] = value
        self.lines[section or self.section].append(f"{name} = {text}")
        return Variable(name, value.shape, value.dtype, section or self.section)

    def given(self, function, shape, *arguments):
        """Host data, which a step gets as its state or as an argument."""
        if math.prod(shape) > self.largest:
            raise InexactError
        section = self.choice(["once", "each"]) if self.section == "step" else self.section
        text = f"{function}{(self.randrange(1000), shape, *arguments)}"
        return self.define(text, section)

    def data(self, shape, dtype):
        is_special = self.specials and "float" in dtype and self.chance(0.5)
        x = self.given("data", shape, dtype, *([4, True] if is_special else []))
        self.variables.append(x)
        return x

    def fresh(self):
        while math.prod(shape := self.choices(self.sizes, k=self.randint(1, 4))) > self.largest / 2:
            pass
        return self.data(tuple(shape), self.usual_dtype if self.chance(0.8) else self.dtype())

    def operand(self):
        is_recent = self.chance(self.recency)
        return self.use(self.choice(self.variables[-2:] if is_recent else self.variables))

    def use(self, x):
        self.unused = [each for each in self.unused if each is not x]
        return x

    def shaped(self, shape, like):
        """Source text for a tensor of this shape and of `like`'s dtype, made from others."""
        size = math.prod(shape)
        if size > self.largest:
            raise InexactError
        enough = [x for x in self.variables if x.size >= size]
        exact = [x for x in enough if x.shape == shape]
        if not enough or self.chance(self.novelty):
            if self.chance(0.3) and len(shape) > 1:
                return f"{self.data((*shape[:-2], shape[-1], shape[-2]), like.dtype.name)}.mT"
            return str(self.data(shape, like.dtype.name))
        same_size = [x for x in enough if x.size == size]
        x = self.use(self.choice(exact if exact and self.chance(0.7) else same_size or enough))
        text = str(x) if x.dtype is like.dtype else f"{x}.astype(ingle.{like.dtype.name})"
        if x.size > size:
            start = self.choice([0, x.size - size, self.randint(0, x.size - size)])
            text += f".reshape(-1)[{start}:{start + size}]"
        return text if x.shape == shape else f"{text}.reshape({shape})"

    def partner(self, x):
        """Something that broadcasts against `x`."""

        def fits(y):
            pairs = list(zip_longest(x.shape[::-1], y.shape[::-1], fillvalue=1))
            is_small = math.prod(map(max, pairs)) <= self.largest
            return is_small and all(a == b or 1 in (a, b) for a, b in pairs)

        fitting = [y for y in self.variables if y.dtype is x.dtype and fits(y)]
        if fitting and self.chance(0.5):
            return str(self.use(self.choice(fitting)))
        shape = x.shape
        if self.chance(0.5):
            shape = tuple(self.choice([1, size]) for size in shape)[self.randrange(2) :]
        return self.shaped(shape, x)

    def indices(self, shape, size):
        if size == 0:
            raise InexactError
        if self.chance(0.6):
            return str(self.given("indices", shape, size))
        return f"({self.shaped(shape, Variable('', (), ingle.int32, ''))} % {size})"

    def compute(self):
        (write,) = self.choices(list(RULES), self.weights)
        self.add(write(self, self.operand()))

    def add(self, text):
        self.variables.append(self.define(text))
        self.unused.append(self.variables[-1])

    def update(self, x=None):
        x = x or self.operand()
        # What outlives the step must have no history.
        plain = "" if x.section == "step" else ".detach()"
        kind = self.choice(["slice", "slice", "slice", "whole", "assign", "rows", "mask"])
        if kind == "assign":
            line = f"{x}.assign({self.shaped(x.shape, x)}.detach())"
        elif kind == "whole":
            line = f"{x} {self.choice('++-*')}= {self.shaped(x.shape, x)}{plain}"
        elif kind == "mask":
            line = f"{x}[{self.shaped(x.shape, x)} > 1] = 1"
        else:
            key = key_of(self, x)
            if kind == "rows":
                axis = axis_of(self, x)
                key = ":, " * axis + self.indices((self.choice([1, 3, 40]),), x.shape[axis])
            shape = eval(f"{x}[{key}]", self.run.names).shape
            value = "1" if self.chance(0.15) else self.shaped(shape, x) + plain
            line = f"{x}[{key}] {self.choice(['=', '=', '+='])} {value}"
        self.execute(line)

    def alias(self):
        self.add(f"{self.operand()}.detach()")

    def drop(self):
        own = [x for x in self.variables[:-1] if x.section == self.section]
        x = self.choice([x for x in own if x not in self.unused and x not in self.leaves])
        self.execute(f"del {x}")
        self.variables.remove(x)

    def observe(self):
        x = self.choice(self.variables)
        self.execute(self.choice([f"read({x})", f"keep({x})", "flush()"]))

    def shard(self):
        x = self.operand()
        axis, blocks = axis_of(self, x), self.choice([1, 1, 1, 2])
        how = f"split({axis}, blocks={blocks})" if self.chance(0.9) else "replicated()"
        if x.shape[axis] % blocks == 0:
            self.add(f"{x}.with_sharding(Sharding.{how})")

    def track(self):
        self.add(f"{self.operand()}.detach().require_grad()")
        self.leaves.append(self.variables[-1])

    def differentiate(self):
        y = self.use(self.choice([x for x in self.variables if self._is_tracked(x)][-2:]))
        weights = self.shaped(y.shape, y)
        self.execute(f"grads = ({y} * {weights}.detach()).sum().backward()")
        for x in filter(self._is_tracked, self.leaves):
            self.attempt(lambda x=x: self.add(f"{x}.grad(grads)"))
        self.execute("del grads")

    def _is_tracked(self, x):
        return self.run.names[x.name].requires_grad

    def add_python_state(self):
        """A number or a tensor that is read after each call, and now and then changed."""
        nest, x = Nest(self, f"s{len(self.numbers + self.held)}"), self.choice(self.variables)
        is_number = self.chance(0.7) or x.section != "once"
        self.execute(f"{nest.name} = {nest.made('1' if is_number else f'{x}.copy()')}", "once")
        self.execute(f"read(ingle.asarray({nest.read()}, device=device))", "each")
        value = "call % 3" if is_number else f"data(0, {x.shape}, {x.dtype.name!r})"
        calls = sorted(self.sample(range(1, 9), self.randint(0, 3)))
        self.execute(f"if call in {calls}: {nest.write(value)}", "each")
        (self.numbers if is_number else self.held).append(nest)

    def read_state(self):
        if self.held and self.chance(0.5):
            self.add(f"{self.choice(self.held).read()}.copy()")
        else:
            self.add(f"{self.operand()} * {self.choice(self.numbers).read()}")

    def write_state(self):
        nest = self.choice(self.numbers + self.held)
        if nest in self.held:
            self.execute(nest.write(self.choice([f"{nest.read()}[...].copy()", nest.read()])))
        elif self.chance(0.3):  # It is put back, so the step has no effect.
            self.execute(f"before = {nest.read()}; {nest.write('2')}")
            self.attempt(self.read_state)
            self.execute(nest.write("before"))
        else:
            self.execute(nest.write(self.choice(["1", "k % 2", f"({nest.read()} + 1) % 3"])))

    def attempt(self, action):
        unused = list(self.unused)
        try:
            action()
        except _REFUSALS:
            self.unused = unused

    def write(self, section, length):
        self.section = section
        actions = {self.compute: 30, self.update: self.choice([0, 3, 10]), self.alias: 1}
        actions |= {self.drop: self.choice([3, 25]), self.observe: self.choice([0, 0, 3])}
        actions[self.shard] = 12 * bool(self.program.members)
        if section == "step" and self.program.jit and self.chance(0.5):
            for _ in range(self.randint(1, 3)):
                self.add_python_state()
            actions |= {self.read_state: 15, self.write_state: self.choice([0, 3, 6])}
        has_gradients = section == "step" and self.chance(0.3)
        actions[self.track] = 2 * has_gradients
        if has_gradients:
            self.attempt(self.track)
        for _ in range(length):
            if self.chance(0.04):
                self.fresh()
            self.attempt(self.choices(list(actions), list(actions.values()))[0])
        if has_gradients:
            self.attempt(self.differentiate)

    def finish(self):
        for x in [x for x in self.variables if x.section == "once"]:
            if self.chance(0.4):
                self.attempt(lambda x=x: self.update(x))
        own = [x for x in self.variables if x.section == "step"]
        results = [x for x in own if x in self.unused or self.chance(0.1)] or self.variables[-1:]
        self.execute(f"keep({', '.join(map(str, results))})")
        texts = {section: "\n".join(lines) for section, lines in self.lines.items()}
        return dataclasses.replace(self.program, **texts)


def generate(seed, device, mode=None):
    """A program that the device can run, and whose every result has one right value."""
    g = Generator(seed)
    while True:
        chosen = mode or g.choices(MODES, [6, 3, 1, 3, 2])[0]
        if "sizes" in chosen:
            return resizing.generate(seed, jit=chosen == "jit-sizes")
        members = g.choice([2, 3]) if chosen == "group" else 0
        jit = chosen == "jit" or (members > 0 and g.chance(0.2))
        may_round = not members and _follows_ieee(device)
        g.start(Program(jit=jit, members=members, may_round=may_round), device)
        g.section = "once"
        g.fresh()
        g.write("once", g.choice([0, 0, 3]))
        g.section = "each"
        g.fresh()
        g.write("each", g.choice([0, 0, 3]))
        g.write("step", g.randint(*g.choices([(3, 12), (12, 40)], [3, 1])[0]))
        program = g.finish()
        for calls in (10, 5, 3, 1) if jit else (2, 1):
            try:
                expected(program := dataclasses.replace(program, calls=calls))
            except _REFUSALS:
                continue
            return program
