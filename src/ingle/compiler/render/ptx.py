"""The instructions of `matrix_ir`, as inline PTX in CUDA C."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeAlias

from ingle.compiler.kernel.ir import Buffer, Instruction, SsaValue
from ingle.compiler.kernel.matrix_ir import FETCH_BYTES, SharedMatrix, WarpgroupProduct
from ingle.core.dtypes import bfloat16, float16

Namer: TypeAlias = Callable[[SsaValue, int], str]

_HALVES = {float16: "f16", bfloat16: "bf16"}
_ON_WORDS = {
    "and_xor": "lop3.b32 %0, %1, %2, %3, 0x6a",
    "pick_bytes": "prmt.b32 %0, %1, %2, %3",
    "word_fma": "fma.rn.bf16x2 %0, %1, %2, %3",
}
LET_NEXT_START = 'asm volatile("griddepcontrol.launch_dependents;");'
END_IN_ORDER = (
    'if (!(blockIdx.x | threadIdx.x | threadIdx.y)) asm volatile("griddepcontrol.wait;");'
)
"""Even if a kernel ran beside the last one, it ends after that."""
_SWIZZLE_128 = 1 << 62
_EIGHT_ROWS = 1024
"""Bytes."""


def _lanes(value: SsaValue, name: Namer) -> list[str]:
    return [name(value, lane) for lane in range(value.lanes)]


def _operands(constraint: str, names: Iterable[str]) -> str:
    return ", ".join(f'"{constraint}"({each})' for each in names)


def _listed(first: int, count: int) -> str:
    return "{" + ", ".join(f"%{first + i}" for i in range(count)) + "}"


def _address(shared: Buffer, index: str) -> str:
    start = f"(unsigned)__cvta_generic_to_shared(b{shared.number})"
    return f"({start} + {index} * {shared.dtype.itemsize})"


def _pack_word(instruction: Instruction, name: Namer) -> list[str]:
    _, result, (low, high), (dtype, saturates), _ = instruction
    assert result
    form = f"rn{'.satfinite' * saturates}.{_HALVES[dtype]}x2.f32"
    return [
        f'unsigned {word}; asm("cvt.{form} %0, %1, %2;" : "=r"({word}) : '
        f"{_operands('f', [name(high, lane), name(low, lane)])});"
        for lane, word in enumerate(_lanes(result, name))
    ]


def _on_words(instruction: Instruction, name: Namer) -> list[str]:
    op, result, args, _, _ = instruction
    assert result
    word, given = name(result, 0), _operands("r", (name(each, 0) for each in args))
    return [f'unsigned {word}; asm("{_ON_WORDS[op]};" : "=r"({word}) : {given});']


def _fetch(instruction: Instruction, name: Namer) -> list[str]:
    (shared, source), (to, start, mask) = instruction.attr, (name(x, 0) for x in instruction.args)
    return [
        f'asm volatile("cp.async.cg.shared.global [%0], [%1], {FETCH_BYTES}, %2;" :: '
        f'"r"({_address(shared, to)}), "l"(b{source.number} + {start}), '
        f'"r"({mask} ? {FETCH_BYTES} : 0) : "memory");'
    ]


def _prefetch_bytes(instruction: Instruction, name: Namer) -> list[str]:
    start, count = (name(each, 0) for each in instruction.args)
    given = f'"l"(b{instruction.attr.number} + {start}), "r"({count})'
    return [f'asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: {given});']


def _await_fetches(instruction: Instruction, name: Namer) -> list[str]:
    pending, feeds_warpgroups = instruction.attr
    fence = " fence.proxy.async.shared::cta;" * feeds_warpgroups
    return [f'asm volatile("cp.async.wait_group {pending};{fence}" ::: "memory");']


def _load_matrices(instruction: Instruction, name: Namer) -> list[str]:
    _, result, (row,), (shared, transposed), _ = instruction
    assert result
    words, form = _lanes(result, name), f"m8n8.x4{'.trans' * transposed}.shared.b16"
    return [
        f"unsigned {', '.join(words)};",
        f'asm volatile("ldmatrix.sync.aligned.{form} {_listed(0, 4)}, [%4];" : '
        f'{_operands("=r", words)} : "r"({_address(shared, name(row, 0))}) : "memory");',
    ]


def _warp_product(instruction: Instruction, name: Namer) -> list[str]:
    _, result, (sums, left, right), dtype, _ = instruction
    assert result
    half, totals = _HALVES[dtype], _lanes(result, name)
    lists = ", ".join(_listed(*each) for each in ((0, 4), (4, 4), (8, 2), (0, 4)))
    return [
        *(f"float {total} = {name(sums, lane)};" for lane, total in enumerate(totals)),
        f'asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.{half}.{half}.f32 {lists};" : '
        f"{_operands('+f', totals)} : {_operands('r', _lanes(left, name) + _lanes(right, name))});",
    ]


def _descriptors(matrix: SharedMatrix, start: str, steps: int) -> list[str]:
    """Addresses and strides count 16 bytes."""
    across = matrix.slab * 2 if matrix.is_transposed else 16
    fields = _SWIZZLE_128 | _EIGHT_ROWS >> 4 << 32 | across >> 4 << 16
    first = f"({_address(matrix.buffer, start)} & 0x3ffff) >> 4"
    return [f"{fields:#x}ull + (({first}) + {matrix.step(i) // 8}u)" for i in range(steps)]


def _warpgroup_product(instruction: Instruction, name: Namer) -> list[str]:
    """One statement, so that the compiler can't touch the accumulators while they are in use."""
    _, result, (left, right, *sums), _, _ = instruction
    assert result
    form: WarpgroupProduct = instruction.attr
    half, count, totals = _HALVES[form.dtype], result.lanes, _lanes(result, name)
    inputs = [_operands("l", _descriptors(form.right, name(right, 0), form.steps))]
    if form.left:
        inputs.append(_operands("l", _descriptors(form.left, name(left, 0), form.steps)))
    else:
        inputs.append(_operands("r", _lanes(left, name)))
    lines = ["{ .reg .pred on, off; setp.eq.u32 on, 0, 0; setp.ne.u32 off, 0, 0;"]
    lines.append("wgmma.fence.sync.aligned;")
    for step in range(form.steps):
        lefts = count + form.steps
        a = f"%{lefts + step}" if form.left else _listed(lefts + 4 * step, 4)
        flags = ["on" if step or form.accumulates else "off", "1", "1", *["0"] * bool(form.left)]
        lines.append(
            f"wgmma.mma_async.sync.aligned.m64n{2 * count}k16.f32.{half}.{half} {_listed(0, count)}"
            f", {a}, %{count + step}, {', '.join(flags)}, {int(form.right.is_transposed)};"
        )
    lines.append("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; }")
    initial = [f" = {name(sums[0], lane)}" if sums else "" for lane in range(count)]
    outputs = _operands("+f" if sums else "=f", totals)
    return [
        *(f"float {total}{value};" for total, value in zip(totals, initial, strict=True)),
        "asm volatile(",
        *(f'  "{line}"' for line in lines),
        f'  : {outputs} : {", ".join(inputs)} : "memory");',
    ]


STATEMENTS: dict[str, Callable[[Instruction, Namer], list[str]]] = {
    "pack_word": _pack_word,
    **dict.fromkeys(_ON_WORDS, _on_words),
    "fetch": _fetch,
    "end_fetches": lambda *_: ['asm volatile("cp.async.commit_group;" ::: "memory");'],
    "await_fetches": _await_fetches,
    "prefetch_bytes": _prefetch_bytes,
    "await_earlier": lambda *_: ['asm volatile("griddepcontrol.wait;" ::: "memory");'],
    "load_matrices": _load_matrices,
    "warp_product": _warp_product,
    "warpgroup_product": _warpgroup_product,
}
