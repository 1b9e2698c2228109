"""Runs pytest in Pyodide, in headless Chromium. Other arguments go to pytest."""

import argparse
import json
import os
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
import zipfile
from pathlib import Path

from tools import browser_site
from tools.browser_site import ROOT, SITE

QUICK = ["tests/platforms", "--sample", "32", "--programs", "4"]
FULL = ["tests/platforms", "tests/engine/gpu", "--programs", "100"]
STAGES = ("pytest", "without-jspi", "demo", "demo-without-webgpu")
SILENT_SECONDS = 600
FLAGS = (
    *("--headless", "--no-first-run", "--disable-background-networking", "--disable-sync"),
    *("--disable-component-update", "--disable-quic", "--no-proxy-server"),
)
WEBGPU_FLAGS = (
    *("--enable-unsafe-webgpu", "--enable-features=Vulkan", "--use-angle=swiftshader"),
    *("--use-vulkan=swiftshader", "--use-webgpu-adapter=swiftshader"),
)
"""A software adapter that can draw on a canvas."""

messages = queue.Queue()


class Handler(browser_site.Handler):
    def do_POST(self):  # noqa: N802
        messages.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(204)
        self.end_headers()


def chromium():
    names = (os.environ.get("CHROMIUM", ""), "chromium", "chromium-browser", "google-chrome")
    found = next(filter(None, map(shutil.which, names)), None)
    return found or sys.exit("install Chromium, or set CHROMIUM to its path")


def add_tests(arguments):
    shutil.copytree(Path(__file__).parent / "page", SITE / "test")
    needed = sorted(browser_site.downloaded("pytest", "pytest").iterdir())
    wheels = [wheel for wheel in needed if not (SITE / "wheels" / wheel.name).exists()]
    for wheel in wheels:
        shutil.copy(wheel, SITE / "test")
    with zipfile.ZipFile(SITE / "test/tests.zip", "w") as archive:
        for path in [ROOT / "pyproject.toml", *ROOT.glob("tests/**/*.py")]:
            archive.write(path, path.relative_to(ROOT))
    environment = {name: text for name, text in os.environ.items() if name.startswith("INGLE_TEST")}
    plan = {
        "wheels": [wheel.name for wheel in wheels],
        "arguments": arguments,
        "environment": {"INGLE_TEST_DEVICES": "flex,wgpu", "CI": "true", **environment},
    }
    (SITE / "test/plan.json").write_text(json.dumps(plan))


def run(stage, port):
    """Print what the page sends, and return its status."""
    flags = [*FLAGS, *(["--disable-gpu"] if stage == "demo-without-webgpu" else WEBGPU_FLAGS)]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")  # Chromium refuses to run as root with it.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        url, log = f"http://127.0.0.1:{port}/test/?{stage}", Path(profile, "log")
        with log.open("w") as output:
            command = [chromium(), *flags, f"--user-data-dir={profile}", url]
            browser = subprocess.Popen(command, stdout=output, stderr=output)
        try:
            return follow(browser, log)
        finally:
            browser.terminate()
            browser.wait()


def follow(browser, log):
    silent = 0
    while silent < SILENT_SECONDS and browser.poll() is None:
        try:
            message, silent = messages.get(timeout=1), 0
        except queue.Empty:
            silent += 1
            continue
        if "status" in message:
            return message["status"]
        print(message["text"], end="", flush=True)
    print(f"\nThe page has stopped answering. Chromium's log ends:\n{log.read_text()[-3000:]}")
    return 1


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--full", action="store_true", help="the whole op table, and the templates")
    parser.add_argument("--stage", choices=STAGES, action="append")
    options, given = parser.parse_known_args()
    browser_site.build()
    add_tests(given or (FULL if options.full else QUICK))
    failed = []
    with browser_site.server(0, Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for stage in options.stage or (STAGES[:1] if given else STAGES):
            print(f"== {stage}", flush=True)
            if run(stage, server.server_port):
                failed.append(stage)
        server.shutdown()
    return f"Failed in the browser: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
