"""What a workload is."""

from collections.abc import Callable
from typing import Any, NamedTuple

import ingle

Step = Callable[[], Any]
Wrap = Callable[[Callable[..., Any]], Callable[..., Any]]


class Place(NamedTuple):
    device: ingle.Device
    torch_device: str

    @property
    def is_gpu(self) -> bool:
        return self.torch_device != "cpu"


class Workload(NamedTuple):
    """The makers take what compiles a function, which may leave it as it is."""

    ingle: Callable[[Wrap], Step]
    torch: Callable[[Wrap], Step]
    jax: Callable[[], Step] | None = None
    numpy: Callable[[], Step] | None = None
    tolerance: float = 1e-4
    torch_mode: str | None = None
    """The mode of `torch.compile` that suits it best on a GPU."""
    onnxruntime: Callable[[], Step] | None = None
