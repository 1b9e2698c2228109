"""The launches of flash attention, forward and backward."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ingle.compiler.kernel.ir import Geometry
from ingle.compiler.kernel.loops import ceil_div
from ingle.compiler.kernel.templates.attention import backward, forward
from ingle.compiler.kernel.templates.attention.problem import Factors, Form, Sizes
from ingle.compiler.kernel.templates.tiles import Tiling
from ingle.compiler.layout import ALIGNMENT, Layout, Strides, broadcast_strides
from ingle.core import dtypes
from ingle.core.shapes import Shape, contiguous_strides, inverse_permutation
from ingle.core.symbolic import surely_divides, surely_equal
from ingle.engine.attention import tiles
from ingle.engine.kernel_cache import KernelCache
from ingle.engine.templates import Pass, TemplateRoutine
from ingle.functions.neural.attention_blocks import Options
from ingle.ir.op import Call, Spec

_UNLIMITED = 1 << 30
_MOST_PARTS = 32
_FEW_KEYS = 512
_MOST_STEPS_UNSPLIT = 4


def memory_order(ndim: int) -> Shape:
    """With positions outside heads, joining the heads copies nothing."""
    axes = tuple(range(ndim))
    return axes if ndim < 3 else (*axes[:-3], axes[-2], axes[-3], axes[-1])


def _run_of(mask: Layout) -> int:
    if mask.shape[-1:] == (1,) or mask.strides[-1:] != (1,):
        return 0
    is_even = mask.aligned and math.gcd(2, mask.shape[-1], *mask.strides[:-1]) == 2
    return 1 + is_even


class _Flash(TemplateRoutine):
    """Its operands are the op's, with any two spans after the masks."""

    first: int
    """The position of q."""
    fixed: int
    """How many operands come before the masks."""

    def __init__(self, kernels: KernelCache, call: Call) -> None:
        super().__init__(kernels, call)
        self.name, self.options = call.op.name.removeprefix("flash_"), Options(**self.attrs())
        (q, k, v), extras = self.call.inputs[self.first :][:3], self.call.inputs[self.fixed :]
        is_written_out = call.attrs.get("is_written_out", False)
        extras = extras[: len(extras) - is_written_out]
        *self.batch, heads, queries, width = (1,) * (3 - q.ndim) + q.shape
        key_heads, keys, _ = (1, *k.shape)[-3:]
        back, ahead = self.options.reach(queries, keys)
        reach = -_UNLIMITED if back is None else back, _UNLIMITED if ahead is None else ahead
        reach = max(reach[0], -queries), min(reach[1], keys)
        self.sizes = Sizes(math.prod(self.batch) * key_heads, key_heads, queries, keys, *reach)
        self.rows = queries * heads // key_heads
        self.form = Form(
            q.dtype,
            width,
            v.shape[-1],
            heads // key_heads,
            len(self.batch),
            masks=tuple((each.dtype, 0) for each in extras if not each.dtype.is_integer),
            has_spans=any(each.dtype is dtypes.int32 for each in extras),
            has_bias=call.attrs.get("has_bias", False),
            softcaps=self.options.softcap is not None,
            drops=bool(self.options.dropout_p),
            is_written_out=is_written_out,
            tiling=backward.SURVEY,
        )

    def attrs(self) -> dict[str, Any]:
        return {name: value for name, value in self.call.attr_items if name in Options._fields}

    def tiling(self, makes: str) -> Tiling | None:
        rows = self.rows if makes[0] in "oq" else self.sizes.keys
        widths = self.form.width, self.form.value_width
        is_idle = self.sizes.tasks * 1024 <= self.target.parallelism
        is_brief = makes == "o" and is_idle and self.sizes.keys <= _FEW_KEYS
        return tiles.choose(self.target, self.form.dtype, widths, makes, rows, is_brief)

    def accepts(self, position: int, layout: Layout) -> bool:
        steps = zip(layout.shape, layout.strides, strict=True)
        if layout.is_view and sum(abs(step) * (size - 1) for size, step in steps) >= 2**31:
            return False
        if position >= self.fixed or surely_equal(layout.shape[-1], 1):
            return True
        pairs = zip(layout.shape[:-1], layout.strides, strict=False)
        run = ALIGNMENT // layout.dtype.itemsize
        in_runs = all(surely_equal(size, 1) or surely_divides(run, step) for size, step in pairs)
        is_aligned = not self.target.is_gpu or (layout.aligned and in_runs)
        return is_aligned and surely_equal(layout.strides[-1], 1)

    def output_order(self, position: int) -> Shape | None:
        is_vectors = position < (3 if self.first else 1)
        return memory_order(self.call.outputs[position].ndim) if is_vectors else None

    def form_for(self, layouts: Sequence[Layout]) -> Form:
        masks = layouts[self.fixed :][: len(self.form.masks)]
        return self.form._replace(masks=tuple((x.dtype, _run_of(x)) for x in masks))

    def strides(self, layouts: Sequence[Layout]) -> list[Strides]:
        """Of the operands and results, along all the kernels' axes."""
        found = [(each.shape, each.strides) for each in layouts]
        for position, (shape, _, _) in enumerate(self.call.outputs):
            order = self.output_order(position) or tuple(range(len(shape)))
            dense = contiguous_strides(tuple(shape[axis] for axis in order))
            found.append((shape, tuple(dense[axis] for axis in inverse_permutation(order))))
        return [broadcast_strides(*each, (0,) * (len(self.batch) + 3)) for each in found]

    def launch(
        self, strides: Sequence[Strides], recipe: Any, groups: int, *own: int | Sequence[int]
    ) -> Pass:
        """`own` is the kernel's arguments after `Problem`'s: a position is an operand or a result
        with its strides, or scratch; a sequence is more numbers."""
        form: Form = getattr(recipe[1], "form", recipe[1])
        extras = range(self.fixed, len(self.call.inputs)) if form.tiling != forward.MERGE else ()
        buffers = [*range(self.first, self.first + 3), *extras]
        numbers: list[Any] = [step for each in buffers for step in strides[each]]
        options = self.options
        factors = Factors(
            options.scale,
            options.softcap or 1.0,
            options.keep_scale,
            float(not self.form.is_written_out),
        )
        numbers += [*self.batch, *self.sizes, *factors, options.keep_below]
        for each in own:
            if isinstance(each, int):
                buffers.append(each)
                numbers += strides[each] if each < len(strides) else ()
            else:
                numbers += each
        work = self.sizes.tasks * self.rows * self.sizes.keys * form.width
        return Pass(recipe, Geometry(groups, form.tiling.threads, work=work), buffers, numbers)


