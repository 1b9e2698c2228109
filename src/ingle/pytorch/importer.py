"""`from_torch`. This file is apart from the tracing so that naming it doesn't import PyTorch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ingle.device.device import DeviceLike, as_device
from ingle.pytorch.module import ImportedModule


def from_torch(
    module: Any,
    example_args: Any = (),
    example_kwargs: Mapping[str, Any] | None = None,
    *,
    device: DeviceLike | None = None,
    dynamic_shapes: Any = None,
) -> ImportedModule:
    """A PyTorch module as one of Ingle's, with a copy of its weights under the same names.

    It is traced on the example arguments, in training and in evaluation. The result takes
    arguments like those, and needs no PyTorch. Sizes are fixed, except for those that
    `dynamic_shapes` names as for `torch.export`; "auto" frees every size that can vary.
    On an autodiff device, the parameters that require gradients are tracked.
    """
    from ingle.pytorch.tracing.models import imported

    return imported(module, example_args, example_kwargs, as_device(device), dynamic_shapes)
