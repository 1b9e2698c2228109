import pytest

from ingle import Device
from ingle.backend.selector import Selector


@pytest.fixture(scope="session")
def recording_cpu(open_device):
    """A cpu device that freezes plans as a GPU does, so that this logic runs without one."""
    open_device("cpu")
    from ingle.backends.cube.backend import CubeBackend
    from ingle.backends.cube.runtimes.cpu.runtime import CpuRuntime

    class Recording(CpuRuntime):
        can_record = True
        recordings = 0

        def record(self, work):
            self.recordings += 1
            return lambda: [start() for start in work]

    return Device._of(CubeBackend(Selector("cpu", 0, "recording"), Recording()))


@pytest.fixture(params=["as it is", "frozen"])
def target(request, device):
    """Each device, and cpu once more with frozen plans."""
    if request.param == "frozen" and str(device) == "cpu":
        return request.getfixturevalue("recording_cpu")
    return device


def pytest_collection_modifyitems(items):
    def is_repeat(item):
        chosen = getattr(item, "callspec", None) and item.callspec.params
        return bool(chosen) and chosen.get("target") == "frozen" and chosen["device"] != "cpu"

    items[:] = [item for item in items if not is_repeat(item)]
