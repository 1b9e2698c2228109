"""`from_torch`: the result behaves as its source does, and is an ordinary module."""

import copy
import json
import pickle

import numpy as np
import pytest
import torch
from torch.nn import functional as f

import ingle
from ingle import Device, optim, store

from .models import FLEX, TRACKED, module_of, on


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
