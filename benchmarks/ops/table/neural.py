"""Layers, images and losses."""

import functools
import math

import torch
from torch.nn import functional

import ingle
from benchmarks.ops.operands import floats, fractions, indices, integers
from benchmarks.ops.timing import alike, program, timed


def _images(*others, rank=2):
    return lambda s: [floats(*s.images(rank)), *others]


def _per_channel(s, count):
    return [fractions(s.images()[1])] * count


def _statistics(s):
    return [each.constant() for each in _per_channel(s, 2)]


def _with_statistics(name):
    def peer(x, mean, variance):
        mean, variance = mean.clone(), variance.clone()
        return getattr(functional, name)(x, mean, variance, None, None, True, 0.3), mean, variance

    return timed(f"{name} statistics", lambda s: [floats(*s.images()), *_statistics(s)], peer)


def _convolution(name, rank, stride=1):
    def arguments(s):
        shape = s.images(rank, share=4)
        channels = (shape[1], s.pick(shape[1], 7))
        order = channels if "transpose" in name else channels[::-1]
        return [floats(*shape), floats(*order, *(3,) * rank), floats(channels[1]), stride, 1]

    def products(x, weight, *others):
        return x.shape[1] * weight[0, 0].numel() / (stride**rank if "transpose" in name else 1)

    return timed(f"{name}{rank}d", arguments, products=products)


def _depthwise(s):
    channels = s.images()[1]
    return [floats(*s.images()), floats(channels, 1, 3, 3), None, 1, 1, 1, channels]


def _deformed(s):
    batch, channels, *extents = s.images(share=16)
    offsets = floats(batch, 18, *(each - 2 for each in extents))
    return [floats(batch, channels, *extents), offsets, floats(channels, channels, 3, 3)]


def _deform_conv2d(x, offset, weight):
    """PyTorch has none outside torchvision, so this samples each tap's image and convolves it."""
    extents, counts = torch.tensor(x.shape[2:], device=x.device), offset.shape[2:]
    axes = [torch.arange(count, device=x.device) for count in counts]
    starts, total = torch.stack(torch.meshgrid(*axes, indexing="ij"), -1), 0
    for tap in range(9):
        row, column = divmod(tap, 3)
        places = starts + offset[:, 2 * tap : 2 * tap + 2].movedim(1, -1)
        places = torch.stack([places[..., 0] + row, places[..., 1] + column], -1)
        grid = ((2 * places + 1) / extents - 1).flip(-1)
        seen = functional.grid_sample(x, grid, align_corners=False)
        total = total + functional.conv2d(seen, weight[:, :, row, column, None, None])
    return total


def _unpooled(rank):
    def corners(x):
        """Each window's first position, as `max_pool` might give."""
        extents = [2 * each for each in x.shape[2:]]
        places = torch.arange(math.prod(extents), device=x.device).reshape(extents)
        return places[(slice(None, None, 2),) * rank].expand(x.shape)

    def arguments(s):
        shape = s.images(rank, share=8)
        return [floats(*shape), floats(*shape).then(corners), 2]

    return timed(f"max_unpool{rank}d", arguments)


def _patches(s):
    batch, channels, *extents = s.images(share=16)
    return [floats(batch, channels * 9, math.prod(each - 2 for each in extents)), extents, 3]


def _grid(s):
    batch, _, *extents = s.images()
    return [floats(*s.images()), floats(batch, *extents, 2, low=-1, high=1)]


def _heads(s):
    return [floats(*s.batched(*s.pick((8, 512, 64), (3, 77, 40)), share=4))] * 3


def _bag_starts(x):
    return torch.arange(len(x), device=x.device) * 8


def _bags(s):
    width = s.pick(256, 37)
    count = s.batched(8, width)[0]
    return [indices(count * 8, below=count), floats(count, width), floats(count).then(_bag_starts)]


def _classes(s):
    return [floats(*s.matrix), indices(s.matrix[0], below=s.matrix[1])]


def _to_signs(x):
    return x.sign() + (x == 0)


def _signs(*shape):
    return floats(*shape).then(_to_signs).constant()


def _ctc(s):
    batch, steps, classes = s.batched(*s.pick((128, 64), (37, 11)), share=32)
    return [
        floats(steps, batch, classes),
        integers(batch, 9, low=1, below=classes, dtype=torch.int64),
        integers(batch, low=steps, below=steps + 1, dtype=torch.int64),
        integers(batch, low=5, below=10, dtype=torch.int64),
    ]


def _ctc_loss(xp, x, *others):
    """PyTorch's gradient is right only through `log_softmax`."""
    return (functional if xp is torch else xp).ctc_loss(xp.log_softmax(x, -1), *others)


def _three_labels(x):
    labels = x.argsort(-1)
    labels[:, 3] = -1
    return labels


def _labels(s):
    shape = s.batched(s.pick(64, 11), share=32)
    return [floats(*shape), floats(*shape).then(_three_labels)]