class FlashAttention(_Flash):
    first, fixed = 0, 3

    def __init__(self, kernels: KernelCache, call: Call) -> None:
        super().__init__(kernels, call)
        self.fits = (tiling := self.tiling("o")) is not None
        self.form = self.form._replace(tiling=tiling or self.form.tiling)
        self.groups = self.sizes.tasks * ceil_div(self.rows, self.form.tiling.rows)
        self.parts = self._parts()
        lines = self.sizes.tasks * self.rows * self.parts * (self.parts > 1)
        self.scratch = (max(4 * lines * self.form.value_width, 16), max(8 * lines, 16))

    def _parts(self) -> int:
        """With few rows, the keys are split so that the whole device has work."""
        keys, tiling = self.sizes.keys, self.form.tiling
        if (
            not self.target.is_gpu
            or keys <= _MOST_STEPS_UNSPLIT * tiling.depth
            or self.rows > tiling.rows
        ):
            return 1
        wanted = self.target.parallelism // (256 if tiling.rows <= 32 else 1024)
        return max(min(wanted // self.groups, ceil_div(keys, 2 * tiling.depth), _MOST_PARTS), 1)

    def passes(self, layouts: Sequence[Layout]) -> Sequence[Pass]:
        launch, form = functools.partial(self.launch, self.strides(layouts)), self.form_for(layouts)
        out, log_total, sums, statistics = range(len(layouts), len(layouts) + 4)
        if self.parts == 1:
            return [launch((forward.forward_kernel, form), self.groups, out, log_total)]
        parts = (sums, statistics, [self.parts])
        threads = self.sizes.tasks * self.rows * form.value_width // forward.MERGE_RUN
        merging = Form(*form[:5], (), False, False, False, False, False, forward.MERGE)
        groups = ceil_div(threads, forward.MERGE.threads)
        return [
            launch((forward.part_kernel, form), self.groups * self.parts, *parts),
            launch((forward.merge_kernel, merging), groups, *parts, out, log_total),
        ]


class FlashAttentionBackward(_Flash):
    """With `mask_gradient`, its last result is the gradient of all the scores."""

    first, fixed = 1, 6

    def __init__(self, kernels: KernelCache, call: Call, repairs: bool = False) -> None:
        super().__init__(kernels, call)
        self.repairs, by_key = repairs, ["kv"] if self.tiling("kv") else ["k", "v"]
        by_query = "qs" if self.options.mask_gradient else "q"
        self.tilings = {makes: self.tiling(makes) for makes in (by_query, *by_key)}
        self.fits = all(self.tilings.values())
        self.scratch = (4 * backward.NOTE * self.sizes.tasks * self.rows, 4 * backward.SURVEYS)

    def passes(self, layouts: Sequence[Layout]) -> Sequence[Pass]:
        launch, count = functools.partial(self.launch, self.strides(layouts)), len(layouts)
        results = dict(zip("qkvs", range(count, count + len(self.call.outputs)), strict=False))
        notes, flags = count + len(results), count + len(results) + 1
        found = []
        if self.repairs:
            recipe = backward.survey_kernel, self.form.dtype
            grid = Geometry(backward.SURVEYS, backward.SURVEY.threads)
            found.append(Pass(recipe, grid, (5, flags), [self.sizes.tasks * self.rows]))
        for makes, tiling in self.tilings.items():
            assert tiling
            by_query = makes[0] == "q"
            kernel: Callable[..., Any] = backward.query_kernel if by_query else backward.key_kernel
            form = backward.Backward(
                self.form_for(layouts)._replace(tiling=tiling), makes, self.repairs
            )
            groups = self.sizes.tasks * ceil_div(
                self.rows if by_query else self.sizes.keys, tiling.rows
            )
            own: list[Any] = [0, *(4, 5) * by_query, *map(results.get, makes), notes]
            if self.repairs:
                groups = min(groups, self.target.parallelism // 1024)
                own += [flags, [groups]]
            found.append(launch((kernel, form), groups, *own))
        return found


def scores_like(q: Spec, k: Spec) -> Spec:
    return Spec((*q.shape[:-1], k.shape[-2]), q.dtype)
