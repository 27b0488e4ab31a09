"""The other forms that DeepSeek's GGUF files come in."""

from pathlib import Path

import gguf
import numpy as np
import pytest
from gguf_files import finish_gguf
from program import complaint, lockstep, logits_digest, random_tokens

from outside.checkpoint import write_checkpoint
from outside.models import MODELS, VOCABULARY

TOKENS = random_tokens(20, VOCABULARY)
CONFIG = MODELS["deepseek3"]


@pytest.fixture
def converted():
    """The keys and tensors of today's form."""
    lockstep("convert", "-m", write_checkpoint(Path("model"), CONFIG), "-o", "usual.gguf")
    reader = gguf.GGUFReader("usual.gguf")
    keys = {
        name.removeprefix("deepseek2."): field.contents()
        for name, field in reader.fields.items()
        if name.startswith("deepseek2.")
    }
    return keys, {tensor.name: np.array(tensor.data) for tensor in reader.tensors}


def digest_of(keys, tensors):
    writer = gguf.GGUFWriter("other.gguf", "deepseek2")
    for name, value in keys.items():
        writer.add_key_value(f"deepseek2.{name}", value, gguf.GGUFValueType.get_type(value))
    finish_gguf(writer, tensors)
    return logits_digest("other.gguf", TOKENS)


def test_a_file_with_a_key_and_a_value_for_each_head_has_the_same_bits(converted):
    keys, tensors = converted
    keys["attention.head_count_kv"] = CONFIG["num_attention_heads"]
    for part in ("key", "value"):
        keys[f"attention.{part}_length"] = keys.pop(f"attention.{part}_length_mla")
    for layer in range(CONFIG["num_hidden_layers"]):
        of_keys, of_values = (tensors.pop(f"blk.{layer}.attn_{part}_b.weight") for part in "kv")
        both = np.concatenate([of_keys.swapaxes(1, 2), of_values], axis=1)
        tensors[f"blk.{layer}.attn_kv_b.weight"] = both.reshape(-1, both.shape[-1])
    assert digest_of(keys, tensors) == logits_digest("model", TOKENS)


def test_a_layer_for_drafts_is_left_out(converted):
    keys, tensors = converted
    layers = keys["block_count"]
    tensors[f"blk.{layers}.nextn.enorm.weight"] = np.ones(64, np.float32)
    keys |= {"block_count": layers + 1, "nextn_predict_layers": 1}
    assert digest_of(keys, tensors) == logits_digest("model", TOKENS)


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"rope_interleave": None}, "rope_interleave"),
        ({"rope_scaling": {"type": "linear", "factor": 2, "mscale_all_dim": 1}}, "mscale_all_dim"),
    ],
)
def test_a_setting_that_transformers_reads_otherwise_is_refused(change, key):
    folder = write_checkpoint(Path("model"), CONFIG | change)
    assert key in complaint("logits", "-m", folder, "--tokens", 1)
