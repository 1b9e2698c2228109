"""The examples' models in PyTorch, as functions of a dict of the same weights."""

import torch
from torch.nn import functional as f


def weights_of(model, device):
    """Tied weights stay one tensor."""
    state = {name: x.astype("float32").numpy() for name, x in model.state_dict().items()}
    dtypes = {name: getattr(torch, x.dtype.name) for name, x in model.state_dict().items()}
    state.pop("lm_head.weight", None)
    return {name: torch.tensor(x, device=device).to(dtypes[name]) for name, x in state.items()}


def _pair(w, name):
    return w[f"{name}.weight"], w[f"{name}.bias"]


def mlp(w, x):
    for name in ("0", "2"):
        x = f.relu(f.linear(x, *_pair(w, name)))
    return f.linear(x, *_pair(w, "4"))


def cnn(w, x):
    x = x.contiguous(memory_format=torch.channels_last)
    for name in ("0", "3"):
        x = f.max_pool2d(f.relu(f.conv2d(x, *_pair(w, name), padding=1)), 2)
    return f.linear(x.flatten(1), *_pair(w, "7"))


def gpt(w, config, tokens, positions, cache=None):
    x = f.embedding(tokens, w["wte.weight"]) + f.embedding(positions, w["wpe.weight"])
    width = (config.width,)
    if cache:
        mask = torch.arange(cache[0][0].shape[2], device=x.device) <= positions[:, None]
    for i in range(config.layers):
        packed = f.linear(
            f.layer_norm(x, width, *_pair(w, f"h.{i}.ln_1")), *_pair(w, f"h.{i}.attn.c_attn")
        )
        q, k, v = (
            part.unflatten(-1, (config.heads, -1)).transpose(1, 2) for part in packed.chunk(3, -1)
        )
        if cache:
            keys, values = cache[i]
            keys[:, :, positions], values[:, :, positions] = k, v
            mixed = f.scaled_dot_product_attention(q, keys, values, mask)
        else:
            mixed = f.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + f.linear(mixed.transpose(1, 2).flatten(2), *_pair(w, f"h.{i}.attn.c_proj"))
        hidden = f.linear(
            f.layer_norm(x, width, *_pair(w, f"h.{i}.ln_2")), *_pair(w, f"h.{i}.mlp.c_fc")
        )
        x = x + f.linear(f.gelu(hidden, approximate="tanh"), *_pair(w, f"h.{i}.mlp.c_proj"))
    return f.linear(f.layer_norm(x, width, *_pair(w, "ln_f")), w["wte.weight"])


def _normed_convolution(w, convolution, norm, x, stride=1):
    weight = w[f"{convolution}.weight"]
    x = f.conv2d(x, weight, stride=stride, padding=weight.shape[-1] // 2)
    return f.batch_norm(x, w[f"{norm}.running_mean"], w[f"{norm}.running_var"], *_pair(w, norm))


def resnet50(w, x):
    x = f.max_pool2d(f.relu(_normed_convolution(w, "conv1", "bn1", x, 2)), 3, 2, 1)
    for stage, depth in enumerate((3, 4, 6, 3)):
        for index in range(depth):
            name, stride = f"layer{stage + 1}.{index}", 2 if stage and not index else 1
            y = f.relu(_normed_convolution(w, f"{name}.conv1", f"{name}.bn1", x))
            y = f.relu(_normed_convolution(w, f"{name}.conv2", f"{name}.bn2", y, stride))
            y = _normed_convolution(w, f"{name}.conv3", f"{name}.bn3", y)
            if index == 0:
                x = _normed_convolution(
                    w, f"{name}.downsample.0", f"{name}.downsample.1", x, stride
                )
            x = f.relu(x + y)
    return f.linear(x.mean((2, 3)), *_pair(w, "fc"))
