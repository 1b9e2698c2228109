import numpy as np
import pytest

import ingle
from ingle import Device, optim
from ingle.optim import schedules

FLEX = Device.flex()
START = np.random.default_rng(0).normal(size=(2, 6)).astype(np.float32)


def leaves(device, dtype=None):
    return [ingle.asarray(x, dtype=dtype, device=device.autodiff()).require_grad() for x in START]


def loss_of(weights, step):
    """The second weight joins late, so its count of steps is its own."""
    return sum((w * w * w * w + w * (step - 2)).sum() for w in weights[: 1 + (step > 1)])


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
        ("SGD", {"momentum": 0.9, "nesterov": True}),
        ("Adam", {"weight_decay": 0.1, "eps": 0.1}),
        ("AdamW", {"betas": (0.8, 0.9), "weight_decay": 0.3}),
        ("RMSprop", {}),
        ("RMSprop", {"centered": True, "momentum": 0.5, "weight_decay": 0.1}),
    ],
)
def test_steps_equal_pytorchs(name, settings, device, torch):
    def build(package, weights):
        groups = [{"params": weights[:1]}, {"params": weights[1:], "lr": 0.03}]
        return getattr(package, name)(groups, lr=0.01, **settings)

    mine, theirs = leaves(device), [torch.tensor(x, requires_grad=True) for x in START]
    optimizer, reference = build(optim, mine), build(torch.optim, theirs)
    for step in range(6):
        optimizer.step(loss_of(mine, step).backward())
        reference.zero_grad()
        loss_of(theirs, step).backward()
        reference.step()
        for each in (optimizer, reference):
            each.param_groups[0]["lr"] *= 0.9
    for weight, expected in zip(mine, theirs, strict=True):
        np.testing.assert_allclose(weight.numpy(), expected.detach().numpy(), atol=1e-5)
        assert weight.is_leaf


def test_an_update_is_one_kernel_and_a_new_rate_compiles_nothing(cube):
    weights = leaves(cube)[:1]
    optimizer = optim.AdamW(weights, lambda step: 0.1 / (step + 1))
    for _ in range(3):
        grads = loss_of(weights, 0).backward()
        cube.sync()
        before = cube.stats()
        optimizer.step(grads)
    assert cube.stats().kernels_launched - before.kernels_launched == 1
    assert cube.stats().kernels_compiled == before.kernels_compiled


def test_half_weights_have_float32_state(device):
    weights = leaves(device, "bfloat16")
    optimizer = optim.Adam(weights, 0.25)
    optimizer.step(weights[0].sum().backward())
    assert optimizer.state_dict()["state.0.exp_avg_sq"].dtype is ingle.float32
    np.testing.assert_allclose(weights[0].astype("float32").numpy(), START[0] - 0.25, atol=0.01)


def test_a_step_changes_no_other_tensor(device):
    weights = leaves(device)
    optimizer = optim.SGD(weights, 1.0, momentum=0.5)
    old, state = weights[0].detach(), optimizer.state_dict()
    optimizer.step(weights[0].sum().backward())
    assert old.tolist() == START[0].tolist()
    assert not state["state.0.momentum_buffer"].any()


@pytest.mark.parametrize(
    ("schedule", "name", "settings"),
    [
        (schedules.cosine(1, 8, 0.1), "CosineAnnealingLR", (8, 0.1)),
        (schedules.linear(1, 5, 0.2), "LinearLR", (1, 0.2, 5)),
        (schedules.exponential(1, 0.9), "ExponentialLR", (0.9,)),
        (schedules.step_decay(1, 3, 0.5), "StepLR", (3, 0.5)),
        (schedules.milestones(1, [5, 2]), "MultiStepLR", ([2, 5],)),
        (schedules.warmup(1, 4), "LinearLR", (0.25, 1, 3)),
    ],
)
def test_schedules_equal_pytorchs(schedule, name, settings, torch):
    weights = leaves(FLEX)
    optimizer, reference = optim.SGD(weights, schedule), torch.optim.SGD([torch.ones(1)], 1)
    scheduler = getattr(torch.optim.lr_scheduler, name)(reference, *settings)
    for _ in range(9):
        assert optimizer.lr == pytest.approx(scheduler.get_last_lr()[0])
        optimizer.step(weights[0].sum().backward())
        reference.step()
        scheduler.step()


def test_clipping_and_accumulating(device):
    x, y = (ingle.asarray([0.0], device=device.autodiff()).require_grad() for _ in "xy")
    grads = optim.add_gradients((x - y * 4).backward(), (x * 2).backward())
    assert optim.clip_grad_norm([x, y, x], grads, 10).item() == pytest.approx(5)
    assert (x.grad(grads).item(), y.grad(grads).item()) == (3, -4)
    optim.clip_grad_norm([x, y], grads, 1)
    optim.clip_grad_value([x, y], grads, 0.7)
    assert (x.grad(grads).item(), y.grad(grads).item()) == pytest.approx((0.6, -0.7))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda w: optim.SGD([]), "no parameters"),
        (lambda w: optim.SGD(w[0]), "list of tensors"),
        (lambda w: optim.SGD(w + w), "more than once"),
        (lambda w: optim.SGD([("weight", w[0])]), "float tensors, not tuple"),
        (lambda w: optim.SGD([{"params": w, "rate": 1}]), "a group has"),
        (lambda w: optim.SGD(w, nesterov=True), "needs a momentum"),
        (lambda w: optim.Adam(w, -1), "lr must be at least 0"),
        (lambda w: optim.Adam(w, "1e-3"), "lr is a number"),
        (lambda w: optim.Adam(w, betas=(0.9, 1)), "below 1"),
        (lambda w: optim.Adam(w).step(w[0].sum()), "what backward"),
        (lambda w: optim.Adam(w[:1]).step(w[1].sum().backward()), "none of the parameters"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ingle.IngleError, match=message):
        make(leaves(FLEX))
