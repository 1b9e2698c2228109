"""Models from the hub, against onnxruntime."""

import numpy as np
import pytest

import ingle
from ingle import optim

pytestmark = pytest.mark.weights

MINILM = "Xenova/all-MiniLM-L6-v2"
PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def download(repository, name):
    from huggingface_hub import hf_hub_download

    return hf_hub_download(repository, name)


def sentences(count, length):
    tokens = np.random.default_rng(0).integers(2000, 9000, (count, length))
    tokens[:, 0], tokens[:, -1] = 101, 102
    mask = np.ones_like(tokens)
    mask[-1, length // 2 :] = 0
    return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": tokens * 0}


@pytest.mark.parametrize("name", ["cpu", "wgpu"])
def test_minilm_matches_and_is_replayed(name, open_device, in_onnxruntime):
    device, path = open_device(name), download(MINILM, "onnx/model.onnx")
    model = ingle.jit(ingle.onnx.load(path, device))
    for inputs in sentences(2, 9), *[sentences(3, 17)] * 3:
        got = model(**{key: ingle.asarray(x, device=device) for key, x in inputs.items()})
        np.testing.assert_allclose(got.numpy(), *in_onnxruntime(path, **inputs), atol=1e-4)
    assert model.report().replayed == 1


def test_quantized_minilm_is_as_near_the_floats_as_in_onnxruntime(open_device, in_onnxruntime):
    """One rounding that goes the other way changes many after it, so the two can't be equal."""
    path, inputs = download(MINILM, "onnx/model_quantized.onnx"), sentences(3, 17)
    (exact,) = in_onnxruntime(download(MINILM, "onnx/model.onnx"), **inputs)
    got = ingle.onnx.load(path, open_device("cpu"))(**inputs).numpy()
    (theirs,) = in_onnxruntime(path, **inputs)
    assert np.linalg.norm(got - exact) < 1.1 * np.linalg.norm(theirs - exact)


def test_minilm_is_fine_tuned(flex):
    model, inputs = (
        ingle.onnx.load(download(MINILM, "onnx/model.onnx"), flex.autodiff()),
        sentences(2, 9),
    )
    optimizer, losses = optim.AdamW(model.parameters(), lr=1e-4), []
    for _ in range(4):
        first, second = model(**inputs).mean(1)
        loss = 1 - ingle.cosine_similarity(first, second)
        optimizer.step(loss.backward())
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 2


@pytest.mark.parametrize("name", ["cpu", "wgpu"])
def test_piper_says_the_same(name, open_device, in_onnxruntime):
    path, phonemes = download(*PIPER), np.array([[1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 2]])
    no_noise = np.float32([0, 1, 0])
    inputs = {"input": phonemes, "input_lengths": np.array([13]), "scales": no_noise}
    (wanted,) = in_onnxruntime(path, **inputs)
    got = ingle.onnx.load(path, open_device(name))(**inputs).numpy()
    assert abs(wanted).max() > 0.1
    np.testing.assert_allclose(got, wanted, atol=1e-3, strict=True)
