"""Kernel IR to WGSL."""

from ingle.backends.cube.render.wgsl.arrays import Pieces
from ingle.backends.cube.render.wgsl.module import Dialect, render

__all__ = ["Dialect", "Pieces", "render"]