def _recurrent(name):
    """The layers have their own random weights."""
    layer = functools.cache(lambda nn, size, device: getattr(nn, name)(size, size, device=device))

    def arguments(s):
        steps, width = s.pick((64, 256), (37, 50))
        return [floats(steps, s.batched(steps, width, share=16 * s.pick(1, 16))[0], width)]

    def run(xp, x):
        return layer(xp.nn, x.shape[-1], x.device)(x)[0]

    return program(f"nn.{name}", arguments, run, is_checked=False)


def _rows(count, draw=floats):
    return lambda s: [draw(*s.matrix)] * count


TIMINGS = [
    *alike("softmax log_softmax softmin", lambda s: [floats(*s.matrix), -1]),
    timed("glu", lambda s: [floats(*s.batched(2 * s.matrix[1])), -1]),
    timed("prelu", lambda s: [floats(*s.images()), *_per_channel(s, 1)]),
    timed("dropout", lambda s: [floats(*s.matrix), 0.3], is_checked=False),
    timed(
        "layer_norm",
        lambda s: [floats(*s.matrix), *[floats(s.matrix[1])] * 2],
        lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
    ),
    timed(
        "rms_norm",
        lambda s: [floats(*s.matrix), floats(s.matrix[1])],
        lambda x, weight: functional.rms_norm(x, weight.shape, weight),
    ),
    timed("group_norm", lambda s: [floats(*s.images()), s.pick(8, 5), *_per_channel(s, 2)]),
    timed("batch_norm", lambda s: [floats(*s.images()), None, None, *_per_channel(s, 2), True]),
    timed("instance_norm", lambda s: [floats(*s.images()), None, None, *_per_channel(s, 2)]),
    *map(_with_statistics, ("batch_norm", "instance_norm")),
    timed("local_response_norm", _images(3)),
    timed(
        "attention",
        _heads,
        lambda *heads: functional.scaled_dot_product_attention(*heads, is_causal=True),
        lambda *heads: ingle.attention(*heads, causal=True),
    ),
    *(_convolution("conv", rank) for rank in (1, 2, 3)),
    *(_convolution("conv_transpose", rank, stride=2) for rank in (1, 2, 3)),
    timed("conv2d: depthwise", _depthwise),
    timed("deform_conv2d", _deformed, _deform_conv2d),
    *(
        timed(f"{kind}_pool{rank}d", _images(*window, rank=rank))
        for rank in (1, 2, 3)
        for kind, window in {
            "max": (3, 2, 1),
            "avg": (3, 2, 1),
            "adaptive_avg": (4,),
            "adaptive_max": (4,),
        }.items()
    ),
    *map(_unpooled, (1, 2, 3)),
    timed("im2col", lambda s: [floats(*s.images(share=16)), 3], functional.unfold),
    timed("col2im", _patches, functional.fold),
    timed(
        "pixel_shuffle",
        lambda s: [floats(*s.batched(*s.pick((64, 64, 64), (12, 29, 31)))), 2],
        is_flattened=True,
    ),
    timed(
        "pixel_unshuffle",
        lambda s: [floats(*s.batched(*s.pick((64, 64, 64), (5, 30, 34)))), 2],
        is_flattened=True,
    ),
    timed("interpolate", lambda s: [floats(*s.images(share=4)), None, 2, "bilinear"]),
    timed("grid_sample", lambda s: [*_grid(s), "bilinear", "zeros", False]),
    timed("affine_grid", lambda s: [floats(s.images(share=1)[0], 2, 3), s.images(share=1), False]),
    timed("embedding_bag", _bags),
    timed(
        "bilinear",
        lambda s: [
            *[floats(*s.batched(s.pick(64, 7), share=64))] * 2,
            floats(*[s.pick(64, 7)] * 3),
        ],
    ),
    *alike("pairwise_distance cosine_similarity", _rows(2)),
    timed("normalize", _rows(1)),
    *alike("cross_entropy nll_loss multi_margin_loss", _classes),
    *alike(
        """mse_loss l1_loss huber_loss smooth_l1_loss poisson_nll_loss binary_cross_entropy
        binary_cross_entropy_with_logits multilabel_soft_margin_loss""",
        _rows(2, fractions),
    ),
    timed(
        "kl_div",
        _rows(2, fractions),
        functools.partial(functional.kl_div, reduction="batchmean"),
        functools.partial(ingle.kl_div, reduction="batchmean"),
    ),
    timed("gaussian_nll_loss", _rows(3, fractions)),
    *alike("triplet_margin_loss triplet_margin_with_distance_loss", _rows(3)),
    timed("cosine_embedding_loss", lambda s: [*_rows(2)(s), _signs(s.matrix[0])]),
    timed("margin_ranking_loss", lambda s: [*_rows(2)(s), _signs(*s.matrix)]),
    *alike("hinge_embedding_loss soft_margin_loss", lambda s: [*_rows(1)(s), _signs(*s.matrix)]),
    # PyTorch's CUDA gradient has a race past 32 classes. With no barrier between them, one thread
    # adds to the last target's gradient while another scales it by the upstream one.
    timed("multilabel_margin_loss", _labels, is_gradient_checked=False),
    program("ctc_loss", _ctc, _ctc_loss),
    *map(_recurrent, ("LSTM", "GRU")),
]
