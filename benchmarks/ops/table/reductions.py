"""Reductions, scans, sorting and searching."""

import math

import torch

import ingle
from benchmarks.ops.operands import floats, indices, integers, mask, ties
from benchmarks.ops.timing import alike, timed

_REDUCTIONS = {
    "sum": torch.sum,
    "max": torch.amax,
    "min": torch.amin,
    "mean": torch.mean,
    "var": lambda x, axis: x.var(axis, correction=0),
    "std": lambda x, axis: x.std(axis, correction=0),
    "any": torch.any,
    "all": torch.all,
    "argmax": torch.argmax,
    "argmin": torch.argmin,
    "count_nonzero": torch.count_nonzero,
    "logsumexp": torch.logsumexp,
    "cumulative_sum": torch.cumsum,
    "cumulative_max": lambda x, axis: x.cummax(axis).values,
    "cumulative_min": lambda x, axis: x.cummin(axis).values,
    "logcumsumexp": torch.logcumsumexp,
    "sort": lambda x, axis: x.sort(dim=axis, stable=True).values,
    "argsort": lambda x, axis: x.argsort(dim=axis, stable=True),
    "nansum": torch.nansum,
    "nanmean": torch.nanmean,
    "nanvar": lambda x, axis: (x - x.nanmean(axis, True)).square().nanmean(axis),
    "nanstd": lambda x, axis: (x - x.nanmean(axis, True)).square().nanmean(axis).sqrt(),
    "nancumsum": lambda x, axis: x.nan_to_num(0).cumsum(axis),
    "nanmax": lambda x, axis: x.nan_to_num(-math.inf).amax(axis),
    "nanmin": lambda x, axis: x.nan_to_num(math.inf).amin(axis),
    "nanargmax": lambda x, axis: x.nan_to_num(-math.inf).argmax(axis),
    "nanargmin": lambda x, axis: x.nan_to_num(math.inf).argmin(axis),
}
_PRODUCTS = {
    "prod": torch.prod,
    "cumulative_prod": torch.cumprod,
    "nanprod": lambda x, axis: x.nan_to_num(1).prod(axis),
    "nancumprod": lambda x, axis: x.nan_to_num(1).cumprod(axis),
}


def _rows(s):
    return [floats(*s.matrix), -1]


def _vector(s):
    return [floats(*s.batched(share=s.pick(1, 16))), 0]


def _columns(s):
    return [floats(*s.matrix), 0]


def _odd_rows(s):
    """PyTorch's median is the lower of two middle elements, and Ingle's is their mean."""
    return [floats(s.matrix[0], s.matrix[1] | 1), -1]


def _repeated(s):
    return [ties(*s.batched(share=s.pick(1, 16)), distinct=s.pick(1000, 100_003))]


def _sorted(x):
    return x.sort().values


def _unique_all(x):
    values, inverse, counts = x.unique(return_inverse=True, return_counts=True)
    places = torch.arange(len(x), device=x.device)
    first = torch.full_like(counts, len(x)).scatter_reduce(0, inverse, places, "amin")
    return values, first, inverse, counts


def _histogram(x, bins, span=(0, 0)):
    return x.histc(bins, *span)


TIMINGS = [
    *(timed(name, _rows, peer) for name, peer in _REDUCTIONS.items()),
    *(
        timed(f"{name}: one long row", _vector, _REDUCTIONS[name])
        for name in ("sum", "argmax", "cumulative_sum", "sort", "argsort")
    ),
    *(
        timed(f"{name}: down columns", _columns, _REDUCTIONS[name])
        for name in ("sum", "max", "var", "cumulative_sum", "sort")
    ),
    *(
        timed(name, lambda s: [floats(*s.matrix, low=0.99, high=1.01), -1], peer)
        for name, peer in _PRODUCTS.items()
    ),
    timed("diff", lambda s: [floats(*s.matrix)]),
    timed("median", _odd_rows, lambda x, axis: x.median(axis).values),
    timed("median: of all", lambda s: [floats(s.vector[0] | 1)], torch.median),
    timed("nanmedian", _odd_rows, lambda x, axis: x.nanmedian(axis).values),
    timed("topk", lambda s: [floats(*s.matrix), s.pick(64, 5)], is_checked=False),
    timed(
        "topk: of a vocabulary",
        lambda s: [floats(*s.pick(s.batched(1 << 17), (3, 50257))), 50],
        is_checked=False,
    ),
    timed("kthvalue", lambda s: [floats(*s.matrix), s.pick(1000, 9)], is_checked=False),
    timed("mode", lambda s: [ties(*s.batched(s.pick(1024, 37), share=4))], is_checked=False),
    *alike("quantile nanquantile", lambda s: [floats(*s.batched(s.matrix[1], share=2)), 0.3, -1]),
    timed("nonzero", lambda s: [mask(*s.matrix)], lambda x: x.nonzero(as_tuple=True)),
    timed("argwhere", lambda s: [mask(*s.matrix)]),
    timed("searchsorted", lambda s: [floats(s.pick(1 << 16, 37)).then(_sorted), floats(*s.vector)]),
    timed("searchsorted in rows", lambda s: [floats(*s.matrix).then(_sorted), floats(*s.matrix)]),
    timed("isin", lambda s: [ties(*s.vector), ties(s.pick(512, 7))]),
    timed("bincount", lambda s: [integers(*s.vector, below=s.pick(1024, 100_003))]),
    timed(
        "bincount: with weights",
        lambda s: [indices(*s.vector, below=s.pick(1024, 7)), floats(*s.vector, low=0)],
    ),
    timed(
        "histogram",
        lambda s: [floats(*s.vector), s.pick(256, 7), (-2, 2)],
        _histogram,
        lambda *args: ingle.histogram(*args).counts,
    ),
    timed(
        "histogram of the span",
        lambda s: [floats(*s.vector), s.pick(256, 7)],
        _histogram,
        lambda *args: ingle.histogram(*args).counts,
        has_gradient=False,
    ),
    timed("unique_values", _repeated, torch.unique, has_gradient=False),
    timed("unique_counts", _repeated, lambda x: x.unique(return_counts=True), has_gradient=False),
    timed("unique_inverse", _repeated, lambda x: x.unique(return_inverse=True), has_gradient=False),
    timed("unique_all", _repeated, _unique_all, has_gradient=False),
    *alike("cov corrcoef", lambda s: [floats(*s.batched(s.pick(256, 7))[::-1])]),
]
