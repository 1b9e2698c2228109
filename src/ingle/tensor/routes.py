"""Everything about a call that its signature decides, worked out once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from ingle.core.dtypes import DType
from ingle.core.errors import AutodiffError, DeviceMismatchError
from ingle.core.promotion import number_converter
from ingle.core.shapes import Shape
from ingle.device.backend import Backend, Handle, Kernel
from ingle.device.device import Checkpointing, Device
from ingle.ir import ops
from ingle.ir.op import Call, Op, Spec
from ingle.tensor.rules import DECOMPOSITIONS, Rule, rules_of
from ingle.tensor.types import TensorType, tensor_type

OperandType: TypeAlias = TensorType | type
"""A tensor's type, or a Python number's."""

Converter: TypeAlias = Callable[[Any], Handle]

_new = object.__new__


class TapePlan:
    """Which gradient rules the backward pass will run for a route, and what they need kept."""

    __slots__ = ("asked", "balanced", "inline", "keeps_result", "kept", "rules", "tracked")

    def __init__(self, call: Call, operands: Sequence[TensorType], device: Device) -> None:
        op, tracked = call.op, [each.tracked for each in operands]
        self.tracked = any(tracked) and any(spec.dtype.is_inexact for spec in call.outputs)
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
        names = dict(enumerate(op.operand_names)) if asked else {}
        self.kept = [
            (i, names.get(i, "")) for i in range(len(tracked)) if asked & {"operands", names.get(i)}
        ]
        """The position and name of each operand that the tape saves."""
        self.keeps_result = "out" in asked


class Route:
    """One op on one signature: a kernel from the operands' handles, and the results' types."""

    __slots__ = (
        "_call",
        "_model",
        "attrs",
        "keeps_nothing",
        "op",
        "operand_types",
        "ordinary",
        "run",
        "run_in_place",
        "tape",
        "type",
        "types",
    )
    run: Kernel
    run_in_place: Kernel | None
    _model: Call
    """This route's call, or the same at other sizes."""

    def __init__(
        self,
        op: Op,
        operands: Sequence[OperandType],
        attrs: Mapping[str, Any],
        device: Device | None = None,
    ) -> None:
        device = device or merge_devices(op.name, operands)
        given = [each.dtype if isinstance(each, TensorType) else each for each in operands]
        wanted = op.promotion(given, device.settings.defaults)
        self.operand_types = [
            each if isinstance(each, TensorType) else tensor_type(Spec((), dtype, True), device)
            for each, dtype in zip(operands, wanted, strict=True)
        ]
        call = op.call(*_input_specs(op, self.operand_types, wanted), **attrs)
        self.op, self.attrs, self._model = op, attrs, call
        self._call: Call | None = call
        self.tape = tape = TapePlan(call, self.operand_types, device)
        self.types = [
            tensor_type(spec, device, tape.tracked and spec.dtype.is_inexact)
            for spec in call.outputs
        ]
        self.type = self.types[0]
        self.ordinary = len(self.types) == 1 and not tape.tracked
        """One result and no tape node: dispatch's fast path."""
        self.keeps_nothing = not (tape.kept or tape.keeps_result or tape.balanced)
        self.run_in_place = None

    def prepare(self, backend: Backend, operands: Sequence[OperandType]) -> None:
        """Get the kernels from the device's backend, or from the tracer that stands in for it."""
        converters = self.converters(operands, backend.kernel_for)
        self.run = converting(backend.kernel_for(self.call), converters)
        in_place = backend.prepare_in_place(self.call) if self.ordinary else None
        self.run_in_place = in_place and converting(in_place, converters)

    def converters(
        self, operands: Sequence[OperandType], kernel_for: Callable[[Call], Kernel]
    ) -> list[Converter | None]:
        """What turns each operand into the one that the call expects, or `[]` if all are."""
        pairs = zip(operands, self.call.inputs, strict=True)
        found = [_converter(kernel_for, operand, spec) for operand, spec in pairs]
        return found if any(found) else []

    def resized(
        self, operand_types: list[TensorType], attrs: Mapping[str, Any], shapes: Sequence[Shape]
    ) -> Route:
        """The same route at other sizes, still without kernels. `shapes` are the results'."""
        route = _new(Route)
        route.op, route.tape, route._model, route._call = self.op, self.tape, self._model, None
        route.ordinary, route.keeps_nothing = self.ordinary, self.keeps_nothing
        route.operand_types, route.attrs, route.run_in_place = operand_types, attrs, None
        route.type = self.type.family.of(shapes[0])
        route.types = [route.type]
        for position in range(1, len(shapes)):
            route.types.append(self.types[position].family.of(shapes[position]))
        return route

    @property
    def call(self) -> Call:
        if self._call is None:
            inputs = [
                own.spec if own.spec[1:] == model[1:] else model._replace(shape=own.shape)
                for own, model in zip(self.operand_types, self._model.inputs, strict=True)
            ]
            outputs = tuple([each.spec for each in self.types])
            self._call = Call(self.op, tuple(inputs), tuple(sorted(self.attrs.items())), outputs)
        return self._call


def mismatch(message: str, devices: Iterable[Device]) -> DeviceMismatchError:
    """It keeps the devices, for a transform that has had to guess one."""
    error = DeviceMismatchError(message)
    error._devices = tuple(devices)
    return error


def merge_devices(op: str, operands: Sequence[OperandType]) -> Device:
    """The one device of the operands, with autodiff if any of them has it."""
    placed = [(i, each.device) for i, each in enumerate(operands) if isinstance(each, TensorType)]
    first, merged = placed[0]
    for position, device in placed[1:]:
        if device != merged:
            raise mismatch(
                f"{op}: operand {position + 1} is on {device}, but operand {first + 1} is on "
                f"{merged}; move one of them with to_device",
                (merged, device),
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


def _converter(
    kernel_for: Callable[[Call], Kernel], operand: OperandType, wanted: Spec
) -> Converter | None:
    if isinstance(operand, TensorType):
        if operand.spec == wanted:
            return None
        if not operand.spec.scalar:
            return kernel_for(ops.cast.call(operand.spec, dtype=wanted.dtype))
    elif wanted.scalar and operand is float and wanted.dtype.kind == "float":
        return None
    convert = number_converter(wanted.dtype)

    def to_scalar(value: Any) -> Handle:
        # While tracing, a symbol stands for the number.
        return convert(value) if isinstance(value, int | float | complex) else value

    if wanted.scalar:
        return to_scalar
    fill = kernel_for(ops.full.call(wanted._replace(scalar=True), shape=()))
    return lambda value: fill(to_scalar(value))


def converting(kernel: Kernel, converters: Sequence[Converter | None]) -> Kernel:
    match converters:
        case []:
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
