"""`torch.compile` with Ingle as its backend."""

import copy
import os
import pkgutil
import tomllib
from pathlib import Path

import pytest
import torch
from torch.nn import functional as f

import ingle
from ingle.pytorch.backend import compile_graph

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def forgotten():
    torch._dynamo.reset()


def compiled(function, device="flex", **settings):
    return torch.compile(function, backend=compile_graph, options={"device": device}, **settings)


def entry_point():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    return project["entry-points"]["torch_dynamo_backends"]["ingle"]


def test_the_entry_point_is_the_backend():
    assert pkgutil.resolve_name(entry_point()) is compile_graph


@pytest.mark.torch_sweep
def test_the_backend_is_found_by_name(tmp_path, run_python):
    """The entry point is installed afresh, since an editable install's may be out of date."""
    target = entry_point()
    (folder := tmp_path / "entry-0.dist-info").mkdir()
    (folder / "METADATA").write_text("Name: ingle\nVersion: 0\n")
    (folder / "entry_points.txt").write_text(f"[torch_dynamo_backends]\ningle = {target}\n")
    program = """
        import torch
        print(torch.compile(lambda x: x * 2 + 1, backend="ingle")(torch.ones(2)).tolist())
    """
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    assert run_python(program, PYTHONPATH=path) == "[3.0, 3.0]"


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = torch.nn.Conv2d(2, 8, 3, bias=False), torch.nn.BatchNorm2d(8)
        self.block = torch.nn.TransformerEncoderLayer(8, 2, 8, 0.0, batch_first=True)

    def forward(self, x):
        x = f.max_pool2d(self.norm(self.conv(x)).relu_(), 2)
        torch._dynamo.graph_break()
        return self.block(x.flatten(2).mT)[..., 0]


def test_training_matches_eager_across_a_graph_break(model_device, assert_close):
    models = [source := Net(), copy.deepcopy(source)]
    runs = source, compiled(models[1], model_device)
    optimizers = [torch.optim.SGD(model.parameters(), 0.1) for model in models]
    for _ in range(4):
        x = torch.randn(3, 2, 6, 6)
        losses = [f.cross_entropy(run(x), torch.arange(3)) for run in runs]
        for loss, optimizer in zip(losses, optimizers, strict=True):
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        assert_close(*losses, 1e-4)
    for name, x in source.state_dict().items():
        assert_close(models[1].state_dict()[name], x, 1e-4, name, floor=1)


def test_shapes_may_change(assert_close):
    def function(x):
        return (x.cumsum(0) / len(x)).reshape(len(x) * 2, -1).softmax(0)[1:]

    run = compiled(function)
    for size in (3, 4, 9, 1):
        x = torch.randn(size, 4, requires_grad=True)
        assert_close(run(x), function(x))
        gradients = (torch.autograd.grad(each(x).square().sum(), x)[0] for each in (run, function))
        assert_close(*gradients, floor=1)


def test_results_have_eagers_strides_and_aliases(device):
    def function(x, counter):
        counter += 1
        y = x.T * 2
        return y, y[1:], x[0], x.clone(), y.clone(), x.expand(2, 2, 3) + 1, torch.zeros(2), x > 2

    run = compiled(function, device)
    for _ in range(4):  # Later calls are replays.
        found, expected = [], []
        for each, results in ((run, found), (function, expected)):
            x, counter = torch.arange(6.0).reshape(2, 3), torch.zeros((), dtype=torch.long)
            results += (*each(x, counter), x, counter)
            for result in results[:7]:
                result.add_(10)
        assert [(x.tolist(), x.stride(), x.dtype) for x in found] == [
            (x.tolist(), x.stride(), x.dtype) for x in expected
        ]


def test_memory_is_shared_on_cpu(open_device, monkeypatch):
    device, x = open_device("cpu"), torch.randn(512, 512)
    run = compiled(lambda x: (x @ x).relu(), device)
    for name in ("upload", "download", "copy"):
        monkeypatch.setattr(type(device._backend), name, None)
    for _ in range(4):
        torch.testing.assert_close(run(x.add_(0.01)), (x @ x).relu(), atol=1e-3, rtol=1e-4)


def test_random_numbers_follow_pytorchs_seed_and_leave_ingles(flex):
    run, x = compiled(lambda x: f.dropout(x, 0.5)), torch.ones(64, requires_grad=True)
    flex.seed(3)
    expected = ingle.random.uniform((2,), device=flex).tolist()
    flex.seed(3)
    draws = []
    for seed in (1, 2, 1, 2, 1):
        torch.manual_seed(seed)
        draws.append(run(x))
        assert torch.autograd.grad(draws[-1].sum(), x)[0].equal(draws[-1])
    assert draws[0].equal(draws[2]) and draws[0].equal(draws[4]) and not draws[0].equal(draws[1])
    assert ingle.random.uniform((2,), device=flex).tolist() == expected


KERNELS = {
    "flash": lambda *qkv, p: torch.ops.aten._scaled_dot_product_flash_attention(*qkv, p, True),
    "efficient": lambda *qkv, p: torch.ops.aten._scaled_dot_product_efficient_attention(
        *qkv, None, True, p, True
    ),
    "cudnn": lambda *qkv, p: torch.ops.aten._scaled_dot_product_cudnn_attention(
        *qkv, None, True, p, True
    ),
}


@pytest.mark.parametrize("p", [0.0, 0.5])
@pytest.mark.parametrize("kernel", KERNELS)
def test_the_attention_kernels_of_cuda(kernel, p, assert_close):
    """They can be traced with no GPU. With the identity as values, the result shows the mask."""
    q, k = (torch.randn(2, 2, 8, 8, requires_grad=True) for _ in "qk")
    v, g = torch.eye(8).repeat(2, 2, 1, 1).requires_grad_(), torch.randn(2, 2, 8, 8)
    found = compiled(lambda *qkv: KERNELS[kernel](*qkv, p=p)[0], fullgraph=True)(q, k, v)
    weights = f.scaled_dot_product_attention(q, k, v.detach(), is_causal=True)
    assert (found != 0).sum() / (weights != 0).sum() == pytest.approx(1 - p, abs=0.15)
    expected = (weights * (found != 0) / (1 - p)) @ v
    assert_close(found, expected)
    gradients = (torch.autograd.grad(y, (q, k, v), g) for y in (found, expected))
    for pair in zip(*gradients, strict=True):
        assert_close(*pair, 1e-4)


def test_an_unknown_option_or_op_is_an_error():
    x = torch.ones(2)
    with pytest.raises(Exception, match='only option is "device"'):
        torch.compile(lambda x: x + 1, backend=compile_graph, options={"speed": 1})(x)
    with pytest.raises(Exception, match="doesn't have: special_airy_ai"):
        compiled(lambda x: torch.special.airy_ai(x))(x)
