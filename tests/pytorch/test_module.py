"""`from_torch`: the result behaves as its source does, and is an ordinary module."""

import collections
import copy
import dataclasses
import json
import pickle

import numpy as np
import pytest
import torch
from torch.nn import functional as f

import ingle
from ingle import Device, optim, store

FLEX = Device.flex()
TRACKED = FLEX.autodiff()


def on(device, *tensors):
    return [ingle.asarray(x, device=device) for x in tensors]


def module_of(function, **members):
    """A PyTorch module whose `forward` is `function`."""
    module = type("Model", (torch.nn.Module,), {"forward": function})()
    for name, member in members.items():
        setattr(module, name, member)
    return module


class Tagger(torch.nn.Module):
    def __init__(self, p=0.0):
        super().__init__()
        self.embed = torch.nn.Embedding(12, 32, padding_idx=0)
        self.layers = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.Dropout(p))
        self.norm = torch.nn.BatchNorm1d(32)
        self.head = torch.nn.Linear(32, 12)
        self.head.weight = self.embed.weight
        self.head.bias.requires_grad_(False)
        self.register_buffer("offset", torch.randn(32), persistent=False)
        self.gain = torch.rand(32)

    def forward(self, tokens):
        x = self.layers(self.embed(tokens)) * self.gain + self.offset
        x = f.scaled_dot_product_attention(x / 4, x / 4, x, is_causal=True)
        return self.head(self.norm(x.mT).mT.relu_())


TOKENS = torch.arange(20).reshape(4, 5) * 7 % 12


@pytest.fixture(scope="module")
def traced():
    torch.manual_seed(0)
    source = Tagger()
    return source, ingle.from_torch(source, (TOKENS,), device=FLEX, dynamic_shapes="auto")


@pytest.fixture
def pair(traced):
    return copy.deepcopy(traced)


def test_the_names_ties_and_frozen_weights_are_the_sources(pair):
    source, model = pair
    model.to_device(TRACKED)
    assert dict(model.named_buffers()).keys() == dict(source.named_buffers()).keys()
    assert list(model.state_dict()) == list(source.state_dict())
    assert model.head.weight is model.embed.weight
    assert model.layers[0].bias is model.layers[-2].bias and len(model.layers) == 2
    tracked = [(name, x.requires_grad) for name, x in model.named_parameters()]
    assert tracked == [(name, x.requires_grad) for name, x in source.named_parameters()]


@pytest.mark.parametrize("wrap", [lambda step: step, ingle.jit], ids=["plain", "jit"])
def test_it_trains_as_its_source_does(pair, wrap, model_device, assert_close):
    source, model = pair
    model.to_device(model_device.autodiff())
    ours, theirs = optim.SGD(model.parameters(), 0.01), torch.optim.SGD(source.parameters(), 0.01)

    @wrap
    def step(tokens):
        loss = ingle.cross_entropy(model(tokens), tokens)
        ours.step(loss.backward())
        return loss

    for tokens in (TOKENS.roll(shift, 1) for shift in range(4)):
        loss = f.cross_entropy(source(tokens).mT, tokens)
        loss.backward()
        theirs.step()
        theirs.zero_grad()
        assert_close(step(*on(model_device, tokens)), loss, 1e-4)
    for name, x in source.state_dict().items():
        assert_close(model.state_dict()[name], x, 1e-4, name)
    assert_close(model.eval()(TOKENS[:1, :3]), source.eval()(TOKENS[:1, :3]), 1e-4)
    assert wrap is not ingle.jit or step.report().replayed == 2


def test_jit_follows_the_mode_and_replaced_weights(pair, assert_close):
    source, model = pair
    jitted = ingle.jit(model)
    for mode in (False, True, False):
        source.train(mode), jitted.train(mode)
        for _ in range(3):
            assert_close(jitted(*on(FLEX, TOKENS)), source(TOKENS))
    assert jitted.report().replayed >= 4
    source.head.bias += 1
    model.head.bias = model.head.bias + 1
    assert_close(jitted(*on(FLEX, TOKENS)), source(TOKENS))


