"""Tokenizes many texts in one run of the program, and compares the ids with a reference."""

import json
import shutil
from pathlib import Path

from program import lockstep, lockstep_json

from outside.checkpoint import write_checkpoint
from outside.models import MODELS

_NARROW = {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}


def model_for(rows, files=(), folder="model"):
    """A narrow Llama with that many tokens, and copies of these files."""
    config = MODELS["llama"] | _NARROW | {"vocab_size": rows, "tie_word_embeddings": True}
    folder = write_checkpoint(Path(folder), config)
    for file in files:
        shutil.copy(file, folder)
    return folder


def converted(folder):
    lockstep("convert", "-m", folder, "-o", "converted.gguf")
    return "converted.gguf"


def tokenize_all(model, texts):
    Path("texts.jsonl").write_text("".join(json.dumps(text) + "\n" for text in texts))
    return lockstep_json("tokenize", "-m", model, "-f", "texts.jsonl")["sequences"]


def assert_ids(model, texts, encode):
    """`encode` gives the right ids of a text. Empty texts are no prompts, and are left out."""
    texts = [text for text in texts if text]
    for text, ours in zip(texts, tokenize_all(model, texts), strict=True):
        assert ours == encode(text), (model, ascii(text[:300]))
