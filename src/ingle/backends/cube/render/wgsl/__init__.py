"""Kernel IR to WGSL."""

from ingle.backends.cube.render.wgsl.module import Dialect, render

__all__ = ["Dialect", "render"]
