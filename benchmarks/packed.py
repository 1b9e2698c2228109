"""Quantized weights on cpu: single products, and SmolLM2-360M's shape beside llama.cpp.

Both sides read one GGUF file of seeded weights, with the same number of threads. llama.cpp is
llama-cpp-python's, which pip builds for this machine.
"""

import contextlib
import functools
import importlib.util
import sys
import tempfile
from pathlib import Path

import numpy as np

import ingle
from benchmarks.changing.harness import Comparison, seconds
from ingle.runtimes.cpu.cores import thread_count

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
from llama_gguf import load_gguf

WIDTH, HIDDEN, LAYERS, HEADS, KEY_HEADS, VOCABULARY = 960, 2560, 32, 15, 5, 49152
PROMPT, TOKENS, SLOTS = 256, 16, 512
ROUNDS, WARM_UPS = 8, 3


def _product(place, rows, value, other):
    """Against the same product with `other` weights."""
    weight = ingle.random.normal((11008, 4096), device=place.device)
    x = ingle.random.normal((rows, 4096), device=place.device)
    weights = [
        weight if name == "float32" else weight.quantize(ingle.QuantScheme(name, 32))
        for name in (value, other)
    ]
    steps = [functools.partial(ingle.linear, x, each) for each in weights]
    rounds = ([seconds(step, place.device.sync) for step in steps] for _ in range(5 * ROUNDS))
    return Comparison(other, rounds, WARM_UPS)


def _write_model(path, kind):
    import gguf

    writer, rng = gguf.GGUFWriter(path, "llama"), np.random.default_rng(0)
    writer.add_context_length(SLOTS)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_block_count(LAYERS)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KEY_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(VOCABULARY)
    writer.add_tokenizer_model("none")
    keys, kind = WIDTH // HEADS * KEY_HEADS, gguf.GGMLQuantizationType[kind]
    square, wide = (WIDTH, WIDTH), (HIDDEN, WIDTH)
    shapes = {"attn_q": square, "attn_k": (keys, WIDTH), "attn_v": (keys, WIDTH)}
    shapes |= {"attn_output": square, "ffn_gate": wide, "ffn_up": wide, "ffn_down": wide[::-1]}

    def packed(shape):
        return gguf.quants.quantize(rng.standard_normal(shape, np.float32) * 0.02, kind)

    # Every layer has its own copy of the same numbers, which is quicker to make.
    matrices = {name: packed(shape) for name, shape in shapes.items()}
    writer.add_tensor("token_embd.weight", packed((VOCABULARY, WIDTH)), raw_dtype=kind)
    writer.add_tensor("output_norm.weight", np.ones(WIDTH, np.float32))
    for layer in range(LAYERS):
        for name, matrix in matrices.items():
            writer.add_tensor(f"blk.{layer}.{name}.weight", matrix, raw_dtype=kind)
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{layer}.{name}.weight", np.ones(WIDTH, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextlib.contextmanager
def _llama_cpp(path, threads):
    """A function that feeds tokens from a position, and gives the logits after the last."""
    import llama_cpp as api

    api._logger.set_verbose(False)
    model = api.llama_model_load_from_file(bytes(path), api.llama_model_default_params())
    settings = api.llama_context_default_params()
    settings.n_ctx, settings.n_threads, settings.n_threads_batch = SLOTS, threads, threads
    context = api.llama_init_from_model(model, settings)

    def feed(tokens, start):
        api.llama_memory_seq_rm(api.llama_get_memory(context), 0, start, -1)
        given = (api.llama_token * len(tokens))(*tokens)
        if status := api.llama_decode(context, api.llama_batch_get_one(given, len(tokens))):
            raise RuntimeError(f"llama_decode returned {status}")
        return np.ctypeslib.as_array(api.llama_get_logits_ith(context, -1), (VOCABULARY,)).copy()

    try:
        yield feed
    finally:
        api.llama_free(context)
        api.llama_model_free(model)


def _ingle(path, device):
    model = load_gguf(path, device=device)
    cache = model.new_cache(SLOTS)
    predict = ingle.jit(lambda tokens, positions: model.next_logits(tokens, cache, positions))

    def feed(tokens, start):
        positions = ingle.asarray([*range(start, start + len(tokens))], device=device)
        return predict(ingle.asarray([tokens], device=device), positions).numpy()[0]

    return feed


def _rounds(place, kind, is_prefill):
    prompt = np.random.default_rng(0).integers(VOCABULARY, size=PROMPT).tolist()

    def work(feed):
        if is_prefill:
            return feed(prompt, 0)
        return [feed([token], PROMPT + i).argmax() for i, token in enumerate(prompt[:TOKENS])]

    with tempfile.TemporaryDirectory() as folder:
        _write_model(path := Path(folder, "model.gguf"), kind)
        with _llama_cpp(path, thread_count()) as peer:
            feeds = _ingle(path, place.device), peer
            ours, theirs = (feed(prompt, 0) for feed in feeds)
            # llama.cpp rounds the activations to 8 bits.
            if not (error := np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)) < 0.1:
                raise AssertionError(f"the logits differ from llama.cpp's by {error:.2g}")
            for _ in range(ROUNDS):
                times = [
                    seconds(functools.partial(work, feed), place.device.sync) for feed in feeds
                ]
                yield [each / (1 if is_prefill else TOKENS) for each in times]


def _model(place, kind, is_prefill):
    return Comparison("llama.cpp", _rounds(place, kind, is_prefill), WARM_UPS)


PACKED = {
    "row-q8s": functools.partial(_product, rows=1, value="q8s", other="float32"),
    "row-q4s": functools.partial(_product, rows=1, value="q4s", other="q8s"),
    "12-rows-q4s": functools.partial(_product, rows=12, value="q4s", other="float32"),
}
if importlib.util.find_spec("llama_cpp"):
    PACKED |= {
        f"{name}-{kind}": functools.partial(_model, kind=kind, is_prefill=name == "prefill")
        for kind in ("Q8_0", "Q4_0")
        for name in ("prefill", "token")
    }
