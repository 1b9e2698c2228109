"""What an import takes out of a graph, and what it must leave."""

import pytest
import torch
from torch.nn import functional

import ingle

from .models import FLEX, TRACKED, module_of, on


@pytest.fixture
def ops_of(assert_close):
    """The ops of a function's import, after checking its result and gradients."""

    def check(function, *inputs, **options):
        source = module_of(lambda self, *xs: function(*xs)).eval()
        model = ingle.from_torch(source, inputs, device=FLEX, **options)
        leaves = [x.require_grad() for x in on(TRACKED, *inputs)]
        found, expected = model(*leaves), source(*(x.requires_grad_() for x in inputs))
        assert_close(found, expected)
        grads = (found * found).sum().backward()
        expected.square().sum().backward()
        for ours, theirs in zip(leaves, inputs, strict=True):
            assert_close(ours.grad(grads), theirs.grad, 1e-4)
        return [step.op for step in model._model.translation.variants[0].program.steps]

    return check


def test_equal_work_is_done_once(ops_of):
    ops = ops_of(lambda x: x.sin() + x.sin() * x.roll(1) * x.roll(2), torch.randn(5))
    assert (ops.count("sin"), ops.count("roll")) == (1, 2)


def test_equal_draws_stay_apart():
    source = module_of(lambda self, x: torch.rand_like(x) - torch.rand_like(x))
    assert ingle.from_torch(source, torch.ones(9), device=FLEX)(torch.ones(9)).numpy().all()


@pytest.mark.parametrize(("axis", "is_grouped"), [(2, True), (1, False)])
def test_attention_shares_key_heads_that_the_model_repeats(ops_of, axis, is_grouped):
    def attend(q, *others):
        batch, _, length, _ = q.shape
        spread = (x.unsqueeze(axis).expand(batch, 2, 2, length, 4) for x in others)
        k, v = (x.reshape(q.shape) for x in spread)
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    inputs = (torch.randn(3, heads, 5, 4) for heads in (4, 2, 2))
    free = [dict.fromkeys((0, 2), torch.export.Dim.AUTO)] * 3
    assert ("expand" not in ops_of(attend, *inputs, dynamic_shapes=free)) == is_grouped


@pytest.mark.parametrize(
    ("widths", "value", "is_folded"),
    [
        ((2, 2, 1, 1), 0, True),
        ((4, 4), 0, True),
        ((0, 1, 0, 1), 0, False),
        ((-1, -1), 0, False),
        ((1, 1), 2, False),
    ],
)
def test_a_convolution_takes_over_even_padding(ops_of, widths, value, is_folded):
    def convolve(x, weight):
        return functional.conv2d(functional.pad(x, widths, value=value), weight, None, 2, (0, 1))

    ops = ops_of(convolve, torch.randn(2, 3, 7, 8), torch.randn(4, 3, 3, 3))
    assert ("constant_pad_nd" not in ops) == is_folded
