"""Products, factorizations and Fourier transforms."""

import torch

import ingle
from benchmarks.ops.operands import complexes, floats
from benchmarks.ops.timing import alike, program, timed


def _dominant(x):
    return x / x.shape[-1] + 3 * torch.eye(x.shape[-1], device=x.device)


def _symmetric(x):
    """Dense and positive definite, with gaps in its spectrum."""
    side = x.shape[-1]
    rotation = torch.linalg.qr(x.reshape(-1, side, side)[0]).Q
    spectrum = torch.diag(torch.arange(3, 3 + side, device=x.device))
    return rotation @ ((x + x.mT) / (2 * side) + spectrum) @ rotation.mT


def _lower(x):
    return _dominant(x).tril()


def _systems(side, change=_dominant, count=4099):
    return lambda s: [floats(*s.systems(side, count)).then(change)]


def _with_sides(side, change=_dominant, count=4099):
    def arguments(s):
        shape = s.systems(side, count)
        return [floats(*shape).then(change), floats(*shape[:-1], s.pick(64, 1))]

    return arguments


def _sides_and_factor(s):
    """PyTorch gives the factor a gradient above its diagonal too, so that isn't compared."""
    factor, sides = _with_sides(1024, _lower)(s)
    return [sides, factor.constant()]


def _factors(s, dtype=torch.float32):
    side, (batch, _, _) = s.square[0] // 2, s.batched(13, 7, share=2)
    shapes = s.pick([(side, side)] * 2, [(batch, 13, 7), (batch, 7, 11)])
    return [floats(*shape, dtype=dtype) for shape in shapes]


def _inner(x, *others):
    return x.shape[-1]


def _factorization(name, arguments, **traits):
    """The row's own function gives only what is unique, which takes further ops."""
    function = getattr(ingle.linalg, name)
    return timed(f"linalg.{name}", arguments, ours=function, **traits)


def _signal(s, rank):
    shapes = {1: s.pick((4096,), (37,)), 2: s.pick((256, 256), (30, 45))}
    return s.batched(*shapes[rank], share=2)


def _transform(name, rank):
    draw = floats if name.startswith(("rfft", "ihfft")) else complexes
    extra = int(name.startswith(("irfft", "hfft")))

    def shape(s):
        *others, last = _signal(s, rank)
        return (*others, last // 2 + 1) if extra else (*others, last)

    def run(xp, x):
        if name.endswith("n"):
            return getattr(xp.fft, name)(x, **{"dim" if xp is torch else "axes": (1, 2)})
        return getattr(xp.fft, name)(x)

    def of_parts(xp, x, y):
        join = torch.complex if xp is torch else ingle.to_complex
        return run(xp, x if draw is floats else join(x, y))

    # Libraries differ on a spectrum of several axes that no real signal has.
    traits = {"is_checked": not (extra and rank > 1)}
    whole = program(f"fft.{name}", lambda s: [draw(*shape(s))], run, **traits)
    parts = program(f"fft.{name} parts", lambda s: [floats(*shape(s))] * 2, of_parts, **traits)
    return [whole] if name.endswith("2") else [whole, parts]


def _spectrogram(s):
    length = s.pick(512, 400)
    return [floats(*s.batched(s.pick(1 << 16, 16001), share=8)), length, floats(length, low=0.5)]


def _stft(xp, x, length, window):
    options = {"return_complex": True} if xp is torch else {}
    return xp.stft(x, length, window=window, **options)


def _spectra(s):
    length = s.pick(512, 400)
    parts = floats(*s.batched(length // 2 + 1, s.pick(512, 161), share=4))
    return [parts, parts, length, floats(length, low=0.5).constant()]


def _istft(xp, real, imag, length, window):
    return xp.istft(real + imag * 1j, length, window=window)


_FREE_SIGNS = {"is_checked": False, "has_gradient": False}

TIMINGS = [
    timed("matmul", _factors, products=_inner),
    timed("matmul: float16", lambda s: _factors(s, torch.float16), products=_inner),
    timed(
        "matmul: few rows",
        lambda s: [floats(s.pick(8, 3), s.square[0]), floats(*s.square)],
        products=_inner,
    ),
    timed(
        "linear",
        lambda s: [
            floats(*s.batched(s.pick(1024, 37), share=2)),
            floats(*s.pick((1024, 1024), (19, 37))),
            floats(s.pick(1024, 19)),
        ],
        products=_inner,
    ),
    timed("vecdot", lambda s: [floats(*s.matrix)] * 2, torch.linalg.vecdot),
    timed("tensordot", lambda s: [floats(*s.cube), floats(*s.cube[1:], s.pick(256, 5))]),
    timed("einsum", lambda s: ["bij,bkj->bik", floats(*s.cube), floats(*s.cube)]),
    timed("cdist", lambda s: [floats(size, s.pick(64, 3)) for size in s.square]),
    _factorization("cholesky", _systems(1024, _symmetric)),
    _factorization("qr", _systems(512, count=1025), is_checked=False),
    _factorization("svd", _systems(256, _symmetric, 1025), **_FREE_SIGNS),
    _factorization("eigh", _systems(256, _symmetric, 1025), **_FREE_SIGNS),
    _factorization("eigvalsh", _systems(256, _symmetric, 1025)),
    _factorization("eig", _systems(128, _symmetric, 129), **_FREE_SIGNS),
    _factorization("eigvals", _systems(128, _symmetric, 129), **_FREE_SIGNS),
    *alike("linalg.svdvals linalg.pinv linalg.matrix_rank", _systems(256, _symmetric, 1025)),
    timed("linalg.cond", _systems(256, _symmetric, 1025)),
    timed("linalg.det", _systems(64)),
    *alike("linalg.slogdet linalg.inv", _systems(1024)),
    _factorization("lu", _systems(512), is_checked=False),
    timed("linalg.matrix_exp", _systems(1024)),
    timed("linalg.matrix_power", lambda s: [*_systems(1024)(s), 5]),
    timed("linalg.solve", _with_sides(1024)),
    timed(
        "linalg.lstsq",
        _with_sides(256, count=257),
        lambda a, b: torch.linalg.lstsq(a, b).solution,
        lambda a, b: ingle.linalg.lstsq(a, b)[0],
    ),
    program(
        "linalg.solve_triangular",
        _with_sides(1024, _lower),
        lambda xp, a, b: xp.linalg.solve_triangular(a, b, upper=False),
    ),
    timed("linalg.cholesky_solve", _sides_and_factor, torch.cholesky_solve),
    *alike("linalg.matrix_norm linalg.vector_norm", lambda s: [floats(*s.cube)]),
    timed("linalg.cross", lambda s: [floats(*s.batched(3))] * 2),
    timed("linalg.outer", lambda s: [floats(size) for size in s.matrix], torch.outer),
    timed("linalg.diagonal", lambda s: [floats(*s.cube)], is_flattened=True),
    timed("linalg.trace", lambda s: [floats(*s.cube)], lambda x: x.diagonal(0, 1, 2).sum(-1)),
    *(
        each
        for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
        for each in _transform(name, 1)
    ),
    *(
        each
        for name in ("fft", "ifft", "rfft", "irfft")
        for suffix in "n2"
        for each in _transform(name + suffix, 2)
    ),
    program(
        "fft.fft: one long row",
        lambda s: [complexes(s.pick(s.size // 4, s.size // 128 + 1))],
        lambda xp, x: xp.fft.fft(x),
    ),
    *alike("fft.fftshift fft.ifftshift", lambda s: [floats(*s.matrix)]),
    program("stft", _spectrogram, _stft),
    program("istft", _spectra, _istft),
]
