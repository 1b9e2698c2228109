"""Architectures from transformers and timm, small and random: results, gradients and buffers."""

import os

import pytest
import torch

import ingle

pytestmark = pytest.mark.torch_sweep

TEXT = {
    "vocab_size": 64,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "pad_token_id": 0,
}
GROUPED = TEXT | {"num_key_value_heads": 2, "head_dim": 8}
PAIR = {"vocab_size": 64, "d_model": 32, "encoder_layers": 1, "decoder_layers": 1}
PAIR |= {f"{side}_attention_heads": 4 for side in ("encoder", "decoder")}
PAIR |= {f"{side}_ffn_dim": 48 for side in ("encoder", "decoder")}
T5 = {"vocab_size": 64, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4}
T5 |= {"decoder_start_token_id": 0}
GPT = {"vocab_size": 64, "n_embd": 32, "n_layer": 2, "n_head": 4}
IMAGE = {key: value for key, value in TEXT.items() if "vocab" not in key and "pad" not in key}
IMAGE |= {"image_size": 32, "patch_size": 8}
SOUND = TEXT | {"conv_dim": (16, 16), "conv_stride": (5, 2), "conv_kernel": (10, 3)}
SOUND |= {"num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 2}


def words():
    tokens, mask = torch.randint(3, 64, (2, 11)), torch.ones(2, 11, dtype=torch.long)
    mask[1, 8:] = 0
    return {"input_ids": tokens, "attention_mask": mask, "labels": tokens.clone()}


def pictures():
    return {"pixel_values": torch.randn(2, 3, 32, 32), "labels": torch.tensor([0, 1])}


def scenes():
    return {"pixel_values": torch.randn(2, 3, 64, 64)}


def captions():
    return {"input_ids": words()["input_ids"], "return_loss": True} | {
        "pixel_values": pictures()["pixel_values"]
    }


def sounds():
    return {"input_values": torch.randn(2, 400)}


def spectra():
    return {"input_features": torch.randn(2, 8, 20), "labels": words()["labels"]}


TRANSFORMERS = {
    "BertForMaskedLM": (TEXT, words),
    "RobertaForMaskedLM": (TEXT, words),
    "AlbertForMaskedLM": (TEXT | {"embedding_size": 16}, words),
    "DistilBertForMaskedLM": ({"vocab_size": 64, "dim": 32, "n_layers": 2, "n_heads": 4}, words),
    "DebertaV2ForMaskedLM": (TEXT | {"relative_attention": True, "pos_att_type": ["c2p"]}, words),
    "MPNetForMaskedLM": (TEXT, words),
    "ModernBertForMaskedLM": (TEXT | {"local_attention": 4}, words),
    "ConvBertForMaskedLM": (TEXT | {"embedding_size": 32}, words),
    "FNetForMaskedLM": (TEXT, lambda: {"input_ids": words()["input_ids"]}),
    "GPT2LMHeadModel": (GPT, words),
    "GPTJForCausalLM": (GPT | {"rotary_dim": 4}, words),
    "GPTNeoXForCausalLM": (TEXT, words),
    "OPTForCausalLM": (TEXT | {"ffn_dim": 48, "word_embed_proj_dim": 32}, words),
    "BloomForCausalLM": ({"vocab_size": 64, "hidden_size": 32, "n_layer": 2, "n_head": 4}, words),
    "FalconForCausalLM": (TEXT, words),
    "LlamaForCausalLM": (GROUPED, words),
    "MistralForCausalLM": (GROUPED | {"sliding_window": 4}, words),
    "MixtralForCausalLM": (GROUPED | {"num_local_experts": 4}, words),
    "Qwen3ForCausalLM": (GROUPED, words),
    "Gemma2ForCausalLM": (GROUPED | {"sliding_window": 4}, words),
    "Phi3ForCausalLM": (TEXT, words),
    "MambaForCausalLM": (TEXT | {"state_size": 4, "use_cache": False}, words),
    "T5ForConditionalGeneration": (T5, words),
    "BartForConditionalGeneration": (PAIR, words),
    "ViTForImageClassification": (IMAGE, pictures),
    "BeitForImageClassification": (IMAGE | {"use_relative_position_bias": True}, pictures),
    "Dinov2ForImageClassification": (IMAGE | {"image_size": 48}, pictures),
    "SwinForImageClassification": (
        {"image_size": 32, "embed_dim": 8, "depths": [2, 1], "num_heads": [2, 2], "window_size": 4},
        pictures,
    ),
    "ConvNextForImageClassification": (
        {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]},
        pictures,
    ),
    "MobileNetV2ForImageClassification": ({"depth_multiplier": 0.25}, scenes),
    "SegformerForSemanticSegmentation": (
        {"depths": [1] * 4, "hidden_sizes": [8, 16, 40, 32], "decoder_hidden_size": 16},
        scenes,
    ),
    "CLIPModel": ({"text_config": TEXT | {"eos_token_id": 2}, "vision_config": IMAGE}, captions),
    "Wav2Vec2ForCTC": (SOUND, sounds),
    "WhisperForConditionalGeneration": (
        PAIR
        | {"num_mel_bins": 8, "max_source_positions": 10}
        | {"pad_token_id": 0, "decoder_start_token_id": 1},
        spectra,
    ),
}

