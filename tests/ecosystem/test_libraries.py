"""Libraries written for the Array API standard, running on Ingle's devices."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ingle

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent


def output_of(script, *arguments, **environment):
    command = [sys.executable, script, *arguments]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_scikit_learn_and_scipy_give_numpys_results(device):
    pytest.importorskip("sklearn")
    # Another default device shows up any tensor that is made without the data's.
    environment = {"SCIPY_ARRAY_API": "1", "INGLE_DEVICE": "flex"}
    outcomes = json.loads(output_of(HERE / "against_numpy.py", str(device), **environment))
    failures = [f"{name}: {text}" for name, text in outcomes.items() if text != "ok"]
    assert outcomes
    assert not failures, "\n".join(failures)


def test_the_example_matches_numpy():
    pytest.importorskip("sklearn")
    lines = output_of(HERE.parents[1] / "examples" / "sklearn_on_any_device.py").splitlines()
    with_numpy, with_ingle = (float(line.split()[-1].rstrip("%")) for line in lines)
    assert with_numpy == with_ingle > 90


@pytest.mark.parametrize(
    "use",
    [
        lambda e, x: e.rearrange(x, "b (h p) w -> (b w) h p", p=2),
        lambda e, x: e.rearrange([x, x], "n b h w -> b h (n w)"),
        lambda e, x: e.reduce(x, "b (h 2) w -> b h", "max"),
        lambda e, x: e.reduce(x, "b h w -> w b", "mean"),
        lambda e, x: e.repeat(x, "b h w -> b (h 2) w c", c=3),
        lambda e, x: e.pack([x, x[:, 0, :]], "b * w")[0],
        lambda e, x: e.unpack(x, [(1,), (3,)], "b * w")[1],
    ],
)
def test_einops(device, use):
    einops = pytest.importorskip("einops")
    array = np.arange(24, dtype=np.float32).reshape(2, 4, 3)
    result = use(pytest.importorskip("einops.array_api"), ingle.asarray(array, device=device))
    np.testing.assert_array_equal(result.numpy(), use(einops, array), strict=True)
