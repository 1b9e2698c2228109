"""A loaded model is an ordinary module."""

import copy
import pickle
import warnings

import numpy as np
import pytest
import torch

import ingle
from ingle import nn, optim

pytestmark = pytest.mark.minimums


class Block(torch.nn.Module):
    """A transformer's block, as exporters see one: spelled out, with sizes taken from its input."""

    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(20, 32)
        self.qkv = torch.nn.Linear(32, 96)
        self.norm = torch.nn.LayerNorm(32)
        self.head = torch.nn.Linear(32, 1)

    def forward(self, tokens, mask):
        x = self.embed(tokens)
        batch, length, _ = x.shape
        q, k, v = self.qkv(x).reshape(batch, length, 3, 4, 8).permute(2, 0, 3, 1, 4)
        bias = (1 - mask[:, None, None].float()) * torch.finfo(torch.float32).min
        mixed = (q @ k.transpose(2, 3) / 8**0.5 + bias).softmax(-1) @ v
        x = self.norm(x + mixed.transpose(1, 2).reshape(batch, length, 32))
        return self.head(torch.nn.functional.gelu(x).mean(1))


def batch_of(size, length):
    tokens = np.random.default_rng(length).integers(20, size=(size, length))
    return tokens, (np.arange(length) <= np.arange(size)[:, None] + 1).astype(np.int64)


def on(device, arrays):
    return [ingle.asarray(each, device=device) for each in arrays]


@pytest.fixture(scope="module")
def source():
    torch.manual_seed(0)
    return Block().eval()


@pytest.fixture(scope="module")
def path(source, tmp_path_factory):
    path, names = tmp_path_factory.mktemp("onnx") / "block.onnx", ["tokens", "mask"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            source,
            tuple(map(torch.tensor, batch_of(2, 3))),
            path,
            input_names=names,
            dynamic_axes={name: {0: "batch", 1: "length"} for name in names},
            opset_version=14,
            do_constant_folding=False,
            dynamo=False,
        )
    return path


def expected(source, arrays):
    return source(*map(torch.tensor, arrays)).detach().numpy()


def test_any_sizes_match_the_source(source, path, device):
    model = ingle.onnx.load(path, device)
    for arrays in batch_of(3, 7), batch_of(2, 4):
        got = model(*on(device, arrays))
        np.testing.assert_allclose(got.numpy(), expected(source, arrays), atol=1e-5)


def test_parameters_and_gradients_are_the_sources(source, path, flex):
    model, arrays = ingle.onnx.load(path, flex.autodiff()), batch_of(3, 5)
    gradients = model(*arrays).sum().backward()
    wanted = torch.autograd.grad(source(*map(torch.tensor, arrays)).sum(), source.parameters())
    wanted = dict(zip(dict(source.named_parameters()), wanted, strict=True))
    assert dict(model.named_parameters()).keys() == wanted.keys() == model.state_dict().keys()
    for name, weight in model.named_parameters():
        np.testing.assert_allclose(weight.grad(gradients).numpy(), wanted[name], atol=1e-5)


def test_a_training_step_is_replayed(path, flex):
    model = ingle.onnx.load(path, flex.autodiff())
    optimizer = optim.AdamW(model.parameters(), lr=1e-2)

    @ingle.jit
    def step(tokens, mask):
        loss = ((model(tokens, mask) - 2) ** 2).mean()
        optimizer.step(loss.backward())
        return loss

    losses = [step(*on(flex, batch_of(3, 5))).item() for _ in range(12)]
    assert losses[-1] < losses[0] / 4
    assert step.report().replayed == 10


def test_a_jitted_model_follows_its_weights(source, path, flex):
    model, inputs = ingle.jit(ingle.onnx.load(path, flex)), on(flex, batch_of(3, 5))
    before = [model(*inputs).numpy() for _ in range(4)][-1]
    assert model.report().replayed == 2
    model.weights["head.bias"] += 1
    np.testing.assert_allclose(model(*inputs).numpy(), before + 1, atol=1e-6)
    model.weights["head.bias"] = model.weights["head.bias"] + 1
    np.testing.assert_allclose(model(*inputs).numpy(), before + 2, atol=1e-6)
    assert model.astype("float64")(*inputs).dtype is ingle.float64


