"""No write is ever seen through a tensor that is no view, though it may share memory."""

import copy

import numpy as np
import pytest

import ingle

SHARERS = {
    "copy": copy.copy,
    "copy of a view": lambda x: x[1:].copy(),
    "detach": lambda x: x.detach(),
    "flatten": lambda x: x.flatten(),
    "repeat": lambda x: ingle.repeat(x, 1),
    "tile with no counts": lambda x: ingle.tile(x, ()),
    "meshgrid": lambda x: ingle.meshgrid(x)[0],
    "diagonal": lambda x: ingle.linalg.diagonal(x.reshape(2, 2)),
    "transposing einsum": lambda x: ingle.einsum("ij->ji", x.reshape(2, 2)),
    "einsum of a diagonal": lambda x: ingle.einsum("ii->i", x.reshape(2, 2)),
    "stack": lambda x: ingle.stack([x], axis=1),
    "pad that cuts": lambda x: ingle.pad(x, (-1, 0), "edge"),
    "pixel_shuffle": lambda x: ingle.pixel_shuffle(x.reshape(4, 1, 1), 1),
    "pixel_unshuffle": lambda x: ingle.pixel_unshuffle(x.reshape(4, 1, 1), 1),
    "interpolate": lambda x: ingle.interpolate(x.reshape(4, 1, 1), 1),
    "max_pool": lambda x: ingle.max_pool1d(x.reshape(4, 1), 1),
    "avg_pool": lambda x: ingle.avg_pool1d(x.reshape(4, 1), 1),
    "adaptive pool": lambda x: ingle.adaptive_avg_pool1d(x.reshape(4, 1), 1),
    "dropout": lambda x: ingle.dropout(x, 0.0),
    "unfold": lambda x: ingle.unfold(x, 1, 1),
    "matrix_power": lambda x: ingle.linalg.matrix_power(x.reshape(2, 2), 1),
    "asarray": ingle.asarray,
    "astype": lambda x: x.astype(x.dtype),
    "to_device": lambda x: x.to_device(x.device),
    "positive": lambda x: +x,
    "clip": ingle.clip,
    "concat": lambda x: ingle.concat([x]),
    "roll": lambda x: ingle.roll(x, 0),
    "tile": lambda x: ingle.tile(x, 1),
    "pad": lambda x: ingle.pad(x, 0, "edge"),
    "diff": lambda x: ingle.diff(x, n=0),
    "einsum": lambda x: ingle.einsum("i->i", x),
    "sum over no axes": lambda x: x.sum(()),
    "imaginary part": lambda x: ingle.to_complex(0.0, x).imag,
    "pending result": lambda x: x * 1,
}


def write_everywhere(x):
    for _ in range(3):  # A repeated update may take a faster path, in place.
        x += 1
        x[0] = -1
        x[[1]] = -2


@pytest.mark.parametrize("share", SHARERS.values(), ids=SHARERS)
def test_neither_side_sees_the_others_writes(device, share):
    expected = share(ingle.arange(4.0, device=device)).tolist()
    for _ in range(2):
        x = ingle.asarray([0.0, 1, 2, 3], device=device)
        other = share(x)
        write_everywhere(x)
        assert other.tolist() == expected
        x = ingle.asarray([0.0, 1, 2, 3], device=device)
        other = share(x)
        write_everywhere(other)
        assert x.tolist() == [0, 1, 2, 3]


def test_a_tensor_updated_from_itself(device):
    x, array = ingle.arange(5.0, device=device), np.arange(5.0)
    for _ in range(3):
        for each in (x, array):
            each[1:] = each[:-1]
            each += each[::-1]
            each *= each
            each[::-1] = each
            each %= 7
    assert x.tolist() == array.tolist()


def test_two_names_for_one_tensor_agree(device):
    x = y = ingle.zeros(2, device=device)
    x += 1
    y[0] = 5
    assert x is y
    assert x.tolist() == [5, 1]


def test_a_read_is_the_readers_own(device):
    x = ingle.zeros(2, device=device)
    x.numpy()[0] = np.asarray(x)[1] = 1
    assert x.tolist() == [0, 0]


def test_an_update_keeps_shape_and_dtype(device):
    x = ingle.ones(2, dtype=ingle.int32, device=device)
    with pytest.raises(ingle.DTypeError, match="float32 result"):
        x /= 2
    with pytest.raises(ingle.ShapeError, match=r"\(3, 2\)"):
        x += ingle.ones((3, 2), dtype=ingle.int32, device=device)
    assert x.tolist() == [1, 1]
