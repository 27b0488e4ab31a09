"""Tokenizers as publishers really store them."""

import json
import shutil
from pathlib import Path

import gguf
import pytest
import vocabularies
from gguf_files import llama_tensors, write_llama
from huggingface_hub import hf_hub_download
from program import REAL_MODELS, lockstep, lockstep_json
from texts import MIXTURE
from tokenizers import Tokenizer
from vocabularies import write_folder

from outside.models import MODELS


def tokenize(model, text):
    Path("text.txt").write_bytes(text.encode())
    done = lockstep("tokenize", "-m", model, "-f", "text.txt", "--raw-text", "--json")
    return json.loads(done.stdout)["tokens"], done.stderr


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_files_that_disagree_about_bos_say_which_is_followed():
    reference = vocabularies.byte_level("qwen2")
    folder = write_folder("model", reference)
    assert tokenize(folder, "tea") == (reference.encode("tea").ids, "")
    edit(folder / "tokenizer_config.json", add_bos_token=True)
    tokens, said = tokenize(folder, "tea")
    assert tokens == reference.encode("tea").ids
    assert "add_bos_token: true, but tokenizer.json adds no such token" in said


def test_a_padding_token_may_lie_past_the_embedding():
    reference = vocabularies.byte_level("qwen2")
    config = MODELS["llama"] | {"vocab_size": reference.get_vocab_size()}
    reference.add_special_tokens(["[PAD]"])
    tokens, said = tokenize(write_folder("model", reference, config), MIXTURE)
    assert tokens == reference.encode(MIXTURE).ids
    assert "[PAD]" in said


def test_vocab_and_merges_serve_without_tokenizer_json():
    folder = write_folder("model", b"", MODELS["gpt2"] | {"vocab_size": 50257})
    for name in ("tokenizer.model", "tokenizer_config.json"):
        (folder / name).unlink()
    for name in ("vocab.json", "merges.txt"):
        shutil.copy(hf_hub_download(REAL_MODELS["gpt2"], name), folder)
    reference = Tokenizer.from_file(hf_hub_download(REAL_MODELS["gpt2"], "tokenizer.json"))
    text = f"{MIXTURE}<|endoftext|> and on"
    assert tokenize(folder, text)[0] == reference.encode(text).ids


@pytest.mark.parametrize(("model", "tokens"), [("qwen2", [0, 1, 2]), ("qwen35", [3, 2])])
def test_without_tokenizer_json_only_qwen_35_keeps_a_mark_with_its_letter(model, tokens):
    folder = write_folder("model", b"", MODELS[model])
    (folder / "tokenizer.model").unlink()
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "Qwen2Tokenizer"}')
    (folder / "vocab.json").write_text(json.dumps({"x": 0, "Ì": 1, "ģ": 2, "xÌ": 3}))
    (folder / "merges.txt").write_text("x Ì\n")
    assert tokenize(folder, "x\u0301")[0] == tokens


def vocabulary_keys(pre, tokens, merges=("a b",)):
    def add_keys(writer):
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(pre)
        writer.add_token_list(tokens)
        writer.add_token_merges(list(merges))
        writer.add_add_bos_token(False)

    return add_keys


# Every pair of these letters has a merge, so two letters are one token unless a cut parts them.
@pytest.mark.parametrize(
    ("pre", "text", "words"),
    [
        ("smaug-bpe", "1112", ["11", "1", "2"]),
        ("dbrx", "!a", ["!a"]),
        ("falcon3", "aab", ["aab"]),
        ("smaug-bpe", "aab", ["aa", "b"]),
        ("pixtral", "aB", ["a", "B"]),
        ("deepseek-llm", "aB!12", ["aB", "!", "1", "2"]),
        ("deepseek-coder", "!a12", ["!", "a", "1", "2"]),
    ],
)
def test_a_file_that_is_only_a_vocabulary_is_cut_as_its_name_says(pre, text, words):
    merges = [f"{a} {b}" for a in "aBb12!" for b in "aBb12!"]
    tokens = [*"aBb12!", *(merge.replace(" ", "") for merge in merges), "aab"]
    write_llama("vocab.gguf", {}, vocabulary_keys(pre, tokens, merges))
    assert [tokens[token] for token in tokenize("vocab.gguf", text)[0]] == words


def continuation(model):
    return lockstep_json("generate", "-m", model, "--tokens", "1,2", "-n", 4)["tokens"]


def test_generation_stops_at_an_end_of_turn_that_no_key_names():
    tokens = ["a", "b", "ab", *(f"t{number}" for number in range(37))]
    drawn = continuation(write_llama("a.gguf", llama_tensors(40), vocabulary_keys("gpt-2", tokens)))
    tokens[drawn[-1]] = "<|eot_id|>"
    model = write_llama("b.gguf", llama_tensors(40), vocabulary_keys("gpt-2", tokens))
    assert not any("token_id" in key for key in gguf.GGUFReader(model).fields)
    assert continuation(model) == drawn[: drawn.index(drawn[-1])]


def test_generation_stops_at_a_fourth_end_token():
    folder = write_folder("model", vocabularies.byte_level("qwen2"))
    drawn = continuation(folder)
    ends = [token for token in range(9) if token not in drawn][:4]
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [*ends, drawn[-1]]}))
    lockstep("convert", "-m", folder, "-o", "model.gguf")
    assert continuation(folder) == continuation("model.gguf") == drawn[: drawn.index(drawn[-1])]


def test_generation_goes_on_after_the_end_of_a_harmony_message():
    tokens = ["a", "b", "ab", *(f"t{number}" for number in range(37))]

    def drawn_with(spellings):
        named = [spellings.get(token, spelling) for token, spelling in enumerate(tokens)]
        return continuation(
            write_llama("m.gguf", llama_tensors(40), vocabulary_keys("gpt-4o", named))
        )

    drawn = drawn_with({})
    last, (one, other, *_) = drawn[-1], sorted(set(range(3, 40)) - set(drawn))
    cut = drawn[: drawn.index(last)]
    assert drawn_with({last: "<|end|>"}) == cut
    assert drawn_with({last: "<|end|>", one: "<|return|>", other: "<|call|>"}) == drawn
    assert drawn_with({one: "<|end|>", last: "<|return|>", other: "<|call|>"}) == cut