def test_it_is_quantized_converted_sharded_and_captured(pair, capture, assert_close):
    source, model = (each.eval() for each in pair)
    expected, (tokens,) = source(TOKENS), on(FLEX, TOKENS)
    quantized = copy.deepcopy(model).quantize("q8s")
    assert quantized.head.weight.is_quantized
    assert_close(quantized(tokens), expected, 0.05)
    assert_close(copy.deepcopy(model).astype("bfloat16")(tokens), expected.bfloat16(), 0.05)
    group = Device.group(["flex:0", "flex:1"])
    split = copy.deepcopy(model).to_device(group)
    rows = tokens.to_device(group).with_sharding(ingle.Sharding.split(0))
    assert_close(split(rows), expected)
    graph = capture(lambda x: [model.to_device(x.device)(x)], tokens)
    assert_close(graph.run(tokens)[0], expected)
    assert {"attention", "linear"} <= set(graph.ops)


def test_what_is_saved_runs_without_pytorch(pair, tmp_path, run_python):
    source, model = (each.eval() for each in pair)
    ingle.save_imported(tmp_path / "whole.safetensors", model)
    (tmp_path / "model.pickle").write_bytes(pickle.dumps(model))
    program = f"""
        import pathlib, pickle, sys
        sys.modules["torch"] = sys.modules["sympy"] = None
        from ingle import *
        folder = pathlib.Path({str(tmp_path)!r})
        loaded = load_imported(folder / "whole.safetensors", device="flex")
        for model in (loaded, pickle.loads((folder / "model.pickle").read_bytes())):
            assert model.head.weight is model.embed.weight and "offset" not in model.state_dict()
            print(model(asarray([[1, 2, 3]], device="flex")).tolist())
    """
    found = [json.loads(line) for line in run_python(program).splitlines()]
    expected = source(torch.tensor([[1, 2, 3]])).tolist()
    np.testing.assert_allclose(found, [expected] * 2, atol=1e-4)


def test_a_saved_model_keeps_what_trains_and_what_is_quantized(pair, tmp_path):
    model = pair[1].quantize("q8s", include=lambda name, _: name == "layers.0.weight")
    ingle.save_imported(tmp_path / "whole", model)
    loaded = ingle.load_imported(tmp_path / "whole", device=TRACKED)
    fixed = [name for name, x in loaded.named_parameters() if not x.requires_grad]
    assert fixed == ["layers.0.weight", "head.bias"] and loaded.layers[0].weight.is_quantized
    assert loaded(TOKENS).tolist() == model(TOKENS).tolist()


def test_files_that_are_not_whole_models_are_refused(pair, tmp_path):
    model, path = pair[1], tmp_path / "model.safetensors"
    model.save(path)
    with pytest.raises(ingle.DataError, match="holds only weights"):
        ingle.load_imported(path)
    ingle.save_imported(path, model)
    tensors, ((key, text),) = store.load(path, device=FLEX), store.metadata(path).items()
    for damaged, error, message in (
        (text[:-50], ingle.DataError, "damaged graph"),
        (text.replace("[1,", "[9,", 1), ingle.DataError, "reads version 1"),
        (
            text.replace('"linear"', '"os.system"'),
            ingle.UnsupportedError,
            "doesn't have: os.system",
        ),
        (text.replace('"linear",[', '"linear",[9999,'), ingle.DataError, "doesn't exist yet"),
    ):
        store.save(path, tensors, {key: damaged})
        with pytest.raises(error, match=message):
            ingle.load_imported(path)


def test_dropout_follows_the_mode_and_the_seed():
    source = torch.nn.Dropout(0.25).eval()
    model, x = (
        ingle.from_torch(source, torch.ones(4000), device=FLEX),
        ingle.ones(4000, device=FLEX),
    )
    assert not model.training and not source.training and (model(x) == 1).all()
    FLEX.seed(1)
    first, second = model.train()(x), model(x)
    assert set(first.tolist()) == {0, np.float32(4 / 3)} and abs(first.mean() - 1) < 0.05
    FLEX.seed(1)
    assert model(x).tolist() == first.tolist() != second.tolist()


