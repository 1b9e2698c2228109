from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pytest

import ingle
from ingle import Device, extension
from ingle.extension import Spec, nesting


@pytest.fixture
def scale():
    """An op with nothing but its rule."""

    @extension.op
    def scale(x, factor, *, offset=0):
        if x.ndim != 1:
            raise ingle.ShapeError(f"scale: needs a vector, not {x.shape}")
        return x

    return scale


def vector(device, tracked=False):
    x = ingle.asarray([1.0, 2.0], device=device.autodiff() if tracked else device)
    return x.require_grad() if tracked else x


def test_a_decomposition_serves_every_backend_and_its_gradient(device, scale):
    scale.decomposition(lambda x, factor, *, offset: x * factor + offset)
    x = vector(device, tracked=True)
    assert scale(x.inner(), 3, offset=1).tolist() == [4, 7]
    assert x.grad(scale(x, factor=x).backward()).tolist() == [2, 4]


def test_an_implementation_wins_on_its_own_backend(scale):
    flex, ndarray = vector(Device.flex()), vector(Device.ndarray())
    scale.decomposition(lambda x, factor, *, offset: x * 0)
    assert scale(flex, 2).tolist() == [0, 0]
    scale.implementation("NumPy")(lambda x, factor, *, offset: x * factor)
    scale.implementation("flex")(lambda x, factor, *, offset: -x)
    assert (scale(flex, 2).tolist(), scale(ndarray, 2).tolist()) == ([-1, -2], [2, 4])
    _, profile = Device.flex().profile(lambda: scale(flex, 2))
    assert [kernel.name for kernel in profile.kernels] == ["custom_scale"]


def test_a_pytorch_implementation(open_device, scale):
    x = vector(open_device("libtorch"))
    scale.implementation("libtorch")(lambda x, factor, *, offset: x.mul(factor).flip(0))
    assert scale(x, 2).tolist() == [4, 2]
    scale.implementation("libtorch")(lambda x, factor, *, offset: x.double())
    with pytest.raises(ingle.ExtensionError, match="float64"):
        scale(x, 2)
    scale.implementation("libtorch")(lambda x, factor, *, offset: x.mul_(factor))
    with pytest.raises(ingle.ExtensionError, match="wrote to an operand"):
        scale(x, 2)


@pytest.mark.parametrize("name", ["flex", "ndarray", "libtorch"])
def test_an_implementation_may_reuse_its_buffer(open_device, scale, name):
    x, buffers = vector(open_device(name)), {}

    @scale.implementation(name)
    def _(x, factor, *, offset):
        out = buffers.setdefault("out", x * 0)
        out[:] = x * factor
        return out

    assert [y.tolist() for y in (scale(x, 2), scale(x, 3))] == [[2, 4], [3, 6]]


def test_a_decomposition_cannot_freeze_a_random_draw(device, scale):
    scale.decomposition(lambda x, factor, *, offset: ingle.random.normal(x.shape, device=x.device))
    with pytest.raises(ingle.UnsupportedError, match="can't draw random numbers"):
        scale(vector(device), 2).tolist()


def test_a_replaced_op_is_not_saved_as_its_successor(scale, tmp_path):
    device = Device.capture()
    with device.capture_scope() as scope:
        graph = scope.complete([x := vector(device)], [scale(x, 2)])
    extension.op(scale.__wrapped__)
    with pytest.raises(ingle.UnsupportedError, match=r"custom_scale .* declared later"):
        graph.save(tmp_path / "graph")


def test_a_gradient_to_any_order(scale):
    scale.implementation("numpy")(lambda x, factor, *, offset: x * factor + offset)
    x = vector(Device.flex(), tracked=True)
    with pytest.raises(ingle.AutodiffError, match="has no gradient"):
        scale(x, 2)
    scale.gradient(lambda g, x, factor: (scale(g, factor), g * x))
    first = ingle.grad(lambda x: scale(x * x, x, offset=5).sum())
    assert first(x).tolist() == [3, 12]
    assert x.grad(first(x).backward()).tolist() == [6, 12]


