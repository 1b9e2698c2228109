"""Epilogues: the elementwise ops that a template applies to its result before storing it."""

from __future__ import annotations

from typing import TypeAlias

from ingle.compiler.kernel import elementwise
from ingle.compiler.kernel.builder import Builder, Mask, Register
from ingle.compiler.kernel.halves import from_memory, memory_dtype, rounded, to_memory
from ingle.compiler.kernel.program import Expression
from ingle.core.dtypes import DType, accumulator

Epilogue: TypeAlias = tuple[Expression, ...]
"""The last expression is stored. Besides the elementwise primitives, an op is:

| op | value |
|---|---|
| result | the template's own; several come first, in order |
| scalar | the next scalar operand |
| single | the only element of the next tensor operand |
| column, element | from such an operand, shaped like the result's innermost axis or all of it |
"""

TENSORS = ("single", "column", "element")


def no_epilogue(dtype: DType) -> Epilogue:
    return (Expression("result", dtype),)


class EpilogueWriter:
    """Declares the epilogue's scalars, then its buffers and the result's, as the next arguments."""

    def __init__(self, builder: Builder, epilogue: Epilogue) -> None:
        self.builder, self.epilogue = builder, epilogue
        self.scalars = {
            number: builder.parameter(accumulator(each.dtype))
            for number, each in enumerate(epilogue)
            if each.op == "scalar"
        }
        self.buffers = {
            number: builder.buffer(memory_dtype(each.dtype))
            for number, each in enumerate(epilogue)
            if each.op in TENSORS
        }
        self.result = builder.buffer(memory_dtype(epilogue[-1].dtype), writable=True)

    def store(
        self, value: Register, position: Register, column: Register, mask: Mask, *more: Register
    ) -> None:
        """Finish a vector of neighbours, from `position` in memory and `column` on that axis.

        `more` are the template's other results there.
        """
        builder, lanes = self.builder, value.lanes
        values: list[Register] = []
        for number, (op, dtype, args, _) in enumerate(self.epilogue):
            if op == "result":
                found = rounded((value, *more)[number], dtype)
            elif op == "scalar":
                found = rounded(self.scalars[number], dtype)
            elif op == "single":
                found = from_memory(builder.load(self.buffers[number], column.like(0)), dtype)
            elif op in TENSORS:
                index = column if op == "column" else position
                found = from_memory(builder.load(self.buffers[number], index, mask, lanes), dtype)
            else:
                source = self.epilogue[args[0]].dtype
                found = elementwise.compute(op, [values[arg] for arg in args], source, dtype)
            values.append(found)
        builder.store(self.result, position, to_memory(values[-1], dtype), mask)

    def prefetch(self, position: Register) -> None:
        """Start to fetch the memory that `store` will use there."""
        for number, buffer in self.buffers.items():
            if self.epilogue[number].op == "element":
                self.builder.prefetch(buffer, position)
        self.builder.prefetch(self.result, position)
