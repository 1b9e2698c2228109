import dataclasses
import functools
import itertools
import json

import gpt2
import numpy as np
import pytest
import train_text
from generation import Decoder
from gpt import GPT, Config
from hub import model_folder, read_tokenizer

import ingle
from ingle import Device, nn, store

pytestmark = pytest.mark.slow

SMALL = Config(vocabulary=256, context=32, layers=2, heads=2, width=32)
TOKENS = np.random.default_rng(0).integers(0, 256, (2, 9), dtype=np.int32)
TEXT = "the quick brown fox jumps over the lazy dog. " * 20


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A small seeded model, laid out as the published GPT-2 is."""
    folder = tmp_path_factory.mktemp("gpt2")
    with nn.init.skipped():
        shapes = {name: x.shape for name, x in GPT(SMALL, "flex").named_parameters()}
    rng = np.random.default_rng(1)
    weights = {
        name: rng.normal(0, 0.3, shape[::-1] if name.endswith(gpt2.TRANSPOSED) else shape)
        for name, shape in shapes.items()
    }
    store.save(folder / "model.safetensors", {k: v.astype("f4") for k, v in weights.items()})
    sizes = {"vocab_size": 256, "n_positions": 32, "n_layer": 2, "n_head": 2, "n_embd": 32}
    settings = {"model_type": "gpt2", "layer_norm_epsilon": 1e-5, **sizes}
    (folder / "config.json").write_text(json.dumps(settings))
    return folder


def logits_on(folder, device):
    return gpt2.load_gpt2(folder, device=device)(ingle.asarray(TOKENS, device=device)).numpy()


def test_logits_equal_those_on_flex(folder, device):
    np.testing.assert_allclose(logits_on(folder, device), logits_on(folder, "flex"), atol=1e-4)


def test_logits_equal_those_of_transformers(folder):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    theirs = transformers.GPT2LMHeadModel.from_pretrained(folder)(torch.tensor(TOKENS).long())
    np.testing.assert_allclose(logits_on(folder, "flex"), theirs.logits.detach(), atol=1e-4)


def test_the_cache_changes_no_token(folder, device):
    model, tokens = gpt2.load_gpt2(folder, device=device), [5, 6, 7]
    tokens += Decoder(model, 16).generate(tokens, 10)
    whole = gpt2.load_gpt2(folder, device="flex")(ingle.asarray([tokens], device="flex"))
    assert whole[0, 2:-1].argmax(-1).tolist() == tokens[3:]


def test_mixed_precision_keeps_float32_weights_and_gradients(device):
    device.seed(0)
    model = GPT(
        dataclasses.replace(SMALL, layers=1, matmul_dtype=ingle.bfloat16), device.autodiff()
    )
    tokens = ingle.asarray(TOKENS, device=device)
    logits = model(tokens[:, :-1])
    loss = ingle.cross_entropy(logits, tokens[:, 1:])
    grads = loss.backward()
    assert logits.dtype is ingle.bfloat16
    assert loss.item() == pytest.approx(np.log(256), abs=0.1)
    assert {each.grad(grads).dtype for each in model.parameters()} == {ingle.float32}


@functools.cache
def first_losses(device):
    device.seed(3)
    model = train_text.new_model(128, device.autodiff())
    return list(itertools.islice(train_text.train(model, list(TEXT.encode()), 800), 20))


def test_the_first_20_losses_agree_with_flex(example_device):
    losses = first_losses(example_device)
    np.testing.assert_allclose(losses, first_losses(Device.flex()), atol=1e-3, rtol=0)
    assert losses[-1] < losses[0] / 2


def test_train_text_runs(run_example, example_device, tmp_path):
    (tmp_path / "text").write_text(TEXT + "[/naïve]\r\n", encoding="utf-8-sig")
    printed = run_example(
        "train_text.py", example_device, "--text", tmp_path / "text", "--steps", 2, "--sample", 40
    )
    assert f"on {example_device}" in printed
    assert TEXT[:32] in printed


def test_train_text_refuses_a_short_or_missing_text(run_example, tmp_path):
    arguments = "train_text.py", "flex", "--text", tmp_path / "text"
    assert "No such file" in run_example(*arguments, status=2)
    (tmp_path / "text").write_text("short")
    assert "more than 64 characters" in run_example(*arguments, status=2)


def test_gpt2_runs_from_a_folder(run_example, folder, byte_tokenizer, example_device):
    byte_tokenizer.save(str(folder / "tokenizer.json"))
    printed = run_example("gpt2.py", example_device, "Hello", "--model", folder, "--tokens", 8)
    model = gpt2.load_gpt2(folder, device="flex")
    tokens = Decoder(model, 13).generate(byte_tokenizer.encode("Hello").ids, 8)
    expected = "".join(gpt2.stream_text(byte_tokenizer, tokens))
    assert printed.split() == f"Hello{expected}".split()


@functools.cache
def published_tokens():
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    folder = model_folder("openai-community/gpt2")
    prompt = read_tokenizer(folder).encode("The meaning of life is").ids
    model = transformers.GPT2LMHeadModel.from_pretrained(folder)
    tokens = model.generate(torch.tensor([prompt]), max_new_tokens=32, do_sample=False)
    return folder, prompt, tokens[0, len(prompt) :].tolist()


@pytest.mark.weights
def test_32_greedy_tokens_equal_those_of_transformers(example_device):
    folder, prompt, expected = published_tokens()
    decoder = Decoder(gpt2.load_gpt2(folder, device=example_device), len(prompt) + 32)
    assert list(decoder.generate(prompt, 32)) == expected
    assert len(expected) == 32
