"""The primitives: the only ops that a backend must implement."""

from ingle.ir.op import Op
from ingle.ir.ops.elementwise import *  # noqa: F403
from ingle.ir.ops.layout import *  # noqa: F403
from ingle.ir.ops.reductions import *  # noqa: F403

PRIMITIVES = frozenset(each for each in globals().values() if isinstance(each, Op))
