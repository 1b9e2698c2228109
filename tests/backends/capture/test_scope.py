import os
import subprocess
import sys

import numpy as np
import pytest

import ingle
from ingle import CaptureError, Device, nn


@pytest.fixture
def recorder():
    return Device.capture()


def test_a_graph_runs_on_its_inputs_device(capture, device, flex):
    weight = np.arange(6, dtype=np.float32).reshape(2, 3)
    graph = capture(lambda x: [ingle.relu(x @ weight - 4)], ingle.zeros((1, 2), device=flex))
    for row in ([1.0, 1.0], [0.0, 2.0]):
        (y,) = graph.run(ingle.asarray([row], device=device))
        assert y.device == device
        assert y.tolist() == np.maximum([row] @ weight - 4, 0).tolist()


def test_a_graph_describes_itself(capture, flex):
    def function(x):
        ingle.sin(x)
        return [(x * np.ones(3, np.float32) + 1).sum(0)]

    graph = capture(function, ingle.zeros((2, 3), device=flex))
    assert graph.ops == ("multiply", "add", "sum")
    shapes = [
        [each.shape for each in side] for side in (graph.inputs, graph.constants, graph.outputs)
    ]
    assert shapes == [[(2, 3)], [(3,)], [(3,)]]
    assert repr(graph) == "CapturedGraph((float32[2, 3]) -> (float32[3]), 3 ops)"
    dot = graph.to_dot()
    assert dot.startswith("digraph {")
    assert 'op2 [shape=box, label="sum\\naxes=(0,)\\nkeepdims=False\\nfloat32[3]"]' in dot
    assert all(edge in dot for edge in ("v0 -> op0", "op0 -> op1", "op1 -> op2", "op2 -> out0"))


def test_each_device_is_new_and_reusable(recorder, flex):
    assert recorder != Device.capture()
    layer = nn.Linear(2, 2, device=flex)
    x = ingle.asarray([[1.0, -2.0]], device=flex)
    expected = layer(x).numpy()
    layer.to_device(recorder)
    for factor in (1, 2):
        with recorder.capture_scope() as scope:
            given = x.to_device(recorder)
            graph = scope.complete([given], [layer(given) * factor])
        np.testing.assert_allclose(graph.run(x)[0].numpy(), expected * factor, 1e-6)


def test_a_backward_pass_is_recorded(recorder, flex):
    device = recorder.autodiff()
    with device.capture_scope() as scope:
        a, b = (ingle.asarray([0.0, 0.0], device=device).require_grad() for _ in "ab")
        grads = ((a + b) ** 2).sum().backward()
        graph = scope.complete([a, b], [a.grad(grads), b.grad(grads)])
    results = graph.run(*ingle.asarray([[1.0, 2.0], [3.0, 5.0]], device=flex))
    assert [x.tolist() for x in results] == [[8, 14], [8, 14]]


def test_gradients_flow_through_a_run(capture, flex):
    graph = capture(lambda x: [x * x * 3], ingle.zeros(2, device=flex))
    x = ingle.asarray([1.0, 2.0], device=flex.autodiff()).require_grad()
    assert x.grad(graph.run(x)[0].sum().backward()).tolist() == [6, 12]


def test_updating_a_result_reaches_neither_input_nor_constant(capture, flex):
    x = ingle.zeros(2, device=flex)
    graph = capture(lambda x: [x, ingle.asarray([1.0, 2.0], device=x.device)], x)
    for _ in range(3):
        same, constant = graph.run(x)
        assert (same.tolist(), constant.tolist()) == ([0, 0], [1, 2])
        same[0] = constant[0] = 9


def test_a_graph_without_inputs_takes_a_device(recorder, flex):
    with recorder.capture_scope() as scope:
        graph = scope.complete([], [ingle.arange(3, device=recorder) * 2])
    (y,) = graph.run(device=flex)
    assert (y.device, y.tolist()) == (flex, [0, 2, 4])


