"""One thing to time, as a step of Ingle's and a step of PyTorch's on the same values."""

import functools
import re
from typing import NamedTuple

import ml_dtypes
import numpy as np
import torch

import ingle
from benchmarks.ops.operands import Draw, Shapes, floats
from benchmarks.ops.table import TIMINGS
from benchmarks.ops.timing import Timing
from ingle.testing import rows

_ROWS = {row.name: row for row in rows()}
_COMPARED = 1 << 12
_TOLERANCE = 0.02
"""Results are compared to catch a wrong peer or a broken kernel. The op table checks accuracy."""


class UnsupportedCaseError(Exception):
    """The device lacks a dtype, or the results have no gradient."""


class Case(NamedTuple):
    timing: Timing
    shapes: Shapes
    is_gradient: bool

    def __str__(self):
        return f"{self.timing.name}{', gradient' * self.is_gradient} ({self.shapes})"


def untimed_rows():
    return sorted(set(_ROWS) - {timing.row_name for timing in TIMINGS})


def _has_gradient(timing):
    row = _ROWS.get(timing.row_name)
    return timing.has_gradient and not timing.creates and (row is None or row.differentiable)


def cases(patterns, size):
    """The cases in whose names one of the regular expressions is found; with none, all."""
    every = [
        Case(timing, Shapes(is_large, size), is_gradient)
        for timing in TIMINGS
        for is_large in (True, False)
        for is_gradient in ((False, True) if _has_gradient(timing) else (False,))
    ]
    return [case for case in every if any(re.search(p, str(case)) for p in patterns or [""])]


def _to_numpy(x):
    x = x.detach().resolve_conj().resolve_neg().cpu()
    if x.dtype is torch.bfloat16:
        return x.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return x.numpy()


class Place:
    """A device of Ingle's, and PyTorch's name for the same hardware."""

    def __init__(self, device):
        self.device = device
        self.torch = "cuda" if device.hardware().kind == "gpu" else "cpu"
        self.operand = functools.lru_cache(8)(self._operand)

    def _operand(self, draw, seed):
        theirs = draw.make(self.torch, seed)
        if not self.device.supports_dtype(getattr(ingle, str(theirs.dtype).removeprefix("torch."))):
            raise UnsupportedCaseError
        shares = self.torch == "cuda" and str(self.device).startswith("cuda")
        if shares and not theirs.is_complex():
            ours = ingle.from_dlpack(theirs, copy=True)
        else:
            ours = ingle.asarray(_to_numpy(theirs), device=self.device, copy=True)
        self.device.sync()
        return ours, theirs

    def wait_for_torch(self):
        if self.torch == "cuda":
            torch.cuda.synchronize()


def _results(result, is_flattened):
    results = list(result) if isinstance(result, tuple | list) else [result]
    return [x.reshape((-1,)) for x in results] if is_flattened else results


def _is_float(x):
    return isinstance(x, torch.Tensor) and x.is_floating_point()


def _real_parts(xp, results):
    is_complex = torch.is_complex if xp is torch else lambda x: x.dtype.kind == "complex"
    return [y for x in results for y in ((xp.real(x), xp.imag(x)) if is_complex(x) else (x,))]


class Steps:
    """`ours` and `theirs` each start one call, and give a list of its results."""

    def __init__(self, case, place):
        self._timing, self._place = case.timing, place
        given = case.timing.arguments(case.shapes)
        pairs = [
            place.operand(each, seed) if isinstance(each, Draw) else (each, each)
            for seed, each in enumerate(given)
        ]
        self._ours, self._theirs = ([pair[side] for pair in pairs] for side in (0, 1))
        self._function = case.timing.ours or _ROWS[case.timing.row_name].function
        self.ours, self.theirs = self._our_call, self._their_call
        self._is_checked = case.timing.is_checked and (
            case.timing.is_gradient_checked or not case.is_gradient
        )
        self._weights = {}
        self._tracked = [
            position
            for position, each in enumerate(given)
            if case.is_gradient and _is_float(self._theirs[position]) and each.is_tracked
        ]
        if case.is_gradient:
            self._track()

    def _our_call(self):
        options = {"device": self._place.device} if self._timing.creates else {}
        return _results(self._function(*self._ours, **options), self._timing.is_flattened)

    def _their_call(self):
        options = {"device": self._place.torch} if self._timing.creates else {}
        return _results(self._timing.peer(*self._theirs, **options), self._timing.is_flattened)

    def _track(self):
        tracking = self._place.device.autodiff()
        for position in self._tracked:
            self._theirs[position] = self._theirs[position].detach().requires_grad_()
            self._ours[position] = ingle.asarray(
                self._ours[position], device=tracking
            ).require_grad()
        for position, x in enumerate(_real_parts(torch, self._their_call())):
            if x.requires_grad:
                weights = floats(*x.shape, low=0.5, dtype=x.dtype)
                self._weights[position] = self._place.operand(weights, len(self._ours))
        if not self._weights:
            raise UnsupportedCaseError
        self.ours, self.theirs = self._our_gradients, self._their_gradients

    def _our_gradients(self):
        results = _real_parts(ingle, self._our_call())
        terms = [(results[i] * weights).sum() for i, (weights, _) in self._weights.items()]
        gradients = sum(terms[1:], terms[0]).backward()
        return [*results, *(self._ours[i].grad(gradients) for i in self._tracked)]

    def _their_gradients(self):
        results = _real_parts(torch, self._their_call())
        gradients = torch.autograd.grad(
            [results[i] for i in self._weights],
            [self._theirs[i] for i in self._tracked],
            [weights for _, weights in self._weights.values()],
            allow_unused=True,
        )
        return [*results, *gradients]

    def check(self):
        """Compare evenly spaced elements of each result."""
        ours, theirs = self.ours(), self.theirs()
        self._place.device.sync()
        for got, wanted in zip(ours, theirs, strict=True) if self._is_checked else ():
            if isinstance(got, ingle.Tensor) and isinstance(wanted, torch.Tensor):
                _compare(got, wanted)

    def work(self):
        """The bytes and the floating-point operations that the call can't do without."""
        results = self.theirs()
        weights = [weights for _, weights in self._weights.values()]
        tensors = [x for x in (*self._theirs, *weights, *results) if isinstance(x, torch.Tensor)]
        count = self._timing.products
        flops = 2 * results[0].numel() * count(*self._theirs) if count else 0
        is_half = results[0].dtype is torch.float16 if count else False
        return sum(x.nbytes for x in tensors), flops * (3 if weights else 1), is_half


def _compare(got, wanted):
    if got.shape != wanted.shape:
        raise AssertionError(f"the shape is {got.shape}, and PyTorch's {tuple(wanted.shape)}")
    step = got.size // _COMPARED | 1
    got = got.detach().reshape((-1,))[::step].numpy().astype(np.complex128)
    wanted = _to_numpy(wanted.reshape(-1)[::step]).astype(np.complex128)
    error = np.linalg.norm(got - wanted)
    if not error <= _TOLERANCE * np.linalg.norm(wanted) + 1e-20:
        raise AssertionError(f"it differs from PyTorch by {error / np.linalg.norm(wanted):.2g}")
