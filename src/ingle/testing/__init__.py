"""The op table: samples and references that check values, gradients and errors on any device.

    from ingle import testing

    assert not testing.check_device("my_backend")

A `Row` describes one function, and a `Case` is one of its samples in one dtype. A `Harness` says
how a case reaches the device, so the same rows also serve sharding, capture and `jit`.
"""

from ingle.core.public import publish_all
from ingle.testing.cases import Case, cases, gradient_cases
from ingle.testing.checks import (
    Harness,
    check_bad_call,
    check_device,
    check_errors,
    check_extreme,
    check_extremes,
    check_gradient,
    check_gradients,
    check_value,
    check_values,
)
from ingle.testing.comparison import assert_close
from ingle.testing.row import Row, Sample
from ingle.testing.table import essential_rows, rows
from ingle.testing.transformed import check_batching, check_forward_mode

__all__ = [
    "Case",
    "Harness",
    "Row",
    "Sample",
    "assert_close",
    "cases",
    "check_bad_call",
    "check_batching",
    "check_device",
    "check_errors",
    "check_extreme",
    "check_extremes",
    "check_forward_mode",
    "check_gradient",
    "check_gradients",
    "check_value",
    "check_values",
    "essential_rows",
    "gradient_cases",
    "rows",
]
publish_all(globals())
