"""Losses and distances, against PyTorch. Half-precision inputs give a float32 loss."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ingle.core import dtypes
from ingle.core.errors import ArgumentError, DTypeError, IndexingError, ShapeError
from ingle.testing.builders import like_torch
from ingle.testing.inputs import Input, given, indices, tensor
from ingle.testing.row import (
    BadCall,
    Row,
    Sample,
    call,
    derived,
    first_and_one_other,
    point,
    refuses,
)


def _loss(name: str, samples: Sequence[Sample], *bad_calls: BadCall, **traits: Any) -> Row:
    thinned = first_and_one_other(samples)
    return like_torch(
        name, thinned, *bad_calls, result=lambda dtype, _: dtypes.accumulator(dtype), **traits
    )


def _integers(values: Any) -> Input:
    return given(values, dtypes.int32)


def _class_loss(name: str, *samples: Sample) -> Row:
    def reference(torch: Any, x: Any, *args: Any, axis: int = -1, **options: Any) -> Any:
        return getattr(torch.nn.functional, name)(x.movedim(axis, 1), *args, **options)

    shared = [
        call(_X, _integers([3, -100, 0])),
        call(_X, _CLASSES, _SHARES, ignore_index=2),
        call(tensor(2, 4, 3), indices(2, 3, size=4), axis=1, reduction="none"),
        call(tensor(2, 3, 4), indices(2, 3, size=4), reduction="sum"),
    ]
    return _loss(
        name,
        [*shared, *samples],
        refuses(IndexingError, "4", _X, _integers([0, 4, 1])),
        refuses(IndexingError, "index -1 is out of range", _X, _integers([0, -1, 1])),
        refuses(ShapeError, "axis=1", tensor(2, 4, 3), indices(2, 3, size=3)),
        refuses(ShapeError, "one weight each", _X, _CLASSES, tensor(3)),
        refuses(DTypeError, "targets", _X, tensor(3)),
        refuses(ArgumentError, "'total'", _X, _CLASSES, reduction="total"),
        reference=reference,
    )


def _regression(name: str, *bad_calls: BadCall, **options: Any) -> Row:
    samples = [call(_X, _X), call(_X, _X, reduction="none", **options)]
    return _loss(name, samples, refuses(ShapeError, "equal", tensor(3, 1), tensor(3)), *bad_calls)


def _soft_margin_loss(torch: Any, x: Any, targets: Any) -> Any:
    """PyTorch's own overflows."""
    return -torch.nn.functional.logsigmoid(x * targets).mean()


_HIDES_NAN = {"nan": "PyTorch leaves a NaN score out of the loss."}
_X, _WEIGHT, _PROBS = tensor(3, 4), tensor(4, low=0.5), tensor(3, 4, low=0.05, high=0.95)
_SHARES = _WEIGHT.spared("large", "small", because="Times such a loss, it is beyond float32.")
_NO_PROBABILITY = "An infinite target makes the two terms opposite infinities."
_CLASSES, _SIGNS = _integers([3, 2, 0]), _integers([1, -1, -1])
_LOG_PROBS = tensor(6, 3, 4).then(lambda x: x - np.log(np.exp(x).sum(-1, keepdims=True)))
_LABELS = _integers([[1, 1, 2], [3, 2, -1], [9, 9, 9]])
_FRAMES, _LENGTHS = [6, 4, 5], [3, 2, 0]

