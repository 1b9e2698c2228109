"""The cost of one op: `a + b` on 16 floats at three levels, beside PyTorch; and `import ingle`.

python benchmarks/add16.py [--device flex] [--rounds 31] [--json]

The contenders take turns, and each figure is a median: of processor time for the ops.
The targets are flex's.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit

import numpy as np
import torch

import ingle
from ingle.ir import ops
from ingle.tensor.route_tables import OPERATOR_ROUTES

CALLS_PER_ROUND = 5000
TARGETS = [
    ("dispatch", "backend call", 1.3),
    ("Tensor", "backend call", 1.9),
    ("Tensor", "PyTorch", 0.75),
    ("Tensor, tracked", "PyTorch, tracked", 0.75),
    ("import ingle", "import numpy", 1.5),
]


def contenders(device):
    """For each, a statement and its variables. Every result is checked against NumPy's."""
    arrays = np.random.default_rng(0).normal(size=(2, 16)).astype(np.float32)
    a, b = (ingle.asarray(array, device=device) for array in arrays)
    tracked = [ingle.asarray(array, device=device.autodiff()).require_grad() for array in arrays]
    backend, spec = device._backend, a._type.spec
    a + b  # Dispatch keeps the route from here on.
    inner = {"a": a, "b": b, "x": a._handle, "y": b._handle, "routes": OPERATOR_ROUTES[ops.add]}
    inner["kernel"] = backend.kernel_for(ops.add.call(spec, spec))

    def pair(operands):
        return "a + b", dict(zip("ab", operands, strict=True))

    found = {
        "NumPy": pair(arrays),
        "backend call": ("kernel(x, y)", inner),
        # What `a + b` does short of the operator protocol and the new tensor.
        "dispatch": ("routes[a._type][b._type].run(a._handle, b._handle)", inner),
        "Tensor": pair((a, b)),
        "ingle.add": ("add(a, b)", {"add": ingle.add, "a": a, "b": b}),
        "Tensor, tracked": pair(tracked),
        "PyTorch": pair(map(torch.tensor, arrays)),
        "PyTorch, tracked": pair(torch.tensor(array, requires_grad=True) for array in arrays),
    }
    for statement, variables in found.values():
        result = eval(statement, variables)
        result = backend.download(result, spec) if variables is inner else result
        assert result.tolist() == (arrays[0] + arrays[1]).tolist(), statement
    return found


def medians(measures, rounds):
    """The median of each function's results. The first round only warms up."""
    results = [{name: measure() for name, measure in measures.items()} for _ in range(rounds + 1)]
    return {name: statistics.median(each[name] for each in results[1:]) for name in measures}


def op_seconds(device, rounds):
    def measure(statement, variables):
        timer = timeit.Timer(statement, timer=time.process_time, globals=variables)
        return lambda: timer.timeit(CALLS_PER_ROUND) / CALLS_PER_ROUND

    return medians({name: measure(*each) for name, each in contenders(device).items()}, rounds)


def import_seconds(rounds):
    with tempfile.TemporaryDirectory() as bytecode:
        # An installed package has its bytecode, even where this environment writes none.
        environment = os.environ | {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}

        def measure(module):
            program = (
                "from time import perf_counter as now\n"
                f"start = now()\nimport {module}\nprint(now() - start)"
            )
            command = [sys.executable, "-c", program]
            return lambda: float(subprocess.check_output(command, env=environment))

        return medians({f"import {name}": measure(name) for name in ("numpy", "ingle")}, rounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="flex")
    parser.add_argument("--rounds", type=int, default=31)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    device = ingle.Device(options.device)
    seconds = op_seconds(device, options.rounds) | import_seconds(options.rounds)
    ratios = [(f"{a} / {b}", seconds[a] / seconds[b], target) for a, b, target in TARGETS]
    if options.json:
        print(json.dumps({"device": str(device), "seconds": seconds, "ratios": ratios}, indent=2))
        return
    print(f"{device} on {device.hardware().name}; PyTorch {torch.__version__}\n")
    for name, value in seconds.items():
        print(
            f"{name:<36}" + (f"{value * 1e3:8.1f} ms" if value > 1e-3 else f"{value * 1e9:8.0f} ns")
        )
    print()
    for name, ratio, target in ratios:
        print(
            f"{name:<36}{ratio:8.2f}    target {target:<5} {'met' if ratio <= target else 'MISSED'}"
        )


if __name__ == "__main__":
    main()
