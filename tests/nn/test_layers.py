"""Each layer loads the state of PyTorch's, and gives its results and gradients."""

import numpy as np
import pytest

import ingle
from ingle import nn

torch = pytest.importorskip("torch")

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def layer(name, *settings, on, call=None, **options):
    return pytest.param(name, settings, options, on, call or {}, id=name)


def on_each(function, value):
    if isinstance(value, tuple | list):
        return [on_each(function, each) for each in value]
    return function(value) if isinstance(value, np.ndarray) else value


def leaves(value):
    if isinstance(value, tuple | list):
        return [leaf for each in value for leaf in leaves(each)]
    return [] if value is None else [value]


LINE, IMAGE, VOLUME = floats(2, 4, 7), floats(2, 4, 6, 5), floats(2, 4, 4, 3, 5)
SEQUENCE, MEMORY = floats(3, 2, 8), floats(5, 2, 8)
LATER = np.triu(np.ones((3, 3), bool), 1)
PADDING = np.arange(5) >= np.array([[5], [3]])

# These have code of their own. The rest hand their settings to a function of the op table.
COMPOSED = [
    layer("Linear", 7, 3, on=[LINE]),
    layer("Embedding", 5, 3, 1, on=[np.array([[1, 4], [4, 0]], np.int32)]),
    layer("BatchNorm2d", 4, on=[IMAGE]),
    layer("LSTM", 8, 4, on=[SEQUENCE]),
    layer("GRU", 8, 4, on=[SEQUENCE]),
    layer("TransformerEncoderLayer", 8, 2, 16, 0.0, on=[SEQUENCE, LATER]),
]
OTHERS = [
    layer("Linear", 7, 3, False, on=[LINE[0, 0]]),
    layer("Bilinear", 7, 7, 3, on=[LINE, LINE[::-1].copy()]),
    layer("EmbeddingBag", 5, 3, padding_idx=1, on=[np.array([1, 4, 4, 0]), np.array([0, 1, 1])]),
    layer("LocalResponseNorm", 3, 0.5, on=[IMAGE]),
    layer("PairwiseDistance", 3, keepdim=True, on=[LINE[0], LINE[1]]),
    layer("CosineSimilarity", on=[LINE, LINE[:1]]),
    layer("MaxUnpool1d", 2, on=[LINE[:1, :1, :2], np.array([[[1, 2]]])]),
    layer("Flatten", on=[IMAGE]),
    layer("Identity", on=[IMAGE]),
    layer("Upsample", scale_factor=2, mode="bilinear", align_corners=True, on=[IMAGE]),
    layer("Upsample", 11, on=[LINE]),
    layer("PixelShuffle", 2, on=[IMAGE]),
    layer("LayerNorm", (6, 5), on=[IMAGE]),
    layer("LayerNorm", (6, 5), elementwise_affine=False, on=[IMAGE]),
    layer("RMSNorm", 5, on=[IMAGE]),
    layer("GroupNorm", 2, 4, on=[IMAGE]),
    layer("BatchNorm1d", 7, momentum=0.3, affine=False, on=[LINE[0]]),
    layer("BatchNorm3d", 4, track_running_stats=False, on=[VOLUME]),
    layer("InstanceNorm1d", 4, on=[LINE]),
    layer("InstanceNorm2d", 4, affine=True, track_running_stats=True, on=[IMAGE]),
    layer("InstanceNorm3d", 4, on=[VOLUME]),
    layer("Conv1d", 4, 2, 3, padding="same", dilation=2, on=[LINE]),
    layer("Conv2d", 4, 6, (3, 2), 2, 1, groups=2, on=[IMAGE]),
    layer("Conv3d", 4, 2, 2, bias=False, on=[VOLUME]),
    layer("ConvTranspose1d", 4, 2, 3, 2, 1, 1, on=[LINE]),
    layer("ConvTranspose2d", 4, 6, 2, groups=2, dilation=2, on=[IMAGE]),
    layer("ConvTranspose3d", 4, 2, 2, on=[VOLUME]),
    *(
        layer(f"{name}{x.ndim - 2}d", *settings, on=[x], **options)
        for x in (LINE, IMAGE, VOLUME)
        for name, settings, options in [
            ("MaxPool", (3, 2, 1), {"ceil_mode": True}),
            ("AvgPool", (2, 1, 1), {"count_include_pad": False}),
            ("AdaptiveAvgPool", (2,), {}),
            ("AdaptiveMaxPool", (2,), {}),
        ]
    ),
    *(layer(name, on=[LINE]) for name in ("ReLU", "SiLU", "Sigmoid", "Tanh", "ReLU6", "SELU")),
    *(layer(name, on=[LINE]) for name in ("Hardsigmoid", "Hardswish", "Mish")),
    *(layer(name, 1, on=[LINE]) for name in ("Softmax", "LogSoftmax", "GLU")),
    *(layer(name, 0.3, on=[LINE]) for name in ("LeakyReLU", "ELU", "Softplus")),
    layer("GELU", "tanh", on=[LINE]),
    layer("PReLU", 4, on=[LINE]),
    layer("LSTM", 8, 4, 2, bidirectional=True, on=[SEQUENCE, (floats(4, 2, 4), floats(4, 2, 4))]),
    layer("GRU", 8, 4, 2, False, True, bidirectional=True, on=[SEQUENCE, floats(4, 3, 4)]),
    layer("LSTM", 8, 4, batch_first=True, on=[SEQUENCE[:, 0]]),
    layer("LSTMCell", 8, 4, on=[SEQUENCE[0], (floats(2, 4), floats(2, 4))]),
    layer("GRUCell", 8, 4, on=[SEQUENCE[0]]),
    layer("MultiheadAttention", 8, 2, on=[SEQUENCE, MEMORY, MEMORY, PADDING, True]),
    layer("MultiheadAttention", 8, 2, on=[SEQUENCE, MEMORY, MEMORY, None, False, floats(4, 3, 5)]),
    layer(
        "MultiheadAttention",
        *(8, 4, 0.0, False),
        kdim=7,
        vdim=5,
        batch_first=True,
        on=[SEQUENCE[:2], LINE, floats(2, 4, 5)],
        call={"need_weights": True, "average_attn_weights": False},
    ),
    layer("MultiheadAttention", 8, 2, on=[SEQUENCE[:, 0], MEMORY[:, 0], MEMORY[:, 1], None, True]),
    layer("TransformerEncoderLayer", 8, 2, 16, 0.0, "gelu", norm_first=True, on=[SEQUENCE]),
    layer(
        "TransformerDecoderLayer",
        *(8, 2, 16, 0.0),
        on=[SEQUENCE, MEMORY, LATER],
        call={"memory_key_padding_mask": PADDING, "tgt_is_causal": True},
    ),
]


