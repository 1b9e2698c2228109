"""A graph draws new numbers in each run, as the program that was recorded would."""

import pickle

import numpy as np
import pytest

import ingle
from ingle import CapturedGraph, Device, random


def two_masks(x):
    return [ingle.dropout(x, 0.5), ingle.dropout(x, 0.5)]


def assert_all_differ(masks):
    masks = np.array(masks).reshape(-1, 256)
    assert len(np.unique(masks, axis=0)) == len(masks)
    np.testing.assert_allclose(masks.mean(1), 1, atol=0.4)


@pytest.fixture(params=["recorded", "saved", "pickled", "saved and recorded again"])
def graph(request, capture, flex, tmp_path):
    x = ingle.ones(256, device=flex)
    graph = capture(two_masks, x)
    if "saved" in request.param:
        graph.save(tmp_path / "graph.ingle")
        graph = CapturedGraph.load(tmp_path / "graph.ingle")
    if "again" in request.param:
        graph = capture(graph.run, x)
    return pickle.loads(pickle.dumps(graph)) if request.param == "pickled" else graph


@pytest.mark.parametrize("wrap", [lambda run: run, ingle.jit], ids=["plain", "jit"])
def test_runs_differ_and_follow_the_seed(graph, device, wrap):
    run, x = wrap(graph.run), ingle.ones(256, device=device)

    def after_seeding():
        device.seed(0)
        return [[y.tolist() for y in run(x)] for _ in range(4)]

    assert len(graph.inputs) == 1
    assert_all_differ(first := after_seeding())
    assert after_seeding() == first


def test_runs_differ_in_onnxruntime(graph, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    graph.to_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert_all_differ([session.run(None, {"input_0": np.ones(256, "f4")}) for _ in range(3)])


def test_a_backward_pass_sees_its_own_runs_mask(capture, flex):
    def value_and_slope(x):
        slope, y = ingle.grad(lambda x: ((y := ingle.dropout(x, 0.5)).sum(), y), has_aux=True)(x)
        return y, slope

    x = ingle.ones(256, device=flex)
    y, slope = capture(value_and_slope, x).run(x)
    assert y.tolist() == slope.tolist()


def test_only_a_seed_inside_the_scope_fixes_the_draws(flex):
    device = Device.capture()
    device.seed(1)
    with device.capture_scope() as scope:
        fresh = random.normal((8,), device=device)
        device.seed(2)
        graph = scope.complete([], [fresh, random.normal((8,), device=device)])
    first, second = ([y.tolist() for y in graph.run(device=flex)] for _ in range(2))
    flex.seed(2)
    assert first[0] != second[0]
    assert first[1] == second[1] == random.normal((8,), device=flex).tolist()
