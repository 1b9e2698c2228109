"""`CapturedGraph`: a recorded program, ready to run, store or export."""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence
from typing import Any

from ingle.core import host_state
from ingle.core.dtypes import Array
from ingle.core.errors import (
    ArgumentTypeError,
    DataError,
    DeviceMismatchError,
    DTypeError,
    ShapeError,
    UnsupportedError,
)
from ingle.core.files import PathLike
from ingle.core.public import public
from ingle.device.device import Device, DeviceLike, as_device
from ingle.formats.graph import dot, files, first_release
from ingle.formats.graph.recorded import KEY, RecordedGraph
from ingle.functions import load_every_chapter
from ingle.functions.random import random_bits
from ingle.ir import codec
from ingle.ir.graph import Constant
from ingle.ir.op import Call, Spec
from ingle.tensor import recording
from ingle.tensor.dispatch import apply_many, create, scalar
from ingle.tensor.host import as_tensor, check_tensor
from ingle.tensor.placement import alias
from ingle.tensor.tensor import Tensor
from ingle.transforms.control import tracked  # noqa: F401  Loops run, and have gradients.


@public("ingle")
class CapturedGraph:
    """A program's ops, inputs, outputs and constants. Get one from `scope.complete` or `load`."""

    def __init__(self, recorded: RecordedGraph) -> None:
        self._recorded, self._graph = recorded, recorded.graph
        self._uploaded: dict[tuple[Device, int], Tensor] = {}

    @property
    def inputs(self) -> tuple[Spec, ...]:
        """The `shape` and `dtype` of each input."""
        return self._recorded.inputs

    @property
    def outputs(self) -> tuple[Spec, ...]:
        """The `shape` and `dtype` of each output."""
        return tuple(self._graph.specs[number] for number in self._graph.outputs)

    @property
    def constants(self) -> tuple[Spec, ...]:
        """The `shape` and `dtype` of each tensor that the graph holds, such as a weight."""
        return tuple(spec for spec, _ in self._graph.constants if not spec.scalar)

    @property
    def ops(self) -> tuple[str, ...]:
        """The name of each op, in order."""
        return tuple(node.call.op.name for node in self._graph.nodes)

    def run(self, *inputs: Tensor, device: DeviceLike | None = None) -> tuple[Tensor, ...]:
        """The outputs for new inputs, on their device. A graph with no input takes `device`."""
        place = self._check(inputs, device)
        if self._recorded.is_random:
            inputs = (*inputs, *random_bits((len(KEY),), place))

        def apply(call: Call, operands: list[Any]) -> Sequence[Tensor]:
            if not operands:
                return [create(call.op, place, **call.attrs)]
            tensors = [
                scalar(each, spec.dtype, place) if spec.scalar else each
                for each, spec in zip(operands, call.inputs, strict=True)
            ]
            return apply_many(call.op, *tensors, **call.attrs)

        results = self._graph.evaluate(inputs, lambda each: self._constant(each, place), apply)
        return tuple(map(alias, results))

    def _check(self, inputs: Sequence[Tensor], device: DeviceLike | None) -> Device:
        if len(inputs) != len(self.inputs):
            raise ArgumentTypeError(
                f"run: the graph takes {len(self.inputs)} inputs, but got {len(inputs)}"
            )
        devices = [check_tensor("run", x).device for x in inputs]
        place = as_device(devices[0] if device is None and devices else device)
        for position, (x, (shape, dtype, _)) in enumerate(zip(inputs, self.inputs, strict=True)):
            subject = f"run: input {position}"
            if x.shape != shape:
                raise ShapeError(f"{subject} was recorded with shape {shape}, not {x.shape}")
            if x.dtype is not dtype:
                raise DTypeError(f"{subject} was recorded as {dtype}, not {x.dtype}; use astype")
            if x.device != place:
                raise DeviceMismatchError(
                    f"{subject} is on {x.device}, but the graph runs on {place}; use to_device"
                )
        return place.inner()

    def _constant(self, constant: Constant, device: Device) -> Any:
        """A constant's value on `device`, which is uploaded only once."""
        spec, value = constant
        if spec.scalar:
            return value
        if recording.current():  # What `jit` makes while it records has no value afterwards.
            return as_tensor(value, spec.dtype, device)
        key = (device, id(value))
        if key not in self._uploaded:
            self._uploaded[key] = as_tensor(value, spec.dtype, device)
        return self._uploaded[key]

    def save(self, path: PathLike) -> None:
        """Write one file that holds data only. A failure leaves an existing file as it was."""
        host_state.unrepeatable("writes a file")
        files.save(self._recorded, path)

    @classmethod
    def load(cls, path: PathLike) -> CapturedGraph:
        """Read what `save` wrote, in this version of Ingle or an earlier one."""
        host_state.unrepeatable("reads a file")
        return cls(files.load(path))

    def to_onnx(self, path: PathLike) -> None:
        """Write an ONNX model, with inputs `input_0`, ... and outputs `output_0`, ..."""
        if importlib.util.find_spec("onnx") is None:
            raise UnsupportedError("to_onnx needs an extra: pip install 'ingle[onnx]'")
        from ingle.formats.onnx.export import export

        host_state.unrepeatable("writes a file")
        export(self._recorded, path)

    def to_dot(self) -> str:
        """The graph in Graphviz's DOT language."""
        return dot.describe(self._recorded)

    def __reduce__(self) -> tuple[Any, ...]:
        record, arrays = self._recorded.encode()
        buffers = [codec.to_bytes(array) for array in arrays]
        counts = [len(call.outputs) for call, _ in self._graph.nodes]
        return CapturedGraph._restore, (record, buffers, counts)

    @classmethod
    def _restore(
        cls, record: codec.Plain, buffers: Sequence[Array], counts: list[int] | None = None
    ) -> CapturedGraph:
        """Pickles name this method. `counts` has each op's number of results.

        Values are numbered in order, so an op that has gained a result would shift all later ones.
        """
        load_every_chapter()
        if counts is None:
            return cls(RecordedGraph(first_release.decode(record, buffers), is_random=False))
        try:
            recorded = RecordedGraph.decode(record, buffers)
            for (call, _), count in zip(recorded.graph.nodes, counts, strict=True):
                if count != len(call.outputs):
                    raise DataError(f"the op {call.op} has changed")
        except (DataError, UnsupportedError) as error:
            raise type(error)(
                f"this graph can't be unpickled: {error}. If another release of Ingle pickled it, "
                "unpickle it there and call save(), whose files every later release loads"
            ) from error
        return cls(recorded)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(dot.label, each)) for each in (self.inputs, self.outputs))
        return f"CapturedGraph(({inputs}) -> ({outputs}), {len(self.ops)} ops)"
