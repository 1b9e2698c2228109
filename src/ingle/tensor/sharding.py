"""How a tensor is split over a group."""


class ShardingMethods:
    __slots__ = ()
