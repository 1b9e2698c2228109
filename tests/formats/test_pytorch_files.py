"""What `torch.save` writes, and what a stranger might."""

import argparse
import collections
import io
import json
import os
import pathlib
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import ingle
from ingle import nn, store
from ingle.formats.pytorch import pickles

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.minimums

CONTAINERS = {"zip": {}, "legacy": {"_use_new_zipfile_serialization": False}}
CONTAINERS["protocol 5"] = {"pickle_protocol": 5}


@pytest.fixture(params=CONTAINERS)
def saved(request, tmp_path):
    def save(value, name="weights.pt"):
        torch.save(value, tmp_path / name, **CONTAINERS[request.param])
        return tmp_path / name

    return save


def as_bytes(value, **options):
    torch.save(value, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def rezipped(data, change=lambda name, content: content, compression=zipfile.ZIP_STORED):
    old, buffer = zipfile.ZipFile(io.BytesIO(data)), io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as new:
        for name in old.namelist():
            if (content := change(name.split("/", 1)[1], old.read(name))) is not None:
                new.writestr(name, content)
    return buffer.getvalue()


def with_pickle(data, text):
    return rezipped(data, lambda name, content: text if name == "data.pkl" else content)


def assert_loads(path, expected):
    found = store.load(path, device="flex")
    assert list(found) == list(expected)
    for name, x in expected.items():
        assert (found[name].shape, found[name].tolist()) == (x.shape, x.tolist()), name


def views():
    base, waves = torch.arange(24.0).reshape(2, 3, 4), torch.tensor([1 + 2j, 3 - 4j])
    return {
        "base": base,
        "permuted": base.permute(2, 0, 1),
        "stepped": base[1, ::2, 1::2],
        "expanded": base[0, :, :1].expand(2, 3, 5),
        "windows": base.flatten().unfold(0, 5, 3),
        "scalar": base[1, 2, 3],
        "empty": base[:, 3:],
        "conjugated": waves.conj(),
        "negated": waves.clone().conj().imag,
    }


def test_strides_offsets_and_lazy_flags(saved):
    assert_loads(saved(views()), views())


@pytest.mark.parametrize("name", [*map(str, ingle.core.dtypes.ALL), "float8_e4m3fn", "float8_e5m2"])
def test_every_dtype(saved, name):
    x = torch.tensor([[0, 1, 2], [3, 4, 96]]).to(getattr(torch, name)).T
    assert_loads(path := saved({"x": x}), {"x": x})
    assert store.open(path)["x"].dtype.name == ("float32" if "float8" in name else name)


def test_a_training_checkpoint_gives_dotted_names_and_metadata(saved):
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.5)
    model(torch.rand(4, 3)).square().sum().backward()
    optimizer.step()
    marked = torch.ones(1)
    marked.note = "an attribute"
    settings = argparse.Namespace(out=pathlib.PurePosixPath("/a/b"), on=torch.device("cuda:1"))
    path = saved(
        {
            "model": model.state_dict(),
            "optimizer": optimizer.state_dict(),
            "more": [model[0].weight, (marked, np.arange(6.0).reshape(2, 3).T)],
            "epoch": 3,
            "best": np.float32(0.25),
            "args": settings,
            "counts": collections.Counter([30, 30]),
            "history": collections.defaultdict(list, loss=[1.5, 0.5]),
            "others": [{1}, b"\xff", 1j, torch.Size([2]), torch.half, torch.__version__],
            "random": np.random.RandomState(0).get_state(),
        }
    )
    found, metadata = store.load(path, device="flex"), store.metadata(path)
    moment = optimizer.state[model[0].bias]["exp_avg"]
    assert found["optimizer.state.1.exp_avg"].tolist() == moment.tolist()
    assert found["more.0"].tolist() == model[0].weight.tolist()
    assert found["more.1.0"].tolist() == [1] and found["more.1.1"].tolist()[0] == [0, 3]
    expected = {"epoch": 3, "best": 0.25, "args.out": "/a/b", "args.on": "cuda:1", "counts.30": 2}
    expected |= {"optimizer.param_groups.0.lr": 0.5, "history.loss": [1.5, 0.5]}
    others = [[1], b"\xff", 1j, [2], "torch.float16", str(torch.__version__)]
    expected |= {f"others.{place}": each for place, each in enumerate(others)}
    assert {name: metadata[name] for name in expected} == expected

    ours = nn.Sequential(nn.Linear(3, 2, device="flex"), nn.BatchNorm1d(2, device="flex"))
    ours.load(path, key="model")
    assert ours[1].running_mean.tolist() == model[1].running_mean.tolist()
    with pytest.raises(ingle.DataError, match=r"no tensors under 'net'.*model, optimizer"):
        ours.load(path, key="net")


def test_a_lone_tensor_has_a_name(saved):
    assert_loads(saved(torch.ones(2)), {"tensor": torch.ones(2)})


def test_tied_weights_count_once_and_load_as_independent_tensors(saved):
    path = saved(dict.fromkeys(map(str, range(100)), torch.ones(10_000)))
    found = store.load(path, device="flex", max_bytes=100_000)
    found["0"][0] = 5
    assert found["1"][0] == 1


