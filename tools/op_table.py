"""Writes docs/ops.md by asking each device how it would run each op.

python tools/op_table.py ndarray flex cpu wgpu libtorch > docs/ops.md
"""

import argparse
import textwrap
from collections import defaultdict

import ingle
from ingle import testing
from ingle.backends.ndarray import NdarrayBackend
from ingle.core import dtypes
from ingle.device.host_ops import HOST_OPS
from ingle.device.selector import Selector
from ingle.engine.engine import Engine
from ingle.ir import ops

PAGE = """\
# Ops by backend

Every function runs on every device. These tables say how, and in which dtypes. They are generated
from the code, and any other device can be named too:

```sh
python tools/op_table.py {names} > docs/ops.md
```

## Dtypes

{dtypes}

## Primitives

A backend implements these {count}. A function that isn't named on this page is made of them and of
the ops below.

{primitives}

## Bigger ops

- **own**: the backend has a kernel for the op, for some operands at least.
- **composed**: the op's decomposition runs. A fusing device compiles it with its neighbours.
- **host**: NumPy computes it. An accelerator counts that in `device.stats().host_fallbacks`.
  In `ingle.numpy`, so are functions of host numbers alone, and `polynomial` and `testing`, which
  are NumPy's own modules. Those aren't counted.

{bigger}"""


class Collector(NdarrayBackend):
    """Keeps every call that the op table makes."""

    def __init__(self):
        super().__init__(Selector("collector"))
        self.calls = defaultdict(list)

    def kernel_for(self, call):
        self.calls[call.op].append(call)
        return super().kernel_for(call)


def attend(device):
    """The table's samples have too few keys for a flash kernel."""
    x = ingle.ones((2, 4, 128, 64), device=device.autodiff()).require_grad()
    ingle.attention(x, x, x).sum().backward()


def has_kernel(backend, call):
    # A fusing backend takes any decomposition whole; only its library routines are its own.
    if isinstance(backend, Engine):
        return (backend.routine(call) or backend.implementation("dispatch", call)) is not None
    return (backend.implementation("dispatch", call) or backend.prepare(call)) is not None


def how(device, op, calls):
    real = [c for c in calls if all(spec.dtype.kind != "complex" for spec in c.inputs)] or calls
    usable = [c for c in real if all(device.supports_dtype(s.dtype) for s in c.inputs + c.outputs)]
    if any(has_kernel(device._backend, call) for call in usable):
        return "own"
    return "host" if op in HOST_OPS else "composed"


def table(heading, names, rows):
    lines = [[heading, *names], ["---"] * (len(names) + 1), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def page(names):
    devices, collector = [ingle.Device(name) for name in names], Collector()
    testing.check_device(ingle.Device._of(collector), exhaustive=False)
    attend(ingle.Device._of(collector))
    primitives = sorted(op.name for op in ops.PRIMITIVES)
    bigger = sorted((op for op in collector.calls if op.name not in primitives), key=str)
    ways = [[f"`{op}`", *(how(d, op, collector.calls[op]) for d in devices)] for op in bigger]
    supported = [
        [f"`{dtype}`", *("yes" if device.supports_dtype(dtype) else "no" for device in devices)]
        for dtype in dtypes.ALL
    ]
    return PAGE.format(
        names=" ".join(names),
        dtypes=table("Dtype", names, supported),
        count=len(primitives),
        primitives=textwrap.fill(", ".join(f"`{name}`" for name in primitives), 100),
        bigger=table("Op", names, ways),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("devices", nargs="+", help="a column for each")
    print(page(parser.parse_args().devices))
