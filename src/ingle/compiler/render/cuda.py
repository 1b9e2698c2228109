"""Kernel IR to CUDA C, or to HIP C. A vector becomes one variable for each lane.

The source includes no header, and is compiled with contraction off.
"""

from __future__ import annotations

import struct

from ingle.compiler.kernel.ir import Buffer, Instruction, Kernel, SsaValue
from ingle.compiler.kernel.target import Target
from ingle.compiler.render import ptx
from ingle.core import dtypes
from ingle.core.dtypes import DType

CUDA_PRELUDE = """\
#define shuffle(value, mask) __shfl_xor_sync(0xffffffffu, value, mask)
#define shuffle_up(value, distance) __shfl_up_sync(0xffffffffu, value, distance)
__device__ inline float native_exp2(float x) {
  float y; asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x)); return y;
}
__device__ inline unsigned short pack_float16(float x) {
  unsigned short h; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(x)); return h;
}
__device__ inline float unpack_float16(unsigned short h) {
  float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(h)); return x;
}
__device__ inline unsigned short pack_bfloat16(float x) {
  unsigned both; asm("cvt.rn.bf16x2.f32 %0, %1, %1;" : "=r"(both) : "f"(x)); return both;
}
__device__ inline float unpack_bfloat16(unsigned short h) {
  return __uint_as_float((unsigned)h << 16);
}
"""
"""All that HIP does differently: shuffles, `native_exp2`, and the native halves' conversions."""

