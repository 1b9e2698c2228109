import json
import os

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

PROGRAM = """
import json, multiprocessing, sys, tempfile
import ingle
from ingle import Device, nn, store

forking = multiprocessing.get_context("fork")
flex = Device.flex()

def draw(name="flex", seed=None):
    if seed is not None:
        Device(name).seed(seed)
    return ingle.random.randint((2,), 0, 2**30, device=name).tolist()

def forked(*arguments):
    with forking.Pool(1) as pool:
        return pool.apply(draw, arguments)

draw()
found = {"unseeded": [forked(), forked(), draw()], "unopened": [forked("ndarray") for _ in "12"]}
found["alone"] = draw("flex", 7)
flex.seed(7)
found["seeded"] = [forked(), forked(), draw()]
cpu = Device("cpu")
cpu.seed(8)
draw("cpu")
found["seeded"] += [forked("cpu"), forked("cpu")]
found["reseeded"] = forked("flex", 7)
with tempfile.TemporaryDirectory() as folder:
    model = nn.Linear(1, 1, device=flex)
    store.save_checkpoint(folder + "/run", model=model)
    found["unbroken"] = forked()
    store.load_checkpoint(folder + "/run", model=model)
    found["resumed"] = forked()
print(json.dumps(found))
"""


def test_forked_workers_differ_and_repeat(open_device, run_python):
    open_device("cpu")
    first, second = (json.loads(run_python(PROGRAM)) for _ in range(2))
    draws = [*first["unseeded"], *first["unopened"], *first["seeded"], *second["unseeded"]]
    assert len(set(map(tuple, draws))) == len(draws)
    assert first["seeded"] == second["seeded"]
    assert first["alone"] == first["seeded"][2] == first["reseeded"]
    assert first["resumed"] == first["unbroken"]
