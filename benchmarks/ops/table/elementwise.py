"""Elementwise functions, casts, creation and random numbers."""

import torch

import ingle
from benchmarks.ops.operands import complexes, floats, fractions, integers, mask
from benchmarks.ops.timing import alike, program, timed
from ingle.testing import rows

_UNARY = """
    negative abs positive square signbit floor ceil trunc round sign reciprocal exp exp2 expm1 sin
    cos atan sinh cosh tanh asinh tan erf isnan isinf isfinite logical_not nan_to_num erfc sinc i0
    i1 relu relu6 sigmoid silu selu mish logsigmoid hardsigmoid hardswish softsign tanhshrink gelu
    leaky_relu elu celu softplus hardtanh hardshrink softshrink real conj"""
_OF_FRACTIONS = "sqrt log log1p log2 log10 asin acos atanh erfinv lgamma digamma logit rsqrt"
_BINARY = """
    copysign hypot logaddexp add multiply subtract divide remainder pow atan2 maximum
    minimum equal=eq not_equal less less_equal greater greater_equal logical_and logical_or
    logical_xor isclose allclose xlogy fmod to_complex=complex"""
_BITWISE = "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift"
_COMPLEX_PAIRS = {"equal": "eq"} | {
    name: name for name in ("add", "subtract", "multiply", "divide", "pow", "not_equal")
}


def _one(s):
    return [floats(*s.matrix)]


def _pair(s, draw=fractions):
    """At the awkward shape, the second is broadcast along the short rows."""
    return [draw(*s.matrix), draw(*s.pick(s.matrix, (s.matrix[0], 1)))]


def _small_integers(*shape):
    return integers(*shape, low=1, below=8)


def _cast(name):
    dtype = getattr(torch, name.split()[1])
    return timed(name, lambda s: [floats(*s.matrix, low=0, high=100)], lambda x: x.to(dtype))


def _bitcast(name):
    source, target = (getattr(torch, each) for each in name.split()[1:])

    def arguments(s):
        is_float = source.is_floating_point
        return [floats(*s.matrix, dtype=source) if is_float else _small_integers(*s.matrix)]

    return timed(name, arguments, lambda x: x.view(target).clone())


def _nextafter(name):
    dtype = getattr(torch, name.split()[1])
    return timed(name, lambda s: [floats(*s.matrix, dtype=dtype)] * 2, has_gradient=False)


def _complex(name):
    function = name.split()[1]
    if function in _COMPLEX_PAIRS:
        return timed(name, lambda s: _pair(s, complexes), getattr(torch, _COMPLEX_PAIRS[function]))
    if function == "where":
        return timed(name, lambda s: [mask(*s.matrix), *_pair(s, complexes)], torch.where)
    peers = {
        "sign": torch.sgn,
        "round": lambda x: torch.view_as_complex(torch.view_as_real(x).round()),
        "var": lambda x: x.var(correction=0),
    }
    peer = peers.get(function) or getattr(torch, function)
    return timed(name, lambda s: [complexes(*s.matrix)], peer)


def _of_parts(name):
    function = name.split()[-1]
    peers = {
        "sign": torch.sgn,
        "var": lambda x: x.var(correction=0),
        "cumulative_prod": lambda x: x.cumprod(0),
    }
    peer = peers.get(function) or getattr(torch, function)
    return timed(
        name,
        lambda s: [fractions(*s.vector)] * 2,
        lambda a, b: peer(torch.complex(a, b)),
        lambda a, b: getattr(ingle, function)(ingle.to_complex(a, b)),
    )


def _named(prefix):
    return [row.name for row in rows() if row.name.startswith(prefix)]


def _random(name, arguments, peer, **traits):
    ours = getattr(ingle.random, name)
    return timed(f"random.{name}", arguments, peer, ours, is_checked=False, **traits)


TIMINGS = [
    *alike(_UNARY, _one),
    *alike(_OF_FRACTIONS, lambda s: [fractions(*s.matrix)]),
    *alike(_BINARY, _pair),
    *alike(_BITWISE, lambda s: _pair(s, _small_integers)),
    timed("floor_divide", _pair, lambda x, y: x.div(y, rounding_mode="floor")),
    timed("acosh", lambda s: [floats(*s.matrix, low=1.5, high=9)]),
    timed("imag", _one, torch.zeros_like, has_gradient=False),
    timed("bitwise_invert", lambda s: [_small_integers(*s.matrix)], torch.bitwise_not),
    timed("exp of integers", lambda s: [_small_integers(*s.matrix)]),
    timed("divide of integers", lambda s: _pair(s, _small_integers)),
    timed("small powers", lambda s: [*_one(s), 3], torch.pow),
    timed("where", lambda s: [mask(*s.matrix), *_pair(s)]),
    timed("clip", lambda s: [*_one(s), -1, 1]),
    timed("threshold", lambda s: [*_one(s), 0.5, -3.0]),
    timed("polygamma", lambda s: [1, fractions(*s.matrix)]),
    timed("lerp", lambda s: [*_pair(s), *_one(s)]),
    timed("round to decimals", lambda s: [*_one(s), 2], lambda x, n: x.round(decimals=n)),
    program("add: x + x.T", lambda s: [floats(*s.square)], lambda xp, x: x + x.T),
    *map(_cast, _named("astype ")),
    *map(_bitcast, _named("bitcast ")),
    *map(_nextafter, _named("nextafter ")),
    *map(_complex, _named("complex ")),
    *map(_of_parts, _named("parts of ")),
    *alike("zeros ones", lambda s: [s.matrix], creates=True),
    timed("empty", lambda s: [s.matrix], ours=ingle.empty, creates=True, is_checked=False),
    timed("full", lambda s: [s.matrix, 7.0], creates=True),
    *alike("zeros_like ones_like", _one),
    timed("empty_like", _one, ours=ingle.empty_like, is_checked=False),
    timed("full_like", lambda s: [*_one(s), 5.0]),
    timed("arange", lambda s: [float(s.vector[0])], creates=True),
    timed("linspace", lambda s: [-1, 3, *s.vector], creates=True),
    timed("eye", lambda s: s.square[:1], creates=True),
    *alike(
        "hann_window hamming_window blackman_window bartlett_window fft.fftfreq fft.rfftfreq",
        lambda s: [s.pick(1 << 14, 401)],
        creates=True,
    ),
    _random("uniform", lambda s: [s.matrix], torch.rand, creates=True),
    _random("normal", lambda s: [s.matrix], torch.randn, creates=True),
    _random(
        "bernoulli",
        lambda s: [s.matrix, 0.3],
        lambda shape, p, device: torch.empty(shape, device=device).bernoulli_(p),
        creates=True,
    ),
    _random(
        "randint",
        lambda s: [s.matrix, 0, 1000],
        lambda shape, *bounds, device: torch.randint(*bounds, shape, device=device),
        creates=True,
    ),
    _random("permutation", lambda s: s.batched(share=s.pick(1, 16)), torch.randperm, creates=True),
    _random("categorical", _one, lambda x: torch.multinomial(x.softmax(-1), 1), has_gradient=False),
    _random("multinomial", lambda s: [fractions(*s.matrix), 5], torch.multinomial),
]
