"""Every error that Ingle raises. Each is also the built-in that a caller would expect."""

from ingle.core.public import publish


class IngleError(Exception):
    """The base of every error that Ingle raises."""


class ArgumentError(IngleError, ValueError):
    """An argument has a value that the call can't use."""


class ArgumentTypeError(IngleError, TypeError):
    """An argument has the wrong type."""


class ShapeError(IngleError, ValueError):
    """Shapes don't fit the op or each other."""


class AxisError(IngleError, ValueError, IndexError):
    """An axis is out of range or repeated."""


class DTypeError(IngleError, TypeError):
    """A dtype doesn't fit the op, the other operands or the device."""


class RangeError(IngleError, OverflowError, ValueError):
    """A number doesn't fit the dtype that has to hold it."""


class IndexingError(IngleError, IndexError):
    """An index is out of range or malformed."""


class DataError(IngleError, ValueError):
    """Host data or a stored file can't be used as asked."""


class DeviceError(IngleError, RuntimeError):
    """A device is unknown, unavailable, misconfigured or has failed."""


class DeviceMismatchError(DeviceError, ValueError):
    """An op's operands are on different devices."""

    _devices: tuple[object, ...] = ()


class OutOfMemoryError(IngleError, MemoryError):
    """A device can't allocate a tensor."""


class AutodiffError(IngleError, RuntimeError):
    """A gradient can't be tracked or computed."""


class NaNError(IngleError, FloatingPointError):
    """Under `debug_nans`, an op or its gradient has given NaN."""


class UnsupportedError(IngleError, NotImplementedError):
    """A backend doesn't offer what was asked of it."""


class TracingError(UnsupportedError):
    """A function does what can't be done once for all of a transform's examples or steps."""


class MismatchError(IngleError, AssertionError):
    """Values that were asserted to agree don't."""


class DLPackError(IngleError, BufferError, ValueError):
    """Memory can't pass to or from another library in the way that was asked."""


class NotDLPackError(ArgumentTypeError, AttributeError):
    """An object doesn't speak DLPack. The Array API asks for an `AttributeError`."""


class ExtensionError(IngleError, RuntimeError):
    """The parts of a custom op don't agree with each other."""


class UnknownNameError(IngleError, AttributeError):
    """A module or a tensor has no such name."""


class GroupError(DeviceError, ValueError):
    """A group can't be made of these members, or its ranks no longer work together."""


class ShardingError(IngleError, ValueError):
    """A tensor can't be given a sharding."""


class ReplayWarning(UserWarning):
    """A jitted function keeps being recorded or run plainly, so `jit` isn't speeding it up."""


for _error in list(globals().values()):
    if isinstance(_error, type):
        publish("ingle", _error)
