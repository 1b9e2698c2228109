"""Attention and convolution by cuDNN, for the calls where it gives the decomposition's results."""

from __future__ import annotations

from ingle.backends.cube.runtimes.cuda.cudnn import attention, convolution
from ingle.backends.cube.runtimes.cuda.cudnn.routine import CudnnRoutine
from ingle.ir.op import Op

ROUTINES: dict[Op, type[CudnnRoutine]] = {
    **dict.fromkeys(attention.OPS, attention.Attention),
    **dict.fromkeys(convolution.OPS, convolution.Convolution),
}
