"""Shrinks a failing program until no one change leaves it failing in the same way."""

import dataclasses
import re

from .programs import SECTIONS, failure


def _names(text):
    return re.findall(r"\bv\d+\b", text)


def _rebuilt(program, lines):
    """The program with these (section, line) pairs, less those that use what is now missing."""
    defined, kept = set(), {section: [] for section in SECTIONS}
    for section, line in lines:
        target = re.match(r"(v\d+) = ", line)
        if line.startswith("keep("):
            line = f"keep({', '.join(name for name in _names(line) if name in defined)})"
        if line != "keep()" and defined.issuperset(_names(line)[bool(target) :]):
            defined.update(target.groups() if target else ())
            kept[section].append(line)
    return dataclasses.replace(program, **{name: "\n".join(kept[name]) for name in SECTIONS})


def _replacements(line):
    """Simpler lines: none, a `keep` of the operands or of fewer results, or just an operand."""
    yield []
    target, names = re.match(r"(v\d+) = ", line), _names(line)
    if line.startswith("keep(") and len(names) > 1:
        yield from ([f"keep({', '.join(n for n in names if n != name)})"] for name in names)
    elif target:
        operands = dict.fromkeys(names[1:])
        yield from ([f"keep({name})"] for name in operands)
        if not line.endswith(".detach()"):
            yield from ([f"{target[1]} = {name}.detach()"] for name in operands)


def _simpler(program, position):
    lines = [(section, line) for section in SECTIONS for line in program.lines(section)]
    for section, line in lines[position : position + 1]:
        for new in _replacements(line):
            middle = [(section, each) for each in new]
            yield _rebuilt(program, [*lines[:position], *middle, *lines[position + 1 :]])


def reduce(program, device_name):
    kind = type(failure(program, device_name))

    def first_failing(candidates):
        return next((c for c in candidates if type(failure(c, device_name)) is kind), None)

    while True:
        before = program
        for change in ({"members": 0}, {"jit": False}, {"calls": 1}):
            program = first_failing([dataclasses.replace(program, **change)]) or program
        for position in reversed(range(sum(len(program.lines(name)) for name in SECTIONS))):
            program = first_failing(_simpler(program, position)) or program
        if program == before:
            return program


def report(program, device_name):
    """A script that shows the failure, or `None` if there is none."""
    error = failure(program, device_name)
    if error is None:
        return None
    is_usable = (
        failure(dataclasses.replace(program, once="", each="", step=""), device_name) is None
    )
    if is_usable and failure(program, device_name):
        program = reduce(program, device_name)
        error = failure(program, device_name) or error
    return f"# {error!r}\n{program.script(device_name)}"
