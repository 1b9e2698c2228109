import json
import os
import pickle
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest

import ingle
from ingle import CapturedGraph, DataError
from ingle.ir.op import OPS

pytestmark = pytest.mark.minimums

VERSION_1 = Path(__file__).parents[1] / "first_release" / "graph.ingle"
"""Each kind of record, as the first release wrote it. Never write this file again."""


@pytest.fixture
def graph(capture, flex):
    def function(x):
        return [ingle.softmax(x * np.float32([1, 2, 3]))[::2] + 1]

    return capture(function, ingle.zeros(3, device=flex))


@pytest.fixture
def path(graph, tmp_path):
    graph.save(tmp_path / "saved")
    return tmp_path / "saved"


def test_a_file_of_version_1_still_opens(flex):
    graph = CapturedGraph.load(VERSION_1)
    x = np.float32([[0.5, 0.25, 0.75], [0.125, 0.625, 0.375]])
    results = [each.numpy() for each in graph.run(ingle.asarray(x, device=flex))]
    functions = "sqrt exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh"
    updated = x.copy()
    updated[:, ::2] = -np.inf
    expected = [
        sum(getattr(np, name)(x) for name in functions.split()),
        x.T @ np.float32([[1, 2], [3, 4]]),
        updated,
        np.sort(x, 1).cumsum(1),
        np.stack([x[:, :2].max(1), x[:, 1:].max(1)], 1),
        ((x * 8).astype(np.int32) << 2 ^ np.arange(3)) % 5,
        [[0.5, 1.25, 0.75], [0.125, 0.625, 1.375]],
        [True, False],
    ]
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, 1e-5)


def test_a_file_holds_no_composite(graph, path):
    assert "softmax" in graph.ops
    assert all(OPS[name].expand is None for name in CapturedGraph.load(path).ops)


@pytest.mark.parametrize("dtype", ["bool", "uint64", "bfloat16", "complex64"])
@pytest.mark.parametrize("shape", [(), (0, 2), (3,)])
def test_constants_keep_their_bits(capture, flex, tmp_path, dtype, shape):
    constant = ingle.ones(shape, dtype=dtype, device=flex)
    graph = capture(lambda x: [constant.to_device(x.device)], constant)
    graph.save(tmp_path / "saved")
    (loaded,) = CapturedGraph.load(tmp_path / "saved").run(constant)
    assert (loaded.shape, loaded.numpy().tobytes()) == (shape, constant.numpy().tobytes())


def test_a_file_cut_anywhere_is_truncated(path):
    whole = path.read_bytes()
    for size in [*range(0, len(whole), 7), len(whole) - 1]:
        path.write_bytes(whole[:size])
        with pytest.raises(DataError, match="truncated"):
            CapturedGraph.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: b"PK\3\4", "not an Ingle graph"),
        (lambda data: data.replace(b"\r\n", b"\n"), "not an Ingle graph"),
        (lambda data: data[:16] + struct.pack("<I", 4) + data[20:], "newer Ingle.* version is 4"),
        (lambda data: data[:-1] + b"\xff", "damaged"),
        (lambda data: data + b"\0", "damaged"),
    ],
)
def test_an_unusable_file_says_why(path, change, message):
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(DataError, match=message):
        CapturedGraph.load(path)


def written(path, **changes):
    record = {
        "inputs": [["float32", [2]]],
        "constants": [],
        "calls": [["exp", [["float32", [2]]], {}]],
        "nodes": [[0, 0]],
        "outputs": [1],
        "sizes": [],
    }
    text = json.dumps(record | changes).encode()
    head = struct.pack("<IIQQ", 1, zlib.crc32(text), len(text), 40 + len(text))
    path.write_bytes(b"\x89INGLE GRAPH\r\n\x1a\n" + head + text)
    return path


@pytest.mark.parametrize(
    "changes",
    [
        {"nodes": [[0, 1]]},
        {"nodes": [[0, -1]]},
        {"nodes": [[0, 0, 0]]},
        {"outputs": [2]},
        {"inputs": [["float32", [1]]]},
        {"calls": [["slice", [["float32", [2]]], {"starts": [1], "sizes": [2], "steps": [1]}]]},
        {"calls": [["sum", [["float32", [2]]], {"axes": [0], "keepdims": "yes"}]]},
        {"calls": [["exp", [["float32", None]], {}]]},
        {"constants": [[["float32", [4]], None]], "sizes": [16]},
        {"calls": None},
    ],
)
def test_a_record_is_checked_again(tmp_path, changes):
    assert CapturedGraph.load(written(tmp_path / "good")).ops == ("exp",)
    with pytest.raises(DataError, match="damaged"):
        CapturedGraph.load(written(tmp_path / "bad", **changes))


def test_an_unknown_op_is_named(tmp_path):
    with pytest.raises(ingle.UnsupportedError, match="no op named 'levitate'"):
        CapturedGraph.load(written(tmp_path / "g", calls=[["levitate", [["float32", [2]]], {}]]))


def test_a_failed_save_leaves_the_old_file(graph, path, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(ingle.IngleError, match=r"saved.*No space"):
        graph.save(path)
    assert (path.read_bytes(), os.listdir(path.parent)) == (b"old", ["saved"])


def test_paths_that_cant_be_used(graph, tmp_path):
    with pytest.raises(FileNotFoundError, match="doesn't exist") as missing:
        CapturedGraph.load(tmp_path / "missing")
    assert isinstance(missing.value, ingle.IngleError)
    with pytest.raises(ingle.IngleError, match="can't write"):
        graph.save(tmp_path)
    with pytest.raises(ingle.ArgumentTypeError, match="needs a path"):
        graph.save(None)
    graph.save(tmp_path / "new" / "folder" / "graph")
    assert CapturedGraph.load(tmp_path / "new" / "folder" / "graph").outputs == graph.outputs


def test_a_graph_can_be_pickled(capture, flex):
    x = ingle.asarray([0.0, 1.0], device=flex)
    graph = capture(lambda x: [ingle.softmax(x * [2.0, 0.0]) + 1], x)
    copy = pickle.loads(pickle.dumps(graph))
    assert (copy.ops, copy.run(x)[0].tolist()) == (graph.ops, [1.5, 1.5])


def test_a_pickle_whose_op_has_gained_results_is_refused(capture, flex):
    x = ingle.ones(2, device=flex)
    graph = capture(lambda x: [ingle.logsumexp(x, keepdims=True)], x)
    restore, (record, buffers, _) = graph.__reduce__()
    with pytest.raises(DataError, match=r"logsumexp has changed.*call save"):
        restore(record, buffers, [1])
