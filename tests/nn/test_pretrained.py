"""The chat and classify examples: on small seeded models, and on the published weights."""

import functools
import json
import subprocess
import sys

import numpy as np
import pytest
from hub import model_folder, read_config, read_tokenizer
from llama import Llama, load_llama
from resnet import ResNet
from train_text import python_manual

import ingle
from ingle import Device, QuantScheme, nn

pytestmark = pytest.mark.slow

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL_LLAMA = {
    "model_type": "llama",
    "vocab_size": 258,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100.0,
    "eos_token_id": 257,
    "tie_word_embeddings": False,
}
TEMPLATE = "{% for m in messages %}<|im_start|>{{ m.content }}<|im_end|>{% endfor %}<|im_start|>"


@pytest.fixture(scope="module")
def small_llama(tmp_path_factory, byte_tokenizer):
    folder = tmp_path_factory.mktemp("llama")
    Device.flex().seed(0)
    Llama(SMALL_LLAMA, device="flex").save(folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(SMALL_LLAMA))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    byte_tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def logits_of(model, tokens):
    return model(ingle.asarray([tokens], device=model.device)).numpy()[0]


@functools.cache
def transformers_logits(folder, tokens):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    model = transformers.LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].numpy()


@pytest.mark.parametrize("value", [None, "q4s"])
def test_a_small_llama_agrees_with_flex(small_llama, value, device):
    models = [load_llama(small_llama, device="flex") for _ in "12"]
    models = [each.quantize(QuantScheme(value, 32)) if value else each for each in models]
    expected = logits_of(models[0], [3, 1, 4, 1, 5])
    found = logits_of(models[1].to_device(device), [3, 1, 4, 1, 5])
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_small_llama_agrees_with_transformers(small_llama):
    found = logits_of(load_llama(small_llama, device="flex"), [3, 1, 4, 1, 5])
    np.testing.assert_allclose(found, transformers_logits(small_llama, (3, 1, 4, 1, 5)), atol=1e-4)


def test_a_conversation_reuses_its_cache_and_forgets_when_full(small_llama):
    chat = pytest.importorskip("chat")
    model = load_llama(small_llama, device="flex")
    ongoing = chat.Chat(small_llama, model, 64)
    for question in ("one", "two", "three", "four", "five"):
        fresh = chat.Chat(small_llama, model, 64)
        fresh.messages = ongoing.messages
        assert list(ongoing.answer(question, 8)) == list(fresh.answer(question, 8))
    with pytest.raises(chat.TooLongError, match="--context is 64"):
        list(ongoing.answer("long" * 20, 8))
    assert len(ongoing.messages) == 10


def test_chat_runs(run_example, small_llama, example_device):
    pytest.importorskip("jinja2")
    arguments = "--model", small_llama, "--tokens", 8, "--context", 64, "--quantize"
    printed = run_example("chat.py", example_device, *arguments, stdin="hi\r\n")
    assert printed.strip() and printed == run_example("chat.py", "flex", "hi", *arguments)


@pytest.mark.weights
def test_smollm2_has_the_logits_of_transformers(example_device):
    folder = model_folder(SMOL)
    tokens = read_tokenizer(folder).encode(python_manual()[:1000]).ids[:24]
    found = logits_of(load_llama(folder, device=example_device), tokens)
    np.testing.assert_allclose(found, transformers_logits(folder, tuple(tokens)), atol=1e-3, rtol=0)


@pytest.mark.weights
def test_smollm2_quantizes_small_and_keeps_its_perplexity():
    folder = model_folder(SMOL)
    tokens = read_tokenizer(folder).encode(python_manual()[:10000]).ids[:1024]

    def measure(model):
        x = ingle.asarray([tokens], device="flex")
        loss = ingle.cross_entropy(model(x[:, :-1]), x[:, 1:])
        return np.exp(loss.item()), sum(each.nbytes for each in model.parameters())

    model = load_llama(folder, device="flex")
    state, (perplexity, size) = model.state_dict(), measure(model)
    quantized_perplexity, quantized_size = measure(model.quantize(QuantScheme("q8s", 32)))
    assert quantized_perplexity == pytest.approx(perplexity, rel=0.01)
    assert quantized_size <= 0.29 * size
    model.load_state_dict(state)
    assert sum(x.nbytes for x in model.quantize(QuantScheme("q4s", 32)).parameters()) <= 0.16 * size


