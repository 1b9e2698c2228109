"""Training steps and inference, with the examples' models."""

import sys
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as f

import ingle
from benchmarks.workloads import peers
from benchmarks.workloads.base import Workload
from ingle import nn, optim

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
from gpt import GPT, Config
from resnet import ResNet

SLOTS = 256


def _seeded(make, device):
    device.seed(0)
    return make(device)


def _training(place, make_model, forward, inputs, targets, **settings):
    def on_ingle(wrap):
        model = _seeded(make_model, place.device.autodiff())
        optimizer = optim.AdamW(model.parameters(), lr=1e-3)

        @wrap
        def step(x, y):
            loss = ingle.cross_entropy(model(x), y)
            optimizer.step(loss.backward())
            return loss

        x, y = (ingle.asarray(each, device=place.device) for each in (inputs, targets))
        return lambda: step(x, y)

    def on_torch(wrap):
        weights = peers.weights_of(_seeded(make_model, place.device), place.torch_device)
        optimizer = torch.optim.AdamW(
            [w.requires_grad_() for w in weights.values()], 1e-3, fused=True
        )
        x, y = (torch.tensor(each, device=place.torch_device) for each in (inputs, targets))
        compute_loss = wrap(lambda x, y: f.cross_entropy(forward(weights, x).flatten(0, -2), y))
        y = y.flatten().long()

        def step():
            loss = compute_loss(x, y)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss

        return step

    return Workload(on_ingle, on_torch, **settings)


def mlp(place):
    def make(device):
        first, second, last = (
            nn.Linear(*sizes, device=device) for sizes in ((784, 256), (256, 256), (256, 10))
        )
        return nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), last)

    rng = np.random.default_rng(0)
    inputs, targets = (
        rng.standard_normal((64, 784), np.float32),
        rng.integers(10, size=64, dtype=np.int32),
    )
    return _training(place, make, peers.mlp, inputs, targets, tolerance=1e-3)


def cnn(place):
    def make(device):
        layers = []
        for inputs, outputs in (3, 32), (32, 64):
            convolution = nn.Conv2d(inputs, outputs, 3, padding=1, device=device)
            layers += convolution, nn.ReLU(), nn.MaxPool2d(2)
        return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 8 * 8, 10, device=device))

    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((64, 3, 32, 32), np.float32)
    targets = rng.integers(10, size=64, dtype=np.int32)
    return _training(place, make, peers.cnn, inputs, targets, tolerance=1e-3)


def gpt_train(place):
    mixed = place.is_gpu and ingle.bfloat16 in _accelerated(place.device)
    config = (
        Config(50304, matmul_dtype=ingle.bfloat16 if mixed else None)
        if place.is_gpu
        else Config(4096, 128, 4, 4, 256)
    )
    batch = 16 if place.is_gpu else 8
    tokens = np.random.default_rng(0).integers(
        config.vocabulary, size=(batch, config.context + 1), dtype=np.int32
    )

    def forward(weights, x):
        with torch.autocast(place.torch_device, torch.bfloat16, enabled=mixed):
            logits = peers.gpt(weights, config, x, torch.arange(x.shape[1], device=x.device))
        return logits.float()

    return _training(
        place,
        lambda device: GPT(config, device),
        forward,
        tokens[:, :-1],
        tokens[:, 1:],
        tolerance=1e-2 if mixed else 1e-3,
    )


def _accelerated(device):
    return [dtype for dtype in (ingle.bfloat16,) if device.dtype_usage(dtype).accelerated]


def inference_dtype(place):
    return (*_accelerated(place.device), ingle.float32)[0]


def decode(place):
    """Each step uploads a token, and reads the next one back. Its result is the logits."""
    config = Config(dtype=inference_dtype(place))

    def make():
        return _seeded(lambda device: GPT(config, device), place.device)

    def stepper(predict, upload):
        count = 0

        def step():
            nonlocal count
            logits, token = predict(upload([[count % config.vocabulary]]), upload([count % SLOTS]))
            token.item()
            count += 1
            return logits

        return step

    def on_ingle(wrap):
        model = make()
        cache = model.new_cache(SLOTS)

        def predict(tokens, positions):
            logits = model.next_logits(tokens, cache, positions)
            return logits, logits.argmax(-1)

        return stepper(wrap(predict), lambda data: ingle.asarray(data, device=place.device))

    def on_torch(wrap):
        weights = peers.weights_of(make(), place.torch_device)
        shape = (1, config.heads, SLOTS, config.width // config.heads)
        cache = [
            [weights["wte.weight"].new_zeros(shape) for _ in "kv"] for _ in range(config.layers)
        ]
        for each in (*weights.values(), *(part for layer in cache for part in layer)):
            torch._dynamo.mark_static_address(each)

        def predict(tokens, positions):
            logits = peers.gpt(weights, config, tokens, positions, cache)[:, -1]
            return logits, logits.argmax(-1)

        return stepper(
            torch.no_grad()(wrap(predict)),
            lambda data: torch.tensor(data, device=place.torch_device),
        )

    tolerance = 3e-2 if config.dtype.is_half else 1e-4
    return Workload(on_ingle, on_torch, tolerance=tolerance, torch_mode="reduce-overhead")


def resnet(place):
    dtype = inference_dtype(place)
    images = np.random.default_rng(0).standard_normal(
        (128 if place.is_gpu else 4, 3, 224, 224), np.float32
    )

    def make():
        return _seeded(
            lambda device: ResNet("resnet50", dtype=dtype, device=device), place.device
        ).eval()

    def on_ingle(wrap):
        x, classify = ingle.asarray(images, dtype=dtype, device=place.device), wrap(make())
        return lambda: classify(x)

    def on_torch(wrap):
        def channels_last(x):
            return x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x

        weights = {
            name: channels_last(w)
            for name, w in peers.weights_of(make(), place.torch_device).items()
        }
        x = channels_last(
            torch.tensor(images, device=place.torch_device).to(weights["fc.weight"].dtype)
        )
        classify = torch.no_grad()(wrap(lambda x: peers.resnet50(weights, x)))
        return lambda: classify(x)

    return Workload(on_ingle, on_torch, tolerance=3e-2 if dtype.is_half else 1e-4)


WORKLOADS = {"mlp": mlp, "cnn": cnn, "gpt-train": gpt_train, "decode": decode, "resnet": resnet}
