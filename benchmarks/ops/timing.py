"""What to time for a row of the op table."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter

import torch

import ingle


@dataclass(frozen=True)
class Timing:
    name: str
    """A row's name, or a function's that has no row. A colon and a remark may follow."""
    arguments: Callable
    """From `Shapes` to a list of arguments. A `Draw` among them becomes a tensor."""
    peer: Callable
    ours: Callable | None = None
    """By default, the row's function."""
    creates: bool = False
    """Both functions get `device=`."""
    is_checked: bool = True
    """Whether the two must agree. Random results don't, nor do vectors whose signs are free."""
    is_gradient_checked: bool = True
    is_flattened: bool = False
    """The result may be a view, so both sides lay it out in row-major order."""
    has_gradient: bool = True
    products: Callable | None = None
    """From PyTorch's arguments to the multiplications for each element of the result."""

    @property
    def row_name(self):
        return self.name.partition(":")[0]


def _same_name(name):
    for module in (torch.nn.functional, torch, torch.special):
        try:
            return attrgetter(name)(module)
        except AttributeError:
            continue
    raise LookupError(f"PyTorch has no {name}, so its timing needs a peer")


def timed(name, arguments, peer=None, ours=None, **traits):
    """The peer defaults to PyTorch's function of the same name."""
    peer = peer or _same_name(name.partition(":")[0].split()[0])
    return Timing(name, arguments, peer, ours, **traits)


def alike(names, arguments, **traits):
    """Timings with the same arguments. A name is "ours", or "ours=PyTorch's"."""
    pairs = (each.partition("=") for each in names.split())
    return [timed(ours, arguments, _same_name(peer or ours), **traits) for ours, _, peer in pairs]


def program(name, arguments, function, **traits):
    """`function` takes the namespace first, and serves both libraries."""
    return Timing(
        name,
        arguments,
        lambda *args, **options: function(torch, *args, **options),
        lambda *args, **options: function(ingle, *args, **options),
        **traits,
    )
