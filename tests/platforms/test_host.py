"""What leans on the operating system or the processor, besides the kernels' own arithmetic."""

import numpy as np
import pytest

import ingle
from ingle import Device, cli, store
from ingle.runtimes.cpu.runtime import CpuRuntime
from ingle.runtimes.cpu.workers import task


@pytest.fixture
def cpu(planning_everything):
    with planning_everything(Device.cpu()) as device:
        yield device


def test_the_command_lists_cpu(capsys):
    assert not cli.main(["devices"])
    assert "llvmlite" in capsys.readouterr().out


def test_large_work_is_shared_among_the_workers(cpu):
    a = np.random.default_rng(0).integers(-3, 4, (300, 1100)).astype("f")
    x = ingle.asarray(a, device=cpu)
    for _ in range(3):
        np.testing.assert_array_equal(((x * 2 + 1) @ x.T).numpy(), (a * 2 + 1) @ a.T)


def test_a_kernel_may_have_a_frame_of_many_pages():
    source = """
        define void @kernel(ptr %arguments, i64 %first, i64 %end) nounwind {
          %result = load ptr, ptr %arguments, align 1
          %frame = alloca [20000 x i64], align 64
          %at = getelementptr i64, ptr %frame, i64 %end
          store volatile i64 %end, ptr %at
          %value = load volatile i64, ptr %at
          store i64 %value, ptr %result
          ret void
        }
    """
    runtime, result = CpuRuntime(), np.zeros(1, np.int64)
    code = runtime.jit.link(runtime.jit.compile(source), "kernel")
    runtime.workers.run(
        task(code["kernel"], 8, 7) + result.ctypes.data.to_bytes(8, "little"), False
    )
    assert result[0] == 7


def test_a_file_can_be_saved_over_while_it_is_open(tmp_path, cpu):
    path = tmp_path / "wéights.safetensors"
    store.save(path, {"w": ingle.arange(3, device=cpu)})
    opened = store.open(path)
    store.save(path, {"w": opened["w"].numpy() + 1})
    assert store.load(path, device=cpu)["w"].tolist() == [1, 2, 3]
    path.unlink()
