"""The op table through a server process."""

import pytest

from ingle import testing


@pytest.mark.parametrize("row", testing.essential_rows(), ids=lambda row: row.name)
def test_row(row, remote):
    testing.check_values(row, remote)
    testing.check_gradients(row, remote)
    testing.check_errors(row, remote)
