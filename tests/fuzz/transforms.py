"""Random stacks of transforms. The reference has Python's loops in their place, and only `grad`.

Each line defines a function of a vector `x` and a matrix `w`, from the one before it, `f`.
"""

import random
from typing import NamedTuple

import numpy as np

import ingle

_BASES = (
    "ingle.tanh(w @ x) * x",
    "ingle.softmax(x @ w) + x.detach() * w[0]",
    "ingle.layer_norm(ingle.linear(x, w, x), w[1]) / 2",
    "ingle.sin(ingle.cumulative_sum(x * w[ingle.argmax(x)]))",
    "steeper(x * w.sum(0) / 3)",
    "ingle.linalg.solve(w @ w.T + ingle.eye(3, dtype=x.dtype, device=x.device), x)",
    "written(ingle.sort(x), ingle.argmin(x), (w * w).mean())",
    "ingle.conv1d(x[None, None], w[None, :1], padding=1)[0, 0] * ingle.sigmoid(x)",
)
_REVERSE = (
    "grad(lambda x: (f(x, w) * x).sum())(x)",
    "grad(lambda w: f(x, w).sum())(w) @ x",
    "vjp(f, x, w)[1](w[0])[1].sum(0)",
    "jacrev(f)(x, w) @ x",
)
_OTHERS = (
    "vmap(lambda row: f(x + row, w))(w).mean(0)",
    "vmap(f, (None, 2), 1)(x, ingle.stack([w, w.T], axis=2))[:, 1]",
    "vmap(f, (1, None))(w * x, w).sum(1)",
    "jvp(f, (x, w), (w[1], w * x))[1]",
    "jvp(lambda w: f(x, w), (w,), (w.T,))[1]",
    "x @ jacfwd(f)(x, w)",
    "scan(lambda c, row: (ingle.tanh(f(c, w) + row), c), x, w[:2])[0]",
    "scan(lambda c, row: (c * row / 2, f(c, w)), x, w[:2], reverse=True)[1][0]",
    "scan(lambda c, _: ((c[1], f(c[0], w) / 2), c[1]), (x, w[0].detach()), None, 2)[1].sum(0)",
    "cond(x[0] > w[0, 0], f, lambda x, w: x * w[2], x, w)",
    "cond(w[1, 1] > 0, lambda: -x, lambda: f(x, w))",
    "jit(f)(x, w)",
    "checkpoint(f)(x, w)",
)
_WHILE = "while_loop(lambda c: c[0] < x[0], lambda c: (c[0] + 1, f(c[1], w) / 2), (-1, x))[1]"


@ingle.custom_gradient(lambda g, x, out: g * (out + x))
def steeper(x):
    return ingle.sin(x)


def written(x, i, value):
    x = x.copy()
    x[i] = value
    return x


def _vmap(f, in_axes=0, out_axes=0):
    def looped(*args):
        axes = in_axes if isinstance(in_axes, tuple) else (in_axes,) * len(args)
        columns = [
            None if at is None else ingle.unstack(x, axis=at)
            for x, at in zip(args, axes, strict=True)
        ]
        size = len(next(filter(None, columns)))
        rows = [
            [own[i] if own else x for x, own in zip(args, columns, strict=True)]
            for i in range(size)
        ]
        return ingle.stack([f(*each) for each in rows], axis=out_axes)

    return looped


def _jacobian(f, argnums=0):
    return lambda *args: ingle.stack(
        [ingle.grad(lambda *a, i=i: f(*a)[i], argnums)(*args) for i in range(3)]
    )


def _jvp(f, primals, tangents):
    terms = [(_jacobian(f, i)(*primals) * t).reshape(3, -1).sum(1) for i, t in enumerate(tangents)]
    return None, sum(terms)


def _vjp(f, *primals):
    return None, lambda g: ingle.grad(lambda *a: (f(*a) * g).sum(), range(len(primals)))(*primals)


def _scan(f, carry, xs, length=None, reverse=False):
    order, ys = -1 if reverse else 1, []
    for i in range(length or len(xs))[::order]:
        carry, y = f(carry, None if xs is None else xs[i])
        ys.append(y)
    return carry, ingle.stack(ys[::order])


def _while_loop(cond, body, carry):
    while cond(carry):
        carry = body(carry)
    return carry


_PLAIN = {
    "vmap": _vmap,
    "grad": ingle.grad,
    "jvp": _jvp,
    "vjp": _vjp,
    "jacfwd": _jacobian,
    "jacrev": _jacobian,
    "scan": _scan,
    "while_loop": _while_loop,
    "cond": lambda pred, true, false, *operands: (true if pred else false)(*operands),
    "jit": lambda f: f,
    "checkpoint": lambda f: f,
}


class Stack(NamedTuple):
    lines: tuple
    seed: int

    def script(self, device_name):
        lines = "".join(f"    {line!r},\n" for line in self.lines)
        start = "from tests.fuzz.transforms import Stack\n\n"
        return f"{start}lines = (\n{lines})\nStack(lines, {self.seed}).check({device_name!r})"

    def _results(self, transforms, device, dtype):
        f, rng = None, np.random.default_rng(self.seed)
        for line in self.lines:
            names = {"ingle": ingle, "steeper": steeper, "written": written, "f": f}
            f = eval(f"lambda x, w: {line}", names | transforms)
        # A jitted function is watched, recorded and then replayed.
        for _ in range(3 if any("jit" in line for line in self.lines) else 1):
            x, w = (rng.uniform(-1, 1, shape).astype(np.float32) for shape in (3, (3, 3)))
            yield f(*(ingle.asarray(each, dtype=dtype, device=device) for each in (x, w))).numpy()

    def check(self, device_name):
        device = ingle.Device(device_name)
        dtype = ingle.float64 if device.supports_dtype(ingle.float64) else ingle.float32
        found = self._results({name: getattr(ingle, name) for name in _PLAIN}, device, dtype)
        expected = self._results(_PLAIN, ingle.Device.ndarray(), ingle.float64)
        tolerance = 1e-8 if dtype is ingle.float64 else 1e-2
        for actual, wanted in zip(found, expected, strict=True):
            np.testing.assert_allclose(actual, wanted, 0, tolerance * (1 + abs(wanted).max()))

    def _failure(self, device_name):
        try:
            return self.check(device_name)
        except Exception as error:
            return error

    def report(self, device_name):
        """The script of the fewest lines that still fail, or `None`."""
        if (error := self._failure(device_name)) is None:
            return None
        for at in range(1, len(self.lines)):
            shorter = self._replace(lines=self.lines[:at] + self.lines[at + 1 :])
            if found := shorter.report(device_name):
                return found
        return f"# {error!r}\n{self.script(device_name)}"


def generate(seed, depth=4):
    g = random.Random(seed)
    lines = [g.choice(_BASES)]
    for _ in range(g.randint(2, depth)):  # Reverse mode doesn't go through a while loop.
        lines.append(g.choice([*_OTHERS, _WHILE, *(() if _WHILE in lines else _REVERSE)]))
    return Stack((*lines, *["jit(f)(x, w)"] * (g.random() < 0.3)), seed)
