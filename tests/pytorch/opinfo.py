"""Checks the ATen table against the samples that PyTorch tests its own ops with.

    python -m tests.pytorch.opinfo [--compile] [--dtypes float32,int64] [--samples N] [names...]

Each op's results and gradients are compared with PyTorch's. This is a program of its own because
importing PyTorch's samples takes seconds, and changes its global settings.
"""

import argparse
import collections
import contextlib
import functools
import io
import itertools
import logging
import random
import re
import sys
import warnings

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import ingle
from ingle.pytorch.backend import compile_graph
from tests.pytorch.known import has_undefined_values, is_known

BATCH = 16
"""The samples that share one trace."""
TOLERANCES = {torch.float16: 2e-2, torch.bfloat16: 6e-2}


class Samples(torch.nn.Module):
    """Calls an op on each of some samples, whose tensors are the arguments."""

    def __init__(self, op, samples):
        super().__init__()
        self.op, self.finishes = op, [each.output_process_fn_grad for each in samples]
        nested = [(each.input, each.args, each.kwargs) for each in samples]
        leaves, self.spec = pytree.tree_flatten(nested)
        self.others = [None if torch.is_tensor(x) else [x] for x in leaves]
        self.tensors = lambda: [fresh(x) for x in leaves if torch.is_tensor(x)]

    def train(self, mode=True):
        return self  # One mode saves a trace.

    def forward(self, *tensors):
        given = iter(tensors)
        leaves = [next(given) if x is None else x[0] for x in self.others]
        results = []
        for (x, args, kwargs), finish in zip(self.spec.unflatten(leaves), self.finishes):  # noqa: B905
            results += pytree.tree_leaves(finish(self.op(x, *args, **kwargs)))
        return results


def fresh(x):
    copied = x.detach().clone(memory_format=torch.contiguous_format)
    return copied.requires_grad_(x.requires_grad and x.is_floating_point())


def weighted_sum(results, tracked, convert):
    """A loss in which each element has a weight of its own."""
    rng, terms = np.random.default_rng(0), []
    for x in (x for x, is_tracked in zip(results, tracked, strict=True) if is_tracked):
        for part in (x.real, x.imag) if "complex" in str(x.dtype) else (x,):
            weights = rng.uniform(0.5, 1.5, tuple(part.shape)).astype("float32")
            terms.append((part * convert(weights)).sum())
    return sum(terms)


def in_torch(function, tensors, tracked=None):
    results = function(*tensors)
    tracked = tracked or [getattr(x, "requires_grad", False) for x in results]
    leaves = [x for x in tensors if x.requires_grad]
    loss = weighted_sum(results, tracked, torch.as_tensor)
    if not getattr(loss, "requires_grad", False):
        return results, [None] * len(leaves), tracked
    return results, torch.autograd.grad(loss, leaves, allow_unused=True), tracked


def in_ingle(module, device, tracked):
    imported = ingle.from_torch(module, tuple(module.tensors()), device=device)
    device = device.autodiff()
    pairs = [(ingle.asarray(x, device=device), x.requires_grad) for x in module.tensors()]
    inputs = [x.require_grad() if is_leaf else x for x, is_leaf in pairs]
    if not inputs:
        return imported(), []
    results = imported(*inputs)
    loss = weighted_sum(results, tracked, lambda w: ingle.asarray(w, device=device))
    grads = loss.backward() if getattr(loss, "requires_grad", False) else ingle.Gradients({})
    return results, [x.grad(grads) for x in inputs if x.is_leaf]


def compiled(module, device, tracked):
    torch._dynamo.reset()
    function = torch.compile(module, backend=compile_graph, options={"device": device})
    return in_torch(function, module.tensors(), tracked)[:2]


def as_array(x):
    is_tensor = isinstance(x, torch.Tensor | ingle.Tensor)
    return ingle.asarray(x, device="flex").numpy() if is_tensor else np.asarray(x)


def compare(found, expected, exact, tolerance):
    """`exact` gives PyTorch's result in float64, which counts if its rounding was the worse."""
    found, expected = as_array(found), as_array(expected)
    kinds = [(x.dtype, x.shape) for x in (found, expected)]
    assert kinds[0] == kinds[1], f"got {kinds[0]}, not {kinds[1]}"
    if tolerance is None:
        return
    if expected.dtype.kind in "biuOU":
        np.testing.assert_array_equal(found, expected)
        return
    found, expected = (
        x.astype("complex128" if x.dtype.kind == "c" else "d") for x in (found, expected)
    )
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    bounds = {"rtol": tolerance, "atol": tolerance * scale / 10, "equal_nan": True}
    if not np.allclose(found, expected, **bounds):
        with contextlib.suppress(RuntimeError):
            expected = np.where(np.isclose(found, expected, **bounds), expected, as_array(exact()))
        np.testing.assert_allclose(found, expected, **bounds)


