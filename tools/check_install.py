"""Install Ingle as a user would, outside the checkout, and train a small model.

python tools/check_install.py [--extras cpu wgpu] [--sources wheel git]

Each source gets a new virtual environment, which takes no extra and then each extra in turn.
The git URL gives the last commit; the wheel is built from the working tree.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TRAIN = """
import sys
from pathlib import Path

import ingle
from ingle import nn, optim

package = Path(ingle.__file__).parent
assert package.is_relative_to(sys.prefix), f"{package} isn't the installed copy"
assert (package / "py.typed").exists()

device = ingle.Device.default().autodiff()
assert device == ingle.Device(sys.argv[1]), device
device.seed(0)
model = nn.Sequential(nn.Linear(2, 16, device=device), nn.Tanh(), nn.Linear(16, 2, device=device))
optimizer = optim.AdamW(model.parameters(), lr=0.05)
points = ingle.random.normal((128, 2))
quadrants = (points[:, 0] * points[:, 1] > 0).astype("int32")


@ingle.jit
def step():
    loss = ingle.cross_entropy(model(points), quadrants)
    optimizer.step(loss.backward())
    return loss


losses = [step().item() for _ in range(80)]
assert losses[-1] < losses[0] / 3, losses
model.save("model.safetensors")
model.load("model.safetensors")
print(f"on {device}, the loss went from {losses[0]:.3f} to {losses[-1]:.3f}")
"""


def run(folder: Path, *command: object, **variables: str) -> str:
    """What a command prints, with none of this shell's settings for Python or Ingle."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("INGLE_", "PYTHON"))}
    environment = kept | {"INGLE_CACHE_DIR": str(folder / "cache")} | variables
    words = [str(word) for word in command]
    done = subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(words)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


def url_of(source: str, folder: Path, python: Path) -> str:
    if source == "git":
        commit = run(folder, "git", "-C", ROOT, "rev-parse", "HEAD")
        # The pip that comes with Python 3.11 refuses a URL with no host.
        return f"git+{ROOT.as_uri().replace('///', '//localhost/', 1)}@{commit}"
    run(folder, python, "-m", "pip", "wheel", "--no-deps", ROOT)
    return next(folder.glob("ingle-*.whl")).as_uri()


def check(source: str, extras: list[str], folder: Path) -> None:
    venv.create(folder / "venv", with_pip=True)
    programs = folder / "venv" / "bin"
    python = programs / "python"
    url = url_of(source, folder, python)
    for extra in [None, *extras]:
        name = f"ingle[{extra}]" if extra else "ingle"
        run(folder, python, "-m", "pip", "install", f"{name} @ {url}")
        run(folder, programs / "ingle", "devices")
        chosen = {"INGLE_DEVICE": extra} if extra else {}
        outcome = run(folder, python, "-c", TRAIN, extra or "flex", **chosen)
        print(f"{name} from {source}: {outcome}", flush=True)
        if extra == "cpu" and source == "wheel":
            demo = ROOT / "examples" / "train_text.py"
            run(folder, python, demo, "--steps", 2, "--sample", 4)
            print(f"{name} from {source}: the demo runs", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    sources, extras = ["wheel", "git"], ["cpu", "wgpu"]
    parser.add_argument("--sources", nargs="+", choices=sources, default=sources)
    parser.add_argument("--extras", nargs="*", choices=[*extras, "cuda"], default=extras)
    options = parser.parse_args()
    for source in options.sources:
        with tempfile.TemporaryDirectory() as folder:
            check(source, options.extras, Path(folder).resolve())


if __name__ == "__main__":
    main()
