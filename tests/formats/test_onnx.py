import numpy as np
import pytest

import ingle
from ingle import CapturedGraph, Device, extension

pytestmark = [pytest.mark.minimums, pytest.mark.slow]

onnx = pytest.importorskip("onnx")


def recorded(model, example):
    """The model's graph, and its output for `example`."""
    expected = model(example).numpy()
    device = Device.capture()
    model.to_device(device)
    with device.capture_scope() as scope:
        x = example.to_device(device)
        return scope.complete([x], [model(x)]), expected


def assert_same(actual, expected):
    np.testing.assert_allclose(actual, expected, 0, 1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("pretrained", [False, pytest.param(True, marks=pytest.mark.weights)])
def test_gpt2(flex, run_in_onnxruntime, pretrained):
    from gpt import GPT, Config
    from gpt2 import load_gpt2
    from hub import model_folder

    flex.seed(0)
    if pretrained:
        model = load_gpt2(model_folder("openai-community/gpt2"), device=flex)
    else:
        model = GPT(Config(vocabulary=99, context=16, layers=2, heads=2, width=16), flex)
    tokens = ingle.random.randint((2, 12), 0, model.config.vocabulary, device=flex)
    graph, expected = recorded(model, tokens)
    assert_same(run_in_onnxruntime(graph, tokens.numpy())[0], expected)


@pytest.mark.parametrize("pretrained", [False, pytest.param(True, marks=pytest.mark.weights)])
def test_resnet(flex, run_in_onnxruntime, pretrained):
    from classify import MODEL, load_resnet
    from hub import model_folder
    from resnet import ResNet

    flex.seed(0)
    model = (
        load_resnet(model_folder(MODEL), flex) if pretrained else ResNet("resnet50", device=flex)
    )
    side = 224 if pretrained else 40
    images = ingle.random.normal((2, 3, side, side), device=flex)
    graph, expected = recorded(model.eval(), images)
    assert_same(run_in_onnxruntime(graph, images.numpy())[0], expected)


def test_a_loaded_graph_is_exported_too(capture, flex, run_in_onnxruntime, tmp_path):
    flex.seed(0)
    x, weight = (ingle.random.normal(shape, device=flex) for shape in [(2, 4, 9, 9), (6, 2, 3, 3)])

    def function(x, weight):
        return [ingle.max_pool2d(ingle.conv2d(x, weight, stride=2, padding=1, groups=2), 2)]

    graph = capture(function, x, weight)
    graph.save(tmp_path / "saved")
    for each in (graph, CapturedGraph.load(tmp_path / "saved")):
        (result,) = run_in_onnxruntime(each, x.numpy(), weight.numpy())
        assert_same(result, function(x, weight)[0].numpy())


def test_bfloat16_is_rounded_after_each_op(capture, flex, run_in_onnxruntime):
    def function(x):
        weight = ingle.asarray([0.1, 3.3], dtype="bfloat16", device=x.device)
        return [(x.astype("bfloat16") * weight + 0.7).astype("float32")]

    x = ingle.asarray([1.001, 257.0], device=flex)
    assert (
        run_in_onnxruntime(capture(function, x), x.numpy())[0].tolist() == function(x)[0].tolist()
    )


def test_a_long_sum(capture, flex, run_in_onnxruntime):
    x = ingle.full((2_000_000, 2), 0.3, device=flex)
    graph = capture(lambda x: [x.sum(), x.sum(0), x.mean()], x)
    total, columns, mean = run_in_onnxruntime(graph, x.numpy())
    assert (total, *columns, mean) == (1_200_000, 600_000, 600_000, pytest.approx(0.3))


def test_wide_integers_are_reduced_exactly(capture, flex, run_in_onnxruntime):
    def reductions(x):
        return [x.sum(), (x + 1).prod(), (x + 1).max(), (-x - 1).min(), x @ ingle.ones_like(x)]

    x = ingle.asarray([2**53, 1], dtype="int64", device=flex)
    odd = 2**53 + 1
    assert run_in_onnxruntime(capture(reductions, x), x.numpy()) == [odd, 2 * odd, odd, -odd, odd]


def test_large_constants_go_beside_the_model(
    capture, flex, run_in_onnxruntime, tmp_path, monkeypatch
):
    monkeypatch.setattr("ingle.formats.onnx.export.MAX_INLINE_BYTES", 1000)
    a, b = np.arange(2000, dtype=np.float32).reshape(2, -1)
    graph = capture(lambda x: [x * a + b], ingle.zeros(1000, device=flex))
    np.testing.assert_array_equal(run_in_onnxruntime(graph, b)[0], b * a + b)
    assert (tmp_path / "model.onnx").stat().st_size < 1000
    assert (tmp_path / "model.onnx.data").stat().st_size >= 8000


def test_the_error_names_each_op_that_onnx_lacks(capture, flex, tmp_path):
    @extension.op
    def opaque(x):
        return x

    graph = capture(lambda x: [ingle.signbit(opaque(x))], ingle.zeros(2, device=flex))
    with pytest.raises(ingle.UnsupportedError, match=r"express custom_opaque, signbit .*bitcast"):
        graph.to_onnx(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
