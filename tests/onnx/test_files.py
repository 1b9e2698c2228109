"""Files as people save them, and as strangers might."""

import os
import random
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import ingle
from ingle import DataError, UnsupportedError
from ingle.formats.onnx import wire

pytestmark = pytest.mark.minimums

ADD = "g (float[4] x) => (float[4] y) { y = Add(x, w) }"
WEIGHT = np.arange(4, dtype=np.float32)


def load(path):
    return ingle.onnx.load(path, "flex")


def rewrite(path, change):
    model = onnx.ModelProto.FromString(path.read_bytes())
    change(model)
    path.write_bytes(model.SerializeToString())
    return path


def store_outside(tensor, **fields):
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in fields.items():
        tensor.external_data.add(key=key, value=str(value))


@pytest.fixture
def external(write, tmp_path):
    """A function that writes a model, in a folder of its own, whose weight is stored outside."""
    (tmp_path / "models").mkdir()
    (tmp_path / "private.bin").write_bytes(WEIGHT.tobytes())

    def external(**fields):
        path = rewrite(
            write(ADD, w=WEIGHT), lambda m: store_outside(*m.graph.initializer, **fields)
        )
        return path.replace(tmp_path / "models" / path.name)

    return external


def test_external_data_is_read_once_from_beside_the_model(external, tmp_path):
    data = tmp_path / "models" / "data" / "w.bin"
    data.parent.mkdir()
    data.write_bytes(b"odd" + WEIGHT.tobytes() + b"more")
    model = load(external(location="data/w.bin", offset=3, length=16))
    data.write_bytes(bytes(23))
    assert model(np.zeros(4)).tolist() == WEIGHT.tolist()


def test_a_download_caches_links_are_followed(external, tmp_path):
    path, blobs = external(location="w.bin"), tmp_path / "blobs"
    blobs.mkdir()
    path.symlink_to(path.replace(blobs / "1"))
    (path.parent / "w.bin").symlink_to((tmp_path / "private.bin").replace(blobs / "2"))
    assert load(path)(np.zeros(4)).tolist() == WEIGHT.tolist()


@pytest.mark.parametrize("location", ["../private.bin", "{}/private.bin", "link", "up/private.bin"])
def test_external_data_cannot_leave_the_folder(location, external, tmp_path):
    (tmp_path / "models" / "link").symlink_to(tmp_path / "private.bin")
    (tmp_path / "models" / "up").symlink_to(tmp_path)
    with pytest.raises(DataError, match="outside the model's folder"):
        load(external(location=location.format(tmp_path)))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"location": "gone.bin"}, "no such file"),
        ({"location": "."}, "no such file"),
        ({"location": "pipe"}, "no such file"),
        ({"location": "w.bin", "offset": 1}, "needs bytes 1 to 17"),
        ({"location": "w.bin", "offset": -4}, "needs bytes -4"),
        ({"location": "w.bin", "length": 2**60}, "which has 16"),
        ({"location": "w.bin", "length": 8}, "needs 16 bytes, but has 8"),
        ({"location": "w.bin", "offset": "x"}, "no valid ONNX model"),
    ],
)
def test_bad_external_data_is_refused(fields, message, external, tmp_path):
    (tmp_path / "models" / "w.bin").write_bytes(WEIGHT.tobytes())
    if hasattr(os, "mkfifo"):
        os.mkfifo(tmp_path / "models" / "pipe")
    with pytest.raises(DataError, match=message):
        load(external(**fields))


def test_one_error_lists_all_that_is_unsupported(write):
    text = """g (float[1] x, bool c, string[1] s) => (float[1] y) {
        unused = local.Mystery(x)
        t = StringNormalizer(s)
        a = Relu<extra = 1>(x)
        y = If<
            then_branch = t () => (float[1] out) { out = Invented(a) },
            else_branch = e () => (float[1] out) { out = com.microsoft.Tokenizer(x) }
        >(c)
    }"""
    with pytest.raises(UnsupportedError) as error:
        load(write(text))
    for name in "Mystery", "StringNormalizer", "Invented", "Tokenizer", "'extra'", "strings":
        assert name in str(error.value)


@pytest.mark.parametrize("opset", [6, 1000])
def test_opsets_with_other_meanings_are_refused(opset, write):
    with pytest.raises(UnsupportedError, match=f"Add of opset {opset}"):
        load(write(ADD, opset, w=WEIGHT))


def test_untidy_files_load(write):
    """The nodes aren't sorted, and a weight is listed as an input."""
    text = "g (float[4] w, float[4] x) => (float[4] y) { y = Neg(a) a = Add(x, w) }"
    assert load(write(text, w=WEIGHT))(np.ones(4)).tolist() == [-1, -2, -3, -4]


def test_sparse_weights_load(write):
    parts = (onnx.numpy_helper.from_array(x, "w") for x in (np.float32([7]), np.array([2])))
    sparse = helper.make_sparse_tensor(*parts, [4])
    path = rewrite(write(ADD), lambda model: model.graph.sparse_initializer.append(sparse))
    assert load(path)(np.zeros(4)).tolist() == [0, 0, 7, 0]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Neg(z)", "nothing defines the value 'z'"),
        ("y = Neg(x) y = Abs(x)", "'y' is defined twice"),
        ("y = Neg(z) z = Abs(y)", "depends on its own result"),
        ("y = Neg(x, x)", "can't have 2 inputs"),
        ("y = Cast(x)", "lacks its attribute to"),
        ("y = Cast<to = 999>(x)", "none of ONNX's element types"),
        ('y = Softmax<axis = "last">(x)', "needs its attribute axis as INT"),
        ('y = local.F(x) } <domain: "local"> F (x) => (y) { y = local.F(x)', "call themselves"),
    ],
)
def test_faulty_graphs_are_explained(nodes, message, write):
    with pytest.raises(DataError, match=message):
        load(write(f"g (float[4] x) => (float[4] y) {{ {nodes} }}"))


