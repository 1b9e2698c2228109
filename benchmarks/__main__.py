"""Runs the workloads beside their peers: `python -m benchmarks [--device NAME] [WORKLOAD ...]`."""

import argparse
import functools
import gc
import json
import os
import tempfile
from pathlib import Path

import numpy as np

PEERS = ("torch", "torch.compile", "jax.jit", "numpy")


def as_it_is(function):
    return function


def ingle_entrant(make_step, device):
    def make():
        step = make_step()
        device.sync()

        def launched():
            result = step()
            device.flush()
            return result

        return Contender(launched, lambda result: device.sync(), lambda x: x.numpy())

    def memory():
        peak = device.memory_usage().bytes_peak
        device.memory_cleanup()
        return peak

    return Entrant(make, memory)


def torch_entrant(make_step, is_gpu):
    def memory():
        peak = torch.cuda.max_memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        return peak

    def read(x):
        return (x.float() if x.is_floating_point() else x).detach().cpu().numpy()

    wait = (lambda result: torch.cuda.synchronize()) if is_gpu else as_it_is
    return Entrant(lambda: Contender(make_step(), wait, read), memory if is_gpu else None)


def entrants(workload, place, peers):
    found = {"torch": torch_entrant(lambda: workload.torch(as_it_is), place.is_gpu)}
    if "torch.compile" in peers:
        torch.compiler.reset()
        wrap = functools.partial(torch.compile, mode=workload.torch_mode if place.is_gpu else None)
        found["torch.compile"] = torch_entrant(lambda: workload.torch(wrap), place.is_gpu)
    if "jax.jit" in peers and workload.jax:
        found["jax.jit"] = Entrant(
            lambda: Contender(workload.jax(), lambda x: x.block_until_ready(), np.asarray)
        )
    if "numpy" in peers and workload.numpy:
        found["numpy"] = Entrant(lambda: Contender(workload.numpy(), as_it_is, as_it_is))
    if workload.onnxruntime and not place.is_gpu:
        found["onnxruntime"] = Entrant(
            lambda: Contender(workload.onnxruntime(), as_it_is, as_it_is)
        )
    found["ingle"] = ingle_entrant(lambda: workload.ingle(as_it_is), place.device)
    if not workload.numpy:  # A decorator adds nothing to an array program of a few kernels.
        found["ingle.jit"] = ingle_entrant(lambda: workload.ingle(ingle.jit), place.device)
    return found


def report(name, results):
    for contender, result in results.items():
        memory = "" if result.peak_memory is None else f"{result.peak_memory / 2**20:9.1f} MiB"
        peer = "onnxruntime" if "onnxruntime" in results else "torch"
        print(
            f"{name:<19}{contender:<14}{result.median * 1e3:10.3f} ms"
            f"{result.median / results[peer].median:8.3f}x {peer}"
            f"   first call {result.first_call:6.2f} s,"
            f" next two {result.next_two_calls:5.2f} s{memory}",
            flush=True,
        )


def print_profile(step, device):
    for _ in range(3):
        profile = device.profile(step, flush=True)[1]
    print(profile)


def measure(name, place, options):
    workload = WORKLOADS[name](place)
    results = compare(
        entrants(workload, place, options.peers), workload.tolerance, not place.is_gpu
    )
    report(name, results)
    if options.profile:
        print_profile(workload.ingle(as_it_is), place.device)
    return {key: vars(each) | {"median": each.median} for key, each in results.items()}


def main(options):
    device = ingle.Device(options.device) if options.device else ingle.Device.default()
    hardware = device._backend.hardware()
    place = Place(device, "cuda" if hardware.kind == "gpu" else "cpu")
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    print(f"{device} on {hardware.name}; PyTorch {torch.__version__}")
    measured, changing, others = {}, {}, {}
    suites = {"checkpoint": checkpointing.run, "attention": attention.run, "language": language.run}
    own = ["language"] if place.is_gpu else PACKED
    for name in options.workloads or [*WORKLOADS, *CHANGING, *own, "attention", "checkpoint"]:
        if name in suites:
            others[name] = suites[name](device)
        elif name in CHANGING | PACKED:
            changing[name] = changes.summary((CHANGING | PACKED)[name](place))
            changes.report(name, changing[name])
        else:
            measured[name] = measure(name, place, options)
        if options.json:
            figures = {"results": measured, "changing": changing, **others}
            options.json.write_text(json.dumps({"hardware": hardware.name, **figures}))
        gc.collect()
        device.memory_cleanup()
        torch.cuda.empty_cache()


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("workloads", nargs="*", help="by default, all")
parser.add_argument("--device", help="by default, Ingle's default device")
parser.add_argument(
    "--peers", type=lambda text: text.split(","), default=PEERS[:3], help=", ".join(PEERS)
)
parser.add_argument("--profile", action="store_true", help="print Ingle's kernels for one step")
parser.add_argument("--json", type=Path, help="where to save the figures")
arguments = parser.parse_args()

with tempfile.TemporaryDirectory() as empty:
    # First calls are timed with empty caches, and the libraries read these when imported.
    for variable in ("INGLE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
        os.environ[variable] = os.path.join(empty, variable.lower())
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import torch

    import ingle
    from benchmarks import attention, checkpointing, language
    from benchmarks.changing import CHANGING
    from benchmarks.changing import harness as changes
    from benchmarks.harness import Contender, Entrant, compare
    from benchmarks.packed import PACKED
    from benchmarks.workloads import WORKLOADS
    from benchmarks.workloads.base import Place

    main(arguments)
