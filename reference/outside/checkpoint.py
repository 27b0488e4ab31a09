"""Random Hugging Face folders. Every bit comes from SHAKE-256, so no library's version matters."""

import hashlib
import json
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

from outside.models import Config

Weights = dict[str, NDArray[np.float32]]
Shapes = Iterator[tuple[str, tuple[int, ...]]]

# With scores near one, attention over thousands of keys is an average that hides their positions.
_SHARPENED = ("q_proj.weight", "k_proj.weight", "q_norm.weight", "k_norm.weight", "c_attn.weight")


def random_words(seed: str, count: int) -> NDArray[np.uint16]:
    return np.frombuffer(hashlib.shake_256(seed.encode()).digest(2 * count), "<u2")


def _gpt2_shapes(config: Config) -> Shapes:
    width = config["n_embd"]
    modules: dict[str, tuple[int, ...]] = {"ln_f": (width,)}
    for layer in range(config["n_layer"]):
        modules |= {
            f"h.{layer}.ln_1": (width,),
            f"h.{layer}.attn.c_attn": (width, 3 * width),
            f"h.{layer}.attn.c_proj": (width, width),
            f"h.{layer}.ln_2": (width,),
            f"h.{layer}.mlp.c_fc": (width, 4 * width),
            f"h.{layer}.mlp.c_proj": (4 * width, width),
        }
    yield "transformer.wte.weight", (config["vocab_size"], width)
    yield "transformer.wpe.weight", (config["n_positions"], width)
    for name, shape in modules.items():
        yield f"transformer.{name}.weight", shape
        yield f"transformer.{name}.bias", shape[-1:]


def _attention_shapes(config: Config) -> Shapes:
    width, heads = config["hidden_size"], config["num_attention_heads"]
    head_width = config.get("head_dim", width // heads)
    kv_heads = config["num_key_value_heads"]
    for name, count in (("q", heads), ("k", kv_heads), ("v", kv_heads)):
        yield f"self_attn.{name}_proj.weight", (count * head_width, width)
        if config["model_type"] == "qwen2":
            yield f"self_attn.{name}_proj.bias", (count * head_width,)
        if config["model_type"].startswith(("qwen3", "gemma3")) and name != "v":
            yield f"self_attn.{name}_norm.weight", (head_width,)
    yield "self_attn.o_proj.weight", (width, heads * head_width)


def _feed_forward_shapes(config: Config) -> Shapes:
    width = config["hidden_size"]
    hidden = config.get("moe_intermediate_size") or config["intermediate_size"]
    block, gate, up, down = "mlp", "gate_proj", "up_proj", "down_proj"
    if config["model_type"] == "mixtral":
        block, gate, up, down = "block_sparse_moe", "w1", "w3", "w2"
    experts = config.get("num_experts") or config.get("num_local_experts", 0)
    if experts:
        yield f"{block}.gate.weight", (experts, width)
    for owner in [f"{block}.experts.{expert}" for expert in range(experts)] or [block]:
        yield f"{owner}.{gate}.weight", (hidden, width)
        yield f"{owner}.{up}.weight", (hidden, width)
        yield f"{owner}.{down}.weight", (width, hidden)


def _llama_shapes(config: Config) -> Shapes:
    width = config["hidden_size"]
    yield "model.embed_tokens.weight", (config["vocab_size"], width)
    yield "model.norm.weight", (width,)
    if not config["tie_word_embeddings"]:
        yield "lm_head.weight", (config["vocab_size"], width)
    places = ["input", "post_attention"]
    if config["model_type"] == "gemma3_text":
        places += ["pre_feedforward", "post_feedforward"]
    norms = [(f"{name}_layernorm.weight", (width,)) for name in places]
    for layer in range(config["num_hidden_layers"]):
        for name, shape in (*norms, *_attention_shapes(config), *_feed_forward_shapes(config)):
            yield f"model.layers.{layer}.{name}", shape


def _random_tensor(name: str, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """A matrix has a variance of 1/width. Scales of one and biases of zero could go unread."""
    uniform = random_words(name, math.prod(shape)).reshape(shape) / 32768 - 1
    if len(shape) == 2:
        is_transposed = name.startswith("transformer.h.")
        values = uniform * math.sqrt(3 / shape[0 if is_transposed else 1])
    else:
        values = uniform / 2 + name.endswith(".weight")
    return (values * (1.5 if name.endswith(_SHARPENED) else 1)).astype(np.float32)


def random_weights(config: Config) -> Weights:
    shapes = _gpt2_shapes(config) if config["model_type"] == "gpt2" else _llama_shapes(config)
    weights = {name: _random_tensor(name, shape) for name, shape in shapes}
    if config["model_type"] == "gemma3_text":
        weights |= {name: values - 1 for name, values in weights.items() if values.ndim == 1}
    return weights


def digest_of(weights: Weights) -> str:
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(name.encode() + weights[name].tobytes())
    return digest.hexdigest()[:16]


def write_checkpoint(folder: Path, config: Config, weights: Weights | None = None) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file(weights or random_weights(config), folder / "model.safetensors", {"format": "pt"})
    return folder
