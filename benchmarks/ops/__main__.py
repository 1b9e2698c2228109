"""Times ops beside PyTorch eager: `python -m benchmarks.ops [--device NAME] [PATTERN ...]`."""

import argparse
import json
import os
import sys
from pathlib import Path

import ingle
from benchmarks.ops.cases import cases, untimed_rows
from benchmarks.ops.report import print_report
from benchmarks.ops.sweep import sweep

_MOST_JOBS = 16


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="regular expressions, such as '^sort.*large'")
    parser.add_argument("--device", help="by default, Ingle's default device")
    parser.add_argument("--size", type=int, help="elements: by default 2**24 on a GPU, else 2**20")
    parser.add_argument("--jobs", type=int, help="processes that compile at once")
    parser.add_argument("--round-seconds", type=float, help="how long each of 3 rounds lasts")
    parser.add_argument("--worst", type=int, help="print only this many")
    parser.add_argument("--profile", action="store_true", help="print Ingle's kernels too")
    parser.add_argument("--json", type=Path, help="where to save the figures")
    options = parser.parse_args()
    if missing := untimed_rows():
        sys.exit(f"these rows need a timing in benchmarks/ops/table: {', '.join(missing)}")
    device = ingle.Device(options.device) if options.device else ingle.Device.default()
    is_gpu = device.hardware().kind == "gpu"
    options.size = options.size or 1 << (24 if is_gpu else 20)
    options.jobs = options.jobs or min(max(os.cpu_count() or 1, 2), _MOST_JOBS)
    options.round_seconds = options.round_seconds or (0.001 if is_gpu else 0.01)
    if not cases(options.names, options.size):
        parser.error(f"no timing's name matches {' or '.join(options.names)}")
    for run in sweep(options):
        if options.json:
            options.json.write_text(json.dumps(run))
    print_report(run, options.worst)
    sys.exit(bool(run["errors"]))


if __name__ == "__main__":
    main()
