"""Logits against `transformers` in float64. `pytest -s` prints the errors."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from program import ROOT, logits, random_tokens
from tokenizers import Tokenizer
from transformers import GPT2Config, LlamaConfig

from outside.float64 import reference_logits

TOLERANCE = 1e-4
TOKENS = 150  # Past two blocks of the cache.
VOCABULARY = 211
SHARED = {"vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 0}


def llama(**changes):
    usual = {
        "hidden_size": 96,
        "intermediate_size": 168,
        "num_hidden_layers": 2,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "max_position_embeddings": 8192,
        "tie_word_embeddings": False,
    }
    return LlamaConfig(**SHARED | usual | changes)


def gpt2(**changes):
    return GPT2Config(**SHARED | {"n_embd": 72, "n_layer": 2, "n_head": 3} | changes)


def save_random_model(folder, config, dtype=torch.float32, **save_options):
    """Matrices have a variance of 1/width.

    With the default deviation of 0.02 attention is almost uniform, which hides a wrong RoPE, and
    the default scales of one and biases of zero hide a tensor that is never read.
    """
    model = transformers.AutoModelForCausalLM.from_config(config)
    generator = torch.Generator().manual_seed(0)
    for module in model.modules():
        for name, tensor in module.named_parameters(recurse=False):
            if tensor.ndim == 2:
                stored_transposed = isinstance(module, transformers.Conv1D)
                mean, deviation = 0, tensor.shape[0 if stored_transposed else 1] ** -0.5
            else:
                mean, deviation = (0 if name == "bias" else 1), 0.25
            tensor.data.normal_(mean, deviation, generator=generator)
    model.to(dtype).save_pretrained(folder, **save_options)


def worst_error(folder, tokens, truth, *flags):
    """The largest error of a token's logits, as a share of their norm. NaN stays NaN."""
    ours = logits(folder, tokens, "--type", "f32", "--kv-type", "f32", *flags)
    assert ours.shape == truth.shape
    return np.max(np.linalg.norm(ours - truth, axis=1) / np.linalg.norm(truth, axis=1))


def check_agreement(label, folder, tokens, batches=(512, 7)):
    truth = reference_logits(folder, tokens)
    for backend in ("cpu", "blas"):
        flags = [("--backend", backend, "--batch", batch) for batch in batches]
        error = np.max([worst_error(folder, tokens, truth, *setup) for setup in flags])
        print(f"\n{label} on {backend}: worst error {error:.2e}", end="")
        assert error < TOLERANCE, backend


def edit_config(folder, **changes):
    """None removes a key."""
    path = Path(folder, "config.json")
    config = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in config.items() if value is not None}))


def test_real_models_agree(real_model):
    text = (ROOT / "cases" / "default.txt").read_text(encoding="utf-8")
    tokens = Tokenizer.from_file(str(real_model / "tokenizer.json")).encode(text).ids[:TOKENS]
    assert len(tokens) == TOKENS
    check_agreement(real_model.parent.parent.name, real_model, tokens, batches=[512])


CONFIGS = {
    "llama-grouped": llama(),
    "llama-ungrouped": llama(num_key_value_heads=6),
    "llama-one-kv-head": llama(num_key_value_heads=1),
    "llama-tied": llama(tie_word_embeddings=True),
    "llama-biases": llama(attention_bias=True, mlp_bias=True),
    "llama-wide-heads": llama(head_dim=40),
    "llama-large-epsilon": llama(rms_norm_eps=1e-2),
    "gpt2": gpt2(),
    "gpt2-untied": gpt2(tie_word_embeddings=False, n_inner=100, layer_norm_epsilon=1e-2),
}


@pytest.mark.parametrize("name", CONFIGS)
def test_random_models_agree(name):
    save_random_model("model", CONFIGS[name])
    check_agreement(name, "model", random_tokens(TOKENS, VOCABULARY))


def test_sharded_weights_agree():
    save_random_model("model", llama(), max_shard_size="200KB")
    assert len(list(Path("model").glob("*.safetensors"))) > 2
    check_agreement("llama-sharded", "model", random_tokens(TOKENS, VOCABULARY))


@pytest.mark.parametrize("name", ["llama-biases", "gpt2"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_narrow_storage_agrees(name, dtype):
    save_random_model("model", CONFIGS[name], getattr(torch, dtype))
    check_agreement(f"{name}-{dtype}", "model", random_tokens(TOKENS, VOCABULARY))


def test_long_positions_agree():
    rope = {"rope_type": "default", "rope_theta": 500000.0}
    save_random_model("model", llama(num_attention_heads=2, rope_parameters=rope))
    check_agreement("llama-long", "model", random_tokens(4100, VOCABULARY), batches=[512])


def test_the_older_spelling_of_rope_theta_agrees():
    save_random_model("model", llama())
    edit_config("model", rope_parameters=None, rope_theta=777.0)
    check_agreement("llama-rope-theta", "model", random_tokens(TOKENS, VOCABULARY))


@pytest.mark.parametrize(
    "change",
    [{"rope_parameters": {"rope_type": "default", "rope_theta": 10100.0}}, {"rms_norm_eps": 1e-4}],
    ids=["rope_theta", "epsilon"],
)
def test_the_comparison_catches_a_slightly_wrong_model(change):
    tokens = random_tokens(TOKENS, VOCABULARY)
    save_random_model("model", llama())
    truth = reference_logits("model", tokens)
    edit_config("model", **change)
    error = worst_error("model", tokens, truth)
    print(f"\nwith {change}: worst error {error:.2e}", end="")
    assert error > 10 * TOLERANCE
