import copy
import json
import math
import pickle

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ingle
from ingle import Device, QuantizationError, QuantScheme, nn, store

FLEX = Device.flex()
RANGES = {"q8s": (-127, 127), "q4s": (-7, 7), "q2s": (-1, 1)}
RANGES |= {"q8f": (-128, 127), "q4f": (-8, 7), "q2f": (-2, 1)}
RANGES |= {"e4m3": (-448, 448), "e5m2": (-57344, 57344), "e2m1": (-6, 6)}
SMALL_FLOATS = {
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e2m1": ml_dtypes.float4_e2m1fn,
}


def floats(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def by_rows(x, value, reduce=np.max):
    """The reference, with a scale for each row."""
    low, high = RANGES[value]
    scales = reduce(abs(x), -1, keepdims=True) / np.float32((high - low) / 2)
    scaled = np.clip(x / scales, low, high)
    codes = scaled.astype(SMALL_FLOATS[value]) if value in SMALL_FLOATS else scaled.round()
    return codes.astype(np.float32) * scales


def quantized(x, scheme, device=FLEX, **options):
    return ingle.asarray(x, device=device).quantize(scheme, **options)


@pytest.mark.parametrize("value", RANGES)
def test_each_value_format_matches_the_reference(value, device):
    x = floats(6, 32)
    # With a full range, the peak lies halfway between two codes; a positive one clips either way.
    x[:, ::16] = abs(x[:, ::16]) + 4
    q = quantized(x, QuantScheme(value, 16), device)
    expected = by_rows(x.reshape(-1, 16), value).reshape(x.shape)
    np.testing.assert_allclose(q.dequantize().numpy(), expected, rtol=1e-6)
    bits = {"e4m3": 8, "e5m2": 8, "e2m1": 4}.get(value) or int(value[1])
    assert (q.nbytes, q.shape, q.dtype) == (x.size * bits // 8 + 12 * 4, x.shape, ingle.float32)


@pytest.mark.parametrize("value", SMALL_FLOATS)
def test_small_floats_round_every_code_and_midpoint_as_ml_dtypes_does(value):
    codes = np.arange(16 if value == "e2m1" else 256, dtype=np.uint8)
    exact = codes.view(SMALL_FLOATS[value]).astype(np.float32)
    exact = np.unique(exact[np.isfinite(exact)])
    middles = (exact[1:] + exact[:-1]) / 2
    x = np.concatenate([exact, middles, np.nextafter(middles, 0), np.nextafter(middles, 1e9)])
    assert quantized(x, value).tolist() == x.astype(SMALL_FLOATS[value]).astype("f4").tolist()


def test_absmean_gives_ternary_weights(device):
    x = floats(3, 8)
    q = quantized(x, QuantScheme("q2s", 8), device, calibration=" AbsMean")
    np.testing.assert_allclose(q.numpy(), by_rows(x, "q2s", np.mean), rtol=1e-5)


@pytest.mark.parametrize("global_scale", [False, True])
@pytest.mark.parametrize(
    ("scale_dtype", "size", "slack"),
    [("float16", 2, 1.001), ("bfloat16", 2, 1.01), ("e4m3", 1, 1.125), ("e8m0", 1, 2)],
)
def test_narrow_scales_round_up(scale_dtype, size, slack, global_scale, device):
    x = floats(16, 4) * 100
    q = quantized(x, QuantScheme("q8s", 4, scale_dtype, global_scale), device)
    ratios = q._packed.scales().numpy() / (abs(x).max(1, keepdims=True) / 127)
    assert ratios.min() >= 1 - 1e-6 and ratios.max() <= slack
    assert (abs(q.numpy() - x) <= q._packed.scales().numpy() * 0.501).all()
    assert q.nbytes == 64 + 16 * size + 4 * global_scale


def test_a_global_scale_brings_narrow_scales_into_range():
    x = floats(4, 16) * 1e9
    with pytest.raises(QuantizationError, match=r"e4m3 can't hold.*global_scale"):
        quantized(x, QuantScheme("q8s", 16, "e4m3"))
    q = quantized(x, QuantScheme("q8s", 16, "e4m3", global_scale=True))
    np.testing.assert_allclose(q.numpy(), x, atol=2e7)


@pytest.mark.parametrize(
    "x", [np.zeros((2, 3)), np.zeros((0, 3)), np.array(-7.0), np.zeros((3, 0))]
)
@pytest.mark.parametrize("scheme", ["q4s", QuantScheme("q4s", None, "float16", True)])
def test_zeros_and_odd_shapes(x, scheme):
    result = quantized(x, scheme).numpy()
    np.testing.assert_allclose(result, x, rtol=1e-6, strict=True)


def test_the_greatest_float16_stays_finite():
    q = quantized(np.array([65504, -65504], np.float16), "q4f")
    assert q.dtype is ingle.float16 and np.isfinite(q.numpy()).all()


def test_bad_input_is_named(device):
    for scheme in ("q8s", QuantScheme("e2m1", 2, "e4m3"), QuantScheme("q4s", 1, "e8m0", True)):
        for bad in (math.nan, -math.inf):
            with pytest.raises(QuantizationError, match="1 of 2 are infinite or NaN"):
                quantized([1.0, bad], scheme, device)
    with pytest.raises(QuantizationError, match=r"block \(32,\) doesn't divide \(2, 48\)"):
        quantized(floats(2, 48), QuantScheme("q8s", 32), device)
    with pytest.raises(ingle.DTypeError, match="quantize"):
        quantized([1, 2], "q8s", device)
    with pytest.raises(ingle.ArgumentError, match=r"one of q8s.*not 'int8'"):
        QuantScheme("int8")


def test_scales_follow_a_transpose(device):
    q = quantized([[127.0, 1], [254, 2]], QuantScheme("q8s", (1, 2)), device).T
    assert q.scheme.block == (2, 1)
    assert q.dequantize().tolist() == [[127, 254], [1, 2]]


def divisors(n):
    return st.sampled_from([d for d in range(1, n + 1) if n % d == 0])


def draw_layout_op(draw, shape):
    """A function of a tensor of `shape`."""
    axis = draw(st.integers(0, len(shape) - 1))
    size = shape[axis]
    match draw(st.sampled_from(["permute", "reshape", "slice", "gather", "broadcast", "unfold"])):
        case "permute":
            order = draw(st.permutations(range(len(shape))))
            return lambda x: ingle.permute_dims(x, order)
        case "reshape":
            first = draw(divisors(math.prod(shape)))
            sizes = (first, draw(divisors(math.prod(shape) // first)), -1)
            return lambda x: x.reshape(sizes)
        case "slice":
            key = tuple(draw(st.just(slice(None)) | st.slices(each)) for each in shape)
            return lambda x: x[key]
        case "gather":
            sizes = [3 if i == axis else draw(st.sampled_from([1, n])) for i, n in enumerate(shape)]
            indices = np.random.default_rng(draw(st.integers(0, 9))).integers(-size, size, sizes)
            return lambda x: ingle.take_along_axis(
                x, ingle.asarray(indices, device=FLEX), axis=axis
            )
        case "broadcast":
            return lambda x: x.broadcast_to((2, *(3 if each == 1 else each for each in shape)))
    window, step = draw(st.integers(1, size)), draw(st.integers(1, 3))
    return lambda x: ingle.unfold(x, window, step, axis=axis)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.data())
@pytest.mark.slow
def test_layout_and_selection_stay_quantized_and_exact(data):
    shape = data.draw(st.lists(st.sampled_from([1, 3, 4, 6, 8]), min_size=1, max_size=3))
    block = data.draw(st.none() | st.tuples(*map(divisors, shape)))
    if data.draw(st.booleans()):
        value = data.draw(st.sampled_from(["q8s", "q4f", "q2s", "e2m1"]))
        scheme = QuantScheme(value, block, "e4m3", data.draw(st.booleans()))
    else:
        value, outer = data.draw(st.sampled_from(["q8a", "q5a", "q6f", "q3s", "q4n"])), None
        if block and data.draw(st.booleans()):
            outer = [b * data.draw(divisors(n // b)) for n, b in zip(shape, block, strict=True)]
        scheme = QuantScheme(value, block, "float16", super_block=outer)
    q = quantized(floats(*shape), scheme)
    dense = q.dequantize()
    for _ in range(3):
        if q.size:
            op = draw_layout_op(data.draw, q.shape)
            q, dense = op(q), op(dense)
            assert q.is_quantized and not dense.is_quantized
            np.testing.assert_array_equal(q.numpy(), dense.numpy(), strict=True)


def test_whole_blocks_keep_their_size(device):
    q = quantized(floats(6, 64), QuantScheme("q4s", 32), device)
    rows = ingle.embedding(ingle.asarray([[5], [0]], device=device), q)
    assert (rows.scheme.block, rows.nbytes) == ((1, 1, 32), q.nbytes // 3)
    assert rows.tolist() == q.numpy()[[[5], [0]]].tolist()
    assert q[:, 32:].nbytes == q.nbytes // 2 and q.reshape(-1).nbytes == q.nbytes


USES = [
    *(lambda x: x + 1, lambda x: 2 / (x * x + 1), lambda x: x.dequantize() - x, lambda x: x < 0.5),
    *(lambda x: x @ x.T, lambda x: -(x**2), lambda x: x.sum(0), lambda x: x.astype("float16")),
    *(ingle.softmax, ingle.layer_norm, ingle.var, ingle.argmax, ingle.zeros_like, ingle.tril),
    *(lambda x: ingle.concat([x, x]), lambda x: ingle.where(x > 0, x, 0), lambda x: x[x > 0] + 0),
    *(lambda x: ingle.attention(x, x, x), lambda x: ingle.asarray(np.from_dlpack(x), device=FLEX)),
]


@pytest.mark.parametrize("use", USES)
def test_it_is_usable_wherever_a_tensor_is(use):
    q = quantized(floats(4, 8), QuantScheme("q4s", 4))
    expected, result = use(q.dequantize()), use(q)
    assert not result.is_quantized
    np.testing.assert_array_equal(result.numpy(), expected.numpy(), strict=True)


def test_an_update_requantizes_and_reaches_no_other_tensor(device):
    q = quantized([[127.0, 1], [254, 2]], QuantScheme("q8s", 2), device)
    others = [q.detach(), copy.copy(q), copy.deepcopy(q), pickle.loads(pickle.dumps(q))]
    q *= 2
    q[0, 1] = 4.4
    assert q.is_quantized and q.tolist() == [[254, 4], [508, 4]]
    for other in others:
        assert other.is_quantized and other.tolist() == [[127, 1], [254, 2]]


@pytest.mark.parametrize(
    ("scheme", "calibration", "dtype"),
    [
        (QuantScheme("q4f", 8), "minmax", "float32"),
        (QuantScheme("q4f", 8, "e4m3", global_scale=True), "minmax", "float32"),
        (QuantScheme("q8f", 8, "float16"), "minmax", "float16"),
        (QuantScheme("q2s", 8), "absmean", "float32"),
        (QuantScheme("q2s"), "absmean", "float32"),
    ],
)
def test_an_update_leaves_the_other_elements(device, scheme, calibration, dtype):
    q = ingle.asarray(floats(4, 16), dtype=dtype, device=device).quantize(scheme, calibration).T
    expected = q.numpy().copy()
    expected[3, 0] = expected[:, 1] = 0
    for _ in range(2):
        q[3, 0] = 0
        q[:, 1] = 0
        q += 0
    np.testing.assert_array_equal(q.numpy(), expected)


@pytest.mark.parametrize(
    "scheme", [QuantScheme("q8s"), QuantScheme("q8s", 8, "e4m3", global_scale=True)]
)
def test_an_update_takes_a_new_scale_when_it_needs_one(device, scheme):
    q = quantized(floats(4, 16), scheme, device)
    q[0, 0] = 1000
    assert q[0, 0].item() == pytest.approx(1000, rel=0.01)
    q.assign(small := ingle.asarray(floats(4, 16) / 1000, device=device))
    np.testing.assert_allclose(q.numpy(), small.quantize(scheme).numpy(), rtol=1e-6)
    for bad in (np.nan, np.inf):
        with pytest.raises(ingle.QuantizationError, match="must be finite"):
            q[1, 1] = bad


def test_gradients_pass_a_quantized_weight(device):
    q = quantized(floats(3, 8), QuantScheme("q8s", 4), device.autodiff())
    x = ingle.ones((2, 8), device=device.autodiff()).require_grad()
    gradient = x.grad(ingle.linear(x, q).sum().backward())
    np.testing.assert_allclose(gradient.numpy()[0], q.numpy().sum(0), atol=1e-5)


def test_a_device_can_propagate_and_has_a_default_scheme():
    device = Device.group([FLEX])  # A new device, so its settings are still open.
    device.configure(quant_scheme=QuantScheme("q4s", 4), quant_propagation=True)
    q = quantized(floats(6, 8), None, device)
    doubled = q + q
    assert doubled.scheme.value == "q4s"
    np.testing.assert_allclose(doubled.numpy(), 2 * q.numpy(), rtol=1e-6)
    assert (q @ q.T).scheme.block == (1, 2)
    assert ingle.exp(q).is_quantized and not (q > 0).is_quantized


def test_it_moves_saves_and_loads_packed(device, tmp_path):
    q = quantized(floats(8, 6), QuantScheme("e2m1", (4, 3), "e4m3", True)).T
    store.save(tmp_path / "q", {"weight": q.to_device(device)})
    back = store.load(tmp_path / "q", device=device)["weight"]
    assert (back.device, back.scheme, back.nbytes) == (device, q.scheme, q.nbytes)
    np.testing.assert_allclose(back.numpy(), q.numpy(), rtol=1e-6)


def test_a_file_whose_description_doesnt_fit_is_refused(tmp_path):
    from safetensors import safe_open

    store.save(tmp_path / "q", {"w": quantized(floats(2, 4), "q8s")})
    file = safe_open(tmp_path / "q", "numpy")
    record = json.loads(file.metadata()["ingle.quantized"])
    record["tensors"]["w"]["shape"] = [2, 8]
    parts = {name: file.get_tensor(name) for name in ("w.codes", "w.scales")}
    store.save(tmp_path / "bad", parts, {"ingle.quantized": json.dumps(record)})
    with pytest.raises(ingle.DataError, match=r"w.codes must be int8 \(2, 8\)"):
        store.open(tmp_path / "bad")


def tied_model(device):
    model = nn.Sequential(nn.Embedding(8, 64, device=device), nn.Linear(64, 8, device=device))
    model[1].weight = model[0].weight
    return model


def test_one_call_quantizes_a_module_and_its_file_loads_as_it_is(device, tmp_path):
    device.seed(0)
    model, tokens = tied_model(device.autodiff()), ingle.asarray([1, 7], device=device)
    expected = model(tokens).numpy()
    model.quantize(QuantScheme("q8s", 32)).save(tmp_path / "q")
    np.testing.assert_allclose(model(tokens).numpy(), expected, atol=0.2)
    other = tied_model(device)
    other.load(tmp_path / "q")
    assert other(tokens).tolist() == model(tokens).tolist()
    other.to_device(FLEX.autodiff()).astype("bfloat16")
    assert other[0].weight is other[1].weight and other[0].weight.nbytes == 512 + 64
    assert [each.is_leaf for each in other.parameters()] == [False, True]
    assert other(tokens.to_device(FLEX)).dtype is ingle.bfloat16


def test_a_module_that_doesnt_fit_is_left_whole():
    model = nn.Sequential(nn.Linear(32, 5, device=FLEX), nn.Linear(5, 2, device=FLEX))
    with pytest.raises(QuantizationError, match=r"doesn't divide \(2, 5\), in 1.weight"):
        model.quantize(QuantScheme("q8s", 32))
    assert not any(each.is_quantized for each in model.parameters())


@pytest.mark.parametrize("value", ["q8s", "q4s", "e4m3"])
def test_a_small_matmul_never_builds_the_float_matrix(value, cube):
    q = quantized(floats(512, 1024), QuantScheme(value, 32), cube)
    x = ingle.asarray(floats(1, 1024), device=cube)
    cube.sync()
    cube.memory_cleanup()
    launched, held = cube.stats().kernels_launched, cube.memory_usage().bytes_in_use
    product = ingle.linear(x, q).numpy()
    assert cube.stats().kernels_launched - launched == 1
    assert cube.memory_usage().bytes_peak - held < q.size // 4
    np.testing.assert_allclose(product, x.numpy() @ q.numpy().T, atol=1e-3)
