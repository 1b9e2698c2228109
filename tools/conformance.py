"""Runs the Array API standard's own suite, or npbench, on a device, and lists what fails.

git clone --recurse-submodules https://github.com/data-apis/array-api-tests ../array-api-tests
python tools/conformance.py ../array-api-tests --device cpu

git clone https://github.com/spcl/npbench ../npbench
python tools/conformance.py ../npbench --device cpu
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).parents[1]
TARGET = 0.99


def run_suite(suite: Path, device: str, examples: int, extra: list[str]) -> ElementTree.Element:
    environment = os.environ | {"ARRAY_API_TESTS_MODULE": "ingle", "INGLE_DEVICE": device}
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        options = [f"--max-examples={examples}", "--derandomize", "--disable-deadline"]
        options += [f"--junitxml={report}", "--quiet", "--tb=no", "-rN", "--disable-warnings"]
        command = [sys.executable, "-m", "pytest", "array_api_tests", *options, *extra]
        status = subprocess.run(command, cwd=suite, env=environment).returncode
        if status not in (0, 1) or not report.exists():
            sys.exit(f"the suite didn't run to its end: pytest's exit status was {status}")
        return ElementTree.parse(report).getroot()


def summarize(report: ElementTree.Element, device: str) -> float:
    """Print each test that didn't pass, and return the share that did. A skip isn't a pass."""
    tests, passed = list(report.iter("testcase")), 0
    for test in tests:
        problem = next((each for each in test if each.tag in ("failure", "error", "skipped")), None)
        if problem is None:
            passed += 1
        else:
            reason = " ".join(problem.get("message", "").split())[:300]
            print(f"{problem.tag}: {test.get('name')}\n    {reason}")
    print(f"{device}: {passed} of {len(tests)} pass ({passed / len(tests):.2%})")
    return passed / len(tests)


def run_npbench(checkout: Path, device: str, extra: list[str]) -> int:
    command = [sys.executable, "-m", "benchmarks.npbench", checkout.resolve(), "--check"]
    return subprocess.run([*command, "--device", device, *extra], cwd=ROOT).returncode


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="Other options, such as -k, go to pytest or to benchmarks.npbench.",
    )
    parser.add_argument("suite", type=Path, help="a checkout of array-api-tests or npbench")
    parser.add_argument("--device", action="append", help="repeatable; by default flex and cpu")
    parser.add_argument("--examples", type=int, default=100, help="for each test (default: 100)")
    arguments, extra = parser.parse_known_args()
    suite = arguments.suite.expanduser()
    devices = arguments.device or ["flex", "cpu"]
    if (suite / "bench_info").is_dir():
        return max([run_npbench(suite, device, extra) for device in devices])
    if not (suite / "array-api" / "src").is_dir():
        parser.error(f"{suite} isn't a checkout of array-api-tests with its array-api submodule")
    shares = [
        summarize(run_suite(suite, device, arguments.examples, extra), device) for device in devices
    ]
    return 0 if min(shares) >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
