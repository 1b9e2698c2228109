"""Random expressions. Each rule takes the generator and an operand, and returns source text.

A rule may write something invalid or inexact: the reference refuses it, and another is drawn.
"""

import math

RULES = {}


def rule(weight):
    def register(function):
        RULES[function] = weight
        return function

    return register


def axis_of(g, x):
    return g.randrange(x.ndim) if x.ndim else 0


def axes_of(g, x):
    if x.ndim and g.chance(0.4):
        return (x.ndim - 1,)
    return tuple(sorted(g.sample(range(x.ndim), g.randint(min(1, x.ndim), x.ndim))))


def resized(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


def _slice(g, size):
    if g.chance(0.35) or size == 0:
        return ":"
    if g.chance(0.15):
        return str(g.randrange(-size, size))
    if g.chance(0.3):
        part = size // g.choice(_divisors(size)[:4])
        start = part * g.randrange(size // part)
        return f"{start}:{start + part}"
    low = g.choice([0, 1, 4, g.randrange(size)]) % size
    high = g.choice([size, size, size - 1, g.randint(low, size)])
    step = g.choice([1, 1, 1, -1, -1, 2, -2, 3, -3, 4])
    if step > 0:
        return f"{low}:{high}:{step}"
    return f"{high - 1}:{low - 1 if low else ''}:{step}"


def key_of(g, x):
    return ", ".join(_slice(g, size) for size in x.shape) or "..."


def _divisors(n):
    small = [d for d in range(1, math.isqrt(n) + 1) if n % d == 0]
    return sorted({*small, *(n // d for d in small)})


def shape_of_size(g, size):
    shape = []
    for _ in range(g.randrange(4)):
        shape.append(g.choice(_divisors(size) or [1, 2, 3]))
        size //= shape[-1]
    return tuple(g.sample([*shape, size], len(shape) + 1))


@rule(9)
def sliced(g, x):
    return f"{x}[{key_of(g, x)}]"


@rule(9)
def permuted(g, x):
    return f"ingle.permute_dims({x}, {tuple(g.sample(range(x.ndim), x.ndim))})"


@rule(8)
def reshaped(g, x):
    return f"{x}.reshape({shape_of_size(g, x.size)})"


@rule(3)
def broadcast(g, x):
    axis = g.randint(0, x.ndim)
    shape = (*x.shape[:axis], g.choice([2, 3, 4, 8]), *x.shape[axis:])
    return f"ingle.broadcast_to(ingle.expand_dims({x}, axis={axis}), {shape})"


@rule(4)
def rearranged(g, x):
    axis = axis_of(g, x)
    return g.choice(
        [
            f"ingle.flip({x}, axis={axes_of(g, x)})",
            f"ingle.roll({x}, {g.randint(-5, 5)}, axis={axis})",
            f"ingle.repeat({x}, {g.randint(2, 4)}, axis={axis})",
            f"ingle.tile({x}, {resized((1,) * x.ndim, axis, g.randint(2, 3))})",
            f"ingle.{g.choice(['tril', 'triu'])}({x}, k={g.randint(-2, 2)})",
            f"ingle.diff({x}, axis={axis})",
        ]
    )


@rule(3)
def unfolded(g, x):
    size, step = g.choice([1, 2, 3, 4, 8, 17]), g.choice([1, 1, 2, 3, 4])
    return f"ingle.unfold({x}, {size}, {step}, axis={axis_of(g, x)})"


@rule(4)
def padded(g, x):
    widths = [tuple(g.choices([0, 0, 0, 1, 2, 4, size], k=2)) for size in x.shape]
    if g.chance(0.3):
        return f"ingle.pad({x}, {widths}, {g.choice(['edge', 'wrap', 'reflect', 'symmetric'])!r})"
    return f"ingle.pad({x}, {widths}, constant_values={g.randint(0, 1)})"


@rule(5)
def joined(g, x):
    axis, parts = axis_of(g, x), [str(x)]
    is_stack = g.chance(0.3) or not x.ndim
    for _ in range(g.choice([1, 1, 1, 2, 3, 9])):
        is_equal = is_stack or g.chance(0.5)
        parts.append(g.shaped(x.shape if is_equal else resized(x.shape, axis, g.randrange(6)), x))
    g.shuffle(parts)
    return f"ingle.{'stack' if is_stack else 'concat'}([{', '.join(parts)}], axis={axis})"


@rule(16)
def binary(g, x):
    other = g.choice(["2", "-1", "3", "k"]) if g.chance(0.2) else g.partner(x)
    a, b = g.sample([str(x), other], 2)
    forms = ["{} + {}", "{} - {}", "{} * {}"] * 4 + ["{} < {}", "{} == {}", "{} / {}"]
    forms += ["ingle.maximum({}, {})", "ingle.minimum({}, {})"]
    if x.dtype.kind != "float":
        forms += ["{} ^ {}", "{} & {}", "{} // {}", "{} % {}"]
    return g.choice(forms).format(a, b)


@rule(4)
def selected(g, x):
    other = g.choice([g.partner(x), g.partner(x), "1", "-inf" if g.specials else "0"])
    return f"ingle.where({g.partner(x)} > 0, {', '.join(g.sample([str(x), other], 2))})"


@rule(6)
def unary(g, x):
    whole = f"ingle.clip(ingle.round({x}.detach()), -2, 3)"
    large = _as_int32(f"({x} * 683)") if x.dtype.kind == "bool" else f"{x} * 683"
    forms = [f"-{x}", f"abs({x})", f"ingle.clip({x}, 0, 3)", f"{x} * 0.5", large]
    forms += [f"ingle.floor({x})", f"ingle.relu({x})", f"ingle.sqrt(abs({x}))", f"{x} * {x}"]
    if x.dtype.kind == "float" and x.dtype.itemsize >= 4:
        # At these few points, neither function is near a half.
        forms += [f"ingle.round(ingle.{name}({whole}))" for name in ("exp", "tanh")] * 2
    return g.choice(forms)


@rule(4)
def cast(g, x):
    return f"{x}.astype(ingle.{g.dtype()})"


def _as_int32(text):
    """Default integers differ between backends, and would wrap at different sizes."""
    return f"{text}.astype(ingle.int32)"


@rule(11)
def reduced(g, x):
    name = g.choice(["sum"] * 6 + ["max", "max", "min", "prod", "any", "all", "argmax", "argmin"])
    keepdims = g.chance(0.5)
    if name.startswith("arg"):
        return _as_int32(f"ingle.{name}({x}, axis={axis_of(g, x)}, keepdims={keepdims})")
    dtype = ", dtype=ingle.int32" if name in ("sum", "prod") and x.dtype.kind != "float" else ""
    return f"ingle.{name}({x}, axis={axes_of(g, x)}, keepdims={keepdims}{dtype})"


@rule(5)
def normalised(g, x):
    """Several reductions of one row, as in softmax and the norms."""
    row, text = f"(axis={axes_of(g, x)}, keepdims=True)", str(x)
    for _ in range(g.randint(1, 3)):
        total = g.choice(["max", "min", "sum"][: 2 + (x.dtype.kind == "float")])
        text = f"({g.choice([text, str(x)])} {g.choice('-+*')} {text}.{total}{row})"
    return text


@rule(3)
def scanned(g, x):
    name = g.choice(["sum", "sum", "sum", "max", "min", "prod"])
    dtype = ", dtype=ingle.int32" if name in ("sum", "prod") and x.dtype.kind != "float" else ""
    return f"ingle.cumulative_{name}({x}, axis={axis_of(g, x)}{dtype})"


@rule(2)
def sorted_(g, x):
    call = f"({x}, axis={axis_of(g, x)}, descending={g.chance(0.3)})"
    return f"ingle.sort{call}" if g.chance(0.5) else _as_int32(f"ingle.argsort{call}")


def _index_shape(g, x, axis):
    shape = tuple(size if g.chance(0.7) else 1 for size in x.shape)
    return resized(shape, axis, g.choice([1, 2, 5, 16, 40, x.shape[axis]]))


@rule(5)
def gathered(g, x):
    axis = axis_of(g, x)
    if g.chance(0.5):
        indices = g.indices(g.choice([(), (3,), (16,), (2, 5), (37,)]), x.shape[axis])
        return f"ingle.take({x}, {indices}, axis={axis})"
    indices = g.indices(_index_shape(g, x, axis), x.shape[axis])
    return f"ingle.take_along_axis({x}, {indices}, axis={axis})"


@rule(4)
def scattered(g, x):
    axis = axis_of(g, x)
    shape = _index_shape(g, x, axis)
    values = g.shaped(resized(x.shape if g.chance(0.7) else shape, axis, shape[axis]), x)
    base = g.choice([x, x, f"ingle.zeros_like({x})"])
    indices, mode = g.indices(shape, x.shape[axis]), g.choice(["set", "add"])
    return f"ingle.scatter({base}, {indices}, {values}, axis={axis}, mode={mode!r})"


@rule(6)
def product(g, x):
    batch = tuple(size if g.chance(0.7) else 1 for size in x.shape[:-2]) if g.chance(0.5) else ()
    size, inner = g.choice([1, 2, 3, 8, 16, 33]), x.shape[-1]
    forms = [
        lambda: f"{x} @ {g.shaped((*batch, inner, size), x)}",
        lambda: f"{x} @ {g.shaped((*batch, size, inner), x)}.mT",
        lambda: f"{g.shaped((*batch, size, inner), x)} @ {x}.mT",
        lambda: f"{x} @ {g.shaped((inner,), x)}",
        lambda: f"{x}.mT @ {x}",
    ]
    return f"({g.choice(forms)()}){g.choice(['', '', '.mT'])}"


@rule(2)
def created(g, x):
    counting = f"ingle.arange({x.size}, dtype=ingle.int32, device=device).reshape({x.shape})"
    return g.choice([f"ingle.full_like({x}, 1)", f"ingle.zeros_like({x})", f"{counting} % 7"])


@rule(3)
def picked(g, x):
    axis = axis_of(g, x)
    first, last = (g.indices(g.choice([(3,), (2, 1)]), x.shape[each]) for each in (0, -1))
    return g.choice(
        [
            f"{x}[{first}, ..., {last}]",
            f"ingle.topk({x}, {g.randint(1, 3)}, axis={axis})[0]",
            f"ingle.unstack({x}, axis={axis})[-1]" if x.shape[axis] < 50 else f"{x}[0]",
        ]
    )


@rule(3)
def windowed(g, x):
    """Images, whose channels may lie last in memory."""
    shape = ((1, 1, 1, *x.shape))[-4:]
    image = f"{x}.reshape({shape})"
    if g.chance(0.5):
        image, shape = f"{image}.permute_dims((0, 3, 1, 2))", (shape[0], shape[3], *shape[1:3])
    size = g.randint(1, 3)
    stride, padding = g.randint(1, 2), g.randint(0, size // 2)
    options = f"stride={stride}, padding={padding}"
    is_ambiguous = padding and g.specials  # A kernel may skip a NaN's product with the padding.
    if g.chance(0.4) or not g.convolves_exactly or shape[1] > 64 or is_ambiguous:
        return f"ingle.max_pool2d({image}, {size}, {options})"
    weight = g.shaped((g.choice([1, 4, 5]), shape[1], size, size), x)
    return f"ingle.conv2d({image}, {weight}, {options})"
