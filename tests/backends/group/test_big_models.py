"""Models that outgrow a device: made, saved and loaded in their shards."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest
from big_model import new_run, step
from safetensors.numpy import load_file

import ingle
from ingle import Device, Sharding, nn, optim, store

RANKS = Path(__file__).with_name("big_model.py")
SHARDINGS = [Sharding.split(0), Sharding.split(1), Sharding.split(2, blocks=2)]
DRAWS = [
    lambda x: nn.init.normal_(x, 1, 2),
    lambda x: nn.init.trunc_normal_(x, std=0.02),
    lambda x: nn.init.kaiming_uniform_(x),
    lambda x: x.assign(ingle.random.bernoulli(x.shape, device=x.device) * ingle.ones_like(x)),
    lambda x: x.assign(ingle.arange(x.size, device=x.device).reshape(x.shape).astype(x.dtype)),
]


@pytest.mark.parametrize("sharding", SHARDINGS)
def test_shards_are_drawn_with_the_bits_of_the_whole(member, sharding):
    group = Device.group([member] * 3)
    for draw in DRAWS if member == Device.flex() else DRAWS[:1]:
        found = []
        for device in (member, group):
            device.seed(3)
            draw(x := ingle.zeros((2, 7, 10), device=device))
            found.append(x.with_sharding(sharding).numpy())
        np.testing.assert_array_equal(*found)
    assert group.stats().collectives == 0


def test_a_split_weight_stays_so_when_it_is_drawn_again(trio):
    layer = nn.Linear(4, 6, device=trio).shard()
    for draw in (nn.init.orthogonal_, nn.init.zeros_, nn.init.xavier_normal_):
        assert draw(layer.weight).sharding == Sharding.split(0)


def test_a_checkpoint_moves_between_groups(pair, trio, tmp_path):
    path = tmp_path / "run.safetensors"
    model, optimizer = new_run(pair, width=5)
    average = optim.EMA(model)
    step(model, optimizer)
    average.update()
    store.save_checkpoint(path, model=model, optimizer=optimizer, average=average)
    np.testing.assert_array_equal(load_file(path)["model.1.weight"], model[1].weight.numpy())
    wanted = [step(model, optimizer) for _ in range(2)]
    for device in (trio, Device.flex()):
        other, resumed = new_run(device, seed=1, width=5)
        store.load_checkpoint(path, model=other, optimizer=resumed, average=optim.EMA(other))
        assert resumed.state_dict()["state.2.exp_avg"].sharding == other[1].weight.sharding
        np.testing.assert_allclose([step(other, resumed) for _ in range(2)], wanted, rtol=1e-5)


def test_every_kind_of_value_is_saved_beside_a_split_one(trio, tmp_path):
    x = ingle.arange(8.0, device=trio).reshape(2, 4).with_sharding(Sharding.split(1))
    values = {
        "split": x.astype("bfloat16"),
        "partial": x.sum(),
        "empty": x[:0],
        "flags": x > 2,
        "packed": ingle.ones((2, 32), device=trio).quantize("q8s"),
        "elsewhere": ingle.arange(3, device="ndarray"),
        "größe": np.arange(6, dtype=">i2").reshape(2, 3).T,
    }
    store.save(tmp_path / "all", values, metadata={"a": "b"})
    loaded = store.load(tmp_path / "all", device="flex")
    assert {n: x.tolist() for n, x in loaded.items()} == {n: x.tolist() for n, x in values.items()}
    assert (store.metadata(tmp_path / "all"), loaded["packed"].is_quantized) == ({"a": "b"}, True)


def test_a_header_past_the_limit_leaves_the_old_file(pair, tmp_path):
    values = {"x": ingle.ones(2, device=pair).with_sharding(Sharding.split(0))}
    store.save(tmp_path / "x", values)
    with pytest.raises(store.FileError, match="past the limit"):
        store.save(tmp_path / "x", values, metadata={"text": "x" * 10**8})
    assert store.load(tmp_path / "x", device="flex")["x"].tolist() == [1, 1]


def test_the_training_tools_work_on_a_group(pair):
    found = []
    for device in (Device.flex(), pair):
        model, optimizer = new_run(device, width=4)
        scaler, x = optim.LossScaler(2.0**127), ingle.ones((2, 4), device=device)
        for _ in range(8):
            loss = ingle.checkpoint(model)(x.with_sharding(Sharding.split(0))).sum() * 8
            scaler.step(optimizer, scaler.scale(loss).backward())
            scaler.update()
        found.append([optimizer.steps, scaler.get_scale(), *model[0].bias.tolist()])
    assert 0 < found[0][0] < 8
    np.testing.assert_allclose(*found, rtol=1e-5)


def losses_of(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return ast.literal_eval(re.search(r"losses=(\(.*?\))", done.stdout)[1])


def test_four_ranks_stay_within_their_shares_and_three_resume(mpiexec, tmp_path):
    run = new_run(Device.flex())
    wanted, path = [step(*run) for _ in range(3)], tmp_path / "run.safetensors"
    found = losses_of(mpiexec(4, RANKS, "stays_within_its_share", path))
    np.testing.assert_allclose(found, wanted, rtol=1e-4)
    np.testing.assert_allclose(losses_of(mpiexec(3, RANKS, "resumes", path)), wanted[2:], rtol=1e-4)


def test_a_kill_in_mid_save_leaves_the_last_checkpoint(mpiexec, tmp_path):
    path = tmp_path / "run.safetensors"
    assert mpiexec(4, RANKS, "is_killed_while_saving", path).returncode != 0
    assert len(list(tmp_path.glob(".*.partial"))) == 1
    (model, optimizer), (wanted, _) = (new_run(Device.flex(), seed=n, width=8) for n in (1, 0))
    assert store.load_checkpoint(path, model=model, optimizer=optimizer) == "first"
    assert [x.tolist() for x in model.parameters()] == [x.tolist() for x in wanted.parameters()]


@pytest.mark.parametrize("program", ["survives_bad_saves", "overlaps"])
def test_two_ranks(mpiexec, tmp_path, program):
    done = mpiexec(2, RANKS, program, tmp_path / "model")
    assert done.returncode == 0, done.stderr
    assert not list(tmp_path.glob(".*.partial"))
