"""ATen's ops, written in Ingle's functions. Importing a chapter adds its ops to the table."""

from ingle.pytorch.aten import (
    attention,
    creation,
    elementwise,
    embeddings,
    host,
    images,
    indexing,
    layers,
    linalg,
    recurrent,
    reductions,
    shape,
)
from ingle.pytorch.aten.table import PROMOTED, TABLE

__all__ = [
    "PROMOTED",
    "TABLE",
    "attention",
    "creation",
    "elementwise",
    "embeddings",
    "host",
    "images",
    "indexing",
    "layers",
    "linalg",
    "recurrent",
    "reductions",
    "shape",
]