def test_it_exports_with_no_read_and_loads_back(source, path, flex, capture, tmp_path):
    """A capture device has no values to read, so shape arithmetic can't have waited for it."""
    model, arrays = ingle.onnx.load(path, flex), batch_of(3, 5)
    graph = capture(lambda x, mask: [model.to_device(x.device)(x, mask)], *on(flex, arrays))
    graph.to_onnx(tmp_path / "again.onnx")
    again = ingle.onnx.load(tmp_path / "again.onnx", flex)
    np.testing.assert_allclose(again(*arrays).numpy(), expected(source, arrays), atol=1e-5)


def test_spelled_out_ops_are_put_together(path, flex):
    ops = {step.node.op for step, _ in ingle.onnx.load(path, flex)._program.main._steps}
    assert ops >= {"ingle::Attention", "LayerNormalization", "Gelu"}
    assert ops.isdisjoint({"Softmax", "Sqrt", "Erf"})


@pytest.mark.parametrize(("axis", "keys"), [(-1, (2, 3, 4)), (1, (2, 3, 4)), (-1, (3, 4))])
def test_what_looks_like_attention_keeps_its_results(axis, keys, write, flex, in_onnxruntime):
    text = f"""g (float[2, 4, 3] q, float[2, 4, 3] v) => (float[2, 4, 3] y) {{
        products = MatMul(q, keys)
        scores = Add(mask, products)
        weights = Softmax<axis = {axis}>(scores)
        is_nan = IsNaN(weights)
        guarded = Where(is_nan, zero, weights)
        y = MatMul(guarded, v)
    }}"""
    rng, mask = np.random.default_rng(0), np.triu(np.full((4, 4), -np.inf, np.float32))
    q, v, keys = (rng.standard_normal(shape, np.float32) for shape in ((2, 4, 3), (2, 4, 3), keys))
    path = write(text, keys=keys, mask=mask, zero=np.float32(0))
    model = ingle.onnx.load(path, flex)
    assert [step.node.op for step, _ in model._program.main._steps] == ["ingle::Attention"]
    np.testing.assert_allclose(model(q, v).numpy(), *in_onnxruntime(path, q=q, v=v), atol=1e-5)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.astype("float16"),
        lambda model: model.astype("bfloat16"),
        lambda model: model.quantize(ingle.QuantScheme("q8s", 32)),
        lambda model: model.to_device("ndarray"),
    ],
)
def test_conversions_keep_the_results(change, source, path, flex):
    model, arrays = change(ingle.onnx.load(path, flex)), batch_of(3, 5)
    got, weight = model(*arrays), model.weights["head.bias"]
    assert (got.dtype, got.device) == (weight.dtype, weight.device)
    np.testing.assert_allclose(got.astype("float32").numpy(), expected(source, arrays), atol=0.02)


def test_copies_and_saved_weights_are_its_own(path, flex, tmp_path):
    model, arrays = ingle.onnx.load(path, flex), batch_of(2, 3)
    before = model(*arrays).numpy()
    copies = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    model.weights["head.bias"] += 1
    model.save(tmp_path / "tuned.safetensors")
    for each in copies:
        np.testing.assert_array_equal(each(*arrays).numpy(), before)
        each.load(tmp_path / "tuned.safetensors")
        np.testing.assert_array_equal(each(*arrays).numpy(), model(*arrays).numpy())
    assert b"formats" not in pickle.dumps(model)


def test_only_weights_are_parameters(write, flex):
    text = """g (float[N, 2, 3] x) => (float[N, 2, 6] y) {
        normed = BatchNormalization(x, scale, bias, mean, variance)
        larger = Resize(normed, , scales)
        masked = Add(larger, mask)
        y = Mul(masked, half)
    }"""
    pair, mask = np.ones(2, np.float32), np.float32([0, 0, 0, 0, 0, -np.inf])
    statistics = {"scale": pair, "bias": pair, "mean": pair, "variance": pair}
    path = write(text, **statistics, scales=np.float32([1, 1, 2]), mask=mask, half=np.float32(0.5))
    model = nn.Sequential(ingle.onnx.load(path, flex.autodiff()))
    assert [name for name, _ in model.named_parameters()] == ["0.scale", "0.bias"]
    assert set(model.state_dict()) == {"0.scale", "0.bias", "0.mean", "0.variance", "0.mask"}
    assert model(np.ones((1, 2, 3))).tolist()[0][0] == [0.5] * 5 + [-np.inf]


