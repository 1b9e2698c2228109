"""Kernel IR to LLVM IR. Vectors stay vectors, and no instruction has a fast-math flag.

The entry point is `void kernel(ptr arguments, i64 first_group, i64 end_group)`.
"""

from __future__ import annotations

import itertools
import struct

from ingle.compiler.kernel.ir import Instruction, Kernel, SsaValue
from ingle.compiler.render.arguments import argument_codes, argument_offsets
from ingle.core import dtypes
from ingle.core.dtypes import DType

# For floats, signed integers and unsigned ones.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": ("frem", "srem", "urem"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
}
_COLUMN = {"float": 0, "signed": 1, "unsigned": 2, "bool": 2}
_INTRINSICS = {"sqrt", "fabs", "floor", "ceil", "trunc", "rint", "copysign", "arithmetic.fence"}


def _vector(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def _type(dtype: DType, lanes: int = 1) -> str:
    if dtype.kind == "float":
        return _vector("float" if dtype is dtypes.float32 else "double", lanes)
    return _vector("i1" if dtype is dtypes.bool_ else f"i{dtype.bits}", lanes)


def _suffix(dtype: DType, lanes: int) -> str:
    return f"{f'v{lanes}' if lanes > 1 else ''}{'f' if dtype.kind == 'float' else 'i'}{dtype.bits}"


def _literal(value: float, dtype: DType) -> str:
    if dtype.kind == "float":
        return "0x" + struct.pack(">d", dtype.numpy.type(value)).hex()
    if dtype is dtypes.bool_:
        return str(value).lower()
    half_range = 1 << (dtype.bits - 1)
    return str((value + half_range) % (2 * half_range) - half_range)


def _conversion(source: DType, target: DType) -> str:
    if source.kind == target.kind == "float":
        return "fpext" if target.bits > source.bits else "fptrunc"
    if source.kind == "float":
        return "fptosi" if target.kind == "signed" else "fptoui"
    if target.kind == "float":
        return "sitofp" if source.kind == "signed" else "uitofp"
    if source is dtypes.bool_ or target.bits > source.bits:
        return "sext" if source.kind == "signed" else "zext"
    return "trunc" if target.bits < source.bits else "bitcast"


def render(kernel: Kernel) -> str:
    return _Renderer().module(kernel)


class _Renderer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.variables: list[str] = []
        self.declarations: dict[str, None] = {}
        self.names: dict[int, str] = {}
        self.fresh = (f"t{number}" for number in itertools.count())

    def module(self, kernel: Kernel) -> str:
        names = [f"%b{buffer.number}" for buffer in kernel.buffers]
        names += [f"%p{parameter.number}" for parameter in kernel.parameters]
        types = ["ptr"] * len(kernel.buffers) + [_type(each.dtype) for each in kernel.parameters]
        self.names = {each.number: f"%p{each.number}" for each in kernel.parameters}
        self.variables += [
            f"%b{each.number} = alloca [{each.shared_size} x {_type(each.dtype)}], align 64"
            for each in kernel.shared
        ]
        self.loop("i64", "%first", "%end", "1", kernel.body, None)
        typed = [f"{type_} {name}" for type_, name in zip(types, names, strict=True)]
        unaliased = {
            f"ptr %b{buffer.number}" for buffer in kernel.buffers if not buffer.may_overlap
        }
        formal = ", ".join(
            each.replace(" ", " noalias ") if each in unaliased else each for each in typed
        )
        unpacking = [
            f"{name}.at = getelementptr i8, ptr %arguments, i64 {offset}\n"
            f"  {name} = load {type_}, ptr {name}.at, align 1"
            for name, type_, offset in zip(
                names, types, argument_offsets(argument_codes(kernel)), strict=True
            )
        ]
        return "\n".join(
            [
                f"; {kernel.name}",
                f"define internal void @groups({formal}, i64 %first, i64 %end) alwaysinline #0 {{",
                *(f"  {line}" for line in (*self.variables, *self.lines, "ret void")),
                "}\ndefine void @kernel(ptr %arguments, i64 %first, i64 %end) #0 {",
                *(f"  {line}" for line in unpacking),
                f"  call void @groups({', '.join(typed)}, i64 %first, i64 %end)\n  ret void\n}}",
                *self.declarations,
                'attributes #0 = { nounwind "no-builtins" }\n',
            ]
        )

    def let(self, text: str) -> str:
        name = f"%{next(self.fresh)}"
        self.lines.append(f"{name} = {text}")
        return name

    def name(self, register: SsaValue, lanes: int = 0) -> str:
        """The register, repeated over `lanes` if it is a single number."""
        element = _type(register.dtype)
        if register.constant is not None:
            literal = _literal(register.constant, register.dtype)
            return literal if lanes <= 1 else f"splat ({element} {literal})"
        name = self.names[register.number]
        if lanes <= register.lanes:
            return name
        one = self.let(f"insertelement <1 x {element}> poison, {element} {name}, i32 0")
        sources = f"<1 x {element}> {one}, <1 x {element}> poison"
        return self.let(f"shufflevector {sources}, <{lanes} x i32> zeroinitializer")

    def typed(self, register: SsaValue, lanes: int = 0) -> str:
        return f"{_type(register.dtype, lanes or register.lanes)} {self.name(register, lanes)}"

    def call(
        self, result: str, function: str, args: list[tuple[str, str]], pure: bool = False
    ) -> str:
        types = ", ".join(type_ for type_, _ in args)
        traits = " nounwind willreturn memory(none)" if pure else ""
        self.declarations[f"declare {result} @{function}({types}){traits}"] = None
        return f"call {result} @{function}({', '.join(map(' '.join, args))})"

    def variable(self, type_: str, initial: str) -> str:
        place = f"%{next(self.fresh)}"
        self.variables.append(f"{place} = alloca {type_}")
        self.lines.append(f"store {type_} {initial}, ptr {place}")
        return place

    def loop(
        self,
        type_: str,
        start: str,
        stop: str,
        step: str,
        body: list[Instruction],
        counter: int | None,
    ) -> None:
        place = self.variable(type_, start)
        test, inside, after = (next(self.fresh) for _ in range(3))
        self.lines += [f"br label %{test}", f"{test}:"]
        position = self.let(f"load {type_}, ptr {place}")
        self.names[-1 if counter is None else counter] = position
        more = self.let(f"icmp slt {type_} {position}, {stop}")
        self.lines += [f"br i1 {more}, label %{inside}, label %{after}", f"{inside}:"]
        self.block(body)
        following = self.let(f"add nsw {type_} {position}, {step}")
        self.lines += [f"store {type_} {following}, ptr {place}", f"br label %{test}", f"{after}:"]

    def open_branch(self, condition: SsaValue) -> list[str]:
        """Start a conditional block, and return the lines that end it."""
        inside, after = next(self.fresh), next(self.fresh)
        self.lines += [f"br {self.typed(condition)}, label %{inside}, label %{after}", f"{inside}:"]
        return [f"br label %{after}", f"{after}:"]

    def block(self, body: list[Instruction]) -> None:
        for instruction in body:
            op, result, args, _, inner = instruction
            if op == "loop":
                assert result and inner is not None
                start, stop, step = map(self.name, args)
                self.loop(_type(result.dtype), start, stop, step, inner, result.number)
            elif op == "when":
                ending = self.open_branch(args[0])
                self.block(inner or [])
                self.lines += ending
            elif op == "prefetch":
                hints = [("i32", each) for each in "021"]  # To read, keep nearby, as data.
                place = ("ptr", self.address(instruction))
                self.lines.append(self.call("void", "llvm.prefetch.p0", [place, *hints]))
            elif op == "set":
                value = self.typed(args[1], args[0].lanes)
                self.lines.append(f"store {value}, ptr {self.name(args[0])}")
            elif op == "store":
                self.store(instruction)
            elif op != "barrier":  # A group has one thread.
                assert result
                self.names[result.number] = self.value(instruction, result)

    def value(self, instruction: Instruction, result: SsaValue) -> str:
        op, _, args, attr, _ = instruction
        lanes, type_ = result.lanes, _type(result.dtype, result.lanes)
        match op:
            case _ if op in _BINARY:
                word = _BINARY[op][_COLUMN[args[0].dtype.kind]]
                return self.let(f"{word} {self.typed(args[0], lanes)}, {self.name(args[1], lanes)}")
            case "neg" if result.dtype.kind == "float":
                return self.let(f"fneg {self.typed(args[0])}")
            case "neg":
                return self.let(f"sub {type_} zeroinitializer, {self.name(args[0])}")
            case "not":
                ones = "-1" if lanes == 1 else f"splat ({_type(result.dtype)} -1)"
                return self.let(f"xor {self.typed(args[0])}, {ones}")
            case "select":
                return self.let("select " + ", ".join(self.typed(arg, lanes) for arg in args))
            case "convert" | "bitcast":
                word = op if op == "bitcast" else _conversion(args[0].dtype, result.dtype)
                return self.let(f"{word} {self.typed(args[0])} to {type_}")
            case "pack" | "unpack":
                half = _vector("half", lanes)
                first, second = ("fptrunc", "bitcast") if op == "pack" else ("bitcast", "fpext")
                middle = self.let(f"{first} {self.typed(args[0])} to {half}")
                return self.let(f"{second} {half} {middle} to {type_}")
            case "fma" | "math":
                return self.function("fmuladd" if op == "fma" else attr, args, result)
            case "pick":
                picks = ", ".join(f"i32 {position}" for position in attr)
                sources = ", ".join(map(self.typed, args))
                return self.let(f"shufflevector {sources}, <{lanes} x i32> <{picks}>")
            case "lookup":
                pair = [(_type(arg.dtype, lanes), self.name(arg)) for arg in args]
                return self.let(self.call(type_, "llvm.x86.avx512.permvar.sf.512", pair))
            case "ramp":
                return "<" + ", ".join(f"{_type(result.dtype)} {i}" for i in range(lanes)) + ">"
            case "lanes" if lanes == 1:
                return self.let(f"extractelement {self.typed(args[0])}, i32 {attr[0]}")
            case "lanes":
                picks = ", ".join(f"i32 {attr[0] + lane}" for lane in range(lanes))
                whole = self.typed(args[0])
                return self.let(f"shufflevector {whole}, {whole}, <{lanes} x i32> <{picks}>")
            case "join":
                whole = "poison"
                for lane, arg in enumerate(args):
                    part = self.typed(arg)
                    whole = self.let(f"insertelement {type_} {whole}, {part}, i32 {lane}")
                return whole
            case "variable":
                return self.variable(type_, self.name(args[0], lanes))
            case "get":
                return self.let(f"load {type_}, ptr {self.name(args[0])}")
            case "place" if attr == "group":
                word = _conversion(dtypes.int64, result.dtype)
                return self.let(f"{word} i64 {self.names[-1]} to {type_}")
            case "place":
                return "0"
        assert op == "load", op
        return self.load(instruction, result)

    def function(self, name: str, args: tuple[SsaValue, ...], result: SsaValue) -> str:
        dtype, lanes = result.dtype, result.lanes
        type_, element = _type(dtype, lanes), _type(dtype)
        values = [(type_, self.name(arg, lanes)) for arg in args]
        if name == "fmuladd" or name in _INTRINSICS:
            return self.let(self.call(type_, f"llvm.{name}.{_suffix(dtype, lanes)}", values))
        name += "f" * (dtype is dtypes.float32)
        if lanes == 1:
            return self.let(self.call(type_, name, values, pure=True))
        total = "poison"
        for lane in range(lanes):  # The C library has one number at a time.
            one = [(element, self.let(f"extractelement {t} {v}, i32 {lane}")) for t, v in values]
            computed = self.let(self.call(element, name, one, pure=True))
            total = self.let(f"insertelement {type_} {total}, {element} {computed}, i32 {lane}")
        return total

    def address(self, instruction: Instruction) -> str:
        buffer = instruction.attr.buffer
        index = self.typed(instruction.args[0])
        return self.let(f"getelementptr {_type(buffer.dtype)}, ptr %b{buffer.number}, {index}")

    def masked(self, instruction: Instruction, data: SsaValue) -> tuple[str, list[tuple[str, str]]]:
        """The type suffix and the address, alignment and mask of a masked intrinsic."""
        lanes, index = data.lanes, instruction.args[0]
        mask = self.name(instruction.args[-1], lanes) if instruction.attr.masked else "splat (i1 1)"
        suffix = f"{_suffix(data.dtype, lanes)}.{f'v{lanes}' if index.lanes > 1 else ''}p0"
        pointer = (_vector("ptr", index.lanes), self.address(instruction))
        return suffix, [pointer, ("i32", "1"), (_vector("i1", lanes), mask)]

    def is_per_lane(self, instruction: Instruction) -> bool:
        has_lane_masks = instruction.attr.masked and instruction.args[-1].lanes > 1
        return has_lane_masks or instruction.args[0].lanes > 1

    def load(self, instruction: Instruction, result: SsaValue) -> str:
        type_ = _type(result.dtype, result.lanes)
        if instruction.args[0].lanes > 1 and instruction.attr.masked:
            return self.gather_under_mask(instruction, result)
        if self.is_per_lane(instruction):
            suffix, args = self.masked(instruction, result)
            kind = "gather" if instruction.args[0].lanes > 1 else "load"
            args.append((type_, "zeroinitializer"))
            return self.let(self.call(type_, f"llvm.masked.{kind}.{suffix}", args))
        text = f"load {type_}, ptr {self.address(instruction)}, align 1"
        if not instruction.attr.masked:
            return self.let(text)
        place = self.variable(type_, "zeroinitializer")
        ending = self.open_branch(instruction.args[-1])
        loaded = self.let(text)
        self.lines += [f"store {type_} {loaded}, ptr {place}", *ending]
        return self.let(f"load {type_}, ptr {place}")

    def gather_under_mask(self, instruction: Instruction, result: SsaValue) -> str:
        """Idle lanes read element 0, so that a gather done lane by lane needs no branches."""
        (index, mask), lanes = instruction.args, result.lanes
        condition = self.typed(mask, lanes)

        def or_zero(dtype: DType, value: str) -> str:
            type_ = _type(dtype, lanes)
            return self.let(f"select {condition}, {type_} {value}, {type_} zeroinitializer")

        safe = SsaValue(-2, index.dtype, lanes)
        self.names[safe.number] = or_zero(index.dtype, self.name(index))
        whole = instruction._replace(args=(safe,), attr=instruction.attr._replace(masked=False))
        return or_zero(result.dtype, self.load(whole, result))

    def store(self, instruction: Instruction) -> None:
        value = instruction.args[1]
        if self.is_per_lane(instruction):
            suffix, args = self.masked(instruction, value)
            kind = "scatter" if instruction.args[0].lanes > 1 else "store"
            args.insert(0, (_type(value.dtype, value.lanes), self.name(value)))
            self.lines.append(self.call("void", f"llvm.masked.{kind}.{suffix}", args))
            return
        text = f"store {self.typed(value)}, ptr {self.address(instruction)}, align 1"
        ending = self.open_branch(instruction.args[-1]) if instruction.attr.masked else []
        self.lines += [text, *ending]
