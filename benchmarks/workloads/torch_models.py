"""transformers' own models through `from_torch`, with random weights.

On a GPU they have their published sizes, in bfloat16. On the CPU they are shallower, in float32.
"""

import copy
import functools

import torch

import ingle
from benchmarks.workloads.base import Workload
from ingle import optim

LEARNING_RATE = 1e-5


def _text(batch, length, masked=True):
    tokens = torch.randint(3, 30000, (batch, length))
    if not masked:
        return {"input_ids": tokens}
    lengths = torch.randint(length // 2, length + 1, (batch, 1))
    return {"input_ids": tokens, "attention_mask": (torch.arange(length) < lengths).long()}


def _images(batch):
    return {"pixel_values": torch.randn(batch, 3, 224, 224)}, torch.randint(1000, (batch,))


def bert(is_gpu):
    settings = {"num_hidden_layers": 12 if is_gpu else 2}
    settings |= {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    batch = 32 if is_gpu else 4
    return "BertForSequenceClassification", settings, _text(batch, 128), torch.randint(2, (batch,))


def vit(is_gpu):
    settings = {"num_hidden_layers": 12 if is_gpu else 2, "num_labels": 1000}
    return "ViTForImageClassification", settings, *_images(32 if is_gpu else 2)


def llama(is_gpu):
    settings = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
    if not is_gpu:
        settings = {"hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 2}
    settings |= {"num_key_value_heads": 8, "tie_word_embeddings": True, "use_cache": False}
    inputs = _text(4, 512) if is_gpu else _text(2, 128)
    return "LlamaForCausalLM", settings, inputs, inputs["input_ids"]


def t5(is_gpu):
    settings = {"num_layers": 6 if is_gpu else 2, "dropout_rate": 0.0, "use_cache": False}
    batch = 32 if is_gpu else 2
    targets = _text(batch, 64, masked=False)["input_ids"]
    inputs = _text(batch, 128) | {"decoder_input_ids": targets.roll(1, 1)}
    return "T5ForConditionalGeneration", settings, inputs, targets


def convnext(is_gpu):
    settings = {"depths": [3, 3, 9, 3] if is_gpu else [1, 1, 1, 1], "num_labels": 1000}
    return "ConvNextForImageClassification", settings, *_images(32 if is_gpu else 2)


def mobilenet(is_gpu):
    settings = {"classifier_dropout_prob": 0.0, "num_labels": 1000, "initializer_range": 0.1}
    return "MobileNetV2ForImageClassification", settings, *_images(64 if is_gpu else 4)


def _workload(describe, is_training, place):
    import transformers

    torch.manual_seed(0)
    name, settings, inputs, labels = describe(place.is_gpu)
    is_half = place.is_gpu and place.device.dtype_usage(ingle.bfloat16).accelerated
    dtype, cls = torch.bfloat16 if is_half else torch.float32, getattr(transformers, name)
    source = cls(cls.config_class(**settings)).to(dtype).train(is_training)
    inputs = {key: x.to(dtype) if x.is_floating_point() else x for key, x in inputs.items()}
    inputs |= {"labels": labels} if is_training else {}
    device = place.device.autodiff() if is_training else place.device

    @functools.cache
    def imported():
        return ingle.from_torch(source, (), inputs, device="flex")

    def on_ingle(wrap):
        model = copy.deepcopy(imported()).to_device(device)
        given = {key: ingle.asarray(x, device=place.device) for key, x in inputs.items()}
        if not is_training:
            return functools.partial(wrap(lambda given: model(**given).logits), given)
        optimizer = optim.AdamW(model.parameters(), lr=LEARNING_RATE)

        @wrap
        def step(given):
            loss = model(**given).loss
            optimizer.step(loss.backward())
            return loss

        return lambda: step(given)

    def on_torch(wrap):
        layout = {"memory_format": torch.channels_last}
        model = copy.deepcopy(source).to(place.torch_device, **layout)
        given = {
            key: x.to(place.torch_device, **(layout if x.ndim == 4 else {}))
            for key, x in inputs.items()
        }
        run = wrap(model)
        if not is_training:
            return torch.no_grad()(lambda: run(**given).logits)
        optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, fused=True)

        def step():
            loss = run(**given).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss

        return step

    tolerance = 5e-2 if is_half else 2e-3
    return Workload(on_ingle, on_torch, tolerance=tolerance, torch_mode="reduce-overhead")


WORKLOADS = {
    f"hf-{describe.__name__}{suffix}": functools.partial(_workload, describe, bool(suffix))
    for describe in (bert, vit, llama, t5, convnext, mobilenet)
    for suffix in ("", "-train")
}
