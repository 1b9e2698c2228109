"""The errors of groups and of sharding."""

from ingle.core.errors import DeviceError, IngleError
from ingle.core.public import public


@public("ingle")
class GroupError(DeviceError, ValueError):
    """A group can't be made of these members, or its ranks no longer work together."""


@public("ingle")
class ShardingError(IngleError, ValueError):
    """A tensor can't be given a sharding."""
