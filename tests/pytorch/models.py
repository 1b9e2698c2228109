"""What the tests of `from_torch` share."""

import torch

import ingle
from ingle import Device

FLEX = Device.flex()
TRACKED = FLEX.autodiff()


def on(device, *tensors):
    return [ingle.asarray(x, device=device) for x in tensors]


def module_of(function, **members):
    """A PyTorch module whose `forward` is `function`."""
    module = type("Model", (torch.nn.Module,), {"forward": function})()
    for name, member in members.items():
        setattr(module, name, member)
    return module
