import copy
import inspect
import pickle

import pytest

import ingle
from ingle import Device, nn, optim
from ingle.optim import schedules

FLEX = Device.flex()
COPIES = pytest.mark.parametrize(
    "copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["deepcopy", "pickle"]
)


@COPIES
@pytest.mark.parametrize(
    "schedule",
    [
        schedules.warmup(schedules.cosine(1.0, 9), 3),
        schedules.warmup(0.3, 2),
        schedules.linear(1.0, 4, 0.5),
        schedules.exponential(1.0, 0.5),
        schedules.milestones(1.0, [5, 2]),
    ],
)
def test_a_copied_schedule_gives_the_same_rates(schedule, copied):
    assert list(map(copied(schedule), range(14))) == list(map(schedule, range(14)))


@COPIES
@pytest.mark.parametrize("kind", [optim.SGD, optim.Adam, optim.AdamW, optim.RMSprop])
def test_a_copied_run_goes_on_like_the_original(kind, copied):
    def train(model, optimizer):
        optimizer.step((model(ingle.ones(2, device=FLEX)) ** 2).backward())
        return model.weight.tolist()

    model = nn.Linear(2, 2, device=FLEX.autodiff())
    run = model, kind(model.parameters(), lr=schedules.warmup(schedules.cosine(0.1, 9), 3))
    train(*run)
    twin = copied(run)
    assert [train(*twin) for _ in range(4)] == [train(*run) for _ in range(4)]


ARGUMENTS = {
    "in_features": 4, "out_features": 4, "in_channels": 4, "out_channels": 4, "kernel_size": 2,
    "num_embeddings": 4, "embedding_dim": 4, "output_size": 2, "num_features": 4, "num_groups": 2,
    "num_channels": 4, "normalized_shape": 4, "input_size": 4, "hidden_size": 4, "embed_dim": 4,
    "num_heads": 2, "d_model": 4, "nhead": 2, "dim_feedforward": 4, "num_layers": 2, "width": 4,
    "hidden_width": 4, "head_width": 4, "upscale_factor": 2, "scale_factor": 2,
    "activation": "gelu", "in1_features": 2, "in2_features": 3,
}  # fmt: skip
LAYERS = [each for each in map(vars(nn).get, nn.__all__) if inspect.isclass(each)]


def built(kind):
    names = inspect.signature(kind).parameters
    arguments = {
        name: value for name, value in (ARGUMENTS | {"device": FLEX}).items() if name in names
    }
    if kind in (nn.TransformerEncoder, nn.TransformerDecoder):
        return kind(built(getattr(nn, f"{kind.__name__}Layer")), 2)
    return kind(3) if kind is nn.LocalResponseNorm else kind(**arguments)


@COPIES
def test_every_layer_keeps_its_settings_and_weights(copied):
    for layer in (built(kind) for kind in LAYERS if issubclass(kind, nn.Module)):
        twin = copied(layer)
        assert repr(twin) == repr(layer) and vars(twin).keys() == vars(layer).keys()
        assert [x.tolist() for x in twin.parameters()] == [x.tolist() for x in layer.parameters()]


@COPIES
def test_a_copied_profile_has_its_kernels(copied):
    _, profile = FLEX.profile(lambda: ingle.ones(2, device=FLEX) * 2)
    assert copied(profile).kernels == profile.kernels != ()
