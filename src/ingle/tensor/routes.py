"""Everything about a call that its signature decides, worked out once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from ingle.core.dtypes import DType
from ingle.core.errors import AutodiffError, DeviceMismatchError
from ingle.core.promotion import number_converter
from ingle.device.backend import Backend, Handle, Kernel
from ingle.device.device import Checkpointing, Device
from ingle.ir import ops
from ingle.ir.op import Op, Spec
from ingle.tensor.rules import DECOMPOSITIONS, Rule, rules_of
from ingle.tensor.types import TensorType, tensor_type

OperandType: TypeAlias = TensorType | type
"""A tensor's type, or a Python number's."""

Converter: TypeAlias = Callable[[Any], Handle]


class Route:
    """One op on one signature: a kernel from the operands' handles, and the results' types."""

    __slots__ = (
        "asked",
        "attrs",
        "balanced",
        "call",
        "constants",
        "inline",
        "keeps_nothing",
        "keeps_result",
        "kept",
        "operand_types",
        "ordinary",
        "rules",
        "run",
        "run_in_place",
        "tracked",
        "type",
        "types",
    )

    def __init__(
        self,
        op: Op,
        operands: Sequence[OperandType],
        attrs: Mapping[str, Any],
        device: Device | None = None,
        backend: Backend | None = None,
    ) -> None:
        """`backend` stands in for the device's own, while a function is being recorded."""
        device = device or merge_devices(op.name, operands)
        backend = backend or device._backend
        given = [each.dtype if isinstance(each, TensorType) else each for each in operands]
        wanted = op.promotion(given, device.settings.defaults)
        self.operand_types = [
            each if isinstance(each, TensorType) else tensor_type(Spec((), dtype, True), device)
            for each, dtype in zip(operands, wanted, strict=True)
        ]
        inputs = _input_specs(op, self.operand_types, wanted)
        self.call = op.call(*inputs, **attrs)
        self.attrs = attrs
        self._plan_tape(device)
        self.types = [
            tensor_type(spec, device, self.tracked and spec.dtype.is_inexact)
            for spec in self.call.outputs
        ]
        self.type = self.types[0]
        self.ordinary = len(self.types) == 1 and not self.tracked
        """One result and no tape node: dispatch's fast path."""
        self.run_in_place: Kernel | None = None
        if not self.inline:
            converters = [
                _converter(backend, operand, spec)
                for operand, spec in zip(operands, inputs, strict=True)
            ]
            self.run = _converting(backend.kernel_for(self.call), converters)
            in_place = backend.prepare_in_place(self.call) if self.ordinary else None
            self.run_in_place = in_place and _converting(in_place, converters)

    def _plan_tape(self, device: Device) -> None:
        """Decide which rules the backward pass will run, and what they need kept."""
        op = self.call.op
        tracked = [each.tracked for each in self.operand_types]
        self.tracked = any(tracked) and any(spec.dtype.is_inexact for spec in self.call.outputs)
        self.balanced = device._context is Checkpointing.BALANCED
        rules = rules_of(op) if self.tracked else ()
        self.inline = rules is None
        """A tracked composite with no gradient rule, so its decomposition runs op by op."""
        if self.inline and op not in DECOMPOSITIONS:
            raise AutodiffError(f"{op} has no gradient; detach() its operands first")
        self.rules: list[Rule] = [
            rule
            for rule in rules or ()
            if rule.operand is None or (rule.operand < len(tracked) and tracked[rule.operand])
        ]
        self.asked = asked = {name for rule in self.rules for name in rule.parameters}
        self.constants = {"call": self.call, **self.attrs}
        names = dict(enumerate(op.operand_names)) if asked else {}
        self.kept = [
            (i, names.get(i, "")) for i in range(len(tracked)) if asked & {"operands", names.get(i)}
        ]
        """The position and name of each operand that the tape saves."""
        self.keeps_result = "out" in asked
        self.keeps_nothing = not (self.kept or self.keeps_result or self.balanced)


def merge_devices(op: str, operands: Sequence[OperandType]) -> Device:
    """The one device of the operands, with autodiff if any of them has it."""
    placed = [(i, each.device) for i, each in enumerate(operands) if isinstance(each, TensorType)]
    first, merged = placed[0]
    for position, device in placed[1:]:
        if device != merged:
            raise DeviceMismatchError(
                f"{op}: operand {position + 1} is on {device}, but operand {first + 1} is on "
                f"{merged}; move one of them with to_device"
            )
        if device._context and merged._context and device._context is not merged._context:
            raise AutodiffError(
                f"{op}: the operands have different checkpointing strategies, "
                f"{merged._context} and {device._context}"
            )
        merged = merged if merged._context else device
    return merged


def _input_specs(op: Op, operands: Sequence[TensorType], wanted: Sequence[DType]) -> list[Spec]:
    specs = [
        Spec(each.shape, dtype, each.spec.scalar and op.takes_scalars)
        for each, dtype in zip(operands, wanted, strict=True)
    ]
    if op is not ops.full and specs and all(spec.scalar for spec in specs):
        specs[0] = specs[0]._replace(scalar=False)  # So that a backend always has a tensor.
    return specs


def _converter(backend: Backend, operand: OperandType, wanted: Spec) -> Converter | None:
    """What turns an operand into the one that the call expects, if it isn't that already."""
    if isinstance(operand, TensorType):
        if operand.spec == wanted:
            return None
        if not operand.spec.scalar:
            return backend.kernel_for(ops.cast.call(operand.spec, dtype=wanted.dtype))
    elif wanted.scalar and operand is float and wanted.dtype.kind == "float":
        return None
    convert = number_converter(wanted.dtype)

    def to_scalar(value: Any) -> Handle:
        # While tracing, a symbol stands for the number.
        return convert(value) if isinstance(value, int | float | complex) else value

    if wanted.scalar:
        return to_scalar
    fill = backend.kernel_for(ops.full.call(wanted._replace(scalar=True), shape=()))
    return lambda value: fill(to_scalar(value))


def _converting(kernel: Kernel, converters: Sequence[Converter | None]) -> Kernel:
    match converters:
        case _ if not any(converters):
            return kernel
        case [first] if first:
            return lambda x: kernel(first(x))
        case [left, None] if left:
            return lambda x, y: kernel(left(x), y)
        case [None, right] if right:
            return lambda x, y: kernel(x, right(y))
    return lambda *handles: kernel(
        *[each(h) if each else h for each, h in zip(converters, handles, strict=True)]
    )
