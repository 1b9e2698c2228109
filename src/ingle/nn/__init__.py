"""Layers to build models from. Names and weight layouts are PyTorch's."""

import functools
from typing import TYPE_CHECKING

from ingle.core import spellings
from ingle.core.public import publish_all
from ingle.nn import init as init
from ingle.nn.activations import ELU as ELU
from ingle.nn.activations import GELU as GELU
from ingle.nn.activations import GLU as GLU
from ingle.nn.activations import SELU as SELU
from ingle.nn.activations import Hardsigmoid as Hardsigmoid
from ingle.nn.activations import Hardswish as Hardswish
from ingle.nn.activations import LeakyReLU as LeakyReLU
from ingle.nn.activations import LogSoftmax as LogSoftmax
from ingle.nn.activations import Mish as Mish
from ingle.nn.activations import PReLU as PReLU
from ingle.nn.activations import ReLU as ReLU
from ingle.nn.activations import ReLU6 as ReLU6
from ingle.nn.activations import Sigmoid as Sigmoid
from ingle.nn.activations import SiLU as SiLU
from ingle.nn.activations import Softmax as Softmax
from ingle.nn.activations import Softplus as Softplus
from ingle.nn.activations import Tanh as Tanh
from ingle.nn.attention import MultiheadAttention as MultiheadAttention
from ingle.nn.attention import SelfAttention as SelfAttention
from ingle.nn.cache import KeyValueCache as KeyValueCache
from ingle.nn.containers import ModuleDict as ModuleDict
from ingle.nn.containers import ModuleList as ModuleList
from ingle.nn.containers import Sequential as Sequential
from ingle.nn.convolution import Conv1d as Conv1d
from ingle.nn.convolution import Conv2d as Conv2d
from ingle.nn.convolution import Conv3d as Conv3d
from ingle.nn.convolution import ConvTranspose1d as ConvTranspose1d
from ingle.nn.convolution import ConvTranspose2d as ConvTranspose2d
from ingle.nn.convolution import ConvTranspose3d as ConvTranspose3d
from ingle.nn.distances import CosineSimilarity as CosineSimilarity
from ingle.nn.distances import PairwiseDistance as PairwiseDistance
from ingle.nn.layers import Bilinear as Bilinear
from ingle.nn.layers import Dropout as Dropout
from ingle.nn.layers import Dropout1d as Dropout1d
from ingle.nn.layers import Dropout2d as Dropout2d
from ingle.nn.layers import Dropout3d as Dropout3d
from ingle.nn.layers import Embedding as Embedding
from ingle.nn.layers import EmbeddingBag as EmbeddingBag
from ingle.nn.layers import Flatten as Flatten
from ingle.nn.layers import Identity as Identity
from ingle.nn.layers import Linear as Linear
from ingle.nn.module import Module as Module
from ingle.nn.norms import BatchNorm1d as BatchNorm1d
from ingle.nn.norms import BatchNorm2d as BatchNorm2d
from ingle.nn.norms import BatchNorm3d as BatchNorm3d
from ingle.nn.norms import GroupNorm as GroupNorm
from ingle.nn.norms import InstanceNorm1d as InstanceNorm1d
from ingle.nn.norms import InstanceNorm2d as InstanceNorm2d
from ingle.nn.norms import InstanceNorm3d as InstanceNorm3d
from ingle.nn.norms import LayerNorm as LayerNorm
from ingle.nn.norms import LocalResponseNorm as LocalResponseNorm
from ingle.nn.norms import RMSNorm as RMSNorm
from ingle.nn.parameters import parameter as parameter
from ingle.nn.pooling import AdaptiveAvgPool1d as AdaptiveAvgPool1d
from ingle.nn.pooling import AdaptiveAvgPool2d as AdaptiveAvgPool2d
from ingle.nn.pooling import AdaptiveAvgPool3d as AdaptiveAvgPool3d
from ingle.nn.pooling import AdaptiveMaxPool1d as AdaptiveMaxPool1d
from ingle.nn.pooling import AdaptiveMaxPool2d as AdaptiveMaxPool2d
from ingle.nn.pooling import AdaptiveMaxPool3d as AdaptiveMaxPool3d
from ingle.nn.pooling import AvgPool1d as AvgPool1d
from ingle.nn.pooling import AvgPool2d as AvgPool2d
from ingle.nn.pooling import AvgPool3d as AvgPool3d
from ingle.nn.pooling import MaxPool1d as MaxPool1d
from ingle.nn.pooling import MaxPool2d as MaxPool2d
from ingle.nn.pooling import MaxPool3d as MaxPool3d
from ingle.nn.recurrent import GRU as GRU
from ingle.nn.recurrent import LSTM as LSTM
from ingle.nn.recurrent import GRUCell as GRUCell
from ingle.nn.recurrent import LSTMCell as LSTMCell
from ingle.nn.resizing import PixelShuffle as PixelShuffle
from ingle.nn.resizing import Upsample as Upsample
from ingle.nn.rotary import RotaryEmbedding as RotaryEmbedding
from ingle.nn.rotary import Rotation as Rotation
from ingle.nn.stateless import functional_call as functional_call
from ingle.nn.transformer import SwiGLU as SwiGLU
from ingle.nn.transformer import TransformerBlock as TransformerBlock
from ingle.nn.transformer import TransformerDecoder as TransformerDecoder
from ingle.nn.transformer import TransformerDecoderLayer as TransformerDecoderLayer
from ingle.nn.transformer import TransformerEncoder as TransformerEncoder
from ingle.nn.transformer import TransformerEncoderLayer as TransformerEncoderLayer
from ingle.nn.unpooling import MaxUnpool1d as MaxUnpool1d
from ingle.nn.unpooling import MaxUnpool2d as MaxUnpool2d
from ingle.nn.unpooling import MaxUnpool3d as MaxUnpool3d

if not TYPE_CHECKING:  # Type checkers take each `x as x` above for an export.
    __all__ = [name for name, value in list(globals().items()) if isinstance(value, type)]
    __all__ += ["functional_call", "init", "parameter"]
    publish_all(globals())
    __getattr__ = functools.partial(spellings.refuse, __name__)
