"""A jitted function keeps up with whatever is done to its model and optimizer between calls."""

import numpy as np

import ingle
from ingle import Device, QuantScheme, nn, optim, store

FLEX = Device.flex()


def new_model(device, seed=0):
    device.seed(seed)
    place = {"device": device}
    return nn.Sequential(nn.Linear(8, 8, **place), nn.BatchNorm1d(8, **place), nn.Dropout(0.5))


def training_losses(wrap, device, path):
    model = new_model(device.autodiff())
    optimizer = optim.AdamW(model.parameters(), optim.schedules.cosine(0.1, 8))

    @wrap
    def step():
        loss = ((model(ingle.random.normal((16, 8), device=device)) - 1) ** 2).mean()
        grads = loss.backward()
        optim.clip_grad_norm(model.parameters(), grads, 0.5)
        optimizer.step(grads)
        return loss

    losses = [step().item() for _ in range(3)]
    store.save_checkpoint(path, model=model, optimizer=optimizer)
    losses += [step().item() for _ in range(3)]
    store.load_checkpoint(path, model=model, optimizer=optimizer)
    losses += [step().item() for _ in range(3)]
    model[0].freeze()
    optimizer.lr = 0.5
    losses += [step().item() for _ in range(3)]
    assert optimizer.steps == model[1].num_batches_tracked.item() == 9
    return losses


def test_a_replayed_step_trains_and_resumes_as_a_plain_one(device, tmp_path):
    replayed = training_losses(ingle.jit, device, tmp_path / "run")
    expected = training_losses(lambda step: step, FLEX, tmp_path / "run")
    np.testing.assert_allclose(replayed, expected, rtol=1e-4)
    assert replayed[3:6] == replayed[6:9]


def test_a_replay_follows_every_edit():
    model, x = new_model(FLEX).eval(), ingle.random.normal((4, 8), device=FLEX)
    floats = new_model(FLEX, 1).state_dict()

    def run():
        FLEX.seed(5)
        return model(x).tolist()

    replayed = ingle.jit(model)
    edits = [
        lambda: None,
        model.train,
        lambda: setattr(model[2], "p", 0.1),
        model.eval,
        lambda: setattr(model[0], "bias", None),
        lambda: setattr(model[0], "bias", ingle.ones(8, device=FLEX)),
        lambda: model.append(nn.Tanh()),
        lambda: model.__setitem__(3, nn.ReLU()),
        lambda: model.quantize(QuantScheme("q8s", 4)),
        lambda: model.quantize(QuantScheme("e5m2", 4)),
        lambda: model[0].weight.assign(floats["0.weight"]),
        lambda: model.load_state_dict(floats),
    ]
    previous = None
    for edit in edits:
        edit()
        expected = run()
        count = replayed.report().replayed
        for _ in range(20):
            FLEX.seed(5)
            assert replayed(x).tolist() == expected != previous
        assert replayed.report().replayed > count
        previous = expected


def test_switching_between_training_and_evaluation_records_each_once():
    model = nn.Dropout(1.0)
    replayed = ingle.jit(lambda x: model(x))
    for mode in (True, False) * 4:
        model.train(mode)
        assert replayed(ingle.ones(1, device=FLEX)).item() == (0 if mode else 1)
    assert (replayed.report().recorded, replayed.report().replayed) == (2, 4)