_COMMON = """\
template <class To, class From> __device__ inline To bitcast(From x) {
  union { From from; To to; } both; both.from = x; return both.to;
}
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Run { T at[N]; };
"""
_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long long"}
_WRAPPING = {"add": "+", "sub": "-", "mul": "*", "shl": "<<"}
_INFIX = _WRAPPING | {"div": "/", "rem": "%", "and": "&", "or": "|", "xor": "^", "shr": ">>"}
_INFIX |= {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_PLACES = {"group": "blockIdx.x", "x": "threadIdx.x", "y": "threadIdx.y"}
_MOST_STATIC_BYTES = 48 << 10


def _type(dtype: DType) -> str:
    if dtype.is_integer:
        return f"{dtype.kind} {_INTEGERS[dtype.bits]}"
    return {"bool": "bool", "float32": "float", "float64": "double"}[dtype.name]


def _literal(value: float, dtype: DType) -> str:
    if dtype is dtypes.float32:
        return f"__uint_as_float(0x{struct.pack('>f', value).hex()}u)"
    if dtype is dtypes.float64:
        return f"__longlong_as_double(0x{struct.pack('>d', value).hex()}ull)"
    return f"({_type(dtype)}){int(value) % 2**64}ull"


def _name(register: SsaValue, lane: int = 0) -> str:
    if register.constant is not None:
        return _literal(register.constant, register.dtype)
    return f"v{register.number}" + (f"_{lane}" if register.lanes > 1 else "")


def render(kernel: Kernel, target: Target, prelude: str = CUDA_PRELUDE) -> str:
    arguments = [
        (f"{'' if buffer.writable else 'const '}{_type(buffer.dtype)}*", f"b{buffer.number}")
        for buffer in kernel.buffers
    ]
    arguments += [(_type(each.dtype), _name(each)) for each in kernel.parameters]
    unaliased = {f"b{buffer.number}" for buffer in kernel.buffers if not buffer.may_overlap}
    formal = ", ".join(
        f"{t}{' __restrict__' * (name in unaliased)} {name}" for t, name in arguments
    )
    bounds = f"{kernel.threads}, {kernel.resident}" if kernel.threads else target.threads
    return "\n".join(
        [
            f"// {kernel.name}\n{prelude}{_COMMON}",
            "struct Arguments { " + " ".join(f"{t} {name};" for t, name in arguments) + " };",
            f"__device__ __forceinline__ void run({formal}) {{",
            *_indented([*_shared(kernel), *[ptx.LET_NEXT_START] * target.starts_early]),
            *_indented([*_block(kernel.body), *[ptx.END_IN_ORDER] * target.starts_early]),
            f'}}\nextern "C" __global__ __launch_bounds__({bounds})',
            "void kernel(const Arguments a) {",
            f"  run({', '.join(f'a.{name}' for _, name in arguments)});\n}}\n",
        ]
    )


def dynamic_shared_bytes(kernel: Kernel) -> int:
    """How much shared memory a launch must ask for."""
    total = sum(-(-each.shared_bytes // 16) * 16 for each in kernel.shared)
    return total if total > _MOST_STATIC_BYTES else 0


def _alignment(buffer: Buffer) -> int:
    """Tensor cores swizzle by address, in blocks of 1,024 bytes."""
    return 16 if buffer.shared_bytes % 1024 else 1024


def _shared(kernel: Kernel) -> list[str]:
    buffers = sorted(kernel.shared, key=_alignment, reverse=True)
    if not dynamic_shared_bytes(kernel):
        return [
            f"__shared__ __align__({_alignment(b)}) {_type(b.dtype)} b{b.number}[{b.shared_size}];"
            for b in buffers
        ]
    lines, offset = ["extern __shared__ __align__(1024) unsigned char shared[];"], 0
    for each in buffers:
        lines.append(f"auto* b{each.number} = ({_type(each.dtype)}*)(shared + {offset});")
        offset += -(-each.shared_bytes // 16) * 16
    return lines


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _block(body: list[Instruction]) -> list[str]:
    return [line for instruction in body for line in _statement(instruction)]


def _statement(instruction: Instruction) -> list[str]:
    op, result, args, attr, body = instruction
    if op == "when":
        return [f"if ({_name(args[0])}) {{", *_indented(_block(body or [])), "}"]
    if op in ptx.STATEMENTS:
        return ptx.STATEMENTS[op](instruction, _name)
    if op == "repeat":
        return ["do {", *_indented(_block(body or [])), f"}} while ({_name(args[0])});"]
    if op == "barrier":
        return ["__syncthreads();"]
    if op == "set":
        return [f"{_name(args[0], i)} = {_name(args[1], i)};" for i in range(args[0].lanes)]
    if op in ("store", "atomic") and not result:
        return _write(instruction)
    assert result
    type_ = _type(result.dtype)
    if op == "loop":
        counter, start, stop, step = map(_name, (result, *args))
        head = f"for ({type_} {counter} = {start}; {counter} < {stop}; {counter} += {step}) {{"
        return [f"#pragma unroll {attr}", head, *_indented(_block(body or [])), "}"]
    if op == "load" and result.lanes > args[0].lanes == args[-1].lanes:
        return _load_run(instruction, result)
    lanes = range(result.lanes)
    return [f"{type_} {_name(result, i)} = {_expression(instruction, result, i)};" for i in lanes]


def _expression(instruction: Instruction, result: SsaValue, lane: int) -> str:
    op, _, args, attr, _ = instruction
    names, dtype = [_name(arg, lane) for arg in args], result.dtype
    if dtype.is_integer and (op in _WRAPPING or op == "neg"):  # Signed overflow is undefined in C.
        names = [f"(unsigned {_INTEGERS[max(dtype.bits, 32)]}){name}" for name in names]
    suffix = "f" * (dtype is dtypes.float32)
    match op:
        case _ if op in _INFIX:
            return f"{names[0]} {_INFIX[op]} {names[1]}"
        case "neg":
            return f"-{names[0]}"
        case "not":
            return f"{'!' if dtype is dtypes.bool_ else '~'}{names[0]}"
        case "select":
            return f"{names[0]} ? {names[1]} : {names[2]}"
        case "convert" | "variable" | "get":
            return names[0]
        case "bitcast":
            return f"bitcast<{_type(dtype)}>({names[0]})"
        case "pack" | "unpack":
            return f"{op}_{attr}({names[0]})"
        case "math" if attr == "native_exp2":
            return f"native_exp2({names[0]})"
        case "math" if attr == "native_max":
            return f"fmax{suffix}({', '.join(names)})"
        case "join":
            return _name(args[lane])
        case "uniform":
            return f"b{attr.number}[{names[0]}]"
        case "fma" | "math":
            return f"{attr or op}{suffix}({', '.join(names)})"
        case "ramp":
            return str(lane)
        case "lanes":
            return _name(args[0], attr[0] + lane)
        case "place":
            return _PLACES[attr]
        case "shuffle" | "shuffle_up":
            return f"{op}({names[0]}, {attr})"
        case "atomic":
            return f"atomic{attr.combine.title()}(&{_element(instruction, lane)}, {names[1]})"
    assert op == "load", op
    element = _element(instruction, lane)
    return f"{names[1]} ? {element} : 0" if attr.masked else element


def _element(instruction: Instruction, lane: int) -> str:
    index = instruction.args[0]
    offset = f" + {lane}" if lane and index.lanes == 1 else ""
    buffer = instruction.attr.buffer
    array = f"b{buffer.number}"
    if instruction.attr.is_volatile:
        array = f"((volatile {_type(buffer.dtype)}*){array})"
    return f"{array}[{_name(index, lane)}{offset}]"


def _load_run(instruction: Instruction, result: SsaValue) -> list[str]:
    type_, whole = _type(result.dtype), f"r{result.number}"
    run = f"Run<{type_}, {result.lanes}>"
    guard = f"if ({_name(instruction.args[1])}) " if instruction.attr.masked else ""
    return [
        f"{run} {whole} = {{}};",
        f"{guard}{whole} = *(const {run}*)&{_element(instruction, 0)};",
        *(f"{type_} {_name(result, i)} = {whole}.at[{i}];" for i in range(result.lanes)),
    ]


def _write(instruction: Instruction) -> list[str]:
    op, _, (index, value, *masks), access, _ = instruction
    lanes = range(value.lanes)
    if op == "store" and value.lanes > index.lanes and all(m.lanes == 1 for m in masks):
        run = f"Run<{_type(value.dtype)}, {value.lanes}>"
        values = ", ".join(_name(value, lane) for lane in lanes)
        guard = "".join(f"if ({_name(mask)}) " for mask in masks)
        return [f"{guard}*({run}*)&{_element(instruction, 0)} = {run}{{{{{values}}}}};"]
    form = f"atomic{access.combine.title()}(&{{}}, {{}});" if op == "atomic" else "{} = {};"
    return [
        "".join(f"if ({_name(mask, lane)}) " for mask in masks)
        + form.format(_element(instruction, lane), _name(value, lane))
        for lane in lanes
    ]
