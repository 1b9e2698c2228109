"""Tensors sharded over several devices (the members), in one process or one for each MPI rank.

Each member holds one part of a value: a shard, a full copy, or a term of a sum (`layouts`). For
each op, a sharding rule picks the layouts to run in (`rules`), the operands are brought into them
(`resharding`, by `collectives`), and every member runs the op on its parts (`kernels`).
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ingle.backends.group.backend import GroupBackend
from ingle.backends.group.collectives import DeviceCopies
from ingle.backends.group.process_group import ProcessGroup
from ingle.core.errors import DeviceError, GroupError
from ingle.core.signals import reraise_if_signalled
from ingle.device import registry
from ingle.device.backend import Backend
from ingle.device.device import Device, DeviceLike
from ingle.device.selector import Selector

_NOT_LOCAL = ("remote", "capture", "group")
_ordinals = itertools.count()


def local_group(members: Sequence[DeviceLike]) -> GroupBackend:
    if isinstance(members, str) or not isinstance(members, Sequence) or not members:
        raise GroupError(f"group: needs a list of one or more devices, not {members!r}")
    devices = [_checked("group", member) for member in members]
    kinds = [registry.provider(device._selector.name).backend for device in devices]
    if len(set(kinds)) > 1:
        listed = ", ".join(f"{d} ({kind})" for d, kind in zip(devices, kinds, strict=True))
        raise GroupError(f"group: the members must share one backend, but they are {listed}")
    group = ProcessGroup([device._backend for device in devices], 0, len(devices))
    return GroupBackend(Selector("group", next(_ordinals)), group, DeviceCopies(group))


def mpi_group(local: DeviceLike) -> GroupBackend:
    device = _checked("group_mpi", local)
    try:
        from ingle.backends.group import mpi, nccl, world  # Not sooner: this starts MPI.
    except (ImportError, RuntimeError) as error:
        reraise_if_signalled(error)
        raise DeviceError(
            f"group_mpi needs an extra and an MPI library: pip install 'ingle[mpi]' mpich ({error})"
        ) from error
    ranks = world.join()  # First, so that a device that fails to open ends every rank.
    group = ProcessGroup([device._backend], ranks.rank, ranks.size)
    ranks.agree(f"make a group of {device._selector.name} devices")
    transport = nccl.Nccl if device._selector.name == "cuda" else mpi.HostMpi
    backend = GroupBackend(Selector("group", next(_ordinals)), group, transport(ranks, group))
    # A replicated random tensor has to be the same on every rank.
    backend.generator.restore(ranks.broadcast(backend.generator.seed), 0)
    return backend


def open_device(selector: Selector) -> Backend:
    raise GroupError(
        f"{selector} isn't a group of this process; "
        "make one with Device.group(members) or Device.group_mpi(local)"
    )


def _checked(op: str, member: DeviceLike) -> Device:
    if not isinstance(member, Device | str):
        raise GroupError(f"{op}: a member is a device or a device's name, not {member!r}")
    device = Device(member) if isinstance(member, str) else member
    if device._selector.name in _NOT_LOCAL:
        raise GroupError(f"{op}: members are local devices that execute, not {device}")
    if device.is_autodiff:
        raise GroupError(
            f"{op}: members are plain devices, not {device!r}; call autodiff() on the group instead"
        )
    return device
