"""llama.cpp reads our vocabularies and architectures as we do, and we read its shards."""

import json
import unicodedata
from pathlib import Path

import pytest
import vocabularies
from llama_cpp_tools import llama, llama_perplexity
from program import ROOT, lockstep, lockstep_json, logits_digest, random_tokens
from texts import TEXTS

from outside.models import MODELS

pytestmark = pytest.mark.slow


def tokenizer_of(family):
    if family in vocabularies.PATTERNS:
        return vocabularies.byte_level(family)
    model = vocabularies.train_sentencepiece()
    return model if family == "tokenizer.model" else vocabularies.from_sentencepiece(model, family)


def within_their_reach(family, text):
    """llama.cpp departs from `tokenizers`: it does not compose, nor count marks as Tekken does."""
    if family == "tekken":
        return "".join(one for one in text if not unicodedata.category(one).startswith("M"))
    return unicodedata.normalize("NFC", text) if family.startswith("qwen") else text


@pytest.mark.parametrize(
    "family", [*vocabularies.PATTERNS, "prepend", "replace", "tokenizer.model"]
)
def test_a_converted_vocabulary_gives_the_same_ids(family):
    folder = vocabularies.write_folder("model", tokenizer_of(family))
    lockstep("convert", "-m", folder, "-o", "model.gguf")
    differing = []
    for name, text in TEXTS.items():
        Path("text.txt").write_bytes(within_their_reach(family, text).encode())
        flags = ("-m", "model.gguf", "-f", "text.txt")
        theirs = json.loads(llama("tokenize", *flags, "--ids", "--no-escape", "--log-disable"))
        if lockstep_json("tokenize", *flags, "--raw-text")["tokens"] != theirs:
            differing.append(name)
    assert differing == []


def without_betas(config):
    scaling = config["rope_scaling"]
    return config | {"rope_scaling": {key: scaling[key] for key in scaling if "beta" not in key}}


# The keys are in the file, but llama.cpp runs these models as it would those beside them. None
# stands for a model that no config.json describes.
READ_AS = {
    "glm4-lite": None,  # Its latent norms take the model's epsilon.
    "lfm2moe-tuned": MODELS["lfm2moe"] | {"conv_L_cache": 5},
    "qwen35-tuned": None,  # Its keys must be as wide as its values.
    "deepseek2-groups": None,  # It scores a group by its best two experts.
    "gpt-oss": MODELS["gpt-oss"]
    | {"rope_scaling": MODELS["gpt-oss"]["rope_scaling"] | {"truncate": True}},
    "gemma3-tuned": MODELS["gemma3-tuned"] | {"query_pre_attn_scalar": 32},
    "ministral": MODELS["llama"],
    "mistral": MODELS["llama"],
    "llama-yarn-tuned": without_betas(MODELS["llama-yarn-tuned"]),
    "qwen3moe-unnormalised": MODELS["qwen3moe"],
}


def converted(config):
    config = config | {"vocab_size": vocabularies.ROWS}
    folder = vocabularies.write_folder("model", tokenizer_of("llama-bpe"), config)
    lockstep("convert", "-m", folder, "-o", "model.gguf")
    return ("-m", "model.gguf", "-f", ROOT / "cases" / "default.txt", "--chunks", 1)


@pytest.mark.parametrize("name", [name for name in MODELS if READ_AS.get(name, name)])
def test_a_converted_architecture_gives_the_same_perplexity(name):
    """Our own reader would share a mistake of our writer, such as a wrong order of rows."""
    theirs, _ = llama_perplexity(*converted(MODELS[name]), context=1024)
    flags = converted(READ_AS.get(name, MODELS[name]))
    ours = lockstep_json("perplexity", *flags, "-c", 1024)["ppl"]
    print(f"\n{name}: {ours:.3f}, llama.cpp {theirs:.3f}, {ours / theirs - 1:+.4%}", end="")
    assert ours == pytest.approx(theirs, rel=3e-4)


@pytest.mark.parametrize("flags", [(), ("--no-tensor-first-split",)], ids=["plain", "bare first"])
def test_their_shards_give_the_same_bits(flags):
    lockstep("convert", "-m", "synth:tiny", "--type", "q8_0", "-o", "whole.gguf")
    llama("gguf-split", "--split-max-tensors", 7, *flags, "whole.gguf", "split")
    shards = sorted(Path().glob("split-*.gguf"))
    assert len(shards) > 2
    llama("gguf-split", "--merge", shards[0], "merged.gguf")
    models = ["whole.gguf", "merged.gguf", *shards]
    assert len({logits_digest(model, random_tokens(9)) for model in models}) == 1
