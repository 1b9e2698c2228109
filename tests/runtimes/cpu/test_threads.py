"""The cpu device's threads, and how they get on with the rest of the process."""

import os
import sys
import threading
import time

import numpy as np
import pytest

import ingle

pytest.importorskip("llvmlite")
threadpoolctl = pytest.importorskip("threadpoolctl")

from ingle.runtimes.cpu import cores  # noqa: E402

pytestmark = pytest.mark.minimums

V1 = "4:memory:/a\n2:cpu,cpuacct:/a/b\n1:cpuset:/a\n0::/\n"


def v1(folder, quota):
    return {f"cpu/{folder}/cpu.cfs_quota_us": quota, f"cpu/{folder}/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/\n", {"cpu.max": "250000 100000"}, 3),
        ("0::/\n", {"cpu.max": "5000 100000"}, 1),
        ("0::/\n", {"cpu.max": "max 100000"}, 64),
        ("0::/\n", {"cpu.max": "9900000 100000"}, 64),
        ("0::/a/b\n", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "400000 100000"}, 2),
        ("0::/a\n", {"other/cpu.max": "100000 100000"}, 64),
        (V1, v1("a/b", 400000) | v1(".", -1), 4),
        (V1, v1(".", 150000), 2),
        (V1, v1("a/b", -1), 64),
        (None, {}, 64),
    ],
)
def test_the_thread_count_keeps_to_the_quota(tmp_path, monkeypatch, membership, files, expected):
    files = {f"sys/fs/cgroup/{name}": f"{text}\n" for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    quotas = cores.cpu_quotas(tmp_path)
    monkeypatch.setattr(cores, "cpu_quotas", lambda root: quotas)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64), raising=False)
    monkeypatch.delenv("INGLE_NUM_THREADS", raising=False)
    assert cores.thread_count() == expected
    monkeypatch.setenv("INGLE_NUM_THREADS", "7")
    assert cores.thread_count() == 7


def test_products_leave_numpys_blas_threads_alone(open_device):
    x = ingle.ones((700, 700), device=open_device("cpu"))
    blas, seen, results = threadpoolctl.ThreadpoolController().select(user_api="blas"), set(), []
    thread = threading.Thread(target=lambda: results.extend((x @ x).numpy() for _ in range(10)))
    with blas.limit(limits=2):
        thread.start()
        while thread.is_alive():
            seen.update(each.num_threads for each in blas.lib_controllers)
            time.sleep(0.001)
    assert seen <= {2}
    np.testing.assert_array_equal(results, np.full((10, 700, 700), 700))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_idle_workers_sleep_and_wake_for_work_even_after_a_fork(run_python):
    program = """
        import os, threading, time, ingle

        def states():
            workers = [each for each in threading.enumerate() if each.name == "ingle-cpu"]
            workers = [each for each in workers if each.is_alive()]
            files = [open(f"/proc/self/task/{each.native_id}/stat") for each in workers]
            return "".join(file.read().rpartition(")")[2].split()[0] for file in files)

        def wait_until(condition):
            while not condition():
                time.sleep(0.001)

        def work(done):
            while not done.is_set():
                assert (x @ x).sum().item() == 512**3

        def check():
            done = threading.Event()
            for _ in range(2):
                thread = threading.Thread(target=work, args=[done], daemon=True)
                thread.start()
                for worker in range(3):
                    wait_until(lambda: states()[worker : worker + 1] == "R")
                done.set(), thread.join(), done.clear()
                wait_until(lambda: states() == "SSS")

        x = ingle.ones((512, 512), device="cpu")
        check()
        if os.fork() == 0:
            check()
            os._exit(0)
        print(os.wait()[1])
    """
    assert run_python(program, INGLE_NUM_THREADS="4") == "0"


@pytest.mark.parametrize(
    ("enabled", "expected"), [("cpu,flex", "flex True"), ("flex", "flex False")]
)
def test_the_default_says_why_it_passed_over_cpu(run_python, enabled, expected):
    program = """
        import warnings, ingle
        with warnings.catch_warnings(record=True) as caught:
            print(ingle.Device.default(), any("not 'many'" in str(w.message) for w in caught))
    """
    assert run_python(program, INGLE_BACKENDS=enabled, INGLE_NUM_THREADS="many") == expected
