"""Kernel IR to WGSL.

`module` renders a kernel, with scalar expressions from `values` and memory accesses from `arrays`.
`interface` is what the runtime must know to launch it.
"""

from ingle.compiler.render.wgsl.arrays import Pieces
from ingle.compiler.render.wgsl.module import Dialect, render

__all__ = ["Dialect", "Pieces", "render"]
