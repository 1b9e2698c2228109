"""One of npbench's programs, run with one library: `python -m benchmarks.npbench.program ...`.

It prints a line of JSON after each step, so that a run that is cut off still tells what it found.
"""

import copy
import importlib
import json
import re
import statistics
import sys
import time
import types
from pathlib import Path

import numpy

MODULES = {"numpy": "numpy", "ingle": "ingle.numpy", "cupy": "cupy"}
MOST_CALLS = 10
SECONDS_OF_CALLS = 1.0


class Program:
    def __init__(self, checkout, name, preset):
        self.info = json.loads(Path(checkout, "bench_info", f"{name}.json").read_text())[
            "benchmark"
        ]
        self.folder = Path(checkout, "npbench", "benchmarks", self.info["relative_path"])
        self.parameters = self.info["parameters"][preset]

    def function(self, suffix, name, library):
        """A function of one of its files, in which nothing but the import is changed."""
        path = self.folder / f"{self.info['module_name']}{suffix}.py"
        source, count = re.subn(
            r"^import numpy as np$",
            f"import {MODULES[library]} as np",
            path.read_text(),
            flags=re.M,
        )
        if not count and re.search(r"\bnp\.", source):
            raise ValueError(f"{path} doesn't import numpy as np")
        module = types.ModuleType(path.stem)
        exec(compile(source, str(path), "exec"), vars(module))
        return getattr(module, name)

    def inputs(self, library="numpy"):
        values = dict(self.parameters)
        if init := self.info.get("init"):
            initialize = self.function("", init["func_name"], library)
            made = initialize(*[values[each] for each in init["input_args"]])
            names = init["output_args"]
            values.update(zip(names, made if len(names) > 1 else [made], strict=True))
        return [values[each] for each in self.info["input_args"]]

    def call(self, library, inputs, clock):
        """The seconds that one call takes, and its results and outputs, or else its arguments."""
        np = importlib.import_module(MODULES[library])
        kernel = self.function("_numpy", self.info["func_name"], library)
        given = [np.array(x) if isinstance(x, numpy.ndarray) else copy.copy(x) for x in inputs]
        wait(library)
        start = clock()
        results = kernel(*given)
        wait(library)
        seconds = clock() - start
        results = list(results) if isinstance(results, tuple) else [results]
        results = [each for each in results if each is not None]
        named, outputs = (
            dict(zip(self.info["input_args"], given, strict=True)),
            self.info["output_args"],
        )
        return seconds, results + [named[each] for each in outputs] or given

    def difference(self, found, expected):
        """What is wrong, if anything. The tolerances are npbench's own."""
        if len(found) != len(expected):
            return f"{len(found)} values, not {len(expected)}"
        rtol, atol = self.info.get("rtol", 1e-5), self.info.get("atol", 1e-8)
        for position, (x, y) in enumerate(zip(found, expected, strict=True)):
            x, y = numpy.asarray(x.get() if hasattr(x, "get") else x), numpy.asarray(y)
            if (x.shape, x.dtype) != (y.shape, y.dtype):
                return f"value {position} is {x.dtype} {x.shape}, not {y.dtype} {y.shape}"
            if not numpy.allclose(x, y, rtol, atol, equal_nan=True):
                error = numpy.linalg.norm(x - y) / numpy.linalg.norm(y)
                if not error < self.info.get("norm_error", 1e-5):
                    return f"value {position} has a relative error of {error:.2g}"
        return None


def wait(library):
    if library == "ingle":
        sys.modules["ingle"].Device.default().sync()
    elif library == "cupy":
        sys.modules["cupy"].cuda.Device().synchronize()


def report(**fields):
    print(json.dumps(fields), flush=True)


def main(checkout, name, preset, library, mode):
    clock = time.process_time if mode == "processor" else time.perf_counter
    program = Program(checkout, name, preset)
    inputs = program.inputs()
    first, found = program.call(library, inputs, clock)
    expected = found if library == "numpy" else program.call("numpy", inputs, clock)[1]
    report(first=first, wrong=program.difference(found, expected))
    if mode == "check":
        # Random inputs differ, but their dtypes and shapes mustn't.
        forms = [
            [(numpy.shape(x), getattr(x, "dtype", None)) for x in each]
            for each in (program.inputs(library), inputs)
        ]
        if forms[0] != forms[1]:
            report(wrong=f"the inputs are {forms[0]}, not {forms[1]}")
        return
    times = []
    while len(times) < 2 or (len(times) < MOST_CALLS and sum(times) < SECONDS_OF_CALLS):
        del found
        seconds, found = program.call(library, inputs, clock)
        times.append(seconds)
        report(later=statistics.median_low(times))
    if wrong := program.difference(found, expected):
        report(wrong=f"in a later call, {wrong}")


if __name__ == "__main__":
    main(*sys.argv[1:])