def test_a_replay_takes_new_numbers(device, scale):
    scale.decomposition(lambda x, factor, *, offset: x * factor)
    replayed = ingle.jit(lambda x, factor: scale(x, factor) + 1)
    assert [replayed(vector(device), n).tolist() for n in (1.0, 2.0, 3.0)] == [
        [2, 3],
        [3, 5],
        [4, 7],
    ]


@dataclass(frozen=True)
class Interval:
    low: Any
    high: Any


class Weights(NamedTuple):
    left: Any
    right: Any


@extension.op
def summarise(interval, options):
    return {"width": interval.low, "ends": (interval.low, Spec((), ingle.bool))}


@summarise.implementation("numpy")
def _(interval, options):
    middle = interval.low * options["weights"].left + interval.high * options["weights"].right
    return {"ends": (middle, (middle > 0).all()), "width": interval.high - interval.low}


def summary(x):
    return summarise(Interval(x, x * 3), {"weights": Weights(0.5, x), "unused": None})


def test_trees_in_and_out():
    result = summary(vector(Device.flex()))
    assert result["width"].tolist() == [2, 4]
    assert (result["ends"][0].tolist(), result["ends"][1].item()) == ([3.5, 13], True)


def test_trees_survive_a_file_without_their_classes(tmp_path, monkeypatch):
    device = Device.capture()
    with device.capture_scope() as scope:
        x = vector(device)
        scope.complete(inputs=[x], outputs=[summary(x)["ends"][0]]).save(tmp_path / "graph")
    monkeypatch.setattr(nesting, "_encoded_classes", {})
    monkeypatch.delitem(globals(), "Interval")
    monkeypatch.delitem(globals(), "Weights")
    (middle,) = ingle.CapturedGraph.load(tmp_path / "graph").run(vector(Device.flex()))
    assert middle.tolist() == [3.5, 13]


def test_an_implementation_cannot_write_to_its_operands(scale):
    scale.implementation("numpy")(lambda x, factor, *, offset: np.multiply(x, factor, out=x))
    x = vector(Device.flex())
    with pytest.raises(ValueError, match="read-only"):
        scale(x, 2)
    assert x.tolist() == [1, 2]


def test_parts_that_disagree_with_the_rule(scale):
    scale.decomposition(lambda x, factor, *, offset: x.sum())
    scale.implementation("flex")(lambda x, factor, *, offset: x.astype(np.float64))
    with pytest.raises(ingle.ExtensionError, match=r"implementation gives .*float64.*float32"):
        scale(vector(Device.flex()), 2)
    with pytest.raises(ingle.ExtensionError, match="decomposition gives"):
        scale(vector(Device.ndarray()), 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda op, x: op(x, 2), "not available on flex"),
        (lambda op, x: op(x[None], 2), "needs a vector"),
        (lambda op, x: op(x), "missing a required argument: 'factor'"),
        (lambda op, x: op(x, "two"), "only tensors and numbers"),
        (lambda op, x: op(1, 2), "needs a tensor"),
        (lambda op, x: op(x, 2, offset=x), "offset is a Tensor"),
        (lambda op, x: op(x, x.to_device("ndarray")), "to_device"),
        (lambda op, x: op.implementation("nmupy"), "no device named"),
        (lambda op, x: op.implementation(print), "name a backend"),
        (lambda op, x: extension.op(lambda x: x), "ASCII name"),
    ],
)
def test_misuse(scale, call, message):
    with pytest.raises(ingle.IngleError, match=message):
        call(scale, vector(Device.flex()))


def test_attributes_that_python_calls_equal_are_told_apart(device, scale):
    seen = []
    scale.decomposition(lambda x, factor, *, offset: seen.append(repr(offset)) or x * factor)
    offsets = [1, 1.0, True, 0.0, -0.0, (1, 2.0), (1.0, 2), 0j, -0j]
    for offset in offsets:
        scale(vector(device), 2.0, offset=offset)
    assert list(dict.fromkeys(seen)) == list(map(repr, offsets))
