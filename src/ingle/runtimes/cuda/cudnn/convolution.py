"""Convolution and its two gradients."""

from __future__ import annotations

from collections.abc import Sequence

from ingle.compiler.layout import Layout
from ingle.core import dtypes
from ingle.core.shapes import Shape
from ingle.device.implementations import implements
from ingle.engine.engine import Engine
from ingle.functions.neural import convolution_ops
from ingle.ir.graph import Graph
from ingle.ir.op import Call, Spec
from ingle.runtimes.cuda.cudnn import few_channels
from ingle.runtimes.cuda.cudnn.library import cudnn_for
from ingle.runtimes.cuda.cudnn.problem import Operand, Problem, strides_in
from ingle.runtimes.cuda.cudnn.routine import CudnnRoutine

_OPS = {
    convolution_ops.convolution: ("conv_fprop", ("image", "weight")),
    convolution_ops.convolution_input_gradient: ("conv_dgrad", ("loss", "filter")),
    convolution_ops.convolution_weight_gradient: ("conv_wgrad", ("loss", "image")),
}
"""Each op's method in cuDNN's graph, and what that calls the operands."""

_NOT_PLAIN_SUMS = ("FFT", "WINOGRAD", "REDUCED_PRECISION_REDUCTION")
"""These lose precision, and the first two spread a NaN beyond the windows that hold it."""
_TF32 = ("TENSOR_CORE", "DOWN_CONVERT_INPUTS")


class Convolution(CudnnRoutine):
    @classmethod
    def suits(cls, call: Call) -> bool:
        return (
            super().suits(call)
            and call.output.dtype in (dtypes.float16, dtypes.bfloat16, dtypes.float32)
            and len(call.attrs["stride"]) <= 3
        )

    @property
    def _uses_tensor_cores(self) -> bool:
        is_half = self.call.output.dtype is not dtypes.float32
        return is_half or self.settings.matmul_precision == "tf32"

    def _order(self, ndim: int) -> Shape:
        """Tensor cores need the channels last; the other kernels prefer them first."""
        return (0, *range(2, ndim), 1) if self._uses_tensor_cores else tuple(range(ndim))

    def input_order(self, position: int) -> Shape:
        return self._order(len(self.call.output.shape))

    output_order = input_order

    def accepts(self, position: int, layout: Layout) -> bool:
        wanted = strides_in(self.input_order(position), layout.shape)
        axes = zip(layout.shape, layout.strides, wanted, strict=True)
        return layout.aligned and all(size == 1 or own == other for size, own, other in axes)

    def problem(self, layouts: Sequence[Layout]) -> Problem:
        (method, names), attrs = _OPS[self.call.op], self.call.attrs
        # cuDNN has no convolution along one axis, and it tells the groups from the shapes.
        missing = len(attrs["stride"]) == 1

        def operand(spec: Spec) -> Operand:
            shape = (*spec.shape[:2], *(1,) * missing, *spec.shape[2:])
            return Operand(shape, strides_in(self._order(len(shape)), shape), spec.dtype)

        return Problem(
            method,
            tuple(zip(names, map(operand, self.call.inputs), strict=True)),
            (operand(self.call.output),),
            tuple(
                (name, (neutral,) * missing + attrs[name])
                for name, neutral in (("stride", 1), ("padding", 0), ("dilation", 1))
            ),
            _NOT_PLAIN_SUMS + (() if self._uses_tensor_cores else _TF32),
        )


@implements("plan", "cuda", convolution_ops.convolution, when=few_channels.suits)
def _with_more_channels(engine: Engine, call: Call) -> Graph | None:
    return few_channels.rewritten(call) if cudnn_for(engine.runtime) else None


implements("plan", "cuda", *_OPS, when=Convolution.suits)(Convolution.build)
