"""Seeded combinations of attributes that the node tests leave out, against onnxruntime."""

import numpy as np
import onnx
import pytest
from onnx import helper

import ingle

CASES = {}
TRIES = 30


def case(function):
    """It gives an op, its inputs and its attributes, in which `outputs` and `opset` may be too."""
    CASES[function.__name__] = function
    return function


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def floats(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def ints(self, low, high, *shape, dtype=np.int64):
        return self.rng.integers(low, high, shape, dtype, endpoint=True)

    def some(self, low, high, count):
        return self.ints(low, high, count).tolist()

    def one(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def maybe(self, value):
        return self.one(value, None)

    def window(self, rank, dilated=True):
        size = self.some(2, 3, rank)
        attrs = {"kernel_shape": size, "strides": self.some(1, 2, rank)}
        if self.one(0, 0, 1):
            return attrs | {"auto_pad": self.one("SAME_UPPER", "SAME_LOWER")}
        dilations = self.some(1, 1 + dilated, rank)
        return attrs | {"pads": self.some(0, 1, 2 * rank), "dilations": dilations}

    def image(self, rank, channels=4):
        return self.floats(2, channels, *self.some(5, 8, rank))


@case
def conv(d):
    rank, group = d.one(1, 2, 3), d.one(1, 2)
    attrs = d.window(rank) | {"group": group}
    weight = d.floats(6, 4 // group, *attrs["kernel_shape"])
    return "Conv", [d.image(rank), weight, d.maybe(d.floats(6))], attrs


@case
def conv_transpose(d):
    rank, group = d.one(1, 2), d.one(1, 2)
    attrs = d.window(rank) | {"group": group}
    if "pads" in attrs:
        attrs["output_padding"] = [d.one(0, step - 1) for step in attrs["strides"]]
    weight = d.floats(4, 3, *attrs["kernel_shape"])
    return "ConvTranspose", [d.image(rank), weight, d.maybe(d.floats(3 * group))], attrs


@case
def max_pool(d):
    rank = d.one(1, 2, 3)
    attrs = d.window(rank) | {"storage_order": d.one(0, 1), "outputs": 2}
    return "MaxPool", [d.image(rank)], attrs | {"ceil_mode": d.one(0, "pads" in attrs)}


@case
def average_pool(d):
    rank, counts_padding = d.one(1, 2, 3), d.one(0, 1)
    attrs = d.window(rank, dilated=not counts_padding) | {"count_include_pad": counts_padding}
    return "AveragePool", [d.image(rank)], attrs | {"ceil_mode": d.one(0, "pads" in attrs)}


@case
def resize(d):
    transforms = "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"
    attrs = {
        "mode": d.one("nearest", "linear", "cubic"),
        "coordinate_transformation_mode": d.one(*transforms),
        "nearest_mode": d.one("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
    }
    scales = np.float32([1, 1, d.one(0.5, 2, 1.5, 3), d.one(0.75, 1, 2, 2.5)])
    sizes = np.array([2, 4, *d.some(2, 13, 2)])
    return "Resize", [d.image(2), None, *d.one([scales], [None, sizes])], attrs


@case
def old_resize(d):
    scales = np.float32([1, 1, d.one(0.5, 2, 1.5), d.one(0.75, 1, 2)])
    return "Resize", [d.image(2), scales], {"mode": d.one("nearest", "linear"), "opset": 10}


@case
def recurrent(d):
    op, gates = d.one(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    direction, count = d.one(("forward", 1), ("reverse", 1), ("bidirectional", 2))
    inputs = [d.floats(5, 3, 2), d.floats(count, gates * 4, 2), d.floats(count, gates * 4, 4) / 2]
    optional = [d.floats(count, gates * 8), d.ints(1, 5, 3, dtype=np.int32), d.floats(count, 3, 4)]
    attrs = {"direction": direction, "hidden_size": 4, "outputs": 2, "clip": d.maybe(0.8)}
    if op == "LSTM":
        optional += [d.floats(count, 3, 4), d.floats(count, 12)]
        attrs |= {"outputs": 3, "input_forget": d.one(0, 1)}
    if op == "GRU":
        attrs |= {"linear_before_reset": d.one(0, 1)}
        attrs |= {"activations": ["HardSigmoid", "Softsign"] * count}
        attrs |= {"activation_alpha": [0.3] * count, "activation_beta": [0.4] * count}
    return op, inputs + [d.maybe(each) for each in optional], attrs


@case
def slices(d):
    bounds = [np.array([d.one(-99, -3, -1, 0, 2, 4, 99) for _ in range(2)]) for _ in "se"]
    steps = np.array([d.one(-3, -1, 1, 2, 99) for _ in range(2)])
    return "Slice", [d.floats(4, 5, 6), *bounds, np.array([-1, 0]), steps], {}


@case
def pad(d):
    mode = d.one("constant", "edge", "reflect", "wrap")
    pads = d.ints(-1 if mode in ("constant", "edge") else 0, 2, 4)
    return "Pad", [d.floats(5, 6), pads, d.maybe(d.floats())], {"mode": mode}


@case
def integer_arithmetic(d):
    op, attrs = d.one(("Div", {}), ("Mod", {}), ("Mod", {"fmod": 1}))
    return op, [d.ints(-20, 20, 9), d.one(np.array(-3), np.array(4), d.ints(1, 5, 9))], attrs


@case
def scatter_elements(d):
    indices = np.array([d.rng.permutation(5)[:3] - d.one(0, 5) for _ in range(d.one(1, 2, 4))])
    attrs = {"axis": 1, "reduction": d.one("none", "add", "mul", "max", "min")}
    return "ScatterElements", [d.floats(4, 5), indices, d.floats(*indices.shape)], attrs


@case
def gathers(d):
    if d.one(0, 1):
        return "GatherElements", [d.floats(4, 5), d.ints(-5, 4, d.one(1, 3, 4), 7)], {"axis": 1}
    indices = d.ints(-3, 2, 2, 3, *d.one([], [4]), d.one(1, 2))
    return "GatherND", [d.floats(2, 3, 3, 4), indices], {"batch_dims": d.one(0, 1, 2) or 1}


@case
def old_softmax(d):
    op = d.one("Softmax", "LogSoftmax", "Hardmax")
    return op, [d.floats(2, 3, 4)], {"axis": d.maybe(d.one(0, 1, -1)), "opset": 11}


@case
def top_k_with_ties(d):
    attrs = {"axis": d.one(0, 1), "largest": d.one(0, 1), "outputs": 2}
    return "TopK", [d.ints(0, 2, 6, 9).astype(np.float32), np.array([4])], attrs


@case
def long_integer_product(d):
    x, y = d.ints(250, 255, 3, 1500, dtype=np.uint8), d.ints(250, 255, 1500, 2, dtype=np.uint8)
    zeros = d.ints(0, 3, dtype=np.uint8), d.ints(0, 3, *d.one([], [2]), dtype=np.uint8)
    return "MatMulInteger", [x, y, *map(d.maybe, zeros)], {}


@case
def integer_convolution(d):
    attrs = d.window(2) | {"group": 2}
    x = d.ints(0, 255, 2, 80, 6, 7, dtype=np.uint8)
    weight = d.ints(0, 255, 4, 40, *attrs["kernel_shape"], dtype=np.uint8)
    return "ConvInteger", [x, weight, np.array(7, np.uint8), np.array(99, np.uint8)], attrs


@case
def roi_align(d):
    corners = np.sort(d.rng.uniform(-2, 18, (5, 2, 2)).astype(np.float32), 1).reshape(5, 4)
    attrs = {"mode": d.one("avg", "max"), "sampling_ratio": d.one(0, 2), "spatial_scale": 0.5}
    attrs["coordinate_transformation_mode"] = d.one("half_pixel", "output_half_pixel")
    sizes = {"output_height": 2, "output_width": 3, "opset": 16}
    return "RoiAlign", [d.image(2), corners, d.ints(0, 1, 5)], attrs | sizes


@case
def non_max_suppression(d):
    limits = [np.array([d.one(2, 50)]), np.float32([0.2]), d.maybe(np.float32([0.1]))]
    inputs = [abs(d.floats(2, 20, 4)), d.floats(2, 3, 20), *limits]
    return "NonMaxSuppression", inputs, {"center_point_box": d.one(0, 1)}


@case
def matmul_n_bits(d):
    packed, zeros = d.ints(0, 255, 5, 3, 8, dtype=np.uint8), d.ints(0, 255, 5, 2, dtype=np.uint8)
    inputs = [d.floats(2, 44), packed, d.floats(5, 3) / 8, d.maybe(zeros)]
    return "com.microsoft::MatMulNBits", inputs, {"K": 44, "N": 5, "block_size": 16}


@case
def fused_by_onnxruntime(d):
    x, row = d.floats(2, 3, 3), d.floats(3)
    codes, scales = d.ints(0, 255, 3, 4, dtype=np.uint8), abs(d.floats(4)) / 99
    op, inputs, attrs = d.one(
        ("FastGelu", [x, d.maybe(row)], {}),
        ("BiasGelu", [x, row], {}),
        ("QuickGelu", [x], {"alpha": 1.2}),
        ("FusedMatMul", [x, x], {"alpha": 0.5, "transA": d.one(0, 1), "transB": d.one(0, 1)}),
        ("SkipLayerNormalization", [x, x * x, row, d.maybe(-row), d.maybe(row)], {}),
        ("SkipSimplifiedLayerNormalization", [x, x * x, row], {"epsilon": 1e-3}),
        ("DynamicQuantizeMatMul", [x, codes, scales, codes[0], d.maybe(scales)], {}),
    )
    return f"com.microsoft::{op}", inputs, attrs


def save_node(path, op, arrays, attrs):
    """Gives the model's inputs by name."""
    attrs = {name: int(x) if isinstance(x, bool) else x for name, x in attrs.items()}
    outputs, opset = [f"y{i}" for i in range(attrs.pop("outputs", 1))], attrs.pop("opset", 21)
    names = ["" if x is None else f"x{i}" for i, x in enumerate(arrays)]
    inputs = {name: np.asarray(x) for name, x in zip(names, arrays, strict=True) if name}
    domain, _, op = op.rpartition("::")
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    node = helper.make_node(op, names, outputs, domain=domain, **attrs)
    graph = helper.make_graph(
        [node], op, declared, map(helper.make_empty_tensor_value_info, outputs)
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    return inputs


@pytest.mark.parametrize("name", CASES)
def test_results_match_onnxruntime(name, flex, in_onnxruntime, tmp_path):
    path = tmp_path / "model.onnx"
    for seed in range(TRIES):
        op, arrays, attrs = CASES[name](Draw(seed))
        inputs = save_node(path, op, arrays, attrs)
        results = ingle.onnx.load(path, flex)(**inputs)
        results = results if isinstance(results, tuple) else [results]
        for got, wanted in zip(results, in_onnxruntime(path, **inputs), strict=True):
            tolerance = 1e-4 if wanted.dtype.kind == "f" else 0
            message = f"{op} {attrs}, seed {seed}"
            np.testing.assert_allclose(
                got.numpy(), wanted, 0, tolerance, True, message, strict=True
            )
