import json
import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import ingle
from ingle import Device, nn, optim, store
from ingle.core import dtypes

pytestmark = pytest.mark.minimums

FLEX = Device.flex()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.safetensors"


def test_every_dtype_and_layout_comes_back(path, device):
    values = np.arange(6).reshape(2, 3)
    tensors = {
        dtype.name: ingle.asarray(values, dtype=dtype, device=device).T[::-1]
        for dtype in (*dtypes.REAL, dtypes.complex64)
        if device.supports_dtype(dtype)
    }
    tensors |= {"number": ingle.ones((), device=device), "none": ingle.ones((0, 2), device=device)}
    store.save(path, tensors, {"note": "é"})
    loaded = store.load(path, device=device)
    for name, x in tensors.items():
        assert (loaded[name].dtype, loaded[name].shape) == (x.dtype, x.shape)
        assert loaded[name].tolist() == x.tolist()
    assert store.metadata(path) == {"note": "é"}
    assert os.listdir(path.parent) == [path.name]


def test_pytorch_reads_and_writes_the_same_bfloat16(path):
    torch, theirs = pytest.importorskip("torch"), pytest.importorskip("safetensors.torch")
    theirs.save_file({"x": torch.tensor([1.5, -3e20], dtype=torch.bfloat16)}, path)
    before = theirs.load_file(path)["x"].tolist()
    store.save(path, {"x": -store.load(path, device=FLEX)["x"]})
    assert (-theirs.load_file(path)["x"]).tolist() == before


def test_a_new_process_reads_bfloat16(path):
    store.save(path, {"x": ingle.ones(1, dtype="bfloat16", device=FLEX)})
    program = "import sys, ingle; assert ingle.store.open(sys.argv[1])['x'].numpy()[0] == 1"
    subprocess.run([sys.executable, "-c", program, path], check=True)


def test_shards_load_a_tensor_at_a_time(tmp_path):
    with nn.init.skipped():
        model = nn.Sequential(*(nn.Linear(256, 256, False, device=FLEX) for _ in range(16)))
    homes = {f"{i}.weight": f"model-{i % 2}.safetensors" for i in range(16)}
    for shard in set(homes.values()):
        names = [name for name in homes if homes[name] == shard]
        store.save(tmp_path / shard, {n: np.full((256, 256), int(n[:-7]), "f4") for n in names})
    index = json.dumps({"weight_map": homes})
    (tmp_path / "model.safetensors.index.json").write_text(index, encoding="utf-8-sig")
    tracemalloc.start()
    try:
        model.load(tmp_path)  # So that the weights which the next load frees are counted.
        tracemalloc.reset_peak()
        model.load(tmp_path)
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak - held < 4 * model[0].weight.nbytes
    assert [layer.weight[0, 0].item() for layer in model] == list(range(16))


def test_bad_files_are_named(path):
    with pytest.raises(FileNotFoundError, match="no safetensors file"):
        store.open(path.parent)
    with pytest.raises(FileNotFoundError, match="doesn't exist"):
        store.open(path)
    store.save(path, {"x": np.ones(100)})
    with pytest.raises(ingle.DataError, match="isn't a checkpoint"):
        store.load_checkpoint(path, model=nn.ReLU())
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ingle.DataError, match="isn't a whole safetensors file"):
        store.open(path)
    index = path.with_name("index.json")
    index.write_text('{"weight_map": {"x": "../weights.safetensors"}}')
    with pytest.raises(ingle.DataError, match="beside the index"):
        store.open(index)
    with pytest.raises(store.FileError, match="can't write"):
        store.save(index / "below a file", {})


def new_run(device, seed):
    device.seed(seed)
    place = {"device": device.autodiff()}
    model = nn.Sequential(nn.Linear(4, 8, **place), nn.BatchNorm1d(8, **place), nn.Dropout(0.3))
    groups = [{"params": model[0].parameters()}, {"params": model[1].parameters(), "lr": 0.05}]
    return model, optim.AdamW(groups, optim.schedules.cosine(0.1, 8))


def losses(model, optimizer, until):
    found = []
    while optimizer.steps < until:
        x = ingle.random.normal((16, 4), device=model[0].weight.device)
        loss = ((model(x) - 1) ** 2).mean()
        optimizer.step(loss.backward())
        optimizer.param_groups[1]["lr"] *= 0.9
        found.append(loss.item())
    return found


def test_a_resumed_run_has_exactly_the_losses_of_an_unbroken_one(path, device):
    unbroken, optimizer = new_run(device, 1)
    expected = losses(unbroken, optimizer, 8)
    model, optimizer = new_run(device, 1)
    first = losses(model, optimizer, 3)
    store.save_checkpoint(path, model=model, optimizer=optimizer, info={"epoch": 2})
    model, optimizer = new_run(device, 99)
    assert store.load_checkpoint(path, model=model, optimizer=optimizer) == {"epoch": 2}
    assert first + losses(model, optimizer, 8) == expected
    assert [x.tolist() for x in model.buffers()] == [x.tolist() for x in unbroken.buffers()]


def test_a_misfit_in_one_part_changes_no_part(path):
    model, optimizer = new_run(FLEX, 1)
    store.save_checkpoint(path, model=model, optimizer=optimizer)
    model, _ = new_run(FLEX, 2)
    before = model[0].weight.tolist()
    with pytest.raises(store.StateError, match=r"missing: optimizer.state.0.square_avg"):
        store.load_checkpoint(path, model=model, optimizer=optim.RMSprop(model.parameters()))
    assert model[0].weight.tolist() == before
    store.load_checkpoint(path, model=model)
    assert model[0].weight.tolist() != before


def test_an_optimizers_state_dict_goes_through_a_file(path):
    model, optimizer = new_run(FLEX, 1)
    losses(model, optimizer, 2)
    store.save(path, optimizer.state_dict())
    _, other = new_run(FLEX, 2)
    other.load_state_dict(store.open(path))
    for name, value in optimizer.state_dict().items():
        np.testing.assert_array_equal(np.asarray(other.state_dict()[name]), np.asarray(value))


DIES_WHILE_SAVING = """
import resource, signal, sys
from ingle import nn, store
model = nn.Linear(500, 500, device="flex")
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))  # Half of the file is fatal.
store.save_checkpoint(sys.argv[1], model=model, info="second")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX resource limits")
def test_a_process_killed_while_saving_leaves_the_last_checkpoint(path):
    import signal

    model = nn.Linear(500, 500, device=FLEX)
    store.save_checkpoint(path, model=model, info="first")
    whole = path.read_bytes()
    died = subprocess.run([sys.executable, "-B", "-c", DIES_WHILE_SAVING, path])
    assert died.returncode == -signal.SIGXFSZ
    assert path.read_bytes() == whole
    assert store.load_checkpoint(path.parent, model=model) == "first"


def test_info_may_hold_tensors_and_numpys_numbers(path):
    model = nn.Linear(1, 1, device="flex")
    info = {"loss": ingle.asarray(0.5, device="flex"), "best": np.float32(2), "seen": np.arange(2)}
    store.save_checkpoint(path, model=model, info=info)
    assert store.load_checkpoint(path, model=model) == {"loss": 0.5, "best": 2, "seen": [0, 1]}
