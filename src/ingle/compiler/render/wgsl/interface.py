"""What a rendered kernel expects of its launch."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from ingle.compiler.kernel.ir import Buffer, Geometry, Instruction, Kernel, SsaValue
from ingle.compiler.render.arguments import packer
from ingle.compiler.render.wgsl.values import name_of, type_of
from ingle.core import dtypes

_HEADER = ("zero", "groups", "threads", "width", "reciprocal")
_CODES = {"i32": "i", "u32": "I", "f32": "f", "i64": "q", "u64": "Q", "f64": "d"}
RECIPROCAL_BITS = 20
USUAL_WORKGROUP = 256


def instructions(body: list[Instruction]) -> Iterator[Instruction]:
    for instruction in body:
        yield instruction
        yield from instructions(instruction.body or [])


def has_barrier(kernel: Kernel) -> bool:
    """If so, a workgroup must be exactly the geometry's size. Otherwise it may be bigger."""
    return any(instruction.op == "barrier" for instruction in instructions(kernel.body))


def resized(source: str, threads: int) -> str:
    """Set the workgroup size in the source: with an `override`, wgpu fails on 64-bit constants."""
    return source.replace(f"@workgroup_size({USUAL_WORKGROUP})", f"@workgroup_size({threads})")


def bound_buffers(kernel: Kernel) -> list[Buffer]:
    """The buffers that are bound, from binding 1 on. The first flag's binding serves every flag."""
    flags = [buffer for buffer in kernel.buffers if buffer.is_flag]
    return [buffer for buffer in kernel.buffers if buffer not in flags[1:]]


def _member_type(parameter: SsaValue) -> str:
    return "u32" if parameter.dtype is dtypes.bool_ else type_of(parameter.dtype)


def arguments_declaration(kernel: Kernel) -> list[str]:
    """Binding 0: the `header`, each buffer's first element, and the parameters."""
    words = [*_HEADER, *(f"start{buffer.number}" for buffer in kernel.buffers)]
    members = [f"{name}: u32" for name in words]
    members += [f"{name_of(each)}: {_member_type(each)}" for each in kernel.parameters]
    return [
        f"struct Arguments {{ {', '.join(members)} }}",
        "@group(0) @binding(0) var<uniform> arguments: Arguments;",
    ]


def arguments_packer(kernel: Kernel) -> struct.Struct:
    words = "I" * (len(_HEADER) + len(kernel.buffers))
    return packer(words + "".join(_CODES[_member_type(each)] for each in kernel.parameters))


def header(geometry: Geometry) -> tuple[int, ...]:
    """A thread finds its y by multiplying by `reciprocal`, which is quicker than dividing."""
    groups, x, y, _ = geometry
    return 0, groups, x * y, x, -(-(1 << RECIPROCAL_BITS) // x)
