"""Python state for random programs: a value in nested holders, with many ways in and out."""

import collections
from typing import NamedTuple


class Box:
    value = property(lambda self: self.t, lambda self, value: self.put(value))

    def __init__(self, t):
        self.t = t

    def get(self):
        return self.t

    def put(self, value):
        self.t = value


class Slotted:
    __slots__ = ("t",)
    __init__, get, put, value = Box.__init__, Box.get, Box.put, Box.value


def closure(t):
    def get():
        return t

    def put(value):
        nonlocal t
        t = value

    return get, put


NAMES = {"Box": Box, "Slotted": Slotted, "closure": closure, "deque": collections.deque}
NAMES |= {"same": lambda value: value}


class Holder(NamedTuple):
    """Source text in which `@` stands for the holder, and `$` for its value."""

    make: str
    reads: list
    writes: list


_READS = ["@.t", "getattr(@, 't')", "same(@).t", "[each.t for each in [@]][0]"]
_WRITES = ["@.t = $", "setattr(@, 't', $)", "same(@).t = $"]
_METHODS = [*_READS, "@.get()", "@.value"], [*_WRITES, "@.put($)", "@.value = $"]
_ITEMS = ["@[1]", "@[-1]", "list(@)[1]", "@[len(@) - 1]"], ["@[1] = $", "@.pop(); @.append($)"]
HOLDERS = [
    Holder("Box($)", [*_METHODS[0], "vars(@)['t']"], [*_METHODS[1], "@.__dict__.update(t=$)"]),
    Holder("Slotted($)", *_METHODS),
    Holder("type('Class', (), dict(t=$))", [*_READS, "@().t"], _WRITES),
    Holder("[0, $]", *_ITEMS),
    Holder("deque([0, $])", *_ITEMS),
    Holder(
        "dict(t=$)", ["@['t']", "@.get('t')", "[*@.values()][0]"], ["@['t'] = $", "@.update(t=$)"]
    ),
    Holder("closure($)", ["@[0]()"], ["@[1]($)"]),
]


class Nest:
    def __init__(self, g, name):
        self.g, self.name, self.holders = g, name, g.choices(HOLDERS, k=g.randint(1, 3))

    def made(self, value, depth=0):
        for holder in reversed(self.holders[depth:]):
            value = holder.make.replace("$", value)
        return value

    def read(self, depth=None):
        text = self.name
        for holder in self.holders[:depth]:
            text = self.g.choice(holder.reads).replace("@", text)
        return text

    def write(self, value):
        """A line that sets the value, or replaces a holder of it."""
        last = len(self.holders) - 1
        depth = self.g.choice([last, last, self.g.randint(0, last)])
        text = self.g.choice(self.holders[depth].writes).replace("@", self.read(depth))
        return f"given = {self.made(value, depth + 1)}; {text.replace('$', 'given')}; del given"
