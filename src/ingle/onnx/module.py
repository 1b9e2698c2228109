"""An ONNX model as a module."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

import ingle
from ingle.core import host_state
from ingle.core.dtypes import DType, as_dtype
from ingle.core.errors import DataError
from ingle.core.files import PathLike, as_path, brief
from ingle.device.device import Device, DeviceLike, as_device
from ingle.formats.onnx.model import Model
from ingle.formats.onnx.reader import blaming, read
from ingle.nn.module import Module
from ingle.nn.parameters import parameter
from ingle.onnx import analysis, inputs
from ingle.onnx.context import Context, Value, carried
from ingle.onnx.program import Program, objection
from ingle.tensor.tensor import Tensor


def load(path: PathLike, device: DeviceLike | None = None) -> OnnxModule:
    """The model in an ONNX file, as a module. On an autodiff device, it can be trained.

    One `UnsupportedError` lists all the ops that can't be run. A file that is damaged, or whose
    external data lies outside its folder, gives a `DataError`.
    """
    path, target = as_path("onnx.load", path), as_device(device)
    host_state.unrepeatable("reads a file")
    model = read(path, objection)
    with blaming(path):
        stored, shapes = analysis.classify(model)
        on_host = {name: np.array(carried(model.constants[name])) for name in stored.on_host}
        program = Program(model.graph, on_host, shapes, analysis.narrow_types(model))
    return OnnxModule(model, program, stored, target)


class OnnxModule(Module):
    """What `load` gives. It takes inputs by position or name, and returns one tensor or a tuple.

    Inputs are tensors, arrays, lists or numbers, and are converted to their declared dtypes.
    """

    weights: dict[str, Tensor]
    """The parameters and buffers, under their names in the file."""
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    metadata: dict[str, str]
    """The file's `metadata_props`."""
    _placement: Tensor
    """It follows `to_device` and `astype`, so that constants and inputs can follow too."""

    def __init__(
        self, model: Model, program: Program, stored: analysis.Stored, device: Device
    ) -> None:
        self._program = program
        self._input_types = dict(zip(model.graph.inputs, model.input_types, strict=True))
        self.input_names, self.output_names = model.graph.inputs, model.graph.outputs
        self.metadata, self.training = model.metadata, False

        def uploaded(name: str) -> Tensor:
            return ingle.asarray(carried(model.constants[name]), device=device)

        self.weights = {name: parameter(uploaded(name)) for name in stored.parameters}
        self.weights |= {name: uploaded(name).inner() for name in stored.buffers}
        self._buffers = dict.fromkeys(stored.buffers, True)
        if "_placement" in self.weights:
            raise DataError("onnx.load: a weight can't be named '_placement'")
        self._float = _main_float(model, stored.parameters)
        self.register_buffer(
            "_placement", ingle.asarray(np.zeros((), self._float.numpy), device=device), False
        )

    def _members(self) -> list[tuple[str, Module | Tensor]]:
        return [(name.removeprefix("weights."), each) for name, each in super()._members()]

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        # `jit` doesn't look into this code, so tell it that the call depends on the weights.
        host_state.inspected(self, lambda value: value is self.weights or value is self._placement)
        program, dtype = self._program, self._placement.dtype
        floats = {} if dtype is self._float else {self._float: dtype}
        context = Context(self._placement.device.inner(), program.constants | self.weights, floats)
        given = [
            inputs.checked(context, name, x, self._input_types[name], name in program.shapes)
            for name, x in inputs.by_name(self._input_types, args, kwargs).items()
        ]
        results = [_result(context, each) for each in program.main(context, given)]
        return results[0] if len(results) == 1 else tuple(results)

    def extra_repr(self) -> str:
        types = self._input_types.items()
        return ", ".join(f"{brief(name)}: {inputs.describe(type_)}" for name, type_ in types)


def _main_float(model: Model, parameters: list[str]) -> DType:
    """The dtype of most of the weights."""
    sizes = Counter[DType]()
    for name in parameters:
        sizes[as_dtype(model.constants[name].dtype)] += model.constants[name].size
    return max(sizes, key=sizes.__getitem__, default=ingle.float32)


def _result(context: Context, value: Value) -> Value:
    """A tensor of its own, since an output may be an input or a weight."""
    if isinstance(value, list):
        return [_result(context, each) for each in value]
    return None if value is None else context.tensor(value).copy()
