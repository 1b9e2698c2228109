"""Rearranging, indexing and scattering."""

import torch
from torch.nn import functional

import ingle
from benchmarks.ops.operands import floats, indices, integers, mask
from benchmarks.ops.timing import alike, program, timed

_SCATTER_MODES = {"max": "amax", "min": "amin", "prod": "prod", "mean": "mean"}


def _cube(*others):
    return lambda s: [floats(*s.cube), *others]


def _parts(s):
    return [floats(*s.batched(s.matrix[1], share=4))] * 4


def _scattered(s):
    shape = s.matrix
    factors = floats(*shape, low=0.9, high=1.1)
    return [factors, indices(*shape, below=shape[1]), factors]


def _scatter(mode):
    return timed(
        f"scatter {mode}",
        _scattered,
        lambda x, at, values: x.scatter_reduce(1, at, values, _SCATTER_MODES[mode]),
        lambda *args: ingle.scatter(*args, mode=mode),
    )


def _shuffled_rows(x):
    return x.argsort(-1)


def _lookup(s):
    width = s.pick(1024, 37)
    count = s.batched(width)[0]
    return [indices(count, below=count // 2), floats(count // 2, width)]


def _skewed(x):
    """A few rows take most of the indices, as a few tokens do in text."""
    return (x * (2 * x / len(x)) ** 7).long()


def _points(s):
    count = s.cube[0] * s.cube[1] // 2
    return [floats(*s.cube), indices(count, 2, below=min(s.cube[:2]))]


def _assigned(xp, x, values):
    x = x.clone() if xp is torch else x.copy()
    x[1:, ::2] = values
    return x


def _scatter_nd(x, points, values):
    return x.index_put(points.unbind(-1), values, accumulate=True)


TIMINGS = [
    timed("reshape", _cube((-1,))),
    timed("flatten", _cube(1)),
    timed("expand_dims", _cube(1), torch.unsqueeze),
    timed("squeeze", lambda s: [floats(1, *s.matrix), 0]),
    timed("permute_dims", _cube((2, 0, 1)), torch.permute, is_flattened=True),
    *alike("swapaxes moveaxis", _cube(0, -1), is_flattened=True),
    timed("matrix_transpose", _cube(), lambda x: x.mT, is_flattened=True),
    program(
        "matrix_transpose: square",
        lambda s: [floats(*s.square)],
        lambda xp, x: x.mT,
        is_flattened=True,
    ),
    timed("broadcast_to", lambda s: [floats(s.matrix[1]), s.matrix], is_flattened=True),
    timed(
        "broadcast_arrays",
        lambda s: [floats(s.matrix[0], 1), floats(s.matrix[1])],
        torch.broadcast_tensors,
        is_flattened=True,
    ),
    timed(
        "meshgrid",
        lambda s: [floats(size) for size in s.matrix],
        lambda *vectors: torch.meshgrid(*vectors, indexing="xy"),
        is_flattened=True,
    ),
    timed("flip", _cube(), lambda x: x.flip((0, 1, 2)), is_flattened=True),
    program("concat", _parts, lambda xp, *parts: xp.concat(parts, axis=1)),
    program("stack", _parts, lambda xp, *parts: xp.stack(parts, axis=-1)),
    timed("unstack", lambda s: [floats(4, *s.batched(share=4))], torch.unbind),
    timed("split", lambda s: [floats(4, *s.batched(share=4)), 2], torch.chunk),
    timed("unfold", _cube(3, 2), lambda x, *window: x.unfold(-1, *window), is_flattened=True),
    timed("tile", lambda s: [_parts(s)[0], (2, 2)]),
    timed(
        "repeat",
        lambda s: _parts(s)[:1],
        lambda x: x.repeat_interleave(4, 1),
        lambda x: ingle.repeat(x, 4, axis=1),
    ),
    timed(
        "repeat by counts",
        lambda s: [floats(*s.matrix), integers(s.matrix[0], below=3)],
        lambda x, counts: x.repeat_interleave(counts, 0),
        lambda x, counts: ingle.repeat(x, counts, axis=0),
    ),
    timed("roll", _cube(), lambda x: x.roll(5, -1), lambda x: ingle.roll(x, 5, axis=-1)),
    timed("pad", _cube(((0, 0), (1, 0), (2, 3))), lambda x, _: functional.pad(x, (2, 3, 1, 0))),
    timed(
        "pad with cuts",
        _cube(((0, 0), (-1, 2), (1, -3))),
        lambda x, _: functional.pad(x, (1, -3, -1, 2)),
    ),
    *alike("tril triu", _cube()),
    timed("diag", lambda s: [floats(s.square[0])]),
    timed("kron", lambda s: [floats(*s.batched(8, share=35)), floats(5, 7)]),
    timed(
        "one_hot",
        lambda s: [indices(s.matrix[0], below=s.matrix[1]), s.matrix[1]],
        lambda x, classes: functional.one_hot(x, classes).float(),
    ),
    program("x[slices]", _cube(), lambda xp, x: x[1:, ::2, 1:], is_flattened=True),
    program("x[arrays]", _lookup, lambda xp, at, x: x[at]),
    program("x[mask]", lambda s: [floats(*s.matrix), mask(*s.matrix)], lambda xp, x, m: x[m]),
    program(
        "x[key] = value",
        lambda s: [floats(*s.matrix), floats(s.matrix[0] - 1, (s.matrix[1] + 1) // 2)],
        _assigned,
    ),
    timed("embedding", _lookup),
    timed("embedding: skewed", lambda s: [_lookup(s)[0].then(_skewed), _lookup(s)[1]]),
    timed(
        "take",
        lambda s: [floats(*s.matrix), indices(s.matrix[1], below=s.matrix[1])],
        lambda x, at: x.index_select(1, at),
        lambda x, at: ingle.take(x, at, axis=1),
    ),
    timed("take_along_axis", lambda s: _scattered(s)[:2], lambda x, at: x.gather(1, at)),
    timed("gather_nd", _points, lambda x, points: x[points.unbind(-1)]),
    timed(
        "scatter_nd",
        lambda s: [*_points(s), floats(_points(s)[1].shape[0], s.cube[2])],
        _scatter_nd,
        lambda *args: ingle.scatter_nd(*args, mode="add"),
    ),
    timed(
        "scatter",
        lambda s: [floats(*s.matrix), floats(*s.matrix).then(_shuffled_rows), floats(*s.matrix)],
        lambda x, at, values: x.scatter(1, at, values),
    ),
    timed(
        "scatter add",
        _scattered,
        lambda x, at, values: x.scatter_add(1, at, values),
        lambda *args: ingle.scatter(*args, mode="add"),
    ),
    timed(
        "scatter add: into a vector",
        lambda s: [
            floats(s.size // 16),
            indices(*s.batched(share=s.pick(1, 16)), below=s.size // 16),
            floats(*s.batched(share=s.pick(1, 16))),
        ],
        lambda x, at, values: x.scatter_add(0, at, values),
        lambda *args: ingle.scatter(*args, mode="add"),
    ),
    *map(_scatter, _SCATTER_MODES),
]