TIMM = {
    "test_resnet": {},
    "test_efficientnet": {},
    "test_efficientnet_gn": {},
    "test_efficientnet_evos": {},
    "test_byobnet": {},
    "test_nfnet": {},
    "test_convnext": {},
    "test_mambaout": {},
    "test_vit3": {"img_size": 64},
    "mobilenetv3_small_050": {},
    "regnety_002": {},
    "ghostnet_050": {"drop_rate": 0.0},
    "mobilevit_xxs": {},
    "xcit_nano_12_p16_224": {"img_size": 64, "depth": 2},
    "eva02_tiny_patch14_224": {"img_size": 64, "patch_size": 16, "depth": 2},
    "maxvit_pico_rw_256": {"img_size": 64, "depths": (1, 1, 1, 1)},
}


@pytest.fixture
def check(open_device, assert_close, assert_same_gradients):
    """Imports a model, and compares it with its source on other inputs than the example's."""
    device = open_device(os.environ.get("INGLE_TEST_DEVICES", "flex").split(",")[0])

    def run(source, make_inputs, result_of):
        model = ingle.from_torch(source, (), make_inputs(), device=device.autodiff())
        inputs = make_inputs()
        found, expected = result_of(model(**inputs)), result_of(source(**inputs))
        assert_close(found, expected, 2e-4)
        weights = torch.rand(expected.shape) + 0.5
        (expected * weights).sum().backward()
        grads = (found * ingle.asarray(weights, device=device)).sum().backward()
        assert_same_gradients(model, grads, source, 2e-3)
        assert model.state_dict().keys() == source.state_dict().keys()
        for name, x in source.named_buffers():
            assert_close(dict(model.named_buffers())[name], x, 2e-4, name, floor=1e-2)
        return model

    return run


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_transformers(name, check):
    cls = getattr(pytest.importorskip("transformers"), name)
    settings, make_inputs = TRANSFORMERS[name]
    model = check(cls(cls.config_class(**settings)).eval(), make_inputs, lambda out: out[0])
    if name != "Wav2Vec2ForCTC":  # In training it branches on random numbers.
        assert ingle.isfinite(model.train()(**make_inputs())[0]).all()


@pytest.mark.parametrize("name", TIMM)
def test_timm_in_training(name, check, timm):
    """In float64, since in float32 one of so many ReLUs may fall on the other side of 0."""
    source = timm.create_model(name, num_classes=5, **TIMM[name]).double()
    check(source, lambda: {"x": torch.randn(4, 3, 64, 64).double()}, lambda out: out)
