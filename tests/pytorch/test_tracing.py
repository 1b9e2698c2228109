"""What a trace keeps of a model's state and gradients, and what it refuses."""

import numpy as np
import pytest
import torch

import ingle

from .models import FLEX, TRACKED, module_of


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


@pytest.mark.parametrize("parameters", [torch.bfloat16, torch.float32])
def test_a_half_norm_s_statistics_have_pytorchs_dtype(parameters):
    class Norm(torch.nn.Module):
        def forward(self, x, weight):
            return torch.native_batch_norm(x, weight, weight, None, None, True, 0.1, 1e-5)

    arguments = torch.arange(6.0).reshape(3, 2).bfloat16(), torch.ones(2, dtype=parameters)
    found = ingle.from_torch(Norm(), arguments, device="flex")(*arguments)
    for ours, theirs in zip(found, Norm()(*arguments), strict=True):
        assert str(ours.dtype) == str(theirs.dtype).removeprefix("torch.")
        assert ours.flatten().tolist() == pytest.approx(theirs.flatten().tolist(), rel=1e-2)
