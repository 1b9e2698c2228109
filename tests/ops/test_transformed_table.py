"""The op table under `vmap` and in forward mode: on flex, and in the exhaustive run on all."""

import pytest

from ingle import testing
from ingle.testing.cases import is_exhaustive

from ..conftest import DEVICES
from .test_table import one_torch_thread  # noqa: F401  A fixture.

ROWS = testing.rows()
pytestmark = pytest.mark.parametrize(
    "device", [name for name in DEVICES if name == "flex" or is_exhaustive(None)], indirect=True
)


@pytest.mark.parametrize("row", [row for row in ROWS if not row.reads_values], ids=repr)
def test_batching(row, device):
    testing.check_batching(row, device)


@pytest.mark.parametrize("row", [row for row in ROWS if testing.gradient_cases(row)], ids=repr)
def test_forward_mode(row, device):
    testing.check_forward_mode(row, device)
