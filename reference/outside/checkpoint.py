"""Random Hugging Face folders. Every bit comes from SHAKE-256, so no library's version matters."""

import hashlib
import json
import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

from outside.models import Config
from outside.shapes import shapes_of

Weights = dict[str, NDArray[np.float32]]

# With scores near one, attention over thousands of keys is an average that hides their positions.
_SHARPENED = ("q_proj.weight", "k_proj.weight", "q_norm.weight", "k_norm.weight", "c_attn.weight")


def random_words(seed: str, count: int) -> NDArray[np.uint16]:
    return np.frombuffer(hashlib.shake_256(seed.encode()).digest(2 * count), "<u2")


def _random_tensor(name: str, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """A matrix has a variance of 1/width. Scales of one and biases of zero could go unread."""
    uniform = random_words(name, math.prod(shape)).reshape(shape) / 32768 - 1
    if len(shape) >= 2:
        is_transposed = name.startswith("transformer.h.")
        values = uniform * math.sqrt(3 / shape[0 if is_transposed else -1])
    else:
        values = uniform / 2 + name.endswith((".weight", "scale", "scalar"))
    return (values * (1.5 if name.endswith(_SHARPENED) else 1)).astype(np.float32)


def random_weights(config: Config) -> Weights:
    weights = {name: _random_tensor(name, shape) for name, shape in shapes_of(config)}
    if config["model_type"] == "gemma3_text":
        weights |= {name: values - 1 for name, values in weights.items() if values.ndim == 1}
    for name, values in weights.items():
        if config["model_type"] == "gemma4_text" and name.endswith("k_norm.weight"):
            values /= np.float32(math.sqrt(len(values)))  # It has no other attention scale.
        elif name.endswith("A_log"):
            values[:] = np.linspace(-6, 1, len(values))  # Memories from a token to hundreds.
        elif config["model_type"].startswith("qwen3_5") and name.endswith("norm.weight"):
            values -= "linear_attn" not in name
        elif config["model_type"] == "gpt_oss" and name.endswith(("gate_up_proj", "sinks")):
            values *= 8  # So that the gate's limit is reached, and a sink matters.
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