@pytest.mark.weights
def test_smollm2_answers(run_example):
    printed = run_example("chat.py", "flex", "What is the capital of France?", "--tokens", 12)
    assert "Paris" in printed


@pytest.mark.weights
def test_smollm2_keeps_its_answer_in_four_bits(run_example):
    pytest.importorskip("llvmlite")
    question = "What is the capital of France?"
    assert "Paris" in run_example("chat.py", "cpu", question, "--tokens", 12, "--quantize", "q4n")


@pytest.fixture(scope="module")
def photo(tmp_path_factory):
    """The photograph of a flower that comes with scikit-learn."""
    datasets, image = pytest.importorskip("sklearn.datasets"), pytest.importorskip("PIL.Image")
    path = tmp_path_factory.mktemp("photo") / "Flower.PNG"
    image.fromarray(datasets.load_sample_image("flower.jpg")).save(path)
    return path


def test_classify_runs_from_a_folder(run_example, example_device, tmp_path):
    pytest.importorskip("PIL.Image").new("LA", (40, 50)).save(tmp_path / "grey.png")
    with nn.init.skipped():
        model = ResNet("resnet18", 2, device="flex")
    model.fc.bias.assign(np.log([1, 3]))
    model.save(tmp_path / "model.safetensors")
    recipe = {"input_size": [3, 32, 32], "crop_pct": 0.9, "interpolation": "bicubic"}
    recipe |= {"mean": [0.5] * 3, "std": [0.5] * 3}
    settings = {"architecture": "resnet18", "num_classes": 2, "pretrained_cfg": recipe}
    (tmp_path / "config.json").write_text(json.dumps(settings))
    (tmp_path / "labels").write_bytes(b"cat\r\n dog \r\n\r\n")
    arguments = "--model", tmp_path, "--labels", tmp_path / "labels"
    printed = run_example("classify.py", example_device, tmp_path / "grey.png", *arguments)
    assert printed.split() == ["75.0%", "dog", "25.0%", "cat"]


# timm imports torchvision, which its ResNets never call, and which needn't be installed.
TIMM_LOGITS = """
import sys, unittest.mock, numpy, torch, safetensors.torch
parts = ["", ".datasets", ".ops", ".ops.misc", ".transforms", ".transforms.functional"]
stub = unittest.mock.MagicMock(FrozenBatchNorm2d=type("FrozenBatchNorm2d", (), {}))
sys.modules.update({"torchvision" + part: stub for part in parts})
import timm
model = timm.create_model(sys.argv[1]).eval()
model.load_state_dict(safetensors.torch.load_file(sys.argv[2]))
numpy.save(sys.argv[3], model(torch.tensor(numpy.load(sys.argv[3]))).detach().numpy())
"""


@pytest.fixture(scope="module", params=["resnet18", "resnet50"])
def timm_case(request, photo, tmp_path_factory):
    import importlib.util

    import classify

    if importlib.util.find_spec("timm") is None:
        pytest.skip("needs timm: pip install --no-deps timm")
    folder, file = model_folder(f"timm/{request.param}.a1_in1k"), photo.with_suffix(".npy")
    pixels = classify.prepare(classify.read_image(photo), read_config(folder)["pretrained_cfg"])
    np.save(file, pixels)
    arguments = request.param, folder / "model.safetensors", file
    subprocess.run([sys.executable, "-c", TIMM_LOGITS, *arguments], check=True)
    return folder, pixels, np.load(file)


@pytest.mark.weights
def test_resnet_has_the_logits_of_timm(timm_case, device):
    import classify

    folder, pixels, expected = timm_case
    found = classify.load_resnet(folder, device)(ingle.asarray(pixels, device=device))
    np.testing.assert_allclose(found.numpy(), expected, atol=1e-3, rtol=0)


@pytest.mark.weights
def test_classify_names_a_flower(run_example, photo):
    assert "daisy" in run_example("classify.py", "flex", photo)
