"""GGUF files, written and dequantized by the format's own package."""

import pickle
import struct

import numpy as np
import pytest

import ingle
from ingle import nn, store
from ingle.formats.gguf import files
from ingle.formats.gguf.types import BLOCK_TYPES

gguf = pytest.importorskip("gguf")

KINDS = {kind.name: kind for kind in BLOCK_TYPES.values()}
GROWTH = {"Q2_K": 1.2, "TQ1_0": 1.23}


def write(path, tensors, describe=lambda writer: None, **options):
    """A tensor is an array, or the bytes of a quantized one and the name of its type."""
    writer = gguf.GGUFWriter(path, "test", **options)
    describe(writer)
    for name, tensor in tensors.items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data, raw_dtype=kind and gguf.GGMLQuantizationType[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def random_blocks(name, shape):
    """Any bytes are a block, once its scales are moderate."""
    kind, draw = KINDS[name], np.random.default_rng(0)
    count = np.prod(shape) // kind.elements
    data = draw.integers(0, 256, count * kind.fields.itemsize, np.uint8)
    blocks = data.view(kind.fields)
    for field in kind.fields.names:
        if blocks[field].dtype == np.float16:
            blocks[field] = draw.normal(size=count) / 64
    if name == "MXFP4":
        blocks["scale"] = draw.integers(100, 140, (count, 1))
    if name == "NVFP4":
        blocks["scales"] &= 0x7F
    return data.reshape(*shape[:-1], -1), name


def dequantized(data, name):
    return gguf.quants.dequantize(data, gguf.GGMLQuantizationType[name])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gguf"


@pytest.mark.parametrize("name", KINDS)
def test_each_type_stays_packed_and_exact(path, name, device, monkeypatch):
    monkeypatch.setattr(files, "_PIECE_ELEMENTS", 1280)
    stored = random_blocks(name, (2, 3, 512))
    q = store.load(write(path, {"w": stored}), device=device)["w"]
    assert q.scheme == KINDS[name].scheme
    assert q.nbytes <= stored[0].nbytes * GROWTH.get(name, 1.04)
    np.testing.assert_array_equal(q.numpy(), dequantized(*stored), strict=True)


@pytest.mark.parametrize("name", KINDS)
def test_each_type_is_selected_from_updated_and_saved(path, name):
    stored = random_blocks(name, (4, 256))
    entry, expected = store.open(write(path, {"w": stored}))["w"], dequantized(*stored)
    layer = nn.Embedding(4, 256, device="flex")
    layer.load_state_dict({"weight": pickle.loads(pickle.dumps(entry))})
    assert layer(ingle.asarray([3, 0], device="flex")).tolist() == expected[[3, 0]].tolist()
    assert layer.weight.T[40:90].tolist() == expected.T[40:90].tolist()
    layer.weight[1] = expected[1] = 0
    layer.save(saved := path.with_suffix(".safetensors"))
    back = store.load(saved, device="flex")["weight"]
    assert back.nbytes == entry.load(device="flex").nbytes and back.tolist() == expected.tolist()


@pytest.mark.parametrize("name", ["Q4_0", "Q5_0", "Q4_K", "Q6_K"])
def test_a_small_matmul_never_builds_the_float_matrix(path, name, cube):
    stored = random_blocks(name, (256, 1024))
    q = store.load(write(path, {"w": stored}), device=cube)["w"]
    x = np.random.default_rng(0).normal(size=(1, 1024)).astype("f4")
    row = ingle.asarray(x, device=cube)
    cube.sync()
    launched = cube.stats().kernels_launched
    product, expected = ingle.linear(row, q).numpy(), x @ dequantized(*stored).T
    assert cube.stats().kernels_launched - launched == 1
    np.testing.assert_allclose(product, expected, atol=1e-5 * abs(expected).max())


def describe(writer):
    writer.add_custom_alignment(64)
    writer.add_int8("small", -3)
    writer.add_uint64("large", 2**63)
    writer.add_float32("ratio", 0.25)
    writer.add_bool("flag", True)
    writer.add_array("tokens", ["a", "", "é"])
    writer.add_array("nested", [[1, 2], [3]])


def test_plain_tensors_and_metadata(path):
    dtypes = ["f2", "f4", "f8", "i1", "i2", "i4", "i8"]
    arrays = {name: np.arange(6, dtype=name).reshape(2, 3) for name in dtypes}
    brain = gguf.quants.quantize(arrays["f4"], gguf.GGMLQuantizationType.BF16), "BF16"
    write(path, arrays | {"brain": brain}, describe)
    found = store.load(path.parent, device="flex")
    assert found["brain"].dtype is ingle.bfloat16
    assert found.pop("brain").tolist() == arrays["f4"].tolist()
    for name, x in found.items():
        np.testing.assert_array_equal(x.numpy(), arrays[name], strict=True)
    assert store.metadata(path) == {
        "general.architecture": "test",
        "general.alignment": 64,
        "small": -3,
        "large": 2**63,
        "ratio": 0.25,
        "flag": True,
        "tokens": ["a", "", "é"],
        "nested": [[1, 2], [3]],
    }


def test_a_split_model_loads_whole_or_not_at_all(path, refused):
    write(path, {name: np.ones(2, "f4") for name in "abc"}, split_max_tensors=2)
    first, second = sorted(path.parent.iterdir())
    assert list(store.open(first)) == list(store.open(path.parent)) == ["a", "b", "c"]
    second.unlink()
    with pytest.raises(store.MissingFileError, match="00002-of-00002"):
        store.open(first)
    refused(first.rename(path), "2 of a split model's 3 tensors")


def test_another_type_is_named_and_changes_no_weight(path):
    write(path, {"weight": (np.zeros((1, 66), "u1"), "IQ2_XXS"), "bias": np.ones(1, "f4")})
    assert store.open(path)["bias"].numpy() == 1
    layer = nn.Linear(256, 1, device="flex")
    with pytest.raises(ingle.DataError, match="'weight' has GGUF's type IQ2_XXS"):
        layer.load(path)
    assert layer.bias.item() != 1


def header(fields=(), tensors=(), version=3):
    return (
        b"GGUF"
        + struct.pack("<IQQ", version, len(tensors), len(fields))
        + b"".join(fields)
        + (b"".join(tensors))
    )


def named(name, layout, *values):
    return struct.pack(f"<Q{len(name)}s{layout}", len(name), name, *values)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"GGUF", "cut or damaged"),
        (header(version=1), "in version 1"),
        (header(version=3 << 24), "big-endian"),
        (b"GGUF" + struct.pack("<IQQ", 3, 2**60, 0), "past the limit"),
        (header([named(b"a", "IQ", 8, 2**50)]), "runs past"),
        (header([named(b"a", "IIQ", 9, 0, 2**50)]), "past the limit"),
        (header([named(b"a", "I" + "IQ" * 99, 9, *[9, 1] * 99)]), "nested more than 8 deep"),
        (header([named(b"a", "IB", 0, 1)] * 2), "'a' twice"),
        (header([named(b"general.alignment", "II", 4, 0)]), "positive integer"),
        (header([], [named(b"w", "IQIQ", 1, 2**40, 0, 0)]), "it is cut"),
        (header([], [named(b"w", "IQQIQ", 2, 2**40, 2**40, 0, 0)]), "'w' has an impossible shape"),
        (header([], [named(b"w", "IQIQ", 1, 48, 2, 0)]), "blocks of 32 don't divide"),
        (header([], [named(n, "IQIQ", 1, 8, 0, 0) for n in (b"v", b"w")]) + bytes(99), "overlaps"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_file_is_named(path, refused, content, cause):
    path.write_bytes(content)
    refused(path, cause)


def test_fuzzed_files(path, fuzz):
    tensors = {name: random_blocks(name, (1, 256)) for name in ("Q5_1", "Q4_K")}
    fuzz(write(path, tensors | {"plain": np.ones((2, 2), "f4")}, describe).read_bytes())