def test_writing_to_a_result_changes_no_weight_or_input(write, flex):
    text = "g (float[2] x) => (float[2] x, float[1, 2] y) { y = Unsqueeze(w, axes) }"
    model = ingle.onnx.load(write(text, w=np.ones(2, np.float32), axes=[0]), flex)
    x = ingle.ones(2, device=flex)
    for result in model(x):
        result[...] = 5
    assert x.tolist() == model.weights["w"].tolist() == [1, 1]


PAIR = "g (float[N, 2] x, int8[1] n) => (float[N, 2] y) { m = Cast<to=1>(n) y = Add(x, m) }"


def test_inputs_come_by_position_or_name(write, flex):
    model = ingle.onnx.load(write(PAIR), flex)
    assert (model.input_names, model.output_names) == (("x", "n"), ("y",))
    assert "x: float32[N, 2]" in repr(model)
    for y in model([[1, 2]], [3]), model(n=np.array([3]), x=ingle.asarray([[1, 2]], device=flex)):
        assert (y.tolist(), y.dtype) == ([[4, 5]], ingle.float32)


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "message"),
    [
        ([[[1, 2]]], {}, ingle.ArgumentTypeError, "'n' is missing"),
        ([[[1, 2]], [1], 3], {}, ingle.ArgumentTypeError, "3 are given"),
        ([[[1, 2]], [1]], {"x": 1}, ingle.ArgumentTypeError, "'x' is given twice"),
        ([[[1, 2]], [1]], {"z": 1}, ingle.ArgumentTypeError, "'z' is none of them"),
        ([[[1, 2, 3]], [1]], {}, ingle.ShapeError, r"float32\[N, 2\], but got shape \(1, 3\)"),
        ([[[1, 2]], [1.5]], {}, ingle.DTypeError, r"int8\[1\], but got float64"),
        ([[[1, 2]], [300]], {}, ingle.RangeError, "doesn't fit int8"),
    ],
)
def test_bad_inputs_are_named(args, kwargs, error, message, write, flex):
    with pytest.raises(error, match=message):
        ingle.onnx.load(write(PAIR), flex)(*args, **kwargs)


def test_an_error_names_its_node(write, flex):
    path = write("g (float[N] x) => (float[2] y) { [halve] y = Reshape(x, shape) }", shape=[2])
    with pytest.raises(ingle.ShapeError, match="Reshape node 'halve'"):
        ingle.onnx.load(path, flex)([1, 2, 3])


def test_random_ops_follow_the_devices_seed(write, flex):
    text = """g (float[N] x) => (float[N] a, float[N] b, float[N] c, bool[N] kept, int32[1, N] d) {
        a = RandomNormalLike<mean=3.0, scale=2.0>(x)
        b = Bernoulli(x)
        c, kept = Dropout(x, ratio, training)
        d = Multinomial<sample_size=4000>(logits)
    }"""
    logits = np.log(np.float32([[0.1, 0.9]]))
    model = ingle.onnx.load(write(text, ratio=np.float32(0.75), training=True, logits=logits), flex)
    x = np.full(4000, 0.25)
    flex.seed(0)
    a, b, c, kept, d = (each.numpy() for each in model(x))
    np.testing.assert_allclose([a.mean(), a.std()], [3, 2], atol=0.1)
    np.testing.assert_allclose([b.mean(), kept.mean(), d.mean()], [0.25, 0.25, 0.9], atol=0.03)
    np.testing.assert_array_equal(c, kept)
    assert not np.array_equal(model(x)[0].numpy(), a)
    flex.seed(0)
    np.testing.assert_array_equal(model(x)[0].numpy(), a)
