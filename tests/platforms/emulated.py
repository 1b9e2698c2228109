"""Runs pytest on another platform's Python, from x86-64 Linux. Other arguments go to pytest.

Both need micromamba. From Debian, aarch64 needs qemu-user and libc6-arm64-cross, and Windows needs
wine, wine64 and binutils-mingw-w64-x86-64.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HOME = ROOT / ".emulated"
PYTHON = "3.12"
QUICK = ["tests/platforms", "--sample", "16", "--programs", "6"]
FULL = ["tests/platforms", "--programs", "100"]
ON_WINDOWS = [
    *("tests/store", "tests/formats/test_safetensors.py", "tests/formats/test_npz.py"),
    *("tests/engine/test_caches.py", "tests/runtimes/cpu"),
]


def program(name):
    return shutil.which(name) or sys.exit(f"{name} isn't installed.\n{__doc__}")


def install(prefix, conda_platform, packages, wheel_platforms, *more):
    """conda-forge's Python, with the wheels that users of that platform get from PyPI."""
    if (prefix / "ready").exists():
        return
    create = ["create", "--yes", "--quiet", "--prefix", prefix, "--platform", conda_platform]
    subprocess.run(
        [program("micromamba"), *create, "--channel", "conda-forge", f"python={PYTHON}"], check=True
    )
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = [*project["dependencies"], *project["optional-dependencies"]["cpu"], "pytest", *more]
    options = ["--quiet", "--upgrade", "--only-binary", ":all:", "--python-version", PYTHON]
    options += [f"--platform={each}" for each in wheel_platforms]
    pip = [sys.executable, "-m", "pip", "install", "--no-warn-conflicts"]
    subprocess.run([*pip, *options, "--target", prefix / packages, *wanted], check=True)
    (prefix / "ready").touch()


def aarch64():
    """The command that starts its Python, and the variables that it needs."""
    prefix = HOME / "aarch64"
    platforms = [f"manylinux{each}_aarch64" for each in ("_2_28", "_2_27", "2014")]
    install(prefix, "linux-aarch64", f"lib/python{PYTHON}/site-packages", platforms)
    qemu = [program("qemu-aarch64"), "-cpu", "neoverse-n1", "-L", "/usr/aarch64-linux-gnu"]
    return [*qemu, prefix / f"bin/python{PYTHON}"], {}


def windows():
    prefix = HOME / "windows"
    install(prefix, "win-64", "Lib/site-packages", ["win_amd64"], "colorama")
    (prefix / "DLLs/_wmi.pyd").unlink(missing_ok=True)  # Wine aborts in `platform`'s queries.
    # Rust's standard library, and so safetensors, needs this DLL, which Wine 8.0 lacks.
    exports = prefix / "bcryptprimitives.def"
    exports.write_text("EXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
    link = [program("x86_64-w64-mingw32-ld"), "--shared", "--entry=0", exports]
    subprocess.run([*link, "-o", exports.with_suffix(".dll")], check=True)
    variables = {
        "WINEPREFIX": str(HOME / "wine"),
        "WINEDEBUG": "-all",
        # Microsoft's own C library. No add-ons, nor a debugger that would wait after a crash.
        "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree,mshtml,winedbg.exe=",
    }
    return [program("wine"), prefix / "python.exe"], variables


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("platform", choices=("aarch64", "windows"))
    parser.add_argument("--full", action="store_true", help="the whole op table")
    options, given = parser.parse_known_args()
    arguments = [*(FULL if options.full else QUICK)]
    if options.platform == "windows":
        (python, variables), arguments = windows(), arguments + ON_WINDOWS
    else:
        python, variables = aarch64()
    variables |= {"PYTHONPATH": str(ROOT / "src"), "INGLE_TEST_DEVICES": "cpu", "CI": "true"}
    # Under Wine, Python can't start if its input or output is a file.
    process = subprocess.Popen(
        [*python, "-m", "pytest", "-q", "--tb=short", *(given or arguments)],
        cwd=ROOT,
        env=os.environ | variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    with process:
        while output := process.stdout.read1():
            os.write(sys.stdout.fileno(), output)
    return process.returncode


if __name__ == "__main__":
    sys.exit(main())