def test_it_needs_no_executing_backend_and_no_extra(tmp_path, flex):
    program = """if True:
        import sys, ingle
        sys.modules.update(msgspec=None, websockets=None, onnx=None, llvmlite=None)
        device = ingle.Device.capture()
        with device.capture_scope() as scope:
            x = ingle.asarray([0.0], device=device)
            scope.complete([x], [ingle.exp(x) + 1]).save(sys.argv[1])
        ingle.CapturedGraph.load(sys.argv[1])
    """
    environment = {**os.environ, "INGLE_BACKENDS": "capture"}
    subprocess.run([sys.executable, "-c", program, tmp_path / "g"], env=environment, check=True)
    graph = ingle.CapturedGraph.load(tmp_path / "g")
    assert graph.run(ingle.zeros(1, device=flex))[0].tolist() == [2]


def test_only_a_capture_device_has_scopes(flex):
    with pytest.raises(CaptureError, match="flex is not a capture device"):
        flex.capture_scope()


def test_scopes_dont_nest(recorder):
    with recorder.capture_scope() as scope:
        with pytest.raises(CaptureError, match="already has an active"), recorder.capture_scope():
            pass
        assert scope.complete([], [ingle.ones(1, device=recorder)]).ops == ("full",)


def test_an_op_needs_an_active_scope(recorder):
    x = ingle.asarray([1.0], device=recorder)
    with pytest.raises(ZeroDivisionError), recorder.capture_scope():
        x + 1 / 0
    with pytest.raises(CaptureError, match=r"add: .* only inside an active scope"):
        x + x
    with recorder.capture_scope() as scope:
        scope.complete([x], [x + x])
        with pytest.raises(CaptureError, match="active scope"):
            x + x
        with pytest.raises(CaptureError, match="isn't active"):
            scope.complete([x], [x])


def test_bad_boundaries_are_refused_and_the_scope_goes_on(recorder, flex):
    with recorder.capture_scope():
        stale_input = ingle.asarray([1.0], device=recorder)
        stale = ingle.ones(1, device=recorder)
    with recorder.capture_scope() as scope:
        x = ingle.asarray([1.0], device=recorder)
        y = x + 1
        for inputs, outputs, message in [
            ([x, x], [y], "input 1 is a duplicate of input 0"),
            ([x], [y, y], "output 1 is a duplicate of output 0"),
            ([ingle.ones(1, device=flex)], [y], "input 0 is unknown.* on flex"),
            ([stale_input], [y], "input 0 is unknown.* earlier"),
            ([x], [stale], "output 0 is unknown.* earlier"),
            ([y], [y * 2], "input 0 is computed inside the scope, by add"),
        ]:
            with pytest.raises(CaptureError, match=message):
                scope.complete(inputs, outputs)
        with pytest.raises(CaptureError, match="operand 2 was computed in an earlier scope"):
            x + stale
        assert scope.complete(x, y).ops == ("add",)


def test_only_data_can_be_read(recorder, flex):
    with recorder.capture_scope():
        x = ingle.asarray([1.0], device=recorder)
        assert x.tolist() == [1]
        for read in (ingle.Tensor.tolist, bool, lambda y: y.to_device(flex)):
            with pytest.raises(CaptureError, match="result of add has no value"):
                read(x + 1)
        assert "no value" in repr(x + 1)


def test_a_run_checks_its_inputs(capture, flex):
    x = ingle.zeros(2, device=flex)
    graph = capture(lambda a, b: [a + b], x, x)
    for inputs, error, message in [
        ([x], TypeError, "takes 2 inputs, but got 1"),
        ([x, [1.0, 2.0]], TypeError, "needs a tensor"),
        ([x, x[:1]], ingle.ShapeError, r"input 1 .* \(2,\), not \(1,\)"),
        ([x.astype("int32"), x], ingle.DTypeError, "input 0 .* float32, not int32"),
        ([x, x.to_device("ndarray")], ingle.DeviceMismatchError, "input 1 is on ndarray"),
    ]:
        with pytest.raises(error, match=message):
            graph.run(*inputs)


def test_jit_works_inside_a_scope_and_around_a_run(capture, device):
    x = ingle.asarray([1.0, 2.0], device=device)
    graph = capture(ingle.jit(lambda x: [x * np.float32([2, 3]) + 1]), x)
    replayed = ingle.jit(graph.run)
    assert [replayed(x * n)[0].tolist() for n in (1, 2)] == [[3, 7], [5, 13]]
    assert graph.run(x)[0].tolist() == [3, 7]
