"""The chat example on GGUF files of small seeded models, beside transformers."""

import numpy as np
import pytest
from llama import load_llama
from llama_gguf import load_gguf

import ingle

gguf = pytest.importorskip("gguf")
torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
vocabulary = pytest.importorskip("vocabulary")
pytestmark = pytest.mark.slow

SIZES = {"vocab_size": 258, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 32}
TEMPLATE = "{% for m in messages %}{{ bos_token + m.content + eos_token }}{% endfor %}"
TOKENS = [3, 1, 4, 1, 5, 9, 2, 6]


def new_peer(kind, rope=None):
    torch.manual_seed(0)
    rope = {"rope_type": "default", "rope_theta": 100.0} | (rope or {})
    tied = kind == "qwen2"
    config = transformers.AutoConfig.for_model(
        kind, **SIZES, rope_parameters=rope, tie_word_embeddings=tied, max_position_embeddings=256
    )
    model = transformers.AutoModelForCausalLM.from_config(config).requires_grad_(False)
    for weight in model.parameters():
        weight += torch.randn_like(weight) / 4
    return model


def write_gguf(path, model, tokenizer, matrices="F32"):
    """With llama.cpp's names, and its order of rows."""
    config, kind = model.config, gguf.GGMLQuantizationType[matrices]
    writer = gguf.GGUFWriter(path, config.model_type)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(100.0)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([tokenizer.id_to_token(n) for n in range(258)])
    writer.add_token_types([1] * 256 + [3, 3])
    writer.add_token_merges(["no merge"])
    writer.add_bos_token_id(256)
    writer.add_eos_token_id(257)
    writer.add_chat_template(TEMPLATE)
    if config.rope_parameters["rope_type"] == "llama3":
        factors = 100 ** -(np.arange(4) / 4) / model.model.rotary_emb.inv_freq.numpy()
        writer.add_tensor("rope_freqs.weight", factors.astype("f4"))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[config.model_type.upper()], 2)
    for name, weight in model.named_parameters():
        x, renamed = weight.numpy(), names.get_name(name, (".weight", ".bias"))
        if config.model_type == "llama" and ("q_proj" in name or "k_proj" in name):
            x = x.reshape(-1, 2, 4, 32).swapaxes(1, 2).reshape(x.shape)
        if x.ndim == 2:
            writer.add_tensor(renamed, gguf.quants.quantize(x, kind), raw_dtype=kind)
        else:
            writer.add_tensor(renamed, x)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.parametrize(
    ("kind", "rope"), [("llama", None), ("llama", LLAMA3), ("qwen2", None), ("qwen3", None)]
)
def test_a_file_and_a_folder_have_the_logits_of_transformers(tmp_path, byte_tokenizer, kind, rope):
    peer = new_peer(kind, rope)
    expected = peer(torch.tensor([TOKENS])).logits.numpy()
    peer.save_pretrained(tmp_path)
    path = write_gguf(tmp_path / "model.gguf", peer, byte_tokenizer)
    for model in load_gguf(path, device="flex"), load_llama(tmp_path, device="flex"):
        found = model(ingle.asarray([TOKENS], device="flex"))
        np.testing.assert_allclose(found.numpy(), expected, atol=1e-4)


def test_chat_answers_a_batch_from_a_quantized_file(tmp_path, byte_tokenizer, run_example):
    path = write_gguf(tmp_path / "model.gguf", new_peer("llama"), byte_tokenizer, "Q4_1")
    model = load_gguf(path, device="flex")
    assert all(x.is_quantized for x in model.parameters() if x.ndim == 2)
    chat = pytest.importorskip("chat")
    alone = ["".join(chat.Chat(path, model, 64).answer(each, 8)) for each in ("hi", "who's there?")]
    arguments = "--model", path, "--tokens", 8, "--context", 64, "--chunk", 5
    printed = run_example("chat.py", "flex", "hi", "who's there?", *arguments)
    assert all(alone) and printed.split() == " ".join(alone).split()
    path.write_bytes(path.read_bytes()[:-100])
    assert "it is cut" in run_example("chat.py", "flex", "hi", *arguments, status=1)


def test_byte_level_tokens_are_cut_and_merged_as_their_file_says():
    tokens = ["<s>", "</s>", "a", "b", "1", "Ġ", "ab", "Ġab", "11", "111"]
    fields = {"model": "gpt2", "tokens": tokens, "token_type": [3, 3] + [1] * 8}
    fields |= {"merges": ["a b", "Ġ ab", "1 1", "11 1"], "chat_template": "{{ messages[0] }}"}
    fields |= {"bos_token_id": 0, "eos_token_id": 1}
    for pre, expected in (("smollm", [6, 7, 4, 4, 4, 4, 1]), ("llama-bpe", [0, 6, 7, 9, 4, 1])):
        found = vocabulary.from_gguf(fields | {"pre": pre})
        assert (found.prompt(["ab ab1111</s>"]), found.stops) == (expected, {1})
    with pytest.raises(ValueError, match="pre-tokenizer is 'other'"):
        vocabulary.from_gguf(fields | {"pre": "other"})


def test_sentence_pieces_merge_by_score_and_fall_back_to_bytes():
    tokens = ["<s>", "<0xC3>", "<0xA9>", "▁", "a", "b", "▁a", "ab"]
    fields = {"model": "llama", "tokens": tokens, "token_type": [3, 6, 6, 1, 1, 1, 1, 1]}
    tokenizer = vocabulary.gguf_tokenizer(fields | {"scores": [0, 0, 0, -9, -9, -9, -2, -1]})
    assert tokenizer.encode("<s>ab aé").ids == [0, 3, 7, 6, 1, 2]
    assert tokenizer.decode([3, 7, 6, 1, 2]) == "ab aé"


def test_a_template_cannot_reach_python(byte_tokenizer):
    template = vocabulary.compiled("{{ raise_exception.__globals__.json }}", {})
    with pytest.raises(ValueError, match="unsafe"):
        vocabulary.Vocabulary(byte_tokenizer, template, set()).prompt([])
