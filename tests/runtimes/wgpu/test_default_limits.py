"""The op table again, on a device with WebGPU's default limits and no optional feature."""

import numpy as np
import pytest

import ingle
from ingle import testing


@pytest.mark.parametrize("row", testing.essential_rows(), ids=lambda row: row.name)
def test_the_table(row, weakest):
    testing.check_values(row, weakest)
    testing.check_gradients(row, weakest)
    testing.check_errors(row, weakest)


def test_dtypes_are_reported_truthfully(weakest):
    for dtype in (ingle.bool, ingle.int8, ingle.uint16, ingle.float16, ingle.bfloat16):
        assert weakest.supports_dtype(dtype)
        assert not weakest.dtype_usage(dtype).accelerated
    for dtype in (ingle.int64, ingle.uint64, ingle.float64, ingle.complex128):
        assert not weakest.supports_dtype(dtype)
        with pytest.raises(ingle.DTypeError, match=dtype.name):
            ingle.ones(2, dtype=dtype, device=weakest)


def test_many_operands_fit_eight_bindings(weakest):
    arrays = np.random.default_rng(0).random((20, 5), np.float32)
    total = sum(ingle.asarray(each, device=weakest) for each in arrays)
    np.testing.assert_allclose(total.numpy(), arrays.sum(0), 1e-6)


def test_many_index_checks_share_a_binding(weakest):
    tables = [ingle.asarray(np.arange(size, dtype="f"), device=weakest) for size in range(4, 9)]

    def total(last):
        positions = ingle.asarray([1, last], device=weakest)
        return sum(table[positions] for table in tables).tolist()

    assert total(3) == [5, 15]
    with pytest.raises(IndexError, match="size 4"):
        total(4)


def test_many_totals_fit_shared_memory(weakest):
    x = ingle.asarray(np.ones((2, 300), "f"), device=weakest)
    assert sum((x * k).sum(1) for k in range(1, 19)).tolist() == [171 * 300] * 2


def test_a_tensor_may_pass_the_binding_limit(weakest):
    table = ingle.arange(2**25 + 2**10, device=weakest).reshape(-1, 2**10)
    weakest.flush()
    rows = ingle.asarray([0, 2**15 - 1, 2**15], device=weakest)
    assert table[rows][:, -1].tolist() == [2**10 - 1, 2**25 - 1, 2**25 + 2**10 - 1]


def test_a_tensor_past_the_buffer_limit_is_refused_with_the_limit(weakest):
    with pytest.raises(MemoryError, match="268,435,456"):
        (ingle.ones(2**26 + 1, device=weakest) + 1).numpy()
    with pytest.raises(MemoryError, match="268,435,456"):
        ingle.asarray(np.zeros(2**26 + 1, "f"), device=weakest)
    assert ingle.ones(2, device=weakest).sum().item() == 2


def test_indices_past_32_bits_are_refused(weakest):
    x = ingle.asarray(np.ones(2**16, "f"), device=weakest)
    with pytest.raises(ingle.UnsupportedError, match="64-bit indices"):
        (x[:, None] * x).sum(1).numpy()


def test_a_profile_uses_the_systems_clock(weakest):
    x = ingle.asarray([1.0, 2.0], device=weakest)
    _, profile = weakest.profile(lambda: x * 2, flush=True)
    assert profile.timing_method == "system"
    assert profile.duration > 0


def test_an_imported_model_runs_on_int32(weakest, tmp_path):
    torch = pytest.importorskip("torch")
    source = torch.nn.Sequential(torch.nn.Embedding(5, 3), torch.nn.BatchNorm1d(3))
    tokens = torch.tensor([4, 0, 2])
    ingle.save_imported(tmp_path / "model", ingle.from_torch(source, tokens, device="flex"))
    model = ingle.load_imported(tmp_path / "model", device=weakest)
    np.testing.assert_allclose(model(tokens).numpy(), source(tokens).detach(), atol=1e-5)
    assert model[1].num_batches_tracked == 1
    with pytest.raises(ingle.RangeError, match="4294967296 doesn't fit int32"):
        model(torch.tensor([2**32, 0, 2]))
