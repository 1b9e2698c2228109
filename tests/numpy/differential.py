"""Runs a line of a NumPy program with NumPy and with Ingle, on drawn variables, and compares."""

import ast
import warnings

import numpy
from hypothesis import strategies as st

import ingle
import ingle.numpy

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float64", "float32"]
REAL = [*FLOATS, "float16", *INTEGERS, "bool"]
ALL = [*REAL, "complex128", "complex64"]
NUMERIC = [*FLOATS, "int64", "int32", "complex128"]
SPECIAL = [numpy.nan, numpy.inf, -numpy.inf, -0.0]
BUILT_INS = (OverflowError, IndexError, TypeError, ZeroDivisionError, AttributeError, ValueError)

_SIZES = st.sampled_from([3, 2, 4, 1, 5, 3, 2, 0])
_SHAPES = st.sampled_from([2, 1, 3, 2, 0]).flatmap(lambda rank: st.tuples(*[_SIZES] * rank))
_NUMBERS = {
    "axis": st.sampled_from([0, -1, 1, 2, -2]),
    "anyaxis": st.sampled_from([None, 0, -1, 1, 2]),
    "axes": st.sampled_from([None, 0, -1, 1, (0, 1), (-1, 0), (), (0, 2)]),
    "k": st.sampled_from([1, 0, -1, 2, -3, 5]),
    "n": st.sampled_from([3, 1, 2, 0, 6, 7]),
    "flag": st.booleans(),
    "number": st.sampled_from(
        [
            *(2, 0.5, -1, 3, True, 0, 300, 1.5j, -2.5),
            *(numpy.int64(3), numpy.uint8(7), numpy.float32(1.5), numpy.float64(2), numpy.True_),
        ]
    ),
    "dtype": st.sampled_from(["float32", "int64", "float64", "bool", "complex128", "int16"]),
}


def _values(rng, shape, dtype, special=False):
    """Quarters, so that sums are exact and there are ties."""
    dtype = numpy.dtype(dtype)
    if dtype.kind in "biu":
        low, high = {"b": (0, 2), "u": (0, 12), "i": (-9, 10)}[dtype.kind]
        return numpy.asarray(rng.integers(low, high, shape), dtype)
    values = numpy.asarray(rng.integers(-12, 13, shape) / 4)
    if dtype.kind == "c":
        return numpy.asarray(values + 1j * (rng.integers(-6, 6, shape) / 4 + 0.125), dtype)
    if special:
        values = numpy.where(rng.random(shape) < 0.25, rng.choice(SPECIAL, shape), values)
    return values.astype(dtype)


@st.composite
def variables(draw, line):
    """Each variable's name says what it holds. Those of one line have shapes that fit."""
    rng = numpy.random.default_rng(draw(st.integers(0, 2**16)))
    shape, length, side = draw(_SHAPES), draw(_SIZES), draw(st.sampled_from([3, 2, 4, 1]))
    if "# filled" in line:
        shape, length = tuple(size or 2 for size in shape or (1,)), length or 2
    names = names_in(line)

    def some(dtypes, shape, special=False):
        return _values(rng, shape, draw(st.sampled_from(dtypes)), special)

    def fitting():
        return tuple(1 if rng.random() < 0.2 else n for n in shape[rng.integers(2) :])

    def regular(shape):
        noise = rng.random(shape) + 4 * numpy.eye(*shape[-2:])
        return noise.astype(draw(st.sampled_from(FLOATS)))

    makers = {
        "a": lambda: some(ALL, shape),
        "b": lambda: some(ALL, fitting()),
        "a2": lambda: some(ALL, shape),
        "r": lambda: some(REAL, shape),
        "r2": lambda: some(REAL, fitting()),
        "s": lambda: some(REAL, shape, special=True),
        "s2": lambda: some(REAL, fitting(), special=True),
        "x": lambda: some(NUMERIC, shape),
        "y": lambda: some(NUMERIC, fitting()),
        "f": lambda: some(FLOATS, shape),
        "g": lambda: some(FLOATS, shape, special=True),
        "i": lambda: some(INTEGERS, shape),
        "mask": lambda: some(["bool"], shape),
        "v": lambda: some(NUMERIC, (length,)),
        "v2": lambda: some(NUMERIC, (length,)),
        "w": lambda: some(NUMERIC, (side + 1,)),
        "u": lambda: some([*FLOATS, "int64", "uint8"], (length + 3,)),
        "u2": lambda: some([*FLOATS, "int64", "uint8"], (length + 3,)),
        "rising": lambda: numpy.cumsum(rng.integers(1, 5, length + 3) / 4) - 3,
        "index": lambda: rng.integers(-3, 4, length),
        "m": lambda: some(NUMERIC, (side, length)),
        "m2": lambda: some(NUMERIC, (length, side)),
        "cube": lambda: some(NUMERIC, (side, 3, length + 1)),
        "square": lambda: regular((2,) * (length == 4) + (side, side)),
        "tall": lambda: regular((length + 3, min(side, 2))),
    }
    return {name: makers[name]() if name in makers else draw(_NUMBERS[name]) for name in names}