def test_entries_pickle_and_notice_a_change(saved):
    entry = pickle.loads(pickle.dumps(store.open(saved(views()))["stepped"]))
    assert entry.numpy().tolist() == views()["stepped"].tolist()
    saved({})
    with pytest.raises(ingle.DataError, match="has changed"):
        entry.numpy()


def test_shards_load_from_their_folder(saved, tmp_path):
    parts = {"a": torch.ones(2), "b": torch.zeros(3)}
    names = {n: saved({n: x}, f"pytorch_model-{n}.bin").name for n, x in parts.items()}
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": names}))
    saved(argparse.Namespace(), "training_args.bin")
    assert_loads(tmp_path, parts)


def test_archives_that_were_compressed_byte_swapped_or_left_without_checksums(tmp_path):
    def swapped(name, content):
        if name.startswith("data/"):
            return np.frombuffer(content, "u4").byteswap().tobytes()
        return b"big" if name == "byteorder" else content

    path = tmp_path / "weights.pth"
    path.write_bytes(rezipped(as_bytes(views()), swapped, zipfile.ZIP_DEFLATED))
    assert_loads(path, views())
    with torch.utils.serialization.config.patch({"save.compute_crc32": False}):
        torch.save(views(), path)
    assert_loads(path, views())


def test_pytorch_is_not_imported(tmp_path):
    torch.save({"x": torch.ones(2, dtype=torch.bfloat16)}, path := tmp_path / "x.bin")
    program = "import sys; sys.modules['torch'] = None; from ingle import store; "
    program += "assert store.load(sys.argv[1], device='flex')['x'].tolist() == [1, 1]"
    subprocess.run([sys.executable, "-c", program, path], check=True)


def test_no_code_runs(saved, tmp_path, refused):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    refused(saved({"x": torch.ones(1), "y": MakesAFolder()}), r"needs \w+.mkdir.*no code")
    assert not (tmp_path / "made").exists()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: torch.nn.Linear(1, 1), r"torch.nn.modules.linear.Linear.*state_dict\(\)"),
        (lambda: torch.eye(2).to_sparse(), "to_dense"),
        (lambda: torch.ones(2, device="meta"), "no values"),
        (lambda: np.array([None]), "neither numbers nor text"),
        (lambda: {"a.b": torch.ones(1), "a": {"b": torch.ones(1)}}, "'a.b' is the path to two"),
        (lambda: torch.ones(1).expand(2**20, 2**20), "expands past the limit.*max_bytes"),
    ],
)
def test_what_cannot_be_loaded_is_named(saved, refused, make, cause):
    refused(saved(make()), cause)


def test_cut_and_damaged_files(saved, refused):
    path = saved({"x": torch.arange(1000.0)})
    whole = path.read_bytes()
    for length in (40, 200, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        refused(path, "cut")


def test_a_storage_that_is_short_absent_or_altered(tmp_path, refused):
    path, whole = tmp_path / "x.pt", as_bytes({"x": torch.full((100,), 7, dtype=torch.uint8)})
    path.write_bytes(rezipped(whole, lambda name, data: data[:99] if name == "data/0" else data))
    refused(path, "'x' reaches past the end of its storage")
    path.write_bytes(rezipped(whole, lambda name, data: None if name == "data/0" else data))
    refused(path, "storage that the file lacks")
    path.write_bytes(whole.replace(b"\7" * 100, b"\7" * 99 + b"\6"))
    refused(path, "fails its checksum")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"]q\0h\0a.", "holds itself"),
        (b"}" + b")" + b"\x85" * 9000 + b"Ns.", "neither text nor a number"),
        (b"]q\0" + b"h\0\x86q\0" * 50 + b".", "past the limit of 10,000 values"),
        (b"N" * 20_000 + b".", "past the limit of 10,000 opcodes"),
        (b"\x8e" + (2**40).to_bytes(8, "little") + b".", "cut or damaged"),
        (b"Nr\xff\xff\xff\x7fh\0.", "cut or damaged"),
        (b"(ios\nmkdir\n.", "the opcode INST"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_an_absurd_pickle_is_refused(tmp_path, refused, monkeypatch, text, cause):
    monkeypatch.setattr(pickles, "_MAX_STEPS", 10_000)
    (tmp_path / "x.pt").write_bytes(with_pickle(as_bytes({}), text))
    refused(tmp_path / "x.pt", cause)


def test_a_small_file_gets_few_opcodes(tmp_path, refused):
    data = rezipped(with_pickle(as_bytes({}), b"N" * 10**6), compression=zipfile.ZIP_DEFLATED)
    (tmp_path / "x.pt").write_bytes(data)
    refused(tmp_path / "x.pt", f"past the limit of {50_000 + 8 * len(data):,} opcodes")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("part", ["archive", "pickle", "legacy"])
def test_fuzzed_files(fuzz, part):
    value = views() | {"more": [np.ones(2), np.str_("a"), {1: 2.0}, argparse.Namespace(a=b"b")]}
    whole = as_bytes(value, _use_new_zipfile_serialization=part != "legacy")
    if part == "pickle":
        text = zipfile.ZipFile(io.BytesIO(whole)).read("archive/data.pkl")
        fuzz(text, lambda damaged: with_pickle(whole, damaged))
    else:
        fuzz(whole)
