"""Runs many random programs, and prints each one that fails as a script."""

import argparse
import faulthandler
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from ingle import Device

from . import transforms, views
from .generator import MODES, generate
from .reducer import report

_HANG_SECONDS = 600
_PROGRAMS_PER_LINE = 250
_PROCESSES = multiprocessing.get_context("spawn")


def _work(options, deadline, started, failed, current, script):
    """Take seeds until there are none, or until a failure, which may have broken the device."""
    faulthandler.enable()
    device = Device(options.device)
    while time.time() < deadline:
        with started.get_lock():
            if started.value == options.programs:
                return
            current.value = options.seed + started.value
            started.value += 1
            if started.value % _PROGRAMS_PER_LINE == 0:
                print(f"# {started.value} started, {failed.value} failed", flush=True)
        faulthandler.dump_traceback_later(_HANG_SECONDS, exit=True)
        script.value = b""
        has_views = options.mode == "views" or (not options.mode and current.value % 5 == 0)
        if has_views:
            program, reporter = views.generate(current.value, device), views.report
        elif options.mode == "transforms" or (not options.mode and current.value % 10 == 7):
            program, reporter = transforms.generate(current.value), transforms.Stack.report
        else:
            program, reporter = generate(current.value, device, options.mode), report
        script.value = program.script(options.device).encode()
        if found := reporter(program, options.device):
            _fail(failed, current.value, found)
            return


def _fail(failed, seed, script):
    with failed.get_lock():
        failed.value += 1
        print(f"\n# Seed {seed} fails.\n{script}", flush=True)


def _supervise(options, deadline, started, failed):
    while started.value < options.programs and time.time() < deadline:
        current, script = _PROCESSES.Value("q", -1), _PROCESSES.Array("c", 1 << 16)
        arguments = (options, deadline, started, failed, current, script)
        worker = _PROCESSES.Process(target=_work, args=arguments, daemon=True)
        worker.start()
        worker.join()
        if worker.exitcode:
            ending = f"# Its process ended with status {worker.exitcode}."
            _fail(failed, current.value, f"{ending}\n{script.value.decode()}")
            if current.value < 0:
                return


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--programs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="the first program's; each adds one")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument(
        "--mode", choices=[*MODES, "views", "transforms"], help="by default, a mix of all"
    )
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start none after this")
    options = parser.parse_args()
    started, failed = _PROCESSES.Value("q"), _PROCESSES.Value("q")
    shared = (options, time.time() + options.seconds, started, failed)
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(options.jobs) as threads:
        os.environ.setdefault("INGLE_CACHE_DIR", cache)  # These kernels would crowd out real ones.
        for job in [threads.submit(_supervise, *shared) for _ in range(options.jobs)]:
            job.result()
    print(f"{started.value} programs on {options.device}: {failed.value} failed")
    return bool(failed.value)
