"""The parts of complex numbers. Real tensors count as complex ones with no imaginary part."""

from __future__ import annotations

from ingle.functions.creation import zeros_like
from ingle.ir import ops
from ingle.tensor.dispatch import apply
from ingle.tensor.host import check_tensor
from ingle.tensor.placement import alias
from ingle.tensor.rules import gradient
from ingle.tensor.tensor import Tensor
from ingle.tensor.views import link
from ingle.tensor.windows import PART, Step


def _is_complex(op: str, x: Tensor) -> bool:
    return check_tensor(op, x).dtype.kind == "complex"


def to_complex(real: Tensor | float, imag: Tensor | float, /) -> Tensor:
    """Complex numbers from their parts. Unlike `real + imag * 1j`, it keeps infinities apart."""
    return apply(ops.to_complex, real, imag)


def real(x: Tensor, /) -> Tensor:
    """The real part, as a view."""
    return link(apply(ops.real, x), x, Step(PART, 0)) if _is_complex("real", x) else x[...]


def imag(x: Tensor, /) -> Tensor:
    """The imaginary part, as a view. That of a real tensor is zeros."""
    return link(apply(ops.imag, x), x, Step(PART, 1)) if _is_complex("imag", x) else zeros_like(x)


def conj(x: Tensor, /) -> Tensor:
    """The complex conjugate."""
    return to_complex(real(x), -imag(x)) if _is_complex("conj", x) else alias(x)


def angle(x: Tensor, /) -> Tensor:
    """The angle from the positive real axis, from -pi to pi."""
    return apply(ops.atan2, imag(check_tensor("angle", x)), real(x))


# A loss changes by `real(sum(g * dz))`, so a holomorphic op's rule is the same as for real numbers.
gradient(ops.real, lambda g: to_complex(g, 0.0))
gradient(ops.imag, lambda g: to_complex(0.0, -g))
gradient(ops.to_complex, lambda g: real(g), lambda g: -imag(g))