def assert_close(mine, theirs):
    np.testing.assert_allclose(mine.numpy(), theirs.detach().numpy(), atol=1e-4, rtol=1e-4)


def run(module, convert, inputs, call):
    keywords = {name: on_each(convert, value) for name, value in call.items()}
    return leaves(module(*on_each(convert, inputs), **keywords))


def compare(mine, theirs, inputs, call, device):
    torch.manual_seed(0)
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    assert list(mine.state_dict()) == list(theirs.state_dict())
    mine.load_state_dict({name: x.numpy() for name, x in theirs.state_dict().items()})
    for training in (True, False):
        results = run(mine.train(training), lambda x: ingle.asarray(x, device=device), inputs, call)
        expected = run(theirs.train(training), torch.tensor, inputs, call)
        for result, wanted in zip(results, expected, strict=True):
            assert_close(result, wanted)
    for name, value in theirs.state_dict().items():
        assert_close(mine.state_dict()[name], value)
    if mine.parameters():
        grads = ingle.sin(results[0]).sum().backward()
        expected[0].sin().sum().backward()
        for name, parameter in mine.named_parameters():
            assert_close(parameter.grad(grads), theirs.get_parameter(name).grad)


def compare_by_name(name, settings, options, inputs, call, device):
    with nn.init.skipped():
        mine = getattr(nn, name)(*settings, **options, **placement(name, device))
    compare(mine, getattr(torch.nn, name)(*settings, **options), inputs, call, device)


def placement(name, device):
    takes_one = "device" in (getattr(getattr(nn, name).__init__, "__kwdefaults__", None) or {})
    return {"device": device.autodiff()} if takes_one else {}


@pytest.mark.parametrize(("name", "settings", "options", "inputs", "call"), COMPOSED)
def test_a_layer_matches_on_each_device(name, settings, options, inputs, call, device):
    compare_by_name(name, settings, options, inputs, call, device)


@pytest.mark.parametrize(("name", "settings", "options", "inputs", "call"), OTHERS)
def test_settings_mean_what_they_do_in_pytorch(name, settings, options, inputs, call):
    compare_by_name(name, settings, options, inputs, call, ingle.Device.flex())


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_channels_are_dropped_whole(rank, fresh_flex):
    dropout = getattr(nn, f"Dropout{rank}d")(0.75)
    x = ingle.ones((4, 50, *[3] * rank), device=fresh_flex)
    channels = dropout(x).reshape(200, -1).numpy()
    assert (channels == channels[:, :1]).all()
    assert set(channels[:, 0]) == {0, 4}
    assert 25 < np.count_nonzero(channels[:, 0]) < 75
    assert (dropout.eval()(x) == x).all()


