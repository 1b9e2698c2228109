"""A kernel as a WGSL module. A vector becomes one variable for each lane."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ingle.compiler.kernel import libm
from ingle.compiler.kernel.builder import Builder
from ingle.compiler.kernel.ir import Buffer, Instruction, Kernel, SsaValue
from ingle.compiler.kernel.target import Target
from ingle.compiler.render.wgsl import interface
from ingle.compiler.render.wgsl.arrays import Array, Pieces
from ingle.compiler.render.wgsl.values import literal, name_of, opaque, operation, shuffle, type_of
from ingle.core import dtypes
from ingle.core.dtypes import DType
from ingle.core.errors import UnsupportedError


class Dialect(NamedTuple):
    """Where adapters differ."""

    has_int64: bool = False
    adds_floats: bool = False
    """It has an atomic addition of float32."""
    rounds_exactly: bool = False
    """Its own division and square root are IEEE's."""


_NATIVE = ("floor", "ceil", "trunc", "sqrt", "exp2", "max")
_BUILT_IN = {"fabs": "abs"} | {f"native_{name}": name for name in _NATIVE}

_ENTRY = """\
@compute @workgroup_size(%d)
fn main(
  @builtin(workgroup_id) cell: vec3<u32>,
  @builtin(num_workgroups) grid: vec3<u32>,
  @builtin(local_invocation_index) thread: u32,
) {
  let group = cell.y * grid.x + cell.x;
  if (group >= arguments.groups%s) { return; }
  let y = (thread * arguments.reciprocal) >> %du;
  let x = thread - y * arguments.width;"""


def render(kernel: Kernel, dialect: Dialect, split: Mapping[Buffer, Pieces] | None = None) -> str:
    """`split` has the buffers that take more than one binding."""
    every = list(interface.instructions(kernel.body))
    if not dialect.has_int64 and any(each.dtype.bits > 32 for each in kernel.parameters):
        raise UnsupportedError(
            f"{kernel.name}: over 2**31 elements need 64-bit indices, which this adapter lacks"
        )
    arrays = _arrays(kernel, every, dialect, split or {})
    declared, bindings = [*interface.bound_buffers(kernel), *kernel.shared], itertools.count(1)
    writer = _Writer(dialect, arrays, is_library=False)
    parameters = [
        f"let {name_of(each)} = {type_of(each.dtype)}(arguments.{name_of(each)});"
        for each in kernel.parameters
    ]
    body = [*parameters, *writer.function(kernel.body)]
    spare = "" if interface.has_barrier(kernel) else " || thread >= arguments.threads"
    return "\n".join(
        [
            f"// {kernel.name}",
            *interface.arguments_declaration(kernel),
            *(line for buffer in declared for line in arrays[buffer].declarations(bindings)),
            *writer.definitions,
            _ENTRY % (interface.USUAL_WORKGROUP, spare, interface.RECIPROCAL_BITS),
            *_indented(body),
            "}\n",
        ]
    )


def _arrays(
    kernel: Kernel, every: list[Instruction], dialect: Dialect, split: Mapping[Buffer, Pieces]
) -> dict[Buffer, Array]:
    accesses = [each for each in every if each.op in ("load", "store", "atomic")]
    return {
        buffer: Array(
            buffer,
            [each for each in accesses if each.attr.buffer is buffer],
            split.get(buffer, Pieces()),
            dialect.adds_floats,
        )
        for buffer in (*kernel.buffers, *kernel.shared)
    }


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


@functools.cache
def _definitions(name: str, dtype: DType, dialect: Dialect) -> tuple[str, ...]:
    """A function of the math library, after those that it calls."""
    builder, function = Builder(name, Target(4)), libm.FUNCTIONS[name]
    operands = [builder.parameter(dtype) for _ in inspect.signature(function).parameters]
    result, type_ = function(*operands), type_of(dtype)
    writer = _Writer(dialect, {}, is_library=True)
    body = [*writer.function(builder.kernel.body), f"return {name_of(result)};"]
    formal = ", ".join(f"{name_of(each)}: {type_}" for each in operands)
    own = "\n".join([f"fn {name}_{type_}({formal}) -> {type_} {{", *_indented(body), "}"])
    return (*writer.definitions, own)


