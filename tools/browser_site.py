"""Builds a static site with Pyodide, NumPy, this tree's wheel and the page in examples/browser."""

import argparse
import http.server
import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HOME = ROOT / ".browser"
SITE = HOME / "site"
PYODIDE = "pyodide@314.0.8"
PLATFORM = ("--python-version", "3.14", "--platform", "pyemscripten_2026_0_wasm32")
"""This release of Pyodide's."""
RUNTIME = ("pyodide.mjs", "pyodide.asm.mjs", "pyodide.asm.wasm", "python_stdlib.zip")
PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")


def downloaded(name, *requirements):
    """A folder of wheels for Pyodide. It is kept from run to run."""
    folder = HOME / f"{name}-{PYODIDE}"
    if not folder.exists():
        with tempfile.TemporaryDirectory() as draft:
            options = ("--only-binary", ":all:", *PLATFORM, "--dest", draft)
            subprocess.run([*PIP, "download", *options, *requirements], check=True)
            shutil.copytree(draft, folder)
    return folder


def _pyodide():
    folder = HOME / PYODIDE
    if not folder.exists():
        npm = shutil.which("npm") or sys.exit("Pyodide comes from npm: install Node.js")
        with tempfile.TemporaryDirectory() as draft:
            pack = [npm, "pack", "--silent", PYODIDE]
            name = subprocess.check_output(pack, cwd=draft, text=True).strip()
            with tarfile.open(Path(draft, name)) as archive:
                archive.extractall(draft, filter="data")
            shutil.copytree(Path(draft, "package"), folder)
    return folder


def build():
    shutil.rmtree(SITE, ignore_errors=True)
    shutil.copytree(ROOT / "examples/browser", SITE, ignore=shutil.ignore_patterns("__pycache__"))
    (SITE / "pyodide").mkdir()
    for name in (*RUNTIME, "pyodide-lock.json"):
        shutil.copy(_pyodide() / name, SITE / "pyodide")
    shutil.copytree(downloaded("base", "numpy", "lazy_loader", "platformdirs"), SITE / "wheels")
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", SITE / "wheels", ROOT], check=True)
    files = [*(SITE / "pyodide" / name for name in RUNTIME), *sorted(SITE.glob("wheels/*"))]
    sizes = {path.relative_to(SITE).as_posix(): path.stat().st_size for path in files}
    (SITE / "downloads.json").write_text(json.dumps(sizes))


class Handler(http.server.SimpleHTTPRequestHandler):
    # Windows' registry may give these other types, which a browser won't run.
    extensions_map = dict.fromkeys((".js", ".mjs"), "text/javascript") | {
        ".wasm": "application/wasm"
    }

    def end_headers(self):
        self.send_header("Cache-Control", "no-cache")  # The wheel changes, and its name doesn't.
        super().end_headers()

    def log_message(self, *arguments):
        pass


def server(port, handler=Handler):
    return http.server.ThreadingHTTPServer(("127.0.0.1", port), partial(handler, directory=SITE))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=0, help="by default, any that is free")
    options = parser.parse_args()
    build()
    with server(options.port) as serving:
        print(f"Open http://127.0.0.1:{serving.server_port}/ (Ctrl-C stops it)", flush=True)
        try:
            serving.serve_forever()
        except KeyboardInterrupt:
            print(f"\nAny static host can serve {SITE}")


if __name__ == "__main__":
    main()
