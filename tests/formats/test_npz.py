import io
import zipfile

import numpy as np
import pytest

import ingle
from ingle import nn, store

pytestmark = pytest.mark.minimums

ARRAYS = {
    "layer/weight": np.arange(6, dtype="f4").reshape(2, 3),
    "fortran": np.asfortranarray(np.arange(24).reshape(2, 3, 4)),
    "big": np.array([1 + 2j, 3], ">c8"),
    "flags": np.array([True, False]),
    "scalar": np.float16(2),
    "empty": np.zeros((0, 3), "u1"),
}


def as_bytes(save, *arrays, **named):
    save(buffer := io.BytesIO(), *arrays, **named)
    return buffer.getvalue()


def archive(content, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as file:
        file.writestr("x.npy", content)
    return buffer.getvalue()


def header(shape):
    fields = {"descr": "|u1", "fortran_order": False, "shape": shape}
    return as_bytes(np.lib.format.write_array_header_1_0, fields)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_arrays_come_back_and_strings_are_metadata(tmp_path, save):
    arrays = ARRAYS | {"long": np.random.default_rng(0).integers(0, 9, 400_000)}
    save(tmp_path / "weights.npz", **arrays, labels=["cat", "dög"], note="hi")
    found = store.load(tmp_path, device="flex")
    assert list(found) == list(arrays)
    for name, array in arrays.items():
        native = array.astype(array.dtype.newbyteorder("="))
        np.testing.assert_array_equal(found[name].numpy(), native, strict=True)
    assert store.metadata(tmp_path) == {"labels": ["cat", "dög"], "note": "hi"}


def test_a_lone_array_and_an_empty_archive(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(3))
    assert store.load(tmp_path / "x.npy", device="flex")["tensor"].tolist() == [0, 1, 2]
    np.savez(tmp_path / "none.npz")
    assert store.open(tmp_path / "none.npz") == {}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (as_bytes(np.savez, x=np.array([{}])), "'x' holds pickled objects"),
        (as_bytes(np.savez, x=np.zeros(1, "M8[s]")), "'x' is datetime64"),
        (as_bytes(np.savez, **ARRAYS)[:-30], "cut or damaged"),
        (as_bytes(np.savez, x=np.full(9000, 7, "u1")).replace(b"\7" * 99, bytes(99)), "checksum"),
        (archive(header((2**40,))), "has 0 bytes, but its shape and dtype need"),
        (archive(header((0, 2**62))), "impossible shape"),
        (archive(header((1,)) + b"1", zipfile.ZIP_BZIP2), "other than deflate"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_file_is_named(tmp_path, refused, content, cause):
    (tmp_path / "x.npz").write_bytes(content)
    refused(tmp_path / "x.npz", cause)


def test_a_bad_checksum_changes_no_weight(tmp_path):
    whole = as_bytes(np.savez, weight=np.ones((2000, 1), "f4"), bias=np.full(2000, 7, "f4"))
    (tmp_path / "x.npz").write_bytes(whole.replace(np.float32([7] * 2000).tobytes(), bytes(8000)))
    layer = nn.Linear(1, 2000, device="flex")
    with pytest.raises(ingle.DataError, match=r"'bias.npy' fails its checksum"):
        layer.load(tmp_path / "x.npz")
    assert layer.weight.min() < 1


def test_a_file_may_expand_only_so_far(tmp_path, refused):
    path, size = tmp_path / "x.npz", 2**20
    path.write_bytes(whole := archive(header((size,)) + bytes(size)))
    assert store.open(path)["x"].shape == (size,)
    with pytest.raises(ingle.DataError, match="past the limit of 1,000 bytes"):
        store.open(path, max_bytes=1000)
    true_size = (size + len(header((size,)))).to_bytes(4, "little")
    path.write_bytes(whole.replace(true_size, (2**31).to_bytes(4, "little")))
    refused(path, "expands past the limit.*max_bytes")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_fuzzed_archives(fuzz, save):
    fuzz(as_bytes(save, **ARRAYS, note="hi"))


@pytest.mark.parametrize("array", [ARRAYS["fortran"], np.array(["a", "bc"])], ids=["ints", "text"])
def test_fuzzed_arrays(fuzz, array):
    fuzz(as_bytes(np.save, array))
