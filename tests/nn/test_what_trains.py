"""Which of a model's tensors are trained and saved."""

import copy
import json
import pickle

import pytest

import ingle
from ingle import Device, nn, optim, store

FLEX = Device.flex()
TRACKING = FLEX.autodiff()
X = ingle.ones((3, 2), device=FLEX)


def repickled(x):
    return pickle.loads(pickle.dumps(x))


def linear(device=FLEX):
    return nn.Linear(2, 2, device=device)


def step(model):
    optim.SGD(model.parameters(), lr=1).step(model(X).sum().backward())


@pytest.mark.parametrize("copied", [copy.copy, copy.deepcopy, repickled])
def test_a_layer_left_on_a_plain_device_is_named_and_nothing_changes(copied):
    model = copied(nn.Sequential(linear(TRACKING), nn.Sequential({"late": linear()})))
    before = model[0].weight.tolist()
    for run in (step, ingle.jit(lambda _: step(model))):
        with pytest.raises(ingle.AutodiffError, match=r"1\.late\.weight, 1\.late\.bias would"):
            run(model if run is step else 0)
    assert model[0].weight.tolist() == before


def test_a_plain_tensor_of_no_model_is_named_by_its_place():
    w = ingle.ones(2, device=TRACKING).require_grad()
    with pytest.raises(ingle.AutodiffError, match="parameter 1 of group 0"):
        optim.SGD([w, X]).step((w * X).backward())


def detach(layer):
    layer.weight, layer.bias = layer.weight.detach(), layer.bias.inner()


@pytest.mark.parametrize(
    "fix", [nn.Module.freeze, detach, lambda layer: layer.quantize(include=lambda *_: True)]
)
def test_weights_fixed_on_purpose_are_left_alone(fix):
    model = nn.Sequential(linear(), linear(TRACKING))
    model.constant = ingle.ones(2, device=FLEX)
    fix(model[0])
    before = [layer.bias.tolist() for layer in model]
    step(model)
    assert [layer.bias.tolist() for layer in model] == [
        before[0],
        pytest.approx([b - 3 for b in before[1]]),
    ]


def reloaded(model):
    model.load_state_dict(nn.Sequential(linear(), linear()).state_dict())
    return model


@pytest.mark.parametrize(
    "change", [copy.deepcopy, repickled, reloaded, lambda m: m.astype("float16").astype("float32")]
)
def test_a_layer_frozen_on_a_plain_device_stays_frozen(change):
    model = nn.Sequential(linear().freeze(), linear())
    model = change(model).to_device(TRACKING.gradient_checkpointing())
    assert [x.requires_grad for x in model.parameters()] == [False, False, True, True]
    assert len(model.unfreeze()(X).sum().backward()) == 4


def test_a_weight_trains_again_when_floats_replace_a_loaded_quantized_one():
    layer = linear(TRACKING)
    layer.load_state_dict(linear().quantize().state_dict())
    layer.load_state_dict(linear().state_dict())
    assert layer.weight.is_leaf


class Keeper(nn.Module):
    def __init__(self, device):
        self.best, self.history, self.constants = None, [], []
        self.constants.append(ingle.ones(2, device=device))
        self.layer = linear(device)
        self.total = ingle.zeros(2, device=device)

    def forward(self, x):
        h = self.layer(x)
        self.history.append(h)
        self.last, self.best = h, {"index": h.argmax(), "value": h.detach().max()}
        self.layer.seen = x * 1
        self.total = self.total + h.detach().sum(axis=0)
        return h * self.constants[0]


KEPT = ["constants.0", "total", "layer.weight", "layer.bias"]


@pytest.mark.parametrize("device", [FLEX, TRACKING], ids=["plain", "autodiff"])
@pytest.mark.parametrize("method", ["__call__", "forward"])
def test_activations_are_neither_parameters_nor_saved(device, method, tmp_path):
    model, fresh = Keeper(device), Keeper(device)
    for _ in range(2):
        getattr(model, method)(X)
    for each in (
        copy.deepcopy(model),
        repickled(model),
        model.to_device(TRACKING).astype("float32"),
    ):
        assert list(each.state_dict()) == [name for name, _ in each.named_parameters()] == KEPT
        assert each.buffers() == [] and len(each.history) == 2
    store.save_checkpoint(tmp_path / "run", model=model)
    store.load_checkpoint(tmp_path / "run", model=fresh)
    assert fresh.total.tolist() == model.total.tolist() != [0, 0]


def test_a_state_that_holds_activations_fills_those_that_fit():
    model = Keeper(FLEX)
    model(X)
    model.load_state_dict(model.state_dict() | {"last": X * 7, "layer.seen": X[:1]})
    assert model.last.tolist() == (X * 7).tolist() and model.layer.seen.shape == X.shape


class Lazy(nn.Module):
    def forward(self, x):
        self.gain = nn.parameter(x[0])
        self.layers = [linear(x.device)]
        self.register_buffer("mean", x.mean())
        return x


@pytest.mark.parametrize("device", [FLEX, TRACKING], ids=["plain", "autodiff"])
def test_state_may_be_added_in_forward_or_after_it(device):
    model = Lazy()
    model(ingle.ones((3, 2), device=device))
    model.table = ingle.ones(2, device=device)
    names = ["gain", "mean", "table", "layers.0.weight", "layers.0.bias"]
    assert list(model.state_dict()) == list(repickled(model).freeze().state_dict()) == names


def test_a_frozen_weight_from_a_pickle_without_notes_is_left_alone():
    restore, arguments, _ = linear().freeze().bias.__reduce__()
    w = ingle.ones(2, device=TRACKING).require_grad()
    optim.SGD([w, restore(*arguments)], lr=1).step(w.sum().backward())
    assert w.tolist() == [0, 0]
    with pytest.raises(ingle.AutodiffError, match="would never train"):
        optim.SGD([w, repickled(X)]).step(w.sum().backward())


def test_a_checkpoint_whose_optimizer_listed_an_activation_loads(tmp_path):
    class Keeper(nn.Sequential):
        def forward(self, x):
            self.last = super().forward(x)
            return self.last

    path, model = tmp_path / "run", Keeper(linear(TRACKING))
    model(X)
    saved = optim.Adam([model.last, *model.parameters()])
    saved.step(model(X).sum().backward())
    store.save_checkpoint(path, model=model, adam=saved)
    record = json.loads(store.metadata(path)["ingle.checkpoint"])
    del record["parameters"]
    store.save(path, store.load(path, device=FLEX), {"ingle.checkpoint": json.dumps(record)})

    adam = optim.Adam(model.parameters())
    store.load_checkpoint(path, model=model, adam=adam)
    before, after = saved.state_dict(), adam.state_dict()
    assert after["parameter_steps"].tolist() == [1, 1]
    assert after["state.0.exp_avg"].tolist() == before["state.1.exp_avg"].tolist()
    assert after["state.1.exp_avg"].tolist() == before["state.2.exp_avg"].tolist()
