"""Public names."""

from ingle.core.group_errors import GroupError, ShardingError
from ingle.tensor.sharding import Sharding

__all__ = ["GroupError", "Sharding", "ShardingError"]
LAZY: dict[str, str] = {}
