"""The op table where PyTorch and SciPy can't be installed.

A row whose reference needs one of them is checked against `ndarray` in double precision, which
tests/ops checks against that reference.
"""

import dataclasses
import zlib

import numpy as np

import ingle
from ingle import testing
from ingle.testing import table
from ingle.testing.row import map_nested


def on_ndarray(row):
    def to_tensor(value):
        return ingle.asarray(value, device="ndarray") if isinstance(value, np.ndarray) else value

    def reference(*args, **kwargs):
        kwargs |= {"device": "ndarray"} if row.takes_device else {}
        results = row.function(*map_nested(to_tensor, args), **map_nested(to_tensor, kwargs))
        return map_nested(np.asarray, results)

    return dataclasses.replace(row, reference=reference)


def pytest_generate_tests(metafunc):
    step, runnable = metafunc.config.getoption("sample"), set(testing.rows())
    chosen = [row for row in table.all_rows() if zlib.crc32(row.name.encode()) % step == 0]
    rows = [row if row in runnable else on_ndarray(row) for row in chosen]
    metafunc.parametrize("row", rows, ids=repr)


def test_a_row(row, device, planning_everything):
    with planning_everything(device):
        testing.check_values(row, device)
        testing.check_gradients(row, device)
        testing.check_extremes(row, device)
        testing.check_errors(row, device)
