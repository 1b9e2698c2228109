"""PyTorch's tensors, wherever Ingle takes an array."""

import pytest
import torch

import ingle
from ingle import nn, store


@pytest.mark.parametrize("name", ["float32", "bfloat16", "float16", "int64", "bool", "complex64"])
def test_asarray_keeps_the_dtype_and_copies(name, flex):
    x = torch.arange(6).reshape(2, 3).to(getattr(torch, name)).T.conj()
    found, expected = ingle.asarray(x, device=flex), x.tolist()
    x.zero_()
    assert (found.dtype.name, found.tolist()) == (name, expected)


def test_asarray_takes_parameters_and_other_storage(flex):
    x = torch.tensor([0.0, 1.5])
    for each in (
        torch.nn.Parameter(x.bfloat16()),
        x.clone().requires_grad_() * 1,
        x.to_sparse(),
        x.to(torch.float8_e4m3fn),
    ):
        assert ingle.asarray(each, dtype=ingle.float32, device=flex).tolist() == [0, 1.5]
    assert ingle.asarray(torch.tensor(2.0).bfloat16(), device=flex).shape == ()
    with pytest.raises(ingle.DataError, match="meta device"):
        ingle.asarray(x.to("meta"))


def test_asarray_shares_on_request(flex):
    x = torch.nn.Parameter(torch.ones(2, dtype=torch.bfloat16))
    shared = ingle.asarray(x, device=flex, copy=False)
    x.data[0] = 5
    assert shared.tolist() == [5, 1]
    with pytest.raises(ingle.ArgumentError, match="needs a copy"):
        ingle.asarray(x.detach().to_sparse(), device=flex, copy=False)


def test_load_state_dict_takes_them(device):
    source, model = torch.nn.BatchNorm1d(3).bfloat16(), nn.BatchNorm1d(3, device=device)
    source(torch.randn(4, 3).bfloat16())
    model.load_state_dict(source.state_dict(keep_vars=True))
    found = {name: x.tolist() for name, x in model.state_dict().items()}
    assert found == {name: x.tolist() for name, x in source.state_dict().items()}
    with pytest.raises(store.StateError, match="wrong shape: weight"):
        model.load_state_dict(source.state_dict() | {"weight": torch.ones(4)})