class _Writer:
    """Writes the body of one function."""

    def __init__(self, dialect: Dialect, arrays: Mapping[Buffer, Array], is_library: bool) -> None:
        self._dialect, self._arrays, self._is_library = dialect, arrays, is_library
        self.definitions: dict[str, None] = {}
        """The functions that it needs, in order."""

    def function(self, body: list[Instruction]) -> list[str]:
        # Literals get names, since WGSL refuses a constant expression that overflows.
        used = {arg: None for each in interface.instructions(body) for arg in each.args}
        return [
            *(
                f"let {name_of(each)} = {literal(each.constant, each.dtype)};"
                for each in used
                if each.constant is not None
            ),
            *self._block(body),
        ]

    def _block(self, body: list[Instruction] | None) -> list[str]:
        return [line for instruction in body or () for line in self._statement(instruction)]

    def _statement(self, instruction: Instruction) -> list[str]:
        op, result, args, attr, body = instruction
        match op:
            case "when":
                return [f"if ({name_of(args[0])}) {{", *_indented(self._block(body)), "}"]
            case "repeat":
                end = f"continuing {{ break if !{name_of(args[0])}; }}"
                return ["loop {", *_indented([*self._block(body), end]), "}"]
            case "barrier":
                return ["workgroupBarrier();"]
            case "set":
                lanes = range(args[0].lanes)
                return [f"{name_of(args[0], i)} = {name_of(args[1], i)};" for i in lanes]
            case "load":
                return self._arrays[attr.buffer].load(instruction)
            case "store" | "atomic":
                return self._arrays[attr.buffer].write(instruction)
        assert result
        if op == "loop":
            counter, start, stop, step = map(name_of, (result, *args))
            head = f"for (var {counter} = {start}; {counter} < {stop}; {counter} += {step}) {{"
            return [head, *_indented(self._block(body)), "}"]
        keyword = "var" if op == "variable" else "let"
        return [
            f"{keyword} {name_of(result, lane)} = {self._expression(instruction, result, lane)};"
            for lane in range(result.lanes)
        ]

    def _expression(self, instruction: Instruction, result: SsaValue, lane: int) -> str:
        op, _, args, attr, _ = instruction
        names, dtype = [name_of(arg, lane) for arg in args], result.dtype
        match op:
            case "ramp":
                return literal(lane, dtype)
            case "lanes":
                return name_of(args[0], attr[0] + lane)
            case "join":
                return name_of(args[lane])
            case "uniform":
                return f"workgroupUniformLoad(&b{attr.number}[{names[0]}])"
            case "place":
                return f"{type_of(dtype)}({attr})"
            case "shuffle" | "shuffle_up":
                return shuffle("Up" if op == "shuffle_up" else "Xor", names[0], dtype, attr)
            case "math":
                return self._call(attr, dtype, names)
            case "div" if dtype.kind == "float" and not self._is_library:
                return self._call(op, dtype, names)
        return operation(op, dtype, args, names)

    def _call(self, name: str, dtype: DType, names: list[str]) -> str:
        is_exact = self._dialect.rounds_exactly
        if name == "opaque":
            return opaque(names[0], dtype)
        if name == "div" and (is_exact or dtype is dtypes.float64):
            return f"{names[0]} / {opaque(names[1], dtype)}"
        if name in _BUILT_IN or (name == "sqrt" and is_exact):
            return f"{_BUILT_IN.get(name, name)}({', '.join(names)})"
        self.definitions |= dict.fromkeys(_definitions(name, dtype, self._dialect))
        return f"{name}_{type_of(dtype)}({', '.join(names)})"
