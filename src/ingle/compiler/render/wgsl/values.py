"""WGSL's types, literals and operators.

An integer of under 32 bits lives in a 32-bit one, extended by its sign or by zeros. WGSL lets a
compiler assume that floats are finite, so NaN, infinity and signs are handled through their bits.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ingle.compiler.kernel.ir import SsaValue
from ingle.core import dtypes
from ingle.core.dtypes import DType

_PREFIXES = {"signed": "i", "unsigned": "u", "float": "f"}
_WRAPPING = {"add": "+", "sub": "-", "mul": "*"}
_INFIX = {"div": "/", "rem": "%", "and": "&", "or": "|", "xor": "^"}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}


def type_of(dtype: DType) -> str:
    return "bool" if dtype is dtypes.bool_ else f"{_PREFIXES[dtype.kind]}{max(dtype.bits, 32)}"


def name_of(register: SsaValue, lane: int = 0) -> str:
    return f"v{register.number}" + (f"_{lane}" if register.lanes > 1 else "")


def _word(number: int, dtype: DType) -> str:
    return f"{number:#x}{'lu' if dtype.bits == 64 else 'u'}"


def _bits(name: str, dtype: DType) -> str:
    return f"bitcast<u{dtype.bits}>({name})"


def _unknown(bits: str, dtype: DType) -> str:
    """Bits that the compiler can't see through, since it doesn't know that `zero` is 0."""
    return f"({bits} ^ u{dtype.bits}(arguments.zero))"


def _hidden(bits: str, dtype: DType) -> str:
    return f"bitcast<{type_of(dtype)}>{_unknown(bits, dtype)}"


def _inspected(name: str, dtype: DType) -> str:
    """A value whose bits will be tested. NVIDIA's compiler assumes that a float64's are finite."""
    return _unknown(_bits(name, dtype), dtype) if dtype is dtypes.float64 else name


def opaque(name: str, dtype: DType) -> str:
    return _hidden(_bits(name, dtype), dtype)


def literal(value: float, dtype: DType) -> str:
    if dtype is dtypes.bool_:
        return str(bool(value)).lower()
    if dtype.kind == "unsigned":
        return _word(int(value) % 2**dtype.bits, dtype)
    if dtype.kind == "signed":
        half = 2 ** (dtype.bits - 1)
        value = (int(value) + half) % (2 * half) - half
        return f"{type_of(dtype)}({f'{value + 1} - 1' if value == -half else value})"
    with np.errstate(over="ignore"):
        held = np.array(value, dtype.numpy)
    if math.isfinite(held) and held:  # A known 0 invites `x * 0 = 0` and `x + 0 = x`.
        return f"{float(held)!r}{'lf' if dtype.bits == 64 else 'f'}"
    return _hidden(_word(int(held.view(f"u{dtype.itemsize}")), dtype), dtype)


def narrowed(expression: str, dtype: DType) -> str:
    """A narrow integer, sign- or zero-extended again after arithmetic in 32 bits."""
    if not dtype.is_integer or dtype.bits >= 32:
        return expression
    if dtype.kind == "unsigned":
        return f"(({expression}) & {_word(2**dtype.bits - 1, dtype)})"
    return f"((({expression}) << {32 - dtype.bits}u) >> {32 - dtype.bits}u)"


def is_nan(name: str, dtype: DType) -> str:
    infinity = int(np.array(np.inf, dtype.numpy).view(f"u{dtype.itemsize}"))
    mask = _unknown(_word(2 ** (dtype.bits - 1) - 1, dtype), dtype)
    size = f"{_bits(_inspected(name, dtype), dtype)} & {mask}"
    return f"(({size}) > {_word(infinity, dtype)})"


def _compare_floats(op: str, args: Sequence[SsaValue], names: Sequence[str]) -> str:
    dtype = args[0].dtype
    unknown = {name: None for arg, name in zip(args, names, strict=True) if arg.constant is None}
    tests = [f"!{is_nan(name, dtype)}" for name in unknown]
    if op == "lt" or args[0] is not args[1]:
        tests.append(f"({names[0]} {_COMPARISONS['eq' if op == 'ne' else op]} {names[1]})")
    return f"{'!' * (op == 'ne')}({' & '.join(tests) or 'true'})"


def _convert(name: str, source: DType, dtype: DType) -> str:
    if source is dtypes.bool_:
        return f"{type_of(dtype)}(u32({name}))"
    if source.is_integer and dtype.is_integer:  # The width changes first, keeping the sign.
        resized = f"{_PREFIXES[source.kind]}{max(dtype.bits, 32)}({name})"
        return narrowed(f"bitcast<{type_of(dtype)}>({resized})", dtype)
    return f"{type_of(dtype)}({name})"


def shuffle(kind: str, name: str, dtype: DType, amount: int) -> str:
    function = f"subgroupShuffle{kind}"
    if dtype.bits < 64:
        return f"{function}({name}, {amount}u)"
    bits = _bits(name, dtype)  # Shuffling 64 bits at once is a further feature.
    high, low = (f"u64({function}(u32({bits} >> {by}u), {amount}u))" for by in (32, 0))
    return f"bitcast<{type_of(dtype)}>(({high} << 32u) | {low})"


def operation(op: str, dtype: DType, args: Sequence[SsaValue], names: Sequence[str]) -> str:
    """An instruction on one lane of its arguments."""
    first, last, is_float = names[0], names[-1], args[0].dtype.kind == "float"
    match op:
        case "sub" if is_float and args[0] is args[1]:
            return f"{first} - {opaque(last, dtype)}"
        case _ if op in _WRAPPING:
            return narrowed(f"{first} {_WRAPPING[op]} {last}", dtype)
        case "xor" if dtype is dtypes.bool_:
            return f"{first} != {last}"
        case "rem" if dtype.kind == "signed":  # Vulkan leaves `%` of negative numbers undefined.
            return f"{first} - {first} / {last} * {last}"
        case _ if op in _INFIX:
            return f"{first} {_INFIX[op]} {last}"
        case _ if op in _COMPARISONS:
            plain = f"({first}) {_COMPARISONS[op]} ({last})"
            return _compare_floats(op, args, names) if is_float else plain
        case "shl":
            return narrowed(f"{first} << u32({last})", dtype)
        case "shr":
            return f"{first} >> u32({last})"
        case "neg" if is_float:
            sign = _word(2 ** (dtype.bits - 1), dtype)
            return f"bitcast<{type_of(dtype)}>({_bits(first, dtype)} ^ {sign})"
        case "neg":
            return narrowed(f"{type_of(dtype)}() - {first}", dtype)
        case "not":
            return f"!{first}" if dtype is dtypes.bool_ else narrowed(f"~{first}", dtype)
        case "select":
            return f"select({last}, {names[1]}, {first})"
        case "convert":
            return _convert(first, args[0].dtype, dtype)
        case "bitcast":
            return narrowed(f"bitcast<{type_of(dtype)}>({_inspected(first, args[0].dtype)})", dtype)
        case "fma":
            return f"fma({', '.join(names)})"
    assert op in ("variable", "get"), op
    return first
