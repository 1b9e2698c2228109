"""Safetensors files that others wrote, damaged, or changed under a reader."""

import copy
import json
import os
import pickle

import numpy as np
import pytest

import ingle
from ingle import Device, nn, store

pytestmark = pytest.mark.minimums

FLEX = Device.flex()
NAN = float("nan")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.safetensors"


def write(path, header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def field(dtype="F32", shape=(0,), offsets=(0, 0)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


@pytest.mark.parametrize(
    ("dtype", "data", "values"),
    [
        ("F8_E4M3", [0x38, 0xFE, 0x01, 0x7F], [1, -448, 2**-9, NAN]),
        ("F8_E5M2", [0x3C, 0x7B, 0x01, 0xFC], [1, 57344, 2**-16, -np.inf]),
        ("F8_E4M3FNUZ", [0x40, 0x7F, 0x80], [1, 240, NAN]),
        ("F8_E5M2FNUZ", [0x40, 0x01, 0x80], [1, 2**-17, NAN]),
        ("F8_E8M0", [127, 0, 254, 255], [1, 2.0**-127, 2.0**127, NAN]),
        ("F4", [0x21, 0xF7], [0.5, 1, 6, -6]),
        ("F6_E2M3", [0b11_001000, 0b0001_0111, 0b111111_00], [1, 7.5, 0.125, -7.5]),
        ("F6_E3M2", [0b11_001100, 0b0001_0111, 0b111111_00], [1, 28, 0.0625, -28]),
    ],
)
def test_narrow_floats_are_widened_exactly(path, dtype, data, values):
    header = {
        "x": field(dtype, [len(values)], [1, 1 + len(data)]),
        "flag": field("BOOL", [], [0, 1]),
    }
    write(path, header, bytes([2, *data]))
    loaded = store.load(path, device=FLEX)
    np.testing.assert_array_equal(loaded["x"].numpy(), np.float32(values), strict=True)
    assert loaded["flag"].numpy().tobytes() == b"\x01"


def test_a_model_takes_pytorchs_fp8(path):
    torch, theirs = pytest.importorskip("torch"), pytest.importorskip("safetensors.torch")
    weight = torch.linspace(-400, 400, 6).reshape(2, 3).to(torch.float8_e4m3fn)
    theirs.save_file({"weight": weight}, path)
    layer = nn.Linear(3, 2, bias=False, dtype="bfloat16", device=FLEX)
    layer.load(path)
    assert layer.weight.tolist() == weight.float().tolist()


def overwrite(path):
    path.write_bytes(path.read_bytes()[:-8] + bytes(8))


def overwrite_keeping_the_time(path):
    before = path.stat()
    overwrite(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "change", [overwrite, overwrite_keeping_the_time, lambda p: os.truncate(p, 9)]
)
def test_a_file_written_to_after_opening_is_refused_and_changes_no_weight(path, change):
    other = path.with_name("other")
    store.save(other, {"weight": np.ones((64, 64), "f4")})
    store.save(path, {"bias": np.ones(64, "f4")})
    entries = store.open(other) | store.open(path)
    change(path)
    layer = nn.Linear(64, 64, device=FLEX)
    for read in (entries["bias"].numpy, lambda: layer.load_state_dict(entries)):
        with pytest.raises(ingle.DataError, match="has changed since it was opened"):
            read()
    assert layer.weight.max() < 1


@pytest.mark.parametrize(
    "change",
    [
        os.remove,
        lambda p: p.rename(p.with_name("old")),
        lambda p: store.save(p, {"x": np.zeros(2)}),
    ],
)
def test_a_replaced_file_gives_the_values_that_were_opened(path, change):
    store.save(path, {"x": ingle.ones(2, device=FLEX).quantize("q8s")})
    entry = store.open(path)["x"]
    copies = copy.deepcopy(entry), pickle.loads(pickle.dumps(entry))
    assert [each.load(device=FLEX).tolist() for each in copies] == [[1, 1]] * 2
    change(path)
    if os.name == "nt":  # An open file couldn't be replaced, so it isn't kept open.
        with pytest.raises(ingle.DataError, match="has changed"):
            entry.load(device=FLEX)
    else:
        assert entry.load(device=FLEX).tolist() == [1, 1]
    with pytest.raises(ingle.DataError, match="has changed"):
        copies[1].load(device=FLEX)


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="counts descriptors")
def test_many_open_files_take_few_descriptors(path):
    store.save(path, {"x": np.ones(1)})
    before = len(os.listdir("/dev/fd"))
    entries = [store.open(path)["x"] for _ in range(300)]
    assert len(os.listdir("/dev/fd")) - before <= 128
    assert sum(each.numpy()[0] for each in entries) == 300
    del entries
    assert len(os.listdir("/dev/fd")) <= before


def quantized(**changes):
    fields = {"scheme": {}, "calibration": "minmax", "shape": [1], "dtype": "float32", "order": [0]}
    record = {"version": 1, "tensors": {"x": fields | changes}}
    return {"__metadata__": {"ingle.quantized": json.dumps(record)}}


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ({"x": field(shape=[0, 2**62])}, "'x' has an impossible shape"),
        ({"x": field(shape=[0] * 70)}, "impossible shape"),
        ({"x": field(shape=[-1, 0])}, "impossible shape"),
        ({"x": field(shape=[2**50])}, "offsets that don't fit"),
        ({"x": field(shape=[2**40], offsets=[0, 2**42])}, "its header describes"),
        ({"x": field(offsets=[-8, -8])}, "overlap or leave a gap"),
        ({"\x1b[2J" * 9999: field("X" * 9999)}, "unknown dtype"),
        ({"x": 3}, "needs a dtype"),
        ({"__metadata__": {"a": 1}}, "must all be strings"),
        (b"[" * 100_000, "isn't a JSON object"),
        (b"\xff secret", "isn't a JSON object"),
        (quantized(shape=[0, 2**62], order=[0, 1]), "past the limit"),
        (quantized(calibration="\n" * 9999), "calibration"),
        (quantized(dtype="int8"), "int8"),
        ({"__metadata__": {"ingle.quantized": "[" * 100_000}}, "quantized tensors"),
        ({"__metadata__": {"ingle.checkpoint": "[" * 100_000}}, "can't be read"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_an_absurd_header_gives_one_short_line(path, header, cause):
    write(path, header)
    with pytest.raises(ingle.DataError, match=cause) as caught:
        store.load_checkpoint(path, model=nn.ReLU())
    message = str(caught.value).replace(str(path), "")
    assert len(message) < 300 and message.isprintable() and "secret" not in message


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("model.bin", b"PK\x03\x04secret", "damaged zip archive"),
        ("model.safetensors", b"version https://secret", "Git LFS"),
        ("model.safetensors", b"", "after 0 bytes"),
        ("index.json", b"\x89\xff secret", "isn't text"),
        ("config.json", b'{"secret": 1}', "'weight_map' is missing"),
        ("index.json", b'{"weight_map": {"x": "secret\\u0000"}}', "a file's name"),
    ],
)
def test_a_file_of_another_kind_is_named_and_not_quoted(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ingle.DataError, match=cause) as caught:
        store.open(tmp_path / name)
    assert "secret" not in str(caught.value).replace(str(tmp_path), "")


