"""A backend from outside, installed by entry point."""

import os

import pytest

BACKEND = '''
from typing import NamedTuple

from ingle import extension
from ingle.backends.ndarray import NdarrayBackend


class Box(NamedTuple):
    """A handle that nothing in Ingle could compute with by accident."""

    array: object


class BoxedBackend(extension.Backend):
    def __init__(self, selector):
        super().__init__(selector)
        self.numpy = NdarrayBackend(selector)

    def prepare(self, call):
        kernel = self.numpy.prepare(call)
        if kernel is None:
            return None

        def run(*operands):
            self.stats.kernels_launched += 1
            return Box(kernel(*[x.array if isinstance(x, Box) else x for x in operands]))

        return run

    def upload(self, array):
        return Box(array.copy())

    def download(self, handle, spec):
        return handle.array.copy()

    def supports_dtype(self, dtype):
        return True


class WrongBackend(BoxedBackend):
    def prepare(self, call):
        return (lambda x: x) if call.op.name == "negative" else super().prepare(call)
'''

ENTRY_POINTS = """
[ingle.backends]
Boxed = boxed:BoxedBackend
wrong = boxed:WrongBackend
broken = no_such_module:Backend
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory, run_python):
    folder = tmp_path_factory.mktemp("site")
    (folder / "boxed.py").write_text(BACKEND)
    record = folder / "boxed-1.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: boxed\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text(ENTRY_POINTS)
    path = os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", "")])
    return lambda program, **variables: run_python(program, PYTHONPATH=path, **variables)


def test_it_passes_the_op_suite(installed):
    program = "from ingle import testing; print(testing.check_device('boxed'))"
    assert installed(program, OMP_NUM_THREADS="1") == "{}"  # PyTorch's threads only slow it.


def test_the_suite_finds_a_fault(installed):
    program = """
        from ingle import Device, testing
        (row,) = [row for row in testing.rows() if row.name == "negative"]
        try:
            testing.check_values(row, Device("wrong"))
        except AssertionError as error:
            print(error)
    """
    assert "elements are wrong" in installed(program)


def test_the_defaults_give_it_the_rest_of_the_api(installed):
    program = """
        import ingle, numpy as np, pickle
        device = ingle.Device.default()
        assert ingle.Device.enumerate() == [device] == [ingle.Device.from_id(device.id)]
        x = ingle.from_dlpack(np.float32([1, 2]), device=device)
        g, profile = device.profile(lambda: ingle.grad(lambda x: (x * x).sum())(x))
        assert profile.duration > 0 and device.profile(int)[1].duration is None
        print(device, np.from_dlpack(pickle.loads(pickle.dumps(g))))
    """
    assert installed(program, INGLE_BACKENDS="broken,boxed") == "boxed [2. 4.]"
