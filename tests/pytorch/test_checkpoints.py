"""Published checkpoints through `from_torch`, against their sources."""

import copy
import functools
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import ingle

TEXTS = ["The capital of France is Paris.", "A short one."]


def words(transformers, name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    return dict(tokenizer(TEXTS, padding=True, return_tensors="pt"))


def translation(transformers, name):
    inputs = words(transformers, name)
    return inputs | {"decoder_input_ids": inputs["input_ids"].roll(1, 1)}


def picture(transformers, name):
    photo = pytest.importorskip("sklearn.datasets").load_sample_image("flower.jpg")
    return {
        "pixel_values": torch.tensor(photo[100:324, 200:424]).permute(2, 0, 1)[None] / 127.5 - 1
    }


def sound(transformers, name):
    sweep = torch.sin(torch.linspace(0, 100, 32000) ** 2).numpy()
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    inputs = dict(extractor(sweep, sampling_rate=16000, return_tensors="pt"))
    return inputs | {"decoder_input_ids": torch.tensor([[50258, 50259, 50359]])}


CHECKPOINTS = {
    "google-bert/bert-base-uncased": ("AutoModelForMaskedLM", words),
    "google-t5/t5-small": ("AutoModelForSeq2SeqLM", translation),
    "google/vit-base-patch16-224": ("AutoModelForImageClassification", picture),
    "microsoft/resnet-50": ("AutoModelForImageClassification", picture),
    "openai/whisper-tiny": ("AutoModelForSpeechSeq2Seq", sound),
    "HuggingFaceTB/SmolLM2-135M-Instruct": ("AutoModelForCausalLM", words),
}


@functools.lru_cache(1)
def imported(name):
    transformers = pytest.importorskip("transformers")
    cls, make_inputs = CHECKPOINTS[name]
    source = getattr(transformers, cls).from_pretrained(name, dtype=torch.float32)
    source.train = lambda mode=True: source  # Training is tested on small models, which is quicker.
    inputs = make_inputs(transformers, name)
    with torch.no_grad():
        return ingle.from_torch(source, (), inputs, device="flex"), inputs, source(**inputs).logits


def cases():
    """Without a GPU, wgpu takes minutes over the larger ones, so `make test-torch` runs those."""
    for name in CHECKPOINTS:
        for where in os.environ.get("INGLE_TEST_DEVICES", "cpu,wgpu,cuda").split(","):
            is_quick = where != "wgpu" or name in ("google-t5/t5-small", "microsoft/resnet-50")
            mark = pytest.mark.weights if is_quick else pytest.mark.torch_sweep
            yield pytest.param(name, where, marks=mark)


@pytest.mark.parametrize(("name", "where"), list(cases()))
def test_the_logits_are_the_sources(name, where, open_device, assert_close):
    device = open_device(where)
    model, inputs, expected = imported(name)
    assert_close(copy.deepcopy(model).to_device(device)(**inputs).logits, expected, 1e-4)


@pytest.mark.torch_sweep
def test_the_example_fine_tunes_and_then_runs_without_pytorch(tmp_path, run_python):
    example = Path(__file__).parents[2] / "examples" / "finetune.py"
    command = [sys.executable, example, "train", tmp_path, "--steps", "20"]
    trained = subprocess.run(command, capture_output=True, text=True)
    assert trained.returncode == 0, trained.stderr
    program = f"""
        import runpy, sys
        sys.modules["torch"] = sys.modules["transformers"] = None
        sys.argv = ["", "predict", {str(tmp_path)!r}, "Remove a directory", "The arc cosine of x"]
        runpy.run_path({str(example)!r}, run_name="__main__")
    """
    assert [line.split()[1] for line in run_python(program).splitlines()] == ["os:", "math:"]
