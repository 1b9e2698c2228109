"""Layers to build models from. Names and weight layouts are PyTorch's."""

from ingle.nn import init
from ingle.nn.activations import GELU, LogSoftmax, ReLU, Sigmoid, SiLU, Softmax, Tanh
from ingle.nn.cache import KeyValueCache
from ingle.nn.containers import ModuleDict, ModuleList, Sequential
from ingle.nn.layers import Dropout, Embedding, Flatten, Identity, Linear
from ingle.nn.module import Module
from ingle.nn.norms import LayerNorm
from ingle.nn.parameters import parameter

__all__ = [
    "GELU",
    "Dropout",
    "Embedding",
    "Flatten",
    "Identity",
    "KeyValueCache",
    "LayerNorm",
    "Linear",
    "LogSoftmax",
    "Module",
    "ModuleDict",
    "ModuleList",
    "ReLU",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Tanh",
    "init",
    "parameter",
]
