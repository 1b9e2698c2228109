"""The paths that flex takes for big tensors give what the reference gives."""

import numpy as np
import pytest

import ingle
from ingle import testing

SHAPE = (7, 43, 515)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: ingle.gelu(x) * w,
        lambda x, w: ingle.softmax(x * w),
        lambda x, w: ingle.log_softmax(x * w),
        lambda x, w: ingle.layer_norm(x, w, -w),
        lambda x, w: ingle.rms_norm(x, w),
        lambda x, w: ingle.nextafter(x, 0) * w,
        lambda x, w: ingle.cross_entropy(x * w, x.argmin(-1), reduction="none"),
        lambda x, w: ingle.topk((x * w).reshape(7, -1).round(), 50).values,
    ],
)
def test_values_and_gradients(function):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape).astype(np.float32) for shape in (SHAPE, SHAPE[-1])]

    def results(device):
        leaves = [ingle.asarray(x, device=device.autodiff()).require_grad() for x in arrays]
        out = function(*leaves)
        grads = (out * out).sum().backward()
        return ingle.read(out, *(leaf.grad(grads) for leaf in leaves))

    for got, wanted in zip(
        results(ingle.Device.flex()), results(ingle.Device.ndarray()), strict=True
    ):
        testing.assert_close(got, wanted)
