"""A kernel's buffers as WGSL arrays.

A binding is a whole block, so each buffer's first element is an argument. Elements of under 32
bits are packed into words, which threads update atomically unless each has whole words to itself.
A load that is masked off reads the first entry, so it needs no branch and stays in bounds. A block
that is bigger than a binding is several arrays, and each access picks one.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ingle.compiler.kernel.ir import Buffer, Instruction, SsaValue
from ingle.compiler.render.wgsl.values import is_nan, name_of, narrowed, type_of

_VECTOR_BYTES = 16


def _data(access: Instruction) -> SsaValue:
    return access.result or access.args[1]


def _run_length(access: Instruction) -> int:
    """How many consecutive elements it takes at once."""
    index, mask = access.args[0], access.args[-1]
    is_run = index.lanes == 1 and not (access.attr.masked and mask.lanes > 1)
    return _data(access).lanes if is_run and access.op != "atomic" else 1


def _guarded(access: Instruction, lane: int, statement: str) -> str:
    if not access.attr.masked:
        return statement
    return f"if ({name_of(access.args[-1], lane)}) {{ {statement} }}"


class Pieces(NamedTuple):
    """How many bindings a buffer takes, and the size of each but the last."""

    number: int = 1
    nbytes: int = 0


class Array:
    """One buffer, with the widest type of entry that all its accesses allow."""

    def __init__(
        self, buffer: Buffer, accesses: Sequence[Instruction], pieces: Pieces, adds_floats: bool
    ) -> None:
        self.buffer, self.dtype, self._pieces = buffer, buffer.dtype, pieces
        name = "flags" if buffer.is_flag else f"b{buffer.number}"
        self._names = [name, *(f"{name}_{piece}" for piece in range(1, pieces.number))]
        size = self.dtype.itemsize
        self._per_word = 1 if buffer.shared_size else max(4 // size, 1)
        run = min(*map(_run_length, accesses), _VECTOR_BYTES // size) if accesses else 1
        self._words = min(max(run // self._per_word, 1), 4)
        self._is_whole = run >= self._per_word
        """Every access covers whole entries."""
        combines = {access.attr.combine for access in accesses if access.op == "atomic"}
        self._is_atomic = bool(combines) or (buffer.writable and not self._is_whole)
        self._has_own_atomics = self._per_word == 1 and (
            self.dtype.is_integer or (adds_floats and size == 4 and combines == {"add"})
        )
        is_raw = self._per_word > 1 or (self._is_atomic and not self._has_own_atomics)
        self._word = f"u{max(self.dtype.bits, 32)}" if is_raw else type_of(self.dtype)
        self._type = self._word if self._words == 1 else f"vec{self._words}<{self._word}>"

    def declarations(self, bindings: Iterator[int]) -> list[str]:
        entry = f"atomic<{self._type}>" if self._is_atomic else self._type
        if self.buffer.shared_size:
            count = self.buffer.shared_size // self._words
            return [f"var<workgroup> {self._names[0]}: array<{entry}, {count}>;"]
        mode = "read_write" if self.buffer.writable else "read"
        return [
            f"@group(0) @binding({next(bindings)}) var<storage, {mode}> {name}: array<{entry}>;"
            for name in self._names
        ]

    def _position(self, access: Instruction, lane: int) -> str:
        index = access.args[0]
        terms = [] if self.buffer.shared_size else [f"arguments.start{self.buffer.number}"]
        terms.append(f"u32({name_of(index, lane)})")
        return " + ".join([*terms, f"{lane}u"] if lane and index.lanes == 1 else terms)

    def _at(self, position: str, statement: Callable[[str], str]) -> str:
        """A statement about the entry that holds an element."""
        per_entry = self._words * self._per_word
        index = f"({position}) >> {per_entry.bit_length() - 1}u" if per_entry > 1 else position
        if len(self._names) == 1:
            return statement(f"{self._names[0]}[{index}]")
        length = self._pieces.nbytes // (per_entry * self.dtype.itemsize)
        cases = (
            f"{f'case {piece}u' if piece else 'default'}: "
            f"{{ {statement(f'{name}[entry - {piece * length}u]')} }}"
            for piece, name in enumerate(self._names)
        )
        return f"{{ let entry = {index}; switch (entry / {length}u) {{ {' '.join(cases)} }} }}"

    def _read(self, name: str, position: str) -> str:
        read = "atomicLoad(&{})" if self._is_atomic else "{}"
        if len(self._names) == 1:
            return self._at(position, lambda place: f"let {name} = {read.format(place)};")
        assigned = self._at(position, lambda place: f"{name} = {read.format(place)};")
        return f"var {name}: {self._type}; {assigned}"

    def _shift(self, position: str) -> str:
        return f"((({position}) & {self._per_word - 1}u) * {self.dtype.bits}u)"

    def _unpacked(self, word: str, shift: str) -> str:
        shifted = f"{word} >> {shift}" if self._per_word > 1 else word
        if self._per_word == 1 and self._word == type_of(self.dtype):
            return word
        return narrowed(f"bitcast<{type_of(self.dtype)}>({shifted})", self.dtype)

    def _packed(self, value: str, shift: str) -> str:
        if self._per_word > 1:
            return f"((bitcast<u32>({value}) & {2**self.dtype.bits - 1}u) << {shift})"
        return value if self._word == type_of(self.dtype) else f"bitcast<{self._word}>({value})"

    def _others(self, shift: str) -> str:
        """The bits of a word that belong to other elements."""
        return f"~({2**self.dtype.bits - 1}u << {shift})"

    def load(self, access: Instruction) -> list[str]:
        result, lines = _data(access), []
        per_entry = self._words * self._per_word if self._is_whole else 1
        for lane in range(result.lanes):
            position, within = self._position(access, lane), lane % per_entry
            entry = f"e{result.number}_{lane - within}"
            mask = name_of(access.args[-1], lane) if access.attr.masked else None
            if not within:
                safe = f"select(0u, {position}, {mask})" if mask else position
                lines.append(self._read(entry, safe))
            word = f"{entry}[{within // self._per_word}]" if self._words > 1 else entry
            fixed = f"{within % self._per_word * self.dtype.bits}u"
            value = self._unpacked(word, fixed if self._is_whole else self._shift(position))
            if mask:
                value = f"select({type_of(self.dtype)}(), {value}, {mask})"
            lines.append(f"let {name_of(result, lane)} = {value};")
        return lines

    def write(self, access: Instruction) -> list[str]:
        if self._is_atomic:
            write, step = self._combine if access.op == "atomic" else self._store_atomically, 1
        else:
            write, step = self._store_entry, self._words * self._per_word
        return [
            _guarded(
                access,
                lane,
                self._at(self._position(access, lane), functools.partial(write, access, lane)),
            )
            for lane in range(0, _data(access).lanes, step)
        ]

    def _store_entry(self, access: Instruction, lane: int, place: str) -> str:
        words = [
            " | ".join(
                self._packed(name_of(_data(access), first + i), f"{i * self.dtype.bits}u")
                for i in range(self._per_word)
            )
            for first in range(lane, lane + self._words * self._per_word, self._per_word)
        ]
        entry = f"vec{self._words}({', '.join(words)})" if self._words > 1 else words[0]
        return f"{place} = {entry};"

    def _store_atomically(self, access: Instruction, lane: int, place: str) -> str:
        shift = self._shift(self._position(access, lane))
        bits = self._packed(name_of(_data(access), lane), shift)
        if self._per_word == 1:
            return f"atomicStore(&{place}, {bits});"
        return f"atomicAnd(&{place}, {self._others(shift)}); atomicOr(&{place}, {bits});"

    def _combine(self, access: Instruction, lane: int, place: str) -> str:
        shift, value = self._shift(self._position(access, lane)), name_of(_data(access), lane)
        if self._has_own_atomics:
            return f"atomic{access.attr.combine.title()}(&{place}, {value});"
        stays = f" | {is_nan('held', self.dtype)}" if self.dtype.kind == "float" else ""
        greater = f"select({value}, held, (held > {value}){stays})"
        word = self._packed(f"held + {value}" if access.attr.combine == "add" else greater, shift)
        word = f"(seen & {self._others(shift)}) | {word}" if self._per_word > 1 else word
        return (
            f"{{ var seen = atomicLoad(&{place}); loop {{ "
            f"let held = {self._unpacked('seen', shift)}; "
            f"let swap = atomicCompareExchangeWeak(&{place}, seen, {word}); "
            "if (swap.exchanged) { break; } seen = swap.old_value; } }"
        )
