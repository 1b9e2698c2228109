"""The parts of scatter's reductions that the op table doesn't reach without a GPU."""

import numpy as np
import pytest

import ingle
from ingle.compiler.render import cuda
from ingle.functions.shape.scatter_reductions import extreme_by_bits
from ingle.runtimes.rtc import gpu_target
from ingle.testing.inputs import edge_values
from tests.dry_runtime import DryRuntime


@pytest.mark.parametrize("mode", ["max", "min"])
@pytest.mark.parametrize("dtype", [ingle.bfloat16, ingle.float32, ingle.float64])
def test_floats_are_ordered_by_their_bits(flex, dtype, mode):
    edges = np.concatenate([edge_values(dtype), -edge_values(dtype)])
    x, values = (each.ravel() for each in np.meshgrid(edges, edges))
    operands = [ingle.asarray(each, device=flex) for each in (x, np.arange(x.size), values)]
    found = extreme_by_bits(*operands, axis=0, mode=mode).numpy()
    combine = np.maximum if mode == "max" else np.minimum
    np.testing.assert_array_equal(
        found.astype(float), combine(x.astype(float), values.astype(float))
    )


def test_a_gpu_scatters_float_maxima_in_parallel(dry_device, monkeypatch):
    monkeypatch.setattr(DryRuntime, "name", "cuda")
    device, sources = dry_device(gpu_target(32, 132), cuda.render)
    values = ingle.asarray(np.ones(1000, np.float32), device=device)
    indices = ingle.asarray(np.zeros(1000, np.int32), device=device)
    ingle.scatter(values[:10], indices, values, mode="max").numpy()
    assert any("atomicMax" in source for source in sources)


def test_the_second_derivative_of_a_product_at_zeros(flex):
    indices = ingle.asarray([0, 0], device=flex)

    def product(x):
        return ingle.scatter(x[:1], indices, x[1:], mode="prod").sum()

    x = ingle.asarray([3.0, 0.0, 0.0], device=flex)
    assert ingle.grad(lambda x: ingle.grad(product)(x)[1])(x).tolist() == [0, 0, 3]
