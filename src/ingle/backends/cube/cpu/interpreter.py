"""Runs a queued op with NumPy, so that small work which is seen once waits for no compiler."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ingle.backends.cube.cpu import functions
from ingle.backends.cube.cpu.arrays import array_of, view_in
from ingle.backends.ndarray.backend import BUILDERS
from ingle.core.errors import IngleError
from ingle.core.host_data import QUIET_NUMPY
from ingle.engine.engine import Engine
from ingle.engine.lazy_buffer import LazyBuffer
from ingle.engine.segment import Weight
from ingle.engine.tokens import CallToken, Token
from ingle.ir import ops
from ingle.ir.graph import Graph, only_views
from ingle.ir.op import Call, Sizes

_PRIMITIVES_PER_PLAN = 2000
"""Interpreting about this many costs what compiling a composite does."""


class _UnsuitableError(Exception):
    """The op needs a plan after all."""


def interpret(
    engine: Engine, token: Token, sizes: Sizes, operands: Sequence[Any]
) -> Sequence[LazyBuffer] | None:
    if token.is_commit:  # Nothing has failed, or the pieces would have been given up.
        return operands[1:]
    if not isinstance(token, CallToken) or token.interpreted > _PRIMITIVES_PER_PLAN:
        return None
    arrays: list[Any] = [array_of(x) if isinstance(x, LazyBuffer) else x for x in operands]
    if any(each is None for each in arrays):
        return None
    call = token.call([*map(np.shape, arrays)], sizes)

    def apply(call: Call, arrays: Sequence[Any]) -> Sequence[Any]:
        _check_suits(engine, call)
        if call.op in ops.PRIMITIVES or call.op.name in BUILDERS:
            if call.op.elementwise and call.op in ops.PRIMITIVES:
                function = functions.elementwise(engine, call)
            else:
                function = BUILDERS[call.op.name](call)
            return [np.asarray(function(*arrays))]
        if call.op.expand is None:
            raise _UnsuitableError
        graph: Graph = call.op.expand(call)
        token.interpreted += len(graph.nodes)
        return graph.evaluate(arrays, lambda constant: constant.value, apply)

    try:
        results = QUIET_NUMPY.copy().run(apply, call, arrays)
    except (_UnsuitableError, IngleError):  # A plan reports a bad index in the usual way.
        return None
    is_view = len(operands) == 1 and only_views(call)
    if is_view and all(np.may_share_memory(arrays[0], each) for each in results):
        return [view_in(operands[0], each) for each in results]
    engine.stats.kernels_launched += 1
    pairs = zip(results, call.outputs, strict=True)
    return [engine.store(np.asarray(each, spec.dtype.numpy, "C")) for each, spec in pairs]


def _check_suits(engine: Engine, call: Call) -> None:
    is_small = call.op.layout or all(Weight.of(x.size) == Weight.SMALL for x in call.outputs)
    has_large_input = any(Weight.of(spec.size) == Weight.LARGE for spec in call.inputs)
    if not is_small or has_large_input or engine.implementation("extension", call):
        raise _UnsuitableError
