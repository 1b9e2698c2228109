"""The standard's constants, and its name for the bool dtype."""

from math import e, inf, nan, pi

from ingle.core.dtypes import bool_ as bool

__all__ = ["bool", "e", "inf", "nan", "newaxis", "pi"]

newaxis = None
