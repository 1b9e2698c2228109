"""Inference with models from ONNX files, beside onnxruntime and the models that were exported."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch

import ingle
from benchmarks.workloads.base import Workload


class _FirstOutput(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *inputs):
        return self.model(*inputs)[0]


def _exported(place, source, inputs, dynamic_axes):
    import onnxruntime

    source, folder = _FirstOutput(source).eval(), tempfile.TemporaryDirectory()

    def path():  # The makers hold the folder through this, so it lasts as long as they do.
        return Path(folder.name) / "model.onnx"

    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            source,
            tuple(map(torch.tensor, inputs.values())),
            path(),
            input_names=list(inputs),
            dynamic_axes=dict.fromkeys(inputs, dynamic_axes),
            opset_version=14,
            dynamo=False,
        )

    def on_ingle(wrap):
        model = wrap(ingle.onnx.load(path(), place.device))
        tensors = [ingle.asarray(x, device=place.device) for x in inputs.values()]
        return lambda: model(*tensors)

    def on_torch(wrap):
        model = torch.no_grad()(wrap(source.to(place.torch_device)))
        tensors = [torch.tensor(x, device=place.torch_device) for x in inputs.values()]
        return lambda: model(*tensors)

    def on_onnxruntime():
        session = onnxruntime.InferenceSession(path(), providers=["CPUExecutionProvider"])
        return lambda: session.run(None, inputs)[0]

    return Workload(on_ingle, on_torch, onnxruntime=on_onnxruntime)


def minilm(place):
    """all-MiniLM-L6-v2's architecture, on padded sentences."""
    from transformers import BertConfig, BertModel

    torch.manual_seed(0)
    sizes = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
    model = BertModel(BertConfig(**sizes, attn_implementation="eager"), add_pooling_layer=False)
    rng, batch, length = np.random.default_rng(0), 256 if place.is_gpu else 8, 61
    tokens = rng.integers(model.config.vocab_size, size=(batch, length))
    mask = np.arange(length) < rng.integers(20, length, (batch, 1), endpoint=True)
    inputs = {"tokens": tokens, "mask": mask.astype(np.int64)}
    return _exported(place, model, inputs, {0: "batch", 1: "length"})


def resnet(place):
    from transformers import ResNetConfig, ResNetForImageClassification

    torch.manual_seed(0)
    model = ResNetForImageClassification(ResNetConfig(num_labels=1000))
    shape = 128 if place.is_gpu else 4, 3, 224, 224
    images = np.random.default_rng(0).standard_normal(shape, np.float32)
    return _exported(place, model, {"images": images}, {0: "batch"})


WORKLOADS = {"onnx-minilm": minilm, "onnx-resnet": resnet}