ROWS = [
    _class_loss(
        "cross_entropy",
        call(_X, _CLASSES, _SHARES, ignore_index=2, label_smoothing=0.2),
        call(_X, _PROBS, _WEIGHT, label_smoothing=0.1),
        call(given([[1000, -np.inf, 999]]), _integers([2])),
    ),
    _class_loss("nll_loss"),
    _loss(
        "binary_cross_entropy",
        [call(_PROBS, _PROBS, _WEIGHT), call(given([0, 1, 0, 1]), given([0, 0, 1, 1]))],
    ),
    _loss(
        "binary_cross_entropy_with_logits",
        [
            call(
                _X, _PROBS.spared("infinity", because=_NO_PROBABILITY), _WEIGHT, pos_weight=_WEIGHT
            ),
            call(
                given([-200, 0, 200], smooth=True),
                given([1, 1, 0], smooth=True).spared("infinity", because=_NO_PROBABILITY),
                reduction="none",
            ),
        ],
        refuses(ShapeError, "weight", _X, _PROBS, tensor(3)),
    ),
    _loss(
        "kl_div",
        [
            call(_X, _PROBS, reduction="batchmean"),
            call(_X, _X, reduction="sum", log_target=True),
            call(tensor(3), given([0, 0.5, 0.5]), reduction="none"),
        ],
    ),
    _regression("mse_loss", refuses(DTypeError, "predictions", _CLASSES, _CLASSES)),
    _regression("l1_loss"),
    _regression("huber_loss", refuses(ArgumentError, "delta", _X, _X, delta=0), delta=0.5),
    _regression("smooth_l1_loss", refuses(ArgumentError, "beta", _X, _X, beta=-1), beta=2.0),
    _loss(
        "poisson_nll_loss",
        [call(_X, _PROBS), call(_PROBS, tensor(3, 4, low=0, high=5), log_input=False, full=True)],
    ),
    _loss(
        "gaussian_nll_loss",
        [call(_X, _X, _PROBS), call(_X, _X, tensor(3, low=0.5), full=True, reduction="none")],
        refuses(ShapeError, "var", _X, _X, tensor(2)),
    ),
    _loss(
        "cosine_embedding_loss",
        [call(_X, _X, _SIGNS, -0.5)],
        refuses(ShapeError, "one target each", _X, _X, tensor(4)),
    ),
    _loss("margin_ranking_loss", [call(tensor(3), tensor(3), _SIGNS, 2.0)]),
    _loss(
        "triplet_margin_loss",
        [call(_X, _X, _X), call(_X, _X, _X, 2.0, p=3, swap=True)],
        points=[
            point(
                call(*(given([[2**20 + x, 2**20]]) for x in (0, 4, 2)), eps=0), 0, [1, 0], [-1, 0]
            )
        ],
        excused={
            **dict.fromkeys(("offset", "large"), "A far anchor's two distances round alike."),
            "infinity gradient": "An infinite distance has no direction.",
        },
    ),
    _loss(
        "ctc_loss",
        [
            call(_LOG_PROBS, _LABELS, _FRAMES, _LENGTHS),
            call(_LOG_PROBS, _LABELS, _integers([3, 4, 0]), _integers(_LENGTHS), 0, "none"),
            call(_LOG_PROBS, _LABELS, [3, 4, 5], _LENGTHS, zero_infinity=True),
            call(tensor(5, 4), _integers([0, 1]), [5], [2], blank=3, reduction="sum"),
        ],
        refuses(ArgumentError, "input_lengths .* 6", _LOG_PROBS, _LABELS, [7, 4, 5], _LENGTHS),
        refuses(IndexingError, "range", _LOG_PROBS, _LABELS, _FRAMES, _integers([4, 2, 0])),
        refuses(IndexingError, "9", _LOG_PROBS, _LABELS, _FRAMES, [3, 2, 1]),
        refuses(ArgumentError, "blank 4", _LOG_PROBS, _LABELS, _FRAMES, _LENGTHS, 4),
        refuses(ShapeError, "batch of 3", _LOG_PROBS, _LABELS, [6], _LENGTHS),
    ),
    like_torch(
        "normalize",
        [call(_X, axis=1), call(_X, 1.0, axis=0).optional(), call(given([[0, 0]])).optional()],
    ),
    like_torch("cosine_similarity", [call(_X, tensor(1, 4), axis=1)]),
]
ROWS += derived(
    _loss("hinge_embedding_loss", [call(tensor(3), _SIGNS, 2.0)]),
    _loss("soft_margin_loss", [call(tensor(3), _SIGNS)], reference=_soft_margin_loss),
    _loss(
        "multilabel_soft_margin_loss",
        [call(_X, _PROBS.spared("infinity", because=_NO_PROBABILITY), _WEIGHT)],
    ),
    _loss(
        "multi_margin_loss",
        [
            call(_X, _CLASSES),
            call(
                _X,
                _CLASSES,
                2,
                0.5,
                _SHARES.spared("infinity", because="0 times it is NaN."),
                reduction="none",
            ),
        ],
        refuses(IndexingError, "index -1 is out of range", _X, _SIGNS),
        refuses(ArgumentError, "1 or 2", _X, _CLASSES, 3),
        excused=_HIDES_NAN,
    ),
    _loss(
        "multilabel_margin_loss",
        [call(_X, _integers([[3, 0, -1, 1], [2, 2, 1, -1], [-1, 0, 0, 0]]))],
        refuses(IndexingError, "4", tensor(2), _integers([4, -1])),
        excused=_HIDES_NAN,
    ),
    _loss(
        "triplet_margin_with_distance_loss",
        [call(_X, _X, _X, distance_function=lambda a, b: abs(a - b).sum(-1), swap=True)],
        excused=dict.fromkeys(("offset", "large"), "A far anchor's two distances round alike."),
    ),
)
