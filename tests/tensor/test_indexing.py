"""Reading and assignment against NumPy, with generated keys."""

import hypothesis.extra.numpy as arrays
import hypothesis.strategies as st
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings

import ingle

seeded = settings(
    max_examples=60,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


@st.composite
def mixed_keys(draw, shape):
    """Integers, slices, index arrays and at most one mask, with `None` and `...` between them."""
    parts, axis, has_mask = [], 0, False
    while axis < len(shape):
        size = shape[axis]
        position = st.integers(-size, size - 1)
        kind = draw(st.sampled_from(["slice", "mask", *(["int", "array"] if size else [])]))
        if kind == "mask" and not has_mask:
            parts.append(draw(arrays.arrays(bool, shape[axis : axis + draw(st.integers(0, 2))])))
            axis, has_mask = axis + parts[-1].ndim, True
            continue
        if kind == "array":
            index_shape = draw(st.sampled_from([(1,), (2, 1), (3, 1, 1)]))
            parts.append(draw(arrays.arrays(np.int32, index_shape, elements=position)))
        else:
            parts.append(draw(position if kind == "int" else st.slices(size)))
        axis += 1
    if draw(st.booleans()):
        start = draw(st.integers(0, len(parts)))
        parts[start : start + draw(st.integers(0, 1))] = [...]
    if draw(st.booleans()):
        parts.insert(draw(st.integers(0, len(parts))), None)
    return tuple(parts)


@st.composite
def cases(draw):
    shape = draw(arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4))
    key = draw(mixed_keys(shape) | arrays.basic_indices(shape, allow_newaxis=True))
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape), key, draw(st.booleans())


def placed(key, device, on_device):
    if not on_device or not isinstance(key, tuple):
        return key
    return tuple(ingle.asarray(k, device=device) if isinstance(k, np.ndarray) else k for k in key)


@seeded
@given(cases())
def test_reading_and_its_gradient(device, case):
    array, key, on_device = case
    x = ingle.asarray(array, device=device.autodiff()).require_grad()
    taken = x[placed(key, device, on_device)]
    np.testing.assert_array_equal(taken.numpy(), array[key], strict=True)
    uses = np.bincount(np.ravel(array[key]).astype(int), minlength=array.size)
    np.testing.assert_array_equal(x.grad(taken.backward()).numpy().ravel(), uses)


@seeded
@given(cases(), st.integers(0, 3))
def test_assignment(device, case, dropped_axes):
    array, key, on_device = case
    x, shape = ingle.asarray(array, device=device), array[key].shape[dropped_axes:]
    values = -np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)
    x[placed(key, device, on_device)] = ingle.asarray(values, device=device)
    array[key] = values
    np.testing.assert_array_equal(x.numpy(), array, strict=True)


@pytest.mark.parametrize(
    "key",
    [
        [],
        [[0], [1]],
        True,
        False,
        (0, True),
        range(2),
        [True, False],
        np.uint8(1),
        np.array(1),
        (np.array([0, 1]), ..., np.array([1, 2])),
        slice(np.int64(1), 10**30),
        slice(None, None, -(10**30)),
    ],
    ids=str,
)
def test_unusual_keys(device, key):
    array = np.arange(6, dtype=np.float32).reshape(2, 3)
    x = ingle.asarray(array, device=device)
    np.testing.assert_array_equal(x[key].numpy(), array[key], strict=True)
    x[key], array[key] = 9, 9
    np.testing.assert_array_equal(x.numpy(), array)


@pytest.mark.parametrize(
    "key",
    [2, (0, 0, 0), (..., ...), 0.5, "a", [0.5], [[0], [0, 1]], [2], [True], ([0, 1], [0, 1, 2])],
    ids=str,
)
def test_a_bad_key_is_refused_and_changes_nothing(device, key):
    x = ingle.ones((2, 3), device=device)
    with pytest.raises(ingle.IndexingError):
        x[key]
    with pytest.raises(ingle.IndexingError):
        x[key] = 0
    assert float(x.sum()) == 6


def test_a_mask_on_another_device_is_refused():
    x = ingle.ones(3, device="flex")
    with pytest.raises(ingle.DeviceMismatchError):
        x[ingle.ones(3, device="ndarray") > 0]


def test_assigning_a_number_through_a_mask_reads_nothing(device, monkeypatch):
    x = ingle.arange(4.0, device=device)
    with monkeypatch.context() as patched:
        patched.setattr(ingle.Tensor, "item", None)
        x[x > 1] = 0
    assert x.tolist() == [0, 1, 0, 0]