def in_float64(module, tracked):
    tensors = [fresh(x.double()) if x.is_floating_point() else x for x in module.tensors()]
    results, gradients, _ = in_torch(module, tensors, tracked)
    return [*results, *gradients]


def check(op, samples, dtype, run, device):
    """The outcome, and what went wrong."""
    module = Samples(op.op, samples)
    try:
        results, gradients, tracked = in_torch(module, module.tensors())
    except Exception as error:
        return "PyTorch fails", error
    tolerance = None if has_undefined_values(op, samples[0]) else TOLERANCES.get(dtype, 2e-4)
    try:
        with contextlib.redirect_stderr(
            io.StringIO()
        ):  # PyTorch prints graphs that it gives up on.
            found = itertools.chain(*run(module, device, tracked))
        for at, (ours, theirs) in enumerate(zip(found, [*results, *gradients], strict=True)):
            if ours is None or theirs is None:  # No gradient stands for zeros.
                assert all(x is None or not as_array(x).any() for x in (ours, theirs)), (
                    "no gradient"
                )
            else:
                compare(ours, theirs, lambda at=at: in_float64(module, tracked)[at], tolerance)
    except Exception as error:
        error = getattr(error, "inner_exception", error)
        if "can't trace" in str(error):
            return "PyTorch fails", error
        if "ops that Ingle doesn't have" in str(error):
            return "unsupported", error
        if is_known(op, error):
            return "known to differ", error
        return "refused" if isinstance(error, ingle.IngleError) else "wrong", error
    return "right", None


def outcomes(op, dtype, most, run, device):
    """Each sample's outcome. A batch that isn't right is tried again one sample at a time."""
    torch.manual_seed(0)
    tracks = dtype.is_floating_point and dtype in op.supported_backward_dtypes("cpu")
    samples = list(op.sample_inputs("cpu", dtype, requires_grad=tracks and op.supports_autograd))
    for sample in samples:
        if op.name in ("sort", "argsort") and not sample.args:
            sample.kwargs["stable"] = True  # Or PyTorch puts a long row's ties in any order.
    samples = random.Random(0).sample(samples, min(most, len(samples)))
    samples.sort(key=functools.partial(has_undefined_values, op))
    groups = itertools.groupby(samples, functools.partial(has_undefined_values, op))
    for _, group in groups:
        while batch := list(itertools.islice(group, BATCH)):
            verdict = check(op, batch, dtype, run, device)
            is_settled = verdict[0] == "right" or len(batch) == 1
            for sample in batch:
                yield sample, *(verdict if is_settled else check(op, [sample], dtype, run, device))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="patterns of ops' names; by default, all")
    parser.add_argument("--device", default="flex")
    parser.add_argument("--dtypes", default="float32")
    parser.add_argument("--samples", type=int, default=10**6, help="the most for each op")
    parser.add_argument("--ops", type=int, default=len(op_db), help="a seeded choice of so many")
    parser.add_argument("--compile", action="store_true", help="go through torch.compile")
    settings = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    pattern = re.compile("|".join(settings.names) or ".*")
    ops = [op for op in op_db if pattern.fullmatch(op.full_name)]
    ops = random.Random(0).sample(ops, settings.ops) if settings.ops < len(ops) else ops
    run, device = compiled if settings.compile else in_ingle, ingle.Device(settings.device)
    totals = collections.Counter()
    for op, name in ((op, name) for op in ops for name in settings.dtypes.split(",")):
        if (dtype := getattr(torch, name)) not in op.supported_dtypes("cpu"):
            continue
        shown = set()
        for sample, outcome, error in outcomes(op, dtype, settings.samples, run, device):
            totals[outcome] += 1
            if error and outcome not in shown:
                shown.add(outcome)
                text = " ".join(f"{type(error).__name__}: {error}".split())[:300]
                detail = sample.summary()[:400] if outcome in ("wrong", "refused") else ""
                print(f"{outcome}: {op.full_name} {name}: {text} {detail}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in totals.most_common()))
    return bool(totals["wrong"] or totals["refused"] or not totals["right"])


if __name__ == "__main__":
    sys.exit(main())
