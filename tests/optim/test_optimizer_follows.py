"""An optimizer whose parameters change after it is made."""

import numpy as np
import pytest

import ingle
from ingle import Device, nn, optim, store

TRACKING = Device.flex().autodiff()
WRAPPERS = pytest.mark.parametrize("wrap", [lambda f: f, ingle.jit], ids=["plain", "jit"])


def leaf():
    return ingle.zeros(1, device=TRACKING).require_grad()


@WRAPPERS
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_the_state_follows_a_model_there_and_back(device, dtype, wrap):
    if not device.supports_dtype(dtype):
        pytest.skip(f"needs {dtype}")
    model = nn.Linear(1, 1, bias=False, device=TRACKING)
    nn.init.zeros_(model.weight)
    optimizer = optim.SGD(model.parameters(), lr=1, momentum=0.5)
    step = wrap(lambda: optimizer.step(model.weight.sum().backward()))
    for place, kind in [(TRACKING, "float32"), (device.autodiff(), dtype), (TRACKING, "float32")]:
        model.to_device(place).astype(kind)
        step(), step()
        velocity = optimizer.state_dict()["state.0.momentum_buffer"]
        assert velocity.numpy().dtype == velocity.dtype.numpy == np.result_type(kind, "f4")
    assert model.weight.item() == -sum(2 - 0.5**i for i in range(6))


def test_a_converted_model_loads_its_moments_whole():
    model = nn.Linear(1, 1, bias=False, device=TRACKING)
    optimizer = optim.SGD(model.parameters(), momentum=0.5)
    state = optimizer.state_dict() | {"state.0.momentum_buffer": np.full((1, 1), 0.1)}
    model.astype("float64")
    optimizer.load_state_dict(state)
    assert optimizer.state_dict()["state.0.momentum_buffer"].item() == 0.1


@WRAPPERS
def test_parameters_and_groups_may_come_and_go(wrap):
    kept, dropped, added, grouped = weights = [leaf() for _ in range(4)]
    optimizer = optim.SGD([dropped, kept], lr=1, momentum=0.5)

    def step():
        optimizer.step(sum(weights).backward())

    step()
    groups = optimizer.param_groups
    groups[0]["params"] = iter([kept, added])
    groups.append(groups[0] | {"params": grouped, "lr": 3})
    step = wrap(step)
    step(), step()
    assert [x.item() for x in weights] == [-4.25, -1, -2.5, -7.5]
    assert optimizer.state_dict()["parameter_steps"].tolist() == [3, 2, 2]


@pytest.mark.parametrize(
    ("group", "cause"),
    [
        (lambda first: {"params": [leaf()], "lr": 1}, "lacks 'momentum'"),
        (dict, "more than once"),
        (lambda first: first | {"params": [1.0]}, "float tensors"),
    ],
)
def test_a_bad_new_group_stops_the_step(group, cause):
    optimizer = optim.SGD([w := leaf()])
    optimizer.param_groups.append(group(optimizer.param_groups[0]))
    with pytest.raises(ingle.IngleError, match=cause):
        optimizer.step(w.sum().backward())
    assert w.item() == 0


def test_a_checkpoint_gives_no_parameter_anothers_moments(tmp_path):
    model = nn.Sequential(*(nn.Linear(2, 2, bias=False, device=TRACKING) for _ in range(3)))
    model[2].weight = model[0].weight
    store.save_checkpoint(tmp_path / "run", model=model, adam=optim.Adam(model.parameters()))
    nn.init.zeros_(model[0].weight)
    backwards = optim.Adam(model.parameters()[::-1])
    with pytest.raises(store.StateError, match=r"0 of adam is model\.1\.weight, and must be"):
        store.load_checkpoint(tmp_path / "run", model=model, adam=backwards)
    assert not model[0].weight.any()
    store.load_checkpoint(tmp_path / "run", model=model, adam=optim.Adam(model.parameters()))
    assert model[0].weight.any()
