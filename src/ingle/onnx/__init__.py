"""Run and train ONNX models. It needs the `onnx` extra."""

import importlib.util

from ingle.core.errors import UnsupportedError

if importlib.util.find_spec("onnx") is None:
    raise UnsupportedError("ingle.onnx needs an extra: pip install 'ingle[onnx]'")

from ingle.core.public import publish_all
from ingle.formats.onnx.model import Node, Subgraph, ValueType  # noqa: F401  Pickles name these.
from ingle.onnx.module import OnnxModule, load
from ingle.onnx.program import Program  # noqa: F401  And this.

__all__ = ["OnnxModule", "load"]
publish_all(globals())
