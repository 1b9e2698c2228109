"""Calling an imported model: nested arguments and results, and sizes that vary."""

import collections
import dataclasses
import pickle
import types

import numpy as np
import pytest
import torch

import ingle

from .models import FLEX, module_of

Pair = collections.namedtuple("Pair", "low high")


@dataclasses.dataclass
class Scores:
    total: torch.Tensor
    parts: dict
    note: str = "fine"


@pytest.fixture(scope="module")
def structured():
    def forward(self, x, others, scale=1.0, *, mask=None, bias=None):
        total = (x + others["a"][0] - others["a"][1]) * scale + bias
        return Scores(total, {"ends": Pair(x.min(), x.max()), "size": [x.shape[0], None]})

    x = torch.ones(3)  # The same tensor in each place must not make them one input.
    n = torch.export.Dim("n", max=8)
    dynamic = {"x": {0: n}, "others": {"a": ({0: n}, {0: n})}, "bias": {0: n}}
    arguments = (x, {"a": (x, x)}, 2.0), {"bias": x}
    return ingle.from_torch(module_of(forward), *arguments, device=FLEX, dynamic_shapes=dynamic)


def test_arguments_and_results_keep_their_structure(structured):
    x = ingle.asarray([1.0, 2.0], device=FLEX)
    for model in (structured, ingle.jit(structured), pickle.loads(pickle.dumps(structured))):
        for _ in range(3):
            found = model(bias=x * 100, scale=2.0, others={"a": [x * 10, x]}, x=x, mask=None)
        assert found.total.tolist() == found["total"].tolist() == found[0].tolist() == [120, 240]
        assert (found.note, found.parts["size"], found.parts["ends"].high) == ("fine", [2, None], 2)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"scale": 3.0}, ingle.ArgumentError, "traced with scale=2.0, but got 3.0"),
        ({"mask": np.ones(2)}, ingle.ArgumentError, "traced with mask=None"),
        ({"colour": 1}, ingle.ArgumentTypeError, "traced without colour"),
        ({"bias": None}, ingle.ArgumentTypeError, "needs a tensor as bias"),
        ({"others": {"b": 1}}, ingle.ArgumentTypeError, r"the keys \('a',\) as others"),
        ({"x": np.ones(2, "int32")}, ingle.DTypeError, "x of float32, but got int32"),
        ({"x": np.ones((2, 1), "f")}, ingle.ShapeError, r"x of shape \(any,\), but got \(2, 1\)"),
        (
            {"bias": np.ones(1, "f")},
            ingle.ShapeError,
            r"bias.shape\[0\] is 1 and x.shape\[0\] is 2",
        ),
    ],
)
def test_other_arguments_are_refused(structured, change, error, message):
    x = np.ones(2, "float32")
    with pytest.raises(error, match=message):
        structured(**{"x": x, "others": {"a": (x, x)}, "scale": 2.0, "bias": x} | change)


def test_an_object_that_holds_tensors_comes_back_in_a_form_that_goes_in_again():
    def forward(self, x, cache):
        cache.keys = torch.cat([cache.keys, x])
        return cache

    cache = types.SimpleNamespace(keys=torch.zeros(2), dtype=torch.float32)
    example = torch.ones(1), cache
    model = ingle.from_torch(module_of(forward), example, device=FLEX, dynamic_shapes="auto")
    found = model(torch.full((1,), 2.0), model(*example))
    assert found["keys"].tolist() == [0, 0, 1, 2] and cache.keys.tolist() == [0, 0]


def test_sizes_outside_what_was_traced_are_refused(structured):
    x = np.ones(9, "float32")
    with pytest.raises(ingle.ShapeError, match=r"x.shape\[0\] <= 8, but x.shape\[0\] is 9"):
        structured(x, {"a": (x, x)}, 2.0, bias=x)
    source = module_of(lambda self, x: x.view(-1, 2).sum(1) if x.shape[0] > 4 else x)
    model = ingle.from_torch(source, torch.ones(8), device=FLEX, dynamic_shapes="auto")
    assert model(torch.ones(6)).tolist() == [2, 2, 2]
    for size in (4, 7):
        with pytest.raises(ingle.ShapeError, match=rf"x.shape\[0\] is {size}"):
            model(torch.ones(size))
    with pytest.raises(ingle.ShapeError, match="dynamic_shapes lets sizes vary"):
        ingle.from_torch(source, torch.ones(8), device=FLEX)(torch.ones(6))
