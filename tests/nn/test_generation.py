"""The examples' sampler and decoder, and a cache with a position for each row."""

import numpy as np
import pytest
from generation import Decoder
from llama import Llama
from sampling import Sampler

import ingle
from ingle import Device, nn

SETTINGS = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
SETTINGS |= {"num_attention_heads": 4, "num_key_value_heads": 2, "rms_norm_eps": 1e-5}
PROMPTS = [[3, 1, 4, 1, 5, 9, 2, 6, 5], [2], [7, 1, 8, 2]]


def floats(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def new_model(device="flex"):
    Device.flex().seed(0)
    return Llama(SETTINGS, device="flex").eval().to_device(device)


def without_a_cache(model, prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(model(ingle.asarray([tokens], device="flex"))[0, -1].argmax().item())
    return tokens[len(prompt) :]


def test_each_row_of_a_cache_has_its_own_positions(device):
    cache, new = nn.KeyValueCache(2, 3, 5, 4, device=device), floats(2, 3, 2, 4)
    cache.keys[0, :, 2:] = cache.keys[1, :, 0] = np.inf
    positions = ingle.asarray([[0, 1], [4, 2]], device=device)
    cache.write(ingle.asarray(new, device=device), ingle.asarray(-new, device=device), positions)
    expected = np.zeros((2, 3, 5, 4), "f4")
    expected[0, :, :2], expected[1, :, 4], expected[1, :, 2] = new[0], new[1, :, 0], new[1, :, 1]
    np.testing.assert_array_equal(cache.values.numpy(), -expected)
    expected[1, :, 0] = np.inf
    np.testing.assert_array_equal(cache.keys.numpy(), expected)
    assert cache.mask(positions).numpy().sum(-1).tolist() == [[[1, 2]], [[5, 3]]]


def test_positions_that_fit_no_row_are_refused():
    cache, new = (
        nn.KeyValueCache(2, 1, 3, 1, device="flex"),
        ingle.ones((2, 1, 1, 1), device="flex"),
    )
    with pytest.raises(ingle.ShapeError, match=r"\(2, length\), not \(3, 1\)"):
        cache.write(new, new, ingle.asarray([[0], [0], [0]], device="flex"))
    with pytest.raises(IndexError, match="index -1 is"):
        cache.write(new, new, ingle.asarray([[0], [-1]], device="flex"))


def test_a_ragged_batch_in_chunks_gives_each_row_its_own_tokens(example_device):
    decoder = Decoder(new_model(example_device), 16, batch=3, chunk=4)
    found = list(zip(*decoder.generate_batch(PROMPTS, 6), strict=True))
    assert list(map(list, found)) == [without_a_cache(new_model(), each, 6) for each in PROMPTS]
    assert decoder.step.report().replayed >= 3


def test_rows_stop_apart_and_a_known_prefix_is_not_fed_again():
    model = new_model()
    decoder, expected = Decoder(model, 16, batch=3), [without_a_cache(model, p, 6) for p in PROMPTS]
    stop = expected[0][2]
    rows = zip(*decoder.generate_batch(PROMPTS, 6, {stop}), strict=True)
    for row, whole in zip(rows, expected, strict=True):
        assert [each for each in row if each is not None] == whole[: [*whole, stop].index(stop)]
    fed, longer = decoder.fed, [[*each, 49, 48] for each in PROMPTS]
    found = next(decoder.generate_batch(longer, 1))
    assert found == [without_a_cache(model, each, 1)[0] for each in longer]
    assert decoder.fed - fed <= 6


@pytest.mark.parametrize(
    "controls",
    [
        {"top_k": 5},
        {"top_p": 0.6},
        {"min_p": 0.2},
        {"top_k": 9, "top_p": 0.8, "min_p": 0.3, "repetition_penalty": 1.7},
    ],
    ids=str,
)
def test_the_filters_keep_what_transformers_keeps(controls, example_device):
    torch, hf = pytest.importorskip("torch"), pytest.importorskip("transformers")
    sampler, logits = Sampler(0.7, **controls), floats(3, 40)
    recent = np.argsort(logits)[:, [-1, -1, -3, 0]]
    steps = [
        hf.RepetitionPenaltyLogitsProcessor(sampler.repetition_penalty),
        hf.TemperatureLogitsWarper(0.7),
        hf.TopKLogitsWarper(sampler.top_k or 40),
        hf.TopPLogitsWarper(sampler.top_p),
        hf.MinPLogitsWarper(sampler.min_p),
    ]
    expected = hf.LogitsProcessorList(steps)(torch.tensor(recent), torch.tensor(logits))
    inputs = (ingle.asarray(each, device=example_device) for each in (logits, recent.astype("i4")))
    found = ingle.softmax(sampler.filtered(sampler.penalized(*inputs)))
    np.testing.assert_allclose(found.numpy(), expected.softmax(-1), atol=1e-5)


def test_penalties_count_tokens_and_skip_the_padding():
    sampler = Sampler(presence_penalty=1, frequency_penalty=0.5)
    recent = ingle.asarray([[-1, 0, 0, 1]], device="flex")
    assert sampler.penalized(ingle.zeros((1, 4), device="flex"), recent).tolist() == [
        [-2, -1.5, 0, 0]
    ]


def test_a_step_that_samples_is_replayed_and_follows_the_seed(example_device):
    def draw(seed):
        sampler = Sampler(1.0, top_k=20, top_p=0.9, min_p=0.01, repetition_penalty=1.2)
        decoder = Decoder(new_model(example_device), 16, sampler)
        example_device.seed(seed)
        tokens = list(decoder.generate([1, 2], 10))
        assert decoder.step.report().replayed == 7
        return tokens

    assert draw(1) == draw(1) != draw(2)
