"""Attention beside PyTorch's `scaled_dot_product_attention`."""

import functools
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention

import ingle
from benchmarks.harness import Contender, Entrant, compare
from ingle import nn


class Case(NamedTuple):
    gpu_sizes: tuple[int, ...]
    cpu_sizes: tuple[int, ...]
    """Batch, heads, key heads, queries, keys and width."""
    mask: str = ""
    is_half: bool = True
    """Where the device has matrix units."""
    is_written_out: bool = False


_ENCODER = (32, 12, 12, 500, 500, 64), (4, 12, 12, 250, 250, 64)
_DECODER = (4, 16, 16, 2000, 2000, 128), (1, 8, 8, 1000, 1000, 128)
CASES = {
    "padding": Case(*_ENCODER, "padding"),
    "long padding": Case(*_DECODER, "padding"),
    "bias": Case(*_ENCODER, "bias"),
    "causal": Case(*_DECODER, "causal"),
    "float32": Case(*_ENCODER, is_half=False),
    "causal float32": Case(*_DECODER, "causal", is_half=False),
    "one query": Case((16, 32, 8, 1, 4000, 128), (1, 32, 8, 1, 2000, 128)),
    "written out": Case(*_ENCODER, "bias", is_written_out=True),
}


def _inputs(case, is_gpu):
    batch, heads, groups, queries, keys, width = case.gpu_sizes if is_gpu else case.cpu_sizes
    rng, shapes = np.random.default_rng(0), [(heads, queries), (groups, keys), (groups, keys)]
    arrays = [rng.standard_normal((batch, *shape, width), np.float32) for shape in shapes]
    if case.mask == "padding":
        arrays.append(np.arange(keys) < rng.integers(keys // 2, keys + 1, (batch, 1, 1, 1)))
    elif case.mask == "bias":
        arrays.append(rng.standard_normal((1, heads, queries, keys), np.float32))
    return arrays


def _on_ingle(case, arrays, device, is_half, differentiates):
    floats = ingle.bfloat16 if is_half else ingle.float32
    tensors = [
        ingle.asarray(x, dtype=None if x.dtype == bool else floats, device=device) for x in arrays
    ]
    g, mask = tensors[0].copy(), [*tensors, None][3]
    q, k, v = (
        ingle.asarray(x, device=device.autodiff()).require_grad() if differentiates else x
        for x in tensors[:3]
    )

    def step():
        if case.is_written_out:
            out = ingle.softmax(q @ k.mT * q.shape[-1] ** -0.5 + mask, axis=-1) @ v
        else:
            out = ingle.attention(q, k, v, mask=mask, causal=case.mask == "causal")
        if differentiates:
            gradients = (out * g).backward()
            # With the result, which a model needs. Unused, it wouldn't be computed.
            return [*(x.grad(gradients) for x in (q, k, v)), out.detach()]
        return out

    def flushed():
        out = run()
        device.flush()
        return out

    def read(out):
        return (out[1] if differentiates else out).astype(ingle.float32).numpy()

    run = ingle.jit(step) if case.is_written_out else step
    return Contender(flushed, lambda _: device.sync(), read)


def _on_torch(case, arrays, place, is_half, differentiates):
    tensors = [torch.tensor(x, device=place) for x in arrays]
    tensors = [x.bfloat16() if is_half and x.is_floating_point() else x for x in tensors]
    g, operands = tensors[0].clone(), [x.requires_grad_(differentiates) for x in tensors[:3]]
    options = {"is_causal": case.mask == "causal", "enable_gqa": g.shape[1] != tensors[1].shape[1]}

    def step():
        out = scaled_dot_product_attention(*tensors, **options)
        return torch.autograd.grad(out, operands, g)[1] if differentiates else out

    def wait(_):
        if place == "cuda":
            torch.cuda.synchronize()

    return Contender(step, wait, lambda out: out.float().cpu().numpy())


def measure(name, device):
    """Ingle's time over PyTorch's, forward and then with the gradient."""
    case, is_gpu = CASES[name], not str(device).startswith(("cpu", "flex"))
    is_half = case.is_half and device.dtype_usage(ingle.bfloat16).accelerated
    arrays, ratios = _inputs(case, is_gpu), []
    for differentiates in (False, True)[: 1 + (arrays[0].shape[2] > 1)]:
        sides = {"torch": (_on_torch, "cuda" if is_gpu else "cpu"), "ingle": (_on_ingle, device)}
        entrants = {
            side: Entrant(functools.partial(make, case, arrays, place, is_half, differentiates))
            for side, (make, place) in sides.items()
        }
        theirs, ours = compare(entrants, 2e-2 if is_half else 1e-4, not is_gpu).values()
        ratios.append(ours.median / theirs.median)
        print(
            f"attention, {name}{', with its gradient' * differentiates}: {ratios[-1]:.2f} "
            f"({ours.median * 1e3:.3f} ms, first call {ours.first_call:.1f} s)"
        )
    return ratios


def _token_step(block, slots):
    cache, device = block.self_attn.new_cache(slots), block.self_attn.q_proj.weight.device
    x, position = ingle.ones((1, 1, 576), device=device), ingle.asarray([100], device=device)
    step = ingle.jit(lambda: block(x, cache=cache, positions=position))
    return Contender(step, lambda _: device.sync(), lambda out: out.numpy())


def measure_empty_slots(device):
    """One block's token at position 100, with 16,384 slots over 128."""
    block = nn.TransformerBlock(576, 9, 1536, 3, device=device)
    entrants = {n: Entrant(functools.partial(_token_step, block, n)) for n in (128, 16384)}
    short, long = compare(entrants, 1e-5, on_cpu=False).values()
    print(f"attention, 16,384 slots against 128: {long.median / short.median:.2f}")
    return long.median / short.median


def run(device):
    return {name: measure(name, device) for name in CASES} | {"slots": measure_empty_slots(device)}
