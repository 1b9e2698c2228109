"""PyTorch's kernels behind Ingle's ops, on any of PyTorch's devices."""

from __future__ import annotations

import torch

from ingle.backends.libtorch import fused  # noqa: F401 (it registers kernels)
from ingle.backends.libtorch.backend import TorchBackend
from ingle.backends.libtorch.cuda import CudaBackend
from ingle.device.selector import Selector


def open_device(selector: Selector) -> TorchBackend:
    return CudaBackend(selector) if selector.variant == "cuda" else TorchBackend(selector)


def enumerate_devices(name: str) -> list[Selector]:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    count = torch.accelerator.device_count() if accelerator else 0
    return [Selector(name), *(Selector(name, index, accelerator.type) for index in range(count))]
