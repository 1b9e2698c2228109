"""A plan's key, which says what the queued ops are and leaves out their sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ingle.compiler.schedule.commits import Cancellation
from ingle.compiler.schedule.dag import DagNode
from ingle.compiler.schedule.translate import Translator
from ingle.core.cache import cached
from ingle.core.dtypes import DType
from ingle.core.shapes import Shape
from ingle.ir.commit import commit
from ingle.ir.op import SIZE_ATTRIBUTES, Call, Op, Sizes, Spec

PlanKey: TypeAlias = tuple[tuple[Any, ...], tuple[int, ...], Cancellation]
"""Each slot's entry, the slots whose results are still held, and which updates to cancel. An
entry is a layout's form for an input, a dtype for a scalar, a token with its operands' slots for
an op, or `None` for each of an op's results after the first."""

SlotSizes: TypeAlias = tuple[Sizes, ...]
"""What the key leaves out: for each slot, the `sizes` of its layout or its call, or `()`."""

Translate: TypeAlias = Callable[[Translator, list[DagNode], Sizes], Sequence[DagNode]]


class Token:
    """An op in a plan's key, where it hashes by identity. `translate` adds its nodes to a DAG."""

    is_view = is_commit = updates = False
    checks_indices = False
    """It has gathered or scattered, at some size."""

    def __init__(self, translate: Translate, updates: bool = False) -> None:
        self.translate, self.updates = translate, updates

    def call(self, shapes: Sequence[Shape], sizes: Sizes) -> Call | None:
        """The call that it stands for, if it is one, on operands of these shapes."""
        return None


class CallToken(Token):
    """What the calls of one op share, if they differ only in sizes. Get one from `token_of`."""

    def __init__(
        self,
        op: Op,
        operands: tuple[tuple[DType, bool], ...],
        attrs: tuple[tuple[str, Any], ...],
        implementation: Any,
    ) -> None:
        """`implementation` only keys the cache: a redefined extension op mustn't find old plans."""
        self.op, self._operands, self._attrs = op, operands, attrs
        self.is_view, self.is_commit, self.updates = op.layout, op is commit, bool(op.replaces)
        self.interpreted = 0
        """How many primitives were run in its name with no plan."""

    def translate(
        self, translator: Translator, nodes: list[DagNode], sizes: Sizes
    ) -> Sequence[DagNode]:
        return translator.results(self.call([each.shape for each in nodes], sizes), nodes)

    def call(self, shapes: Sequence[Shape], sizes: Sizes) -> Call:
        return _call(self, tuple(shapes), sizes)

    def attrs(self, sizes: Sizes) -> dict[str, Any]:
        rest = iter(sizes)
        return {name: next(rest) if name in SIZE_ATTRIBUTES else x for name, x in self._attrs}

    def _checked_call(self, shapes: Sequence[Shape], sizes: Sizes) -> Call:
        specs = (Spec(shape, *rest) for shape, rest in zip(shapes, self._operands, strict=True))
        return self.op.call(*specs, **self.attrs(sizes))


_call = cached(CallToken._checked_call, name="calls")
_token = cached(CallToken, 32768, "tokens")


def token_of(call: Call, implementation: Any = None) -> CallToken:
    attrs = [(name, _form_of(x) if name in SIZE_ATTRIBUTES else x) for name, x in call.attr_items]
    operands = [spec[1:] for spec in call.inputs]
    return _token(call.op, tuple(operands), tuple(attrs), implementation)


def _form_of(size: Any) -> int | None:
    return len(size) if type(size) is tuple else None