def test_tensors_saved_as_json_load(tmp_path):
    store.save(tmp_path / "w.json", {"x": np.arange(2)})
    assert store.load(tmp_path / "w.json", device=FLEX)["x"].tolist() == [0, 1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
def test_an_index_is_found_and_read_as_other_systems_leave_it(path, encoding):
    store.save(path, {"x": np.ones(1), "y": np.ones(1)})
    index = {"weight_map": {"x": f"./{path.name}", "y": f".\\{path.name}"}}
    path.with_name("model.safetensors.index.json").write_text(json.dumps(index), encoding)
    path.with_name("._model.safetensors.index.json").write_bytes(b"\x00\x05\x16\x07")
    assert list(store.open(path.parent)) == ["x", "y"]


@pytest.mark.parametrize(
    ("tensors", "metadata", "cause"),
    [
        ({"x": np.ones((1,) * 40)}, {}, "'x'.*at most 32 axes"),
        ({}, {"note": "\udc80"}, "isn't valid Unicode"),
        ({"\udc80": np.ones(1)}, {}, "isn't valid Unicode"),
    ],
)
def test_what_could_not_be_loaded_is_not_saved(path, tensors, metadata, cause):
    store.save(path, {"old": np.ones(1)})
    with pytest.raises(ingle.IngleError, match=cause):
        store.save(path, tensors, metadata)
    assert list(store.open(path)) == ["old"]


def test_a_null_in_a_path_is_named():
    with pytest.raises(ingle.ArgumentError, match="null character"):
        store.load("a\0b")


@pytest.mark.parametrize("count", [2**31, -(2**31) - 1])
def test_an_integer_is_not_wrapped_round_on_loading(path, count):
    model = nn.Module()
    model.register_buffer("count", ingle.zeros(2, dtype="int32", device=FLEX))
    model.load_state_dict({"count": np.int64([2**31 - 1, -(2**31)])})
    store.save(path, {"count": np.int64([1, count])})
    with pytest.raises(store.StateError, match=f"count holds {count}, which int32 can't"):
        model.load(path)
    assert model.count.tolist() == [2**31 - 1, -(2**31)]
