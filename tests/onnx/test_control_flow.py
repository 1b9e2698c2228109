import numpy as np
import pytest

import ingle

pytestmark = pytest.mark.minimums

POWERS = """g (float[2] x, int64 n) => (float[2] y, float[N, 2] all) {
    y, all = Loop<
        body = b (int64 i, bool go, float[2] old) => (bool go, float[2] new, float[2] old) {
            new = Mul(old, w)
        }
    >(n, yes, x)
}"""


def powers(write, device):
    return ingle.onnx.load(write(POWERS, w=np.float32([2, 3]), yes=True), device)


def test_a_loop_collects_and_differentiates(write, flex):
    model = powers(write, flex.autodiff())
    last, every = model([1, 1], 3)
    assert (last.tolist(), every.tolist()) == ([8, 27], [[1, 1], [2, 3], [4, 9]])
    assert model.weights["w"].grad(last.sum().backward()).tolist() == [12, 27]
    assert model([1, 1], 0)[1].shape == (0, 2)


def test_a_count_on_the_host_is_replayed_for_each_value(write, flex):
    model, x = ingle.jit(powers(write, flex)), ingle.ones(2, device=flex)
    assert [model(x, n)[0].tolist()[0] for n in (1, 1, 1, 4, 4, 4, 4, 1)] == [2] * 3 + [16] * 4 + [
        2
    ]
    assert model.report().replayed >= 3


def test_a_loop_stops_on_a_computed_condition(write, device):
    text = """g (float x) => (float y) {
        y = Loop<body = b (int64 i, bool go, float old) => (bool again, float new) {
            new = Add(old, old)
            again = Less(new, limit)
        }>(, yes, x)
    }"""
    path = write(text, limit=np.float32(100), yes=True)
    assert ingle.onnx.load(path, device)(3.0).item() == 192


def test_branches_on_sizes_have_their_own_weights_and_need_no_read(write, flex):
    text = """g (float[N] x) => (float[N] y) {
        size = Size(x)
        is_long = Greater(size, two)
        y = If<
            then_branch = t () => (float[N] out) <float[1] w = {10}> { out = Mul(x, w) },
            else_branch = e () => (float[N] out) <float[1] w = {-1}> { out = Mul(x, w) }
        >(is_long)
    }"""
    model = ingle.jit(ingle.onnx.load(write(text, two=2), flex))
    assert len(model.parameters()) == 2
    for _ in range(3):
        assert model(ingle.ones(3, device=flex)).tolist() == [10] * 3
        assert model(ingle.ones(2, device=flex)).tolist() == [-1] * 2
    assert model.report().replayed == 2


def test_scan_takes_axes_and_directions(write, flex, in_onnxruntime):
    text = """g (float[2] start, float[2, N] xs) => (float[2] last, float[2, N] sums) {
        last, sums = Scan<
            num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [-1], scan_output_directions = [1],
            body = b (float[2] old, float[2] x) => (float[2] new, float[2] seen) {
                new = Add(old, x)
                seen = Neg(new)
            }
        >(start, xs)
    }"""
    path, inputs = write(text), {"start": np.float32([1, 2]), "xs": np.float32([[1, 2, 3]] * 2)}
    got = ingle.onnx.load(path, flex)(**inputs)
    assert [x.tolist() for x in got] == [x.tolist() for x in in_onnxruntime(path, **inputs)]


def test_sequences_are_lists(write, flex):
    text = """g (seq(float[N]) xs) => (seq(float[N]) ys, float[M] joined, float[N] second) {
        shorter = SequenceErase(xs, zero)
        second = SequenceAt(shorter, zero)
        ys = SequenceInsert(shorter, second, last)
        joined = ConcatFromSequence<axis = 0>(ys)
    }"""
    ys, joined, second = ingle.onnx.load(write(text, zero=0, last=-1), flex)([[1], [2, 3], [4]])
    assert [each.tolist() for each in ys] == [[2, 3], [2, 3], [4]]
    assert (joined.tolist(), second.tolist()) == ([2, 3, 2, 3, 4], [2, 3])


def test_functions_are_inlined_with_their_attributes(write, flex):
    text = """g (float[1] x) => (float[1] y) {
        a = local.Twice<slope = 0.5>(x)
        y = local.Leak(a)
    }
    <domain: "local", opset_import: ["": 21, "local": 1]>
    Twice <slope> (x) => (y) {
        a = local.Leak<slope: float = @slope>(x)
        y = local.Leak<slope: float = @slope>(a)
    }
    <domain: "local", opset_import: ["": 21]>
    Leak <slope: float = 0.125> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }"""
    assert ingle.onnx.load(write(text), flex)([-32]).tolist() == [-1]