@pytest.mark.parametrize("kind", ["Encoder", "Decoder"])
def test_a_stack_has_independent_layers(kind):
    def build(package, **placement):
        one = getattr(package, f"Transformer{kind}Layer")(
            8, 2, 8, 0.0, batch_first=True, **placement
        )
        return getattr(package, f"Transformer{kind}")(one, 2, package.LayerNorm(8, **placement))

    device = ingle.Device.flex()
    inputs = [SEQUENCE] * (1 + (kind == "Decoder"))
    compare(build(nn, device=device.autodiff()), build(torch.nn), inputs, {}, device)


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_positions_multiply_pairs_as_complex_numbers(interleaved, device):
    x, positions = floats(2, 3, 4, 6), np.array([[0, 1, 2, 3], [9, 50, 7, 7]], np.int32)
    real, imaginary = (
        (np.s_[..., ::2], np.s_[..., 1::2]) if interleaved else (np.s_[..., :3], np.s_[..., 3:])
    )
    turns = np.exp(1j * positions[:, None, :, None] / 100 ** (np.arange(3) / 3))
    rotation = nn.RotaryEmbedding(6, 100, interleaved)(ingle.asarray(positions, device=device))
    leaf = ingle.asarray(x, device=device.autodiff()).require_grad()
    turned = rotation(leaf)
    result = turned.numpy()[real] + 1j * turned.numpy()[imaginary]
    np.testing.assert_allclose(result, (x[real] + 1j * x[imaginary]) * turns, atol=1e-4)
    # A rotation keeps lengths, so this is the gradient of `x * x / 2`.
    gradient = leaf.grad((turned * turned / 2).sum().backward())
    np.testing.assert_allclose(gradient.numpy(), x, atol=1e-4)


def test_a_block_gives_the_same_with_a_cache(device):
    device.seed(0)
    block, rotary = nn.TransformerBlock(8, 4, 16, 2, device=device), nn.RotaryEmbedding(2)
    x, positions = ingle.asarray(floats(2, 4, 8), device=device), ingle.arange(4, device=device)
    cache = block.self_attn.new_cache(6, batch=2)
    parts = [
        block(x[:, part], rotary(positions[part]), cache=cache, positions=positions[part]).numpy()
        for part in (slice(0, 2), slice(2, 4))
    ]
    np.testing.assert_allclose(np.hstack(parts), block(x, rotary(positions)).numpy(), atol=1e-5)


@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_a_new_prompt_is_not_spoilt_by_an_earlier_one(device, bad):
    layer, positions = nn.SelfAttention(4, 2, device=device), ingle.arange(4, device=device)
    x, cache = ingle.asarray(floats(1, 4, 4), device=device), layer.new_cache(5)
    layer(x * bad, cache=cache, positions=positions)
    parts = [
        layer(x[:, part], cache=cache, positions=positions[part]).numpy()
        for part in (slice(0, 2), slice(2, 3))
    ]
    np.testing.assert_allclose(np.hstack(parts), layer(x[:, :3]).numpy(), atol=1e-5)


@pytest.mark.parametrize("position", [2, -1])
def test_a_position_outside_the_cache_is_an_error(device, position):
    cache, new = (
        nn.KeyValueCache(1, 1, 2, 3, device=device),
        ingle.ones((1, 1, 1, 3), device=device),
    )
    with pytest.raises(IndexError, match=f"index {position} is"):
        cache.write(new, new, ingle.asarray([position], device=device))
        device.sync()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.Linear(0, 2), "in_features must be at least 1, not 0"),
        (lambda: nn.Linear(2, 2, dtype="int32"), "int32"),
        (lambda: nn.Linear(2, 2)(ingle.ones(3)), r"needs 2 features.*\(3,\)"),
        (lambda: nn.Dropout(1.5), "from 0 to 1, not 1.5"),
        (lambda: nn.Conv2d(3, 4, 3, groups=2), r"in_channels \(3\) must be a multiple of groups"),
        (lambda: nn.Conv2d(3, 4, (3, 3, 3)), "one positive size or 2"),
        (lambda: nn.BatchNorm2d(3)(ingle.ones((2, 3))), "with 4 axes"),
        (lambda: nn.MultiheadAttention(8, 3), "multiple of num_heads"),
        (lambda: nn.RotaryEmbedding(3), "even width"),
        (lambda: nn.LSTM(2, 3)(ingle.ones((4, 1, 2)), ingle.ones((1, 1, 3))), "state's shapes"),
        (lambda: nn.GRU(2, 3)(ingle.ones((0, 1, 2))), "and a step"),
        (lambda: nn.Sequential(ingle.relu), "holds modules"),
        (lambda: nn.Module()(), "no forward method"),
    ],
)
def test_bad_settings_and_inputs_are_named(make, message):
    with pytest.raises(ingle.IngleError, match=message):
        make()
