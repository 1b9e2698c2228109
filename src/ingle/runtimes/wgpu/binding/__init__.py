"""WebGPU, from wgpu-py or from the browser. Both have wgpu-py's objects, in its spelling."""

import sys

if sys.platform == "emscripten":
    from ingle.runtimes.wgpu.binding import browser as api
else:
    from ingle.runtimes.wgpu.binding import native as api

__all__ = ["api"]