def names_in(line):
    nodes = [each for each in ast.walk(ast.parse(line)) if isinstance(each, ast.Name)]
    known = {
        *_NUMBERS,
        *[
            "a",
            "b",
            "a2",
            "r",
            "r2",
            "s",
            "s2",
            "x",
            "y",
            "f",
            "g",
            "i",
            "mask",
            "v",
            "v2",
            "w",
            "u",
            "u2",
            "rising",
            "index",
        ],
    }
    known |= {"m", "m2", "cube", "square", "tall"}
    return sorted({each.id for each in nodes} & known)


def _run(line, np, given):
    """The line's last expression, or the error, and the variables afterwards."""
    scope = {k: np.array(x) if type(x) is numpy.ndarray else x for k, x in given.items()}
    statements, _, last = line.rpartition("; ")
    try:
        with warnings.catch_warnings(action="ignore"):
            names = scope | {"np": np}
            exec(statements, names)
            found = eval(last, names)
            _read(found)
    except Exception as error:
        return error, scope
    return found, scope


def _read(value):
    """Errors from a device come with the first read."""
    if isinstance(value, tuple | list):
        return [_read(each) for each in value]
    return numpy.asarray(value) if hasattr(value, "device") else value


def assert_same(ours, theirs):
    if isinstance(theirs, tuple | list):
        assert isinstance(ours, tuple if isinstance(theirs, tuple) else list)
        assert len(ours) == len(theirs)
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
        return
    if not isinstance(theirs, numpy.ndarray | numpy.generic | float | complex):
        assert ours == theirs
        return
    assert not isinstance(ours, numpy.ndarray | ingle.Tensor)
    assert isinstance(ours, ingle.numpy.ndarray) == isinstance(theirs, numpy.ndarray), type(theirs)
    ours, theirs = numpy.asarray(ours), numpy.asarray(theirs)
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), (
        f"{ours.dtype} {ours.shape}, not {theirs.dtype} {theirs.shape}"
    )
    if theirs.dtype.kind in "biu":
        numpy.testing.assert_array_equal(ours, theirs)


def assert_close(ours, theirs, rounding):
    """`rounding` is that of the coarsest dtype that went in."""
    if isinstance(theirs, tuple | list):
        for pair in zip(ours, theirs, strict=True):
            assert_close(*pair, rounding)
    elif (theirs := numpy.asarray(theirs)).dtype.kind in "fc":
        rounding = max(rounding, float(numpy.finfo(theirs.dtype).eps))
        tolerance = rounding * (8 if rounding > 1e-4 else 200)
        wide = theirs.astype(complex if theirs.dtype.kind == "c" else float)
        scale = numpy.abs(wide[numpy.isfinite(wide)]).max(initial=1)
        ours = numpy.asarray(ours).astype(wide.dtype)
        numpy.testing.assert_allclose(ours, wide, tolerance, tolerance * scale)


def check(line, given):
    (theirs, their_scope), (ours, our_scope) = (
        _run(line, np, given) for np in (numpy, ingle.numpy)
    )
    if isinstance(theirs, Exception):
        assert isinstance(ours, Exception), f"NumPy raises {theirs!r}"
        kinds = tuple(kind for kind in BUILT_INS if isinstance(theirs, kind))
        if not isinstance(ours, kinds) or not isinstance(ours, (ingle.IngleError, type(theirs))):
            raise AssertionError(f"NumPy raises {theirs!r}, not {ours!r}") from ours
        return
    if isinstance(ours, Exception):
        raise ours
    floats = [x.dtype for x in given.values() if getattr(x, "dtype", numpy.dtype(int)).kind in "fc"]
    rounding = max((float(numpy.finfo(each).eps) for each in floats), default=0)
    assert_same(ours, theirs)
    assert_close(ours, theirs, rounding)
    # A write to the result must reach the operands that it reaches in NumPy, and no others.
    if type(theirs) is numpy.ndarray and theirs.flags.writeable and "# copy" not in line:
        ours[...] = theirs[...] = 1
    for name, value in their_scope.items():
        assert_same(our_scope[name], value)
        assert_close(our_scope[name], value, rounding)
