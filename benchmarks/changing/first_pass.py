"""An encoder of MiniLM's shape over 1,000 sentences, in a new process with no kernels cached."""

import os
import subprocess
import sys
import tempfile
import time

import numpy as np

from benchmarks.changing.harness import Comparison

WIDTH, HEADS, LAYERS, VOCABULARY, BATCH = 384, 12, 6, 30522, 32


def _weights():
    rng = np.random.default_rng(0)
    sizes = {"qkv": (3 * WIDTH, WIDTH), "out": (WIDTH, WIDTH), "up": (4 * WIDTH, WIDTH)}
    sizes["down"] = WIDTH, 4 * WIDTH
    shapes = {"tokens": (VOCABULARY, WIDTH), "positions": (512, WIDTH)}
    for layer in range(LAYERS):
        for name, shape in sizes.items():
            shapes |= {f"{layer}.{name}": shape, f"{layer}.{name}.bias": shape[:1]}
        shapes |= {f"{layer}.{name}": (WIDTH,) for name in ("norm1", "shift1", "norm2", "shift2")}
    return {name: rng.standard_normal(shape, np.float32) * 0.05 for name, shape in shapes.items()}


def _batches():
    """Each is padded to its longest sentence."""
    rng = np.random.default_rng(1)
    lengths = np.clip(rng.lognormal(2.5, 0.45, 1000).astype(int), 3, 128)
    for own in np.split(lengths, range(BATCH, len(lengths), BATCH)):
        yield (
            rng.integers(VOCABULARY, size=(len(own), own.max())),
            np.arange(own.max()) < own[:, None],
        )


def _encode(w, tokens, mask, linear, norm, attention, gelu):
    x = w["tokens"][tokens] + w["positions"][: tokens.shape[1]]
    for i in range(LAYERS):

        def layer(name, x, i=i):
            return linear(x, w[f"{i}.{name}"], w[f"{i}.{name}.bias"])

        heads = layer("qkv", x).reshape(*tokens.shape, 3 * HEADS, -1).swapaxes(1, 2)
        q, k, v = (heads[:, part * HEADS : (part + 1) * HEADS] for part in range(3))
        mixed = attention(q, k, v, mask[:, None, None]).swapaxes(1, 2).reshape(x.shape)
        x = norm(x + layer("out", mixed), w[f"{i}.norm1"], w[f"{i}.shift1"])
        x = norm(x + layer("down", gelu(layer("up", x))), w[f"{i}.norm2"], w[f"{i}.shift2"])
    return (x * mask[..., None]).sum(1) / mask.sum(1)[:, None]


def _on_ingle(device):
    import ingle

    def attention(q, k, v, mask):
        return ingle.attention(q, k, v, mask=mask)

    def norm(x, weight, bias):
        return ingle.layer_norm(x, weight, bias)

    return lambda x: ingle.asarray(x, device=device), (ingle.linear, norm, attention, ingle.gelu)


def _on_torch(device):
    import torch
    from torch.nn import functional as f

    def norm(x, weight, bias):
        return f.layer_norm(x, (WIDTH,), weight, bias)

    functions = f.linear, norm, f.scaled_dot_product_attention, f.gelu
    return lambda x: torch.tensor(x, device=device), functions


def _pass(library, device):
    """Prints its seconds, and the sum of the embeddings' squares."""
    upload, functions = {"ingle": _on_ingle, "torch": _on_torch}[library](device)
    weights, batches = {name: upload(x) for name, x in _weights().items()}, list(_batches())
    start, total = time.perf_counter(), 0.0
    for batch in batches:
        embeddings = _encode(weights, *map(upload, batch), *functions)
        total += (embeddings * embeddings).sum().item()
    print(time.perf_counter() - start, total)


def first_pass(place):
    def run(library, device):
        with tempfile.TemporaryDirectory() as empty:
            program = f"from {__name__} import _pass; import sys; _pass(*sys.argv[1:])"
            printed = subprocess.check_output(
                [sys.executable, "-c", program, library, device],
                env=os.environ | {"INGLE_CACHE_DIR": empty},
            )
        return map(float, printed.split())

    def rounds():
        for _ in range(3):
            ours, theirs = run("ingle", str(place.device)), run("torch", place.torch_device)
            times, totals = zip(ours, theirs, strict=True)
            np.testing.assert_allclose(*totals, rtol=1e-3)
            yield times

    return Comparison("torch", rounds())


WORKLOADS = {"first-pass": first_pass}
