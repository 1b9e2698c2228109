"""The kernel IR: typed values, and instructions in nested blocks.

A value is one number, or a vector of `lanes` numbers; a single number beside a vector is repeated.
No value has a half type: those are 16-bit integers in memory and float32 in registers.

| instructions | meaning |
|---|---|
| add sub mul neg | wrap around for integers; never contracted for floats |
| div rem | C's; an integer divisor is never 0, nor -1 under the least integer |
| and or xor not shl shr | the count is less than the width; `shr` keeps the sign |
| lt le eq ne select | comparisons are false for NaN, but for `ne` |
| convert bitcast | a float that is converted to an integer is in its range |
| pack unpack | float32 to and from the bits of the half type `attr`, to nearest even |
| fma, math | `a * b + c`, rounded once or twice; the C function `attr` |
| | A GPU has "native_exp2", within 2 ulps, and "native_max", which may drop a NaN |
| ramp lanes | the vector 0, 1, 2...; `attr` = (start, count) of a vector's lanes |
| join | the vector of some single numbers |
| load store atomic | see `Access` |
| variable get set | a mutable value |
| pick | CPU: the lanes at positions `attr` of two vectors, laid end to end |
| lookup | CPU: the lanes of a float32 table that the low bits of each index name |
| prefetch | CPU: start to fetch the element at any index, in range or not; see `Access` |
| loop when | `body` for a counter from start to stop by step; `body` if a condition holds |
| repeat | on a GPU, `body` until the variable `args[0]` is false after it |
| place | `attr` is "group", "x" or "y": which group this is, and which thread in it |
| barrier shuffle | wait for the group; the value of the thread whose x is ours xor a mask |
| shuffle_up | the value of the thread `attr` before ours, if that is in our subgroup |
| uniform | element `args[0]` of the shared buffer `attr`, as a value that may control a barrier |

`matrix_ir` has the instructions of matrix units.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ingle.core.dtypes import DType


@dataclass(eq=False)
class SsaValue:
    """The result of one instruction, a parameter or a literal."""

    number: int
    dtype: DType
    lanes: int = 1
    constant: Any = None
    """Set for a literal, which no instruction defines."""


@dataclass(eq=False)
class Buffer:
    number: int
    dtype: DType
    writable: bool = False
    may_overlap: bool = False
    """It may alias another such buffer that is written, so it can't be declared `restrict`."""
    shared_size: int = 0
    """If set, this is a group's own scratch memory and not an argument."""
    is_flag: bool = False
    """It takes an index check's report. A launch's flags are in one block, and share a binding."""

    @property
    def shared_bytes(self) -> int:
        return self.shared_size * self.dtype.itemsize


class Access(NamedTuple):
    """The `attr` of a memory instruction, whose arguments are index, [value], [mask].

    With one index for several lanes, they are consecutive elements, and on a GPU aligned to their
    joint size, up to 16 bytes. A lane whose mask is false touches no memory, and loads 0.
    """

    buffer: Buffer
    masked: bool = False
    combine: str = ""
    """For `atomic`: "add" or "max". A result is the old value, and needs `waits_for_groups`."""
    is_volatile: bool = False
    """It needs `waits_for_groups`, and goes to the memory that all groups see while they run."""


class Instruction(NamedTuple):
    op: str
    result: SsaValue | None
    args: tuple[SsaValue, ...]
    attr: Any = None
    body: list[Instruction] | None = None


@dataclass(eq=False)
class Kernel:
    """Its arguments are the buffers, then the parameters."""

    name: str
    buffers: list[Buffer] = field(default_factory=list)
    parameters: list[SsaValue] = field(default_factory=list)
    shared: list[Buffer] = field(default_factory=list)
    body: list[Instruction] = field(default_factory=list)
    threads: int = 0
    """If set, the most that its groups have. Fewer threads get more registers each."""
    resident: int = 1
    """How many of its groups should fit a multiprocessor at once, which limits the registers."""
    starts_early: bool = False
    """See `matrix_ir.await_earlier`."""


class Geometry(NamedTuple):
    """How a kernel is launched."""

    groups: int
    x: int = 1
    y: int = 1
    work: int = 0
    """Roughly how many simple operations it does in all, so that small ones stay on one core."""