def test_a_mode_that_cannot_be_traced_is_refused_when_asked_for():
    source = module_of(lambda self, x: x * 0 if self.training and x.sum() > 0 else x + 1).eval()
    model = ingle.from_torch(source, torch.ones(2), device=FLEX)
    with pytest.raises(
        ingle.UnsupportedError, match=r"train: .* couldn't be imported in that mode"
    ):
        model.train()
    assert not model.training and model(torch.ones(2)).tolist() == [2, 2]


def test_a_mix_of_modes_is_kept_and_another_is_refused(assert_close):
    source = torch.nn.Sequential(torch.nn.BatchNorm1d(3), torch.nn.BatchNorm1d(3))
    source[0].eval()
    model, x = ingle.from_torch(source, torch.ones(4, 3), device=FLEX), torch.randn(4, 3)
    assert [each.training for each in source] == [False, True]
    for change in (lambda _: None, lambda m: m.train(), lambda m: m.eval()):
        change(source), change(model)
        assert_close(model(x), source(x), 1e-4)
    model[0].train()
    with pytest.raises(ingle.UnsupportedError, match="this mix of modules"):
        model(x)


def test_weights_that_change_with_the_mode_refuse_the_change(assert_close):
    class Merging(torch.nn.Linear):
        def train(self, mode=True):
            self.weight.data += int(self.training) - int(mode)
            return super().train(mode)

    source, x = Merging(2, 2), torch.ones(2)
    expected = source(x)
    model = ingle.from_torch(source, x, device=FLEX)
    assert_close(model(x), expected)
    assert_close(source(x), expected)
    with pytest.raises(ingle.UnsupportedError, match="weights change with its mode"):
        model.eval()


def test_a_submodule_can_be_neither_called_nor_replaced(pair):
    model = pair[1]
    with pytest.raises(ingle.UnsupportedError, match="only holds weights"):
        model.head(ingle.ones(32))
    model.head = ingle.nn.Linear(32, 12)
    with pytest.raises(ingle.UnsupportedError, match="'head' was replaced"):
        model(TOKENS)


def test_updates_reach_buffers_and_arguments_and_spare_results():
    def forward(self, x):
        before = self.total.clone()
        self.total[1:] += x[1:]
        x.mul_(2)
        return before, x.clone()

    source = module_of(forward)
    source.register_buffer("total", torch.zeros(3))
    model, x = ingle.from_torch(source, torch.ones(3), device=FLEX), ingle.ones(3, device=FLEX)
    first, second = model(x), model(x)
    assert [each.tolist() for each in (*first, second[0])] == [[0] * 3, [2] * 3, [0, 1, 1]]
    second[1][:] = 9
    assert (model.total.tolist(), x.tolist(), source.total.tolist()) == (
        [0, 3, 3],
        [4] * 3,
        [0] * 3,
    )


def test_state_outside_buffers_is_refused():
    def forward(self, x):
        self.total = self.total + x
        return self.total

    with pytest.raises(ingle.UnsupportedError, match="reads total and then replaces it"):
        ingle.from_torch(module_of(forward, total=torch.zeros(2)), torch.ones(2))


def test_random_numbers_from_the_host_are_refused_if_they_count():
    with pytest.raises(ingle.UnsupportedError, match="NumPy's random numbers"):
        ingle.from_torch(module_of(lambda self, x: x * np.random.rand()), torch.ones(2))
    unused = module_of(lambda self, x: x if np.random.rand() < 0 else -x)
    assert ingle.from_torch(unused, torch.ones(1), device=FLEX)(torch.ones(1)).tolist() == [-1]


