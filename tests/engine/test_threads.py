"""A GPU's driver wants its context made current in each thread that calls it."""

import threading

import ingle
from ingle.compiler.kernel.target import Target
from ingle.compiler.render import cuda


def test_a_new_thread_activates_the_device_before_it_loads_a_kernel(dry_device):
    device, _ = dry_device(Target(16, threads=256, subgroup=32, parallelism=1024), cuda.render)
    runtime, active, loads = device._backend.runtime, set(), []
    runtime.compiles_in_parallel = True
    runtime.activate = lambda: active.add(threading.get_ident())
    runtime.load = lambda binary, kernel: loads.append(threading.get_ident() in active)
    held = ingle.ones(4, device=device), ingle.arange(5, device=device)
    thread = threading.Thread(target=device.flush)
    thread.start()
    thread.join()
    assert loads == [True] * len(held)
