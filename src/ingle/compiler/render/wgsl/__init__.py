"""Kernel IR to WGSL."""

from ingle.compiler.render.wgsl.arrays import Pieces
from ingle.compiler.render.wgsl.module import Dialect, render

__all__ = ["Dialect", "Pieces", "render"]