def test_other_files_are_explained(tmp_path):
    with pytest.raises(FileNotFoundError):
        load(tmp_path / "model.onnx")
    for contents in b"", b"version https://git-lfs.github.com/spec/v1\n", bytes(100):
        (tmp_path / "model.onnx").write_bytes(contents)
        with pytest.raises(DataError, match="ONNX model"):
            load(tmp_path / "model.onnx")


def _huge_shape(model, folder):
    model.graph.initializer[0].dims[:] = [2**20, 2**20]


def _huge_packed_shape(model, folder):
    model.graph.initializer.add(name="v", data_type=TensorProto.INT4, dims=[2**33], int32_data=[1])


def _huge_sparse(model, folder):
    parts = (onnx.numpy_helper.from_array(x, "v") for x in (np.float32([7]), np.array([2])))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2**31]))


def _shared_bytes(model, folder):
    (folder / "w.bin").write_bytes(bytes(1 << 20))
    for i in range(5000):
        tensor = model.graph.initializer.add(name=f"v{i}", data_type=1, dims=[1 << 18])
        store_outside(tensor, location="w.bin")


def _doubling_functions(model, folder):
    for i in range(60):
        calls = [helper.make_node(f"F{i + 1}", *names, domain="local") for names in ("xa", "ay")]
        model.functions.append(helper.make_function("local", f"F{i}", "x", "y", calls, []))
    model.graph.node.append(helper.make_node("F0", "x", "z", domain="local"))


@pytest.mark.parametrize(
    "inflate", [_huge_shape, _huge_packed_shape, _huge_sparse, _shared_bytes, _doubling_functions]
)
def test_inflated_files_are_refused_in_little_memory(inflate, write, tmp_path):
    path = rewrite(write(ADD, w=WEIGHT), lambda model: inflate(model, tmp_path))
    tracemalloc.start()
    try:
        with pytest.raises(DataError):
            load(path)
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


def test_a_flood_of_messages_is_refused_before_it_is_decoded(write, monkeypatch):
    monkeypatch.setattr(wire, "MAX_MESSAGES", 100)
    flood = [onnx.AttributeProto()] * 100
    path = rewrite(write(ADD, w=WEIGHT), lambda model: model.graph.node[0].attribute.extend(flood))
    with pytest.raises(DataError, match="more than 100 messages"):
        load(path)


def test_loading_computes_nothing_large(write):
    doublings = " ".join(f"c{i + 1} = Concat<axis = 0>(c{i}, c{i})" for i in range(50))
    text = f"g () => (int64[N] c50, float[N] y) {{ y = ConstantOfShape(c0) {doublings} }}"
    model = load(write(text, c0=[2**45]))
    assert max(each.size for each in model._program.constants.values()) <= 64


def test_loading_neither_broadcasts_nor_reduces_to_something_large(write):
    axes = {f"a{i}": np.zeros((64,) + (1,) * i, np.int8) for i in range(5)}
    nodes = f"y = Max({', '.join(axes)}) z = ReduceSum(empty, first)"
    path = write(
        f"g () => (int8[N] y, int8[N] z) {{ {nodes} }}",
        **axes,
        empty=np.zeros((0, 2**28), np.int8),
        first=[0],
    )
    tracemalloc.start()
    try:
        load(path)
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


FUZZED = """g (float[N, 4] x) => (float[N, 4] y) {
    shape = Shape(x)
    a = local.F<slope = 0.5>(x)
    b = Gemm<transB = 1>(a, m, w)
    c = Cast<to = 10>(b)
    d = ConstantOfShape<value = float[1] {2}>(shape)
    y = Loop<body = b (int64 i, bool go, float[N, 4] old) => (bool go, float[N, 4] new) {
        e = CastLike(c, old)
        new = Add(e, old)
    }>(n, , d)
}
<domain: "local", opset_import: ["": 21]>
F <slope> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }"""


def test_damaged_files_load_or_give_one_of_ingles_errors(write):
    path = write(FUZZED, w=WEIGHT, m=np.eye(4, dtype=np.float32), n=2)
    whole, rng = path.read_bytes(), random.Random(0)
    assert load(path)(np.zeros((1, 4))).tolist() == [[2, 4, 6, 8]]
    for end in range(0, len(whole), 7):
        path.write_bytes(whole[:end])
        with pytest.raises((DataError, UnsupportedError)):
            load(path)
    outcomes = set()
    for _ in range(int(os.environ.get("INGLE_TEST_EXHAUSTIVE", 0)) * 100_000 + 2000):
        damaged = bytearray(whole)
        for _ in range(rng.randint(1, 3)):
            damaged[rng.randrange(len(whole))] = rng.choice([rng.randrange(256), rng.choice(whole)])
        path.write_bytes(damaged)
        try:
            outcomes.add(type(load(path)))
        except (DataError, UnsupportedError) as error:
            outcomes.add(type(error))
    assert outcomes == {ingle.onnx.OnnxModule, DataError, UnsupportedError}