def test_members_may_have_the_names_of_a_modules_methods(tmp_path):
    layers = {"_model": torch.nn.Linear(2, 2), "quantize": torch.nn.Linear(2, 2)}
    source = module_of(lambda self, x: self.quantize(self._model(x)) + self._state, **layers)
    source.register_buffer("_state", torch.ones(2))
    ingle.save_imported(tmp_path / "model", ingle.from_torch(source, torch.ones(2), device=FLEX))
    model = ingle.load_imported(tmp_path / "model", device=FLEX)
    assert list(model.state_dict()) == list(source.state_dict()) and len(model.buffers()) == 1
    assert model(torch.ones(2)).tolist() == pytest.approx(source(torch.ones(2)).tolist())
    assert model.quantize()["quantize"].weight.is_quantized


def test_under_jit_a_model_that_reads_values_runs_plainly():
    source = module_of(lambda self, x: x[x > 0] * self.factor.item())
    source.register_buffer("factor", torch.tensor(1))
    model = ingle.jit(ingle.from_torch(source, torch.ones(2), device=FLEX))
    for count in range(1, 5):
        assert model(ingle.asarray([-1.0, 2.0], device=FLEX)).tolist() == [2 * count]
        model.factor += 1
    assert "reads values on the host" in model.report()


Pair = collections.namedtuple("Pair", "low high")


@dataclasses.dataclass
class Scores:
    total: torch.Tensor
    parts: dict
    note: str = "fine"


@pytest.fixture(scope="module")
def structured():
    def forward(self, x, others, scale=1.0, *, mask=None, bias=None):
        total = (x + others["a"][0] - others["a"][1]) * scale + bias
        return Scores(total, {"ends": Pair(x.min(), x.max()), "size": [x.shape[0], None]})

    x = torch.ones(3)  # The same tensor in each place must not make them one input.
    n = torch.export.Dim("n", max=8)
    dynamic = {"x": {0: n}, "others": {"a": ({0: n}, {0: n})}, "bias": {0: n}}
    arguments = (x, {"a": (x, x)}, 2.0), {"bias": x}
    return ingle.from_torch(module_of(forward), *arguments, device=FLEX, dynamic_shapes=dynamic)


def test_arguments_and_results_keep_their_structure(structured):
    x = ingle.asarray([1.0, 2.0], device=FLEX)
    for model in (structured, ingle.jit(structured), pickle.loads(pickle.dumps(structured))):
        for _ in range(3):
            found = model(bias=x * 100, scale=2.0, others={"a": [x * 10, x]}, x=x, mask=None)
        assert found.total.tolist() == found["total"].tolist() == found[0].tolist() == [120, 240]
        assert (found.note, found.parts["size"], found.parts["ends"].high) == ("fine", [2, None], 2)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"scale": 3.0}, ingle.ArgumentError, "traced with scale=2.0, but got 3.0"),
        ({"mask": np.ones(2)}, ingle.ArgumentError, "traced with mask=None"),
        ({"colour": 1}, ingle.ArgumentTypeError, "traced without colour"),
        ({"bias": None}, ingle.ArgumentTypeError, "needs a tensor as bias"),
        ({"others": {"b": 1}}, ingle.ArgumentTypeError, r"the keys \('a',\) as others"),
        ({"x": np.ones(2, "int32")}, ingle.DTypeError, "x of float32, but got int32"),
        ({"x": np.ones((2, 1), "f")}, ingle.ShapeError, r"x of shape \(any,\), but got \(2, 1\)"),
        (
            {"bias": np.ones(1, "f")},
            ingle.ShapeError,
            r"bias.shape\[0\] is 1 and x.shape\[0\] is 2",
        ),
    ],
)
def test_other_arguments_are_refused(structured, change, error, message):
    x = np.ones(2, "float32")
    with pytest.raises(error, match=message):
        structured(**{"x": x, "others": {"a": (x, x)}, "scale": 2.0, "bias": x} | change)


