"""Optimizers, learning-rate schedules and gradient clipping. The formulas are PyTorch's."""

from ingle.core.public import publish_all
from ingle.optim import schedules
from ingle.optim.adam import Adam, AdamW
from ingle.optim.averaging import EMA
from ingle.optim.gradients import add_gradients, clip_grad_norm, clip_grad_value
from ingle.optim.optimizer import Optimizer
from ingle.optim.rmsprop import RMSprop
from ingle.optim.scaling import LossScaler
from ingle.optim.sgd import SGD

__all__ = [
    "EMA",
    "SGD",
    "Adam",
    "AdamW",
    "LossScaler",
    "Optimizer",
    "RMSprop",
    "add_gradients",
    "clip_grad_norm",
    "clip_grad_value",
    "schedules",
]
publish_all(globals())
