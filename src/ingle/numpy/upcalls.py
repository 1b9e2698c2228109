"""The methods of arrays, which are written in terms of arrays. `upcalls.pyi` is their table."""

from ingle.core.upcalls import read_table


class SharedMethods:
    __slots__ = ()


class ArrayMethods:
    __slots__ = ()


class Upcalls:
    """Those that are no methods."""


read_table(globals())
