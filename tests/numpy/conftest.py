import pytest

from ingle import float64


@pytest.fixture
def default(device, monkeypatch):
    """Each device that has NumPy's default dtypes, as the default device."""
    if not device.supports_dtype(float64):
        pytest.skip(f"{device} has no float64")
    monkeypatch.setenv("INGLE_DEVICE", str(device))
    return device


@pytest.fixture
def on_flex(monkeypatch):
    monkeypatch.setenv("INGLE_DEVICE", "flex")