def test_sizes_outside_what_was_traced_are_refused(structured):
    x = np.ones(9, "float32")
    with pytest.raises(ingle.ShapeError, match=r"x.shape\[0\] <= 8, but x.shape\[0\] is 9"):
        structured(x, {"a": (x, x)}, 2.0, bias=x)
    source = module_of(lambda self, x: x.view(-1, 2).sum(1) if x.shape[0] > 4 else x)
    model = ingle.from_torch(source, torch.ones(8), device=FLEX, dynamic_shapes="auto")
    assert model(torch.ones(6)).tolist() == [2, 2, 2]
    for size in (4, 7):
        with pytest.raises(ingle.ShapeError, match=rf"x.shape\[0\] is {size}"):
            model(torch.ones(size))
    with pytest.raises(ingle.ShapeError, match="dynamic_shapes lets sizes vary"):
        ingle.from_torch(source, torch.ones(8), device=FLEX)(torch.ones(6))


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight, factor):
        context.save_for_backward(weight)
        context.factor = factor
        return (x * weight).round()

    @staticmethod
    def backward(context, g):
        return -g * context.saved_tensors[0] * context.factor, g.sum(0), None


def untracked(self, x):
    y = self.layer(x)
    with torch.no_grad():
        scale = y.abs().max()
        y.clamp_(-0.2, 0.2)
        self.layer.bias.mul_(0.5)
    return y / scale + y.detach() * y + self.layer.bias


def branches(self, x):
    y = torch.cond(x.sum() > 0, lambda x: self.layer(x), lambda x: self.layer(-x).sin(), (x,))
    return y[y > 0].square()


def strided(self, x):
    y = self.layer(x).T.exp()
    return y[1:].as_strided((2, 2), (1, 4)) + y.unfold(0, 2, 2)[0, :2]


def recurrent(self, x):
    y, (hidden, cell) = self.layer(x[None])
    return y.sum() + hidden.sum() + cell


@pytest.mark.parametrize(
    ("forward", "layer"),
    [
        (lambda self, x: Reversal.apply(self.layer(x), self.layer.bias, 3), None),
        (untracked, None),
        (branches, None),
        (strided, None),
        (recurrent, lambda: torch.nn.LSTM(4, 5, 2, True, True, bidirectional=True, proj_size=3)),
        (lambda self, x: self.layer(x)[0], lambda: torch.nn.GRU(4, 3, bias=False)),
        (lambda self, x: self.layer(x), lambda: torch.nn.TransformerEncoderLayer(4, 2, 8, 0.0)),
    ],
    ids=["custom backward", "no_grad", "cond", "strides", "lstm", "gru", "transformer"],
)
def test_results_and_gradients(forward, layer, assert_close, assert_same_gradients):
    source = module_of(forward, layer=layer() if layer else torch.nn.Linear(4, 4))
    with torch.no_grad():  # The caller's own mode doesn't count.
        model = ingle.from_torch(source, torch.ones(3, 4), device=TRACKED)
    for x in (torch.rand(3, 4), -torch.rand(3, 4)):
        source.zero_grad()
        found, expected = model(x), source(x)
        assert_close(found, expected, 1e-4)
        expected.exp().sum().backward()
        assert_same_gradients(model, found.exp().sum().backward(), source)


def test_one_error_lists_every_unsupported_op():
    source = module_of(lambda self, x: torch.special.zeta(x, x) + torch.special.airy_ai(x))
    with pytest.raises(ingle.UnsupportedError, match=r"doesn't have: .*zeta, special_airy_ai"):
        ingle.from_torch(source, torch.ones(2))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((len, ()), ingle.ArgumentTypeError, "needs a torch.nn.Module"),
        ((torch.nn.ReLU(), ()), ingle.ArgumentTypeError, "doesn't fit ReLU"),
        ((torch.nn.ReLU(), np.ones(2)), ingle.ArgumentTypeError, "one of PyTorch's tensors"),
        ((torch.nn.Linear(2, 2), torch.ones(3)), ingle.UnsupportedError, "can't trace Linear"),
        ((torch.nn.LazyLinear(2), torch.ones(3)), ingle.ArgumentError, "weight has no values"),
    ],
)
def test_what_cannot_be_imported_is_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        ingle.from_torch(*arguments)
