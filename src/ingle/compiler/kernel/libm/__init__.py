"""C's math library for float32 and float64, in kernel IR, for targets that have none to trust.

WGSL's built-ins have loose error bounds, are undefined at NaN, infinity and large arguments, and
lack float64. These need only `+`, `-`, `*`, a rough `/` and `sqrt`, rounding, and integer ops.
They don't count on `fma` being fused. Here `/` is the hardware's own, and `math("div")` is IEEE's.
"""

from collections.abc import Callable

from ingle.compiler.kernel.builder import Register
from ingle.compiler.kernel.libm import arithmetic, exponential, trigonometric

FUNCTIONS: dict[str, Callable[..., Register]] = (
    arithmetic.FUNCTIONS | exponential.FUNCTIONS | trigonometric.FUNCTIONS
)
