"""Runs spcl/npbench's NumPy programs with only the import changed, and checks their results.

git clone https://github.com/spcl/npbench ../npbench
python -m benchmarks.npbench ../npbench --device cpu --preset S
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run(options, name, library):
    """One program with one library, in a process of its own and with empty caches."""
    mode = "check" if options.check else options.clock
    command = [sys.executable, "-m", "benchmarks.npbench.program", str(options.checkout)]
    command += [name, options.preset, library, mode]
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"INGLE_DEVICE": options.device}
        if not options.check:
            environment |= {"INGLE_CACHE_DIR": cache, "CUPY_CACHE_DIR": cache}
        try:
            done = subprocess.run(
                command, cwd=ROOT, env=environment, capture_output=True, timeout=options.limit
            )
            output, failure = done.stdout, done.returncode and last_line(done)
        except subprocess.TimeoutExpired as cut_off:
            output = cut_off.stdout or b""
            failure = (options.check or not output) and f"not done in {options.limit:g} s"
    found = {}
    for line in output.decode().splitlines():
        found |= json.loads(line) if line.startswith("{") else {}
    return found | ({"wrong": failure} if failure else {})


def last_line(done):
    lines = done.stderr.decode().strip().splitlines()
    return lines[-1][:200] if lines else f"exit status {done.returncode}"


def milliseconds(result, key):
    return f"{result[key] * 1e3:10.1f}" if key in result else f"{'-':>10}"


def measure(options, name):
    ours = run(options, name, "ingle")
    if options.check:
        print(f"{name:<26}{ours.get('wrong') or 'right'}", flush=True)
        return {"ingle": ours}
    theirs = run(options, name, options.peer)
    is_timed = all("later" in each and not each.get("wrong") for each in (ours, theirs))
    ratio = ours["later"] / theirs["later"] if is_timed else None
    times = milliseconds(theirs, "later") + milliseconds(ours, "later")
    times += f"{ratio:8.2f}" if ratio else f"{'-':>8}"
    notes = [ours.get("wrong"), theirs.get("wrong") and f"{options.peer}: {theirs['wrong']}"]
    print(f"{name:<26}{times}{milliseconds(ours, 'first')}", *filter(None, notes), flush=True)
    return {"ingle": ours, options.peer: theirs, "ratio": ratio}


def summarize(options, results):
    right = [name for name, each in results.items() if not each["ingle"].get("wrong")]
    print(f"{options.device}, preset {options.preset}: {len(right)} of {len(results)} are right")
    if timed := {name: each for name, each in results.items() if each.get("ratio")}:
        ratios = {name: each["ratio"] for name, each in timed.items()}
        slowest = max(ratios, key=ratios.get)
        print(
            f"time over {options.peer}'s, for {len(timed)}: geometric mean "
            f"{statistics.geometric_mean(ratios.values()):.2f}, "
            f"{sum(each < 1 for each in ratios.values())} under 1, "
            f"greatest {ratios[slowest]:.1f} ({slowest})"
        )
        late = [
            n for n, x in timed.items() if x["ingle"]["first"] > 10 * x[options.peer]["later"] + 0.3
        ]
        print(f"first calls over 10 times {options.peer}'s plus 0.3 s: {', '.join(late) or 'none'}")
    return len(right) == len(results)


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkout", type=lambda text: Path(text).expanduser().resolve())
    parser.add_argument("programs", nargs="*", help="by default, all")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--peer", choices=["numpy", "cupy"], help="by default, cupy for cuda")
    parser.add_argument("--preset", default="S", choices=["S", "M", "L", "paper"])
    parser.add_argument("--check", action="store_true", help="time nothing; make the inputs too")
    parser.add_argument("--limit", type=float, default=60, help="seconds for each process")
    parser.add_argument("--jobs", type=int, default=1, help="processes at once")
    parser.add_argument("--clock", default="wall", choices=["wall", "processor"])
    parser.add_argument("--json", type=Path, help="where to save the figures")
    options = parser.parse_intermixed_args(arguments)
    options.peer = options.peer or ("cupy" if options.device.startswith("cuda") else "numpy")
    known = sorted(each.stem for each in options.checkout.glob("bench_info/*.json"))
    if not known:
        parser.error(f"{options.checkout} isn't a checkout of spcl/npbench")
    if unknown := set(options.programs) - set(known):
        parser.error(f"npbench has no {', '.join(sorted(unknown))}")
    names = options.programs or known
    if not options.check:
        print(f"{'ms':<26}{options.peer:>10}{'ingle':>10}{'ratio':>8}{'first':>10}")
    with ThreadPoolExecutor(options.jobs) as pool:
        results = dict(
            zip(names, pool.map(lambda name: measure(options, name), names), strict=True)
        )
    if options.json:
        options.json.write_text(json.dumps(results))
    return 0 if summarize(options, results) else 1


if __name__ == "__main__":
    sys.exit(main())
