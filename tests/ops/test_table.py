"""The op table on each device. `INGLE_TEST_EXHAUSTIVE=1` runs every sample in every dtype."""

import pytest
import torch

from ingle import Device, testing

ROWS = testing.rows()
ESSENTIAL = set(testing.essential_rows())


@pytest.fixture(scope="module", autouse=True)
def one_torch_thread():
    """On busy cores, each of the references' many tiny calls would wait for a second thread."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(autouse=True)
def only_essential_rows_on_wgpu(row, device):
    """Shaders take the longest to compile."""
    if row not in ESSENTIAL and str(device).startswith("wgpu"):
        pytest.skip("a derived row, which the exhaustive run checks on wgpu")


@pytest.fixture(autouse=True)
def compiled(device, planning_everything):
    """The samples are small. tests/engine/test_first_runs.py checks how such work usually runs."""
    with planning_everything(device):
        yield


def each(rows):
    return pytest.mark.parametrize("row", rows, ids=lambda row: row.name)


def exhaustive(device):
    """The reference compiles nothing, so it always runs everything."""
    return True if device == Device.ndarray() else None


@each(ROWS)
def test_values(row, device):
    testing.check_values(row, device, exhaustive=exhaustive(device))


@each([row for row in ROWS if testing.gradient_cases(row)])
def test_gradients(row, device):
    testing.check_gradients(row, device, exhaustive=exhaustive(device))


@each(ROWS)
def test_extremes(row, device):
    testing.check_extremes(row, device, exhaustive=None if row.is_derived else exhaustive(device))


@each([row for row in ROWS if row.bad_calls])
def test_errors(row, device):
    testing.check_errors(row, device)
