"""Loops and branches in captured graphs, their files, ONNX models and groups."""

import copy
import pickle
import struct

import numpy as np
import pytest

import ingle
from ingle import CapturedGraph, Device, cond, scan, while_loop
from ingle.ir import codec

pytestmark = pytest.mark.usefixtures("on_few_devices")

RNG = np.random.default_rng(0)
ARRAYS = RNG.standard_normal((3, 3), np.float32), RNG.standard_normal((4, 3), np.float32)


def program(w, xs):
    def step(h, x):
        h = cond(x[0] > 0, lambda: ingle.softmax(h @ w + x), lambda: h - x)
        return h, h.argmax().astype("int8")

    h, peaks = scan(step, xs[0], xs, reverse=True)
    count, small = while_loop(
        lambda c: abs(c[1]).max() > 0.1, lambda c: (c[0] + 1, c[1] / 2), (0.0, xs)
    )
    return h, peaks, count, small


@pytest.fixture
def inputs(flex):
    return [ingle.asarray(each, device=flex) for each in ARRAYS]


def test_a_graph_keeps_its_loops(capture, inputs, device, same, tmp_path):
    graph, path = capture(program, *inputs), tmp_path / "loops.ingle"
    assert {"scan_loop", "while_loop"} <= set(graph.ops) and "scan_loop" in graph.to_dot()
    graph.save(path)
    assert struct.unpack_from("<I", path.read_bytes(), 16) == (3,)
    assert b"softmax" not in path.read_bytes()
    for each in (CapturedGraph.load(path), pickle.loads(pickle.dumps(graph))):
        same(each.run(*(x.to_device(device) for x in inputs)), program(*inputs))


def test_a_stored_loop_has_gradients_and_a_batching_rule(capture, inputs, same):
    run, (w, xs) = capture(program, *inputs).run, inputs
    both = ingle.stack([xs, -xs])
    same(*(ingle.vmap(f, (None, 0))(w, both) for f in (run, program)))
    same(*(ingle.grad(lambda w, f=f: f(w, xs)[0][1])(w) for f in (run, program)))
    same(*(ingle.jacfwd(lambda xs, f=f: f(w, xs)[3])(xs) for f in (run, program)))


def test_a_stored_loop_draws_afresh(capture, inputs):
    def noise(x):
        return scan(lambda c, _: (c, ingle.random.uniform((), device=x.device)), x, length=4)[1]

    graph = capture(noise, inputs[0])
    assert len(np.unique([graph.run(inputs[0])[0].numpy() for _ in range(2)])) == 8


def test_onnx(capture, inputs, run_in_onnxruntime, same, tmp_path, flex):
    expected = program(*inputs)
    same(list(expected), run_in_onnxruntime(capture(program, *inputs), *ARRAYS))
    same(ingle.onnx.load(tmp_path / "model.onnx", flex)(*inputs), expected)

    def spectral(x):
        return scan(lambda c, row: (c + ingle.fft.rfft(row + c).real[0], None), x[0], x)[0]

    with pytest.raises(ingle.UnsupportedError, match=r"scan_loop \(which needs"):
        capture(spectral, inputs[0]).to_onnx(tmp_path / "other.onnx")


def test_a_group(inputs, same):
    group = Device.group([Device.flex(), Device.flex()])
    w, xs = (x.to_device(group).with_sharding(ingle.Sharding.split(0)) for x in inputs)
    same(program(w, xs), program(*inputs))
    same(ingle.vmap(lambda x: ingle.grad(lambda w: (x @ w).sum())(w)[:, 0])(xs), inputs[1])


@pytest.mark.parametrize(
    "damage",
    [
        lambda attrs: attrs.update(length=5),
        lambda attrs: attrs.update(carried=2),
        lambda attrs: attrs.update(sliced=-1),
        lambda attrs: attrs.update(body=None),
        lambda attrs: attrs["body"]["region"]["outputs"].reverse(),
        lambda attrs: attrs["body"]["region"]["outputs"].append(10**6),
        lambda attrs: attrs["body"]["region"]["inputs"].pop(),
    ],
)
def test_a_damaged_region_is_refused(capture, inputs, damage):
    graph = capture(program, *inputs)._graph
    call = next(node.call for node in graph.nodes if node.call.op.name == "scan_loop")
    record = codec.encode_call(call)
    assert codec.decode_call(copy.deepcopy(record)) == call
    damage(record[2])
    with pytest.raises(ingle.IngleError):
        codec.decode_call(record)


def test_nesting_has_a_limit(inputs):
    def nested(x, depth):
        return cond(x[0, 0] > 0, lambda: nested(x, depth - 1), lambda: x) if depth else -x

    nested(inputs[0], 16)
    with pytest.raises(ingle.ArgumentError, match="limit of 16"):
        nested(inputs[0], 17)
