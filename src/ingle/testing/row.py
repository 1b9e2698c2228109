"""A row of the table, and the helpers that rows are written with."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from ingle.core import dtypes
from ingle.core.dtypes import DType
from ingle.core.old_pickles import keep_old_names
from ingle.device.settings import Settings

BOOL = (dtypes.bool_,)
INTEGERS = (*dtypes.SIGNED, *dtypes.UNSIGNED)
FLOATS = dtypes.FLOATS
COMPLEX = dtypes.COMPLEX
BITS = (*BOOL, *INTEGERS)
REAL = (*INTEGERS, *FLOATS)
ORDERED = (*BOOL, *REAL)
INEXACT = (*FLOATS, *COMPLEX)
NUMERIC = (*REAL, *COMPLEX)
ANY = dtypes.ALL

ResultDType: TypeAlias = Callable[[DType, Settings], DType]


@dataclass(frozen=True, eq=False)
class Sample:
    """One call's arguments. An `Input` among them, also in a list or tuple, becomes a tensor."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    dtypes: Sequence[DType] = ANY
    is_optional: bool = False

    def only(self, *groups: Sequence[DType]) -> Sample:
        """This sample, for some dtypes only."""
        return replace(self, dtypes=[dtype for group in groups for dtype in group])

    def optional(self) -> Sample:
        """This sample, for the exhaustive run. The quick run takes one of a row's optional ones."""
        return replace(self, is_optional=True)

    def __str__(self) -> str:
        named = (f"{name}={value!r}" for name, value in self.kwargs.items())
        return ", ".join([*map(repr, self.args), *named])


def call(*args: Any, **kwargs: Any) -> Sample:
    return Sample(args, kwargs)


def first_and_one_other(samples: Sequence[Sample]) -> list[Sample]:
    """The samples, with all but the first optional."""
    return [samples[0], *(each.optional() for each in samples[1:])]


@dataclass(frozen=True)
class BadCall:
    sample: Sample
    error: type[Exception]
    message: str
    """A regular expression that the error's text must contain."""


def refuses(error: type[Exception], message: str, /, *args: Any, **kwargs: Any) -> BadCall:
    return BadCall(Sample(args, kwargs), error, message)


@dataclass(frozen=True, eq=False)
class Point:
    """An extreme sample that a row adds to those derived for it."""

    sample: Sample
    gradients: tuple[Any, ...]
    """Of the sum of the results, for each tracked float input. With none, only values count."""
    dtype: DType


def point(sample: Sample, *gradients: Any, dtype: DType = dtypes.float32) -> Point:
    return Point(sample, gradients, dtype)


@dataclass(frozen=True, eq=False)
class Row:
    """One function of the op table, with its reference and its samples."""

    name: str
    function: Callable[..., Any]
    reference: Callable[..., Any]
    """Takes the same arguments as NumPy arrays, with floats in double precision."""
    samples: Sequence[Sample]
    """The quick run tries them all in one dtype, and the first that applies in others."""
    dtypes: Sequence[DType] = FLOATS
    _: KW_ONLY
    differentiable: bool = True
    bad_calls: Sequence[BadCall] = ()
    points: Sequence[Point] = ()
    excused: Mapping[str, str] = field(default_factory=dict)
    """Why a kind of extreme input doesn't apply. The key "nan gradient" excuses only gradients."""
    result: ResultDType | Sequence[ResultDType | None] | None = None
    """Each result's dtype. By default it has the reference's kind, and the case's precision."""
    exact: bool = False
    """The result is the reference, rounded once."""
    elementwise: bool = False
    """Errors are relative to each element. Otherwise they are relative to the greatest one."""
    signed_zeros: bool = False
    underflows: bool = False
    """An exact result may be subnormal, and so zero on a device that says it doesn't keep those."""
    slack: float = 1
    """A factor on the tolerance, for a function that is ill-conditioned."""
    every_dtype: bool = False
    """The quick run tries every dtype, and not just a few: for primitives."""
    reads_values: bool = False
    """The result's shape depends on values, so the call can't be recorded."""
    takes_device: bool = False
    """The function has no tensor to go by, so it is passed `device=`; both get `dtype=`."""
    requires: Sequence[str] = ()
    """The modules that the reference imports."""
    is_derived: bool = False
    """The function only combines ops that other rows check, so `essential_rows` leaves it out."""

    def __repr__(self) -> str:
        return self.name


def derived(*rows: Row) -> list[Row]:
    return [replace(row, is_derived=True) for row in rows]


def positions(dtype: DType, settings: Settings) -> DType:
    """For `Row.result`: the device's default integer."""
    return settings.int_dtype


def total(dtype: DType, settings: Settings) -> DType:
    """For `Row.result`: integers and bools widen to the default integer."""
    if dtype.is_inexact:
        return dtype
    kind: dtypes.Kind = "unsigned" if dtype.kind == "unsigned" else "signed"
    return dtypes.sized(kind, max(dtype.itemsize, settings.int_dtype.itemsize))


def always(result: DType) -> ResultDType:
    """For `Row.result`: one dtype, whatever the case's."""
    return lambda dtype, settings: result


def map_nested(change: Callable[[Any], Any], value: Any) -> Any:
    """`change` applied to whatever isn't a list, a tuple or a dict."""
    if isinstance(value, dict):
        return {name: map_nested(change, each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        changed = [map_nested(change, each) for each in value]
        return changed if isinstance(value, list) else tuple(changed)
    return change(value)


def by_torch(reference: Callable[..., Any]) -> Callable[..., Any]:
    """A reference written as `lambda torch, *args, **kwargs`, on PyTorch's tensors.

    Its row is left out where PyTorch isn't installed.
    """

    def on_arrays(*args: Any, **kwargs: Any) -> Any:
        torch = importlib.import_module("torch")

        def to_torch(value: Any) -> Any:
            if not isinstance(value, np.ndarray):
                return value
            return torch.from_numpy(
                value.astype(np.int64 if value.dtype.kind in "iu" else value.dtype)
            )

        result = reference(torch, *map_nested(to_torch, args), **map_nested(to_torch, kwargs))
        return map_nested(lambda x: x.detach().resolve_conj().numpy(), result)

    on_arrays.requires = ("torch",)  # type: ignore[attr-defined]
    return on_arrays


keep_old_names(globals())
