"""Attention and convolution by cuDNN, for the calls where it gives the decomposition's results."""

from __future__ import annotations

from ingle.ir.op import Op
from ingle.runtimes.cuda.cudnn import attention, convolution
from ingle.runtimes.cuda.cudnn.routine import CudnnRoutine

ROUTINES: dict[Op, type[CudnnRoutine]] = {
    **dict.fromkeys(attention.OPS, attention.Attention),
    **dict.fromkeys(convolution.OPS, convolution.Convolution),
}
