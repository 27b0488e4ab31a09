"""Real vocabularies as llama.cpp's converter wrote them, with that project's own tests."""

import json
import unicodedata

import pytest
from gguf_files import read_keys
from program import lockstep_json
from texts import MIXTURE, TEXTS, random_texts
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers, processors
from tokenizing import assert_ids, converted, model_for, tokenize_all
from vocabularies import PATTERNS, cutting

SEPARATOR = "\n__ggml_vocab_test__\n"
# The tokens that the model adds before and after a text. llama.cpp's tests leave them out.
FRAMING = {
    "bert-bge": ([101], [102]),
    "command-r": ([5], []),
    "deepseek-coder": ([32013], []),
    "deepseek-llm": ([100000], []),
    "gemma-4": ([2], []),
    "gpt-2": ([], []),
    "llama-bpe": ([128000], []),
    "llama-spm": ([1], []),
    "qwen2": ([], []),
    "qwen35": ([], []),
    "starcoder": ([], []),
}


@pytest.mark.parametrize("name", FRAMING)
def test_the_vocabulary_tests_of_llama_cpp_pass(llama_vocabularies, name):
    file = llama_vocabularies / f"ggml-vocab-{name}.gguf"
    joined = file.with_suffix(".gguf.inp").read_bytes().decode()
    texts = joined.removesuffix(SEPARATOR).split(SEPARATOR)
    lines = file.with_suffix(".gguf.out").read_text().splitlines()
    before, after = FRAMING[name]
    expected = {
        text: [*before, *map(int, line.split()), *after]
        for text, line in zip(texts, lines, strict=True)
    }
    assert len(expected) > 40
    assert lockstep_json("tokenize", "-m", file, "-p", "")["tokens"] == expected.pop("")
    if name == "qwen35":  # Its tokenizer composes a text first, and these ids are of no NFC.
        composed = {text: unicodedata.normalize("NFC", text) for text in expected}
        changed = [text for text in expected if composed[text] != text]
        ids = tokenize_all(file, [composed[text] for text in changed])
        expected |= dict(zip(changed, ids, strict=True))
        assert expected["e\u0301"] == [963]
    assert dict(zip(expected, tokenize_all(file, expected), strict=True)) == expected


WORDS = ["<turn|>", "<|channel>", "<table>", "> </", "▁▁", "漢字"]
ALL_TEXTS = [*TEXTS.values(), MIXTURE, *random_texts(WORDS)]


def rebuilt(file, **options):
    """The model and the added tokens of the tokenizer.json that `file` was made from."""
    keys = read_keys(file)
    tokens, types = keys["tokenizer.ggml.tokens"], keys["tokenizer.ggml.token_type"]
    merges = [tuple(merge.split(" ")) for merge in keys["tokenizer.ggml.merges"]]
    vocab = {token: id_ for id_, token in enumerate(tokens) if types[id_] != 5}
    tokenizer = Tokenizer(models.BPE(vocab, merges, **options))
    added = [token for token, kind in zip(tokens, types, strict=True) if kind in {3, 4}]
    tokenizer.add_special_tokens([AddedToken(token, normalized=False) for token in added])
    bos = keys["tokenizer.ggml.bos_token_id"]
    tokenizer.post_processor = processors.TemplateProcessing("B $A", special_tokens=[("B", bos)])
    return tokenizer, tokens


def test_gemma_gives_the_ids_of_tokenizers(llama_vocabularies):
    file = llama_vocabularies / "ggml-vocab-gemma-4.gguf"
    reference, tokens = rebuilt(file, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    reference.normalizer = normalizers.Replace(" ", "▁")
    reference.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    assert_ids(file, ALL_TEXTS, lambda text: reference.encode(text).ids)

    # Gemma 3 has runs of white space and HTML's tags as added tokens.
    reference.add_tokens([AddedToken(token, normalized=False) for token in tokens[107:238]])
    folder = model_for(len(tokens))
    reference.save(str(folder / "tokenizer.json"), pretty=False)
    assert_ids(converted(folder), ALL_TEXTS, lambda text: reference.encode(text).ids)
    assert read_keys("converted.gguf")["tokenizer.ggml.token_type"][tokens.index("▁▁")] == 1


def deepseek_llm_patterns(llama_vocabularies):
    """They list thousands of letters, so they are read from llama.cpp's source."""
    source = (llama_vocabularies.parent / "src" / "llama-vocab.cpp").read_text(encoding="utf-8")
    lines = source.split("case LLAMA_VOCAB_PRE_TYPE_DEEPSEEK_LLM:\n")[1].split("\n")[1:6]
    return [*(json.loads(line.rstrip(",")) for line in lines), None]


@pytest.mark.parametrize("name", ["deepseek-llm", "deepseek-coder"])
def test_deepseek_gives_the_ids_of_tokenizers(llama_vocabularies, name):
    file = llama_vocabularies / f"ggml-vocab-{name}.gguf"
    reference, tokens = rebuilt(file)
    reference.pre_tokenizer = cutting(
        PATTERNS.get(name) or deepseek_llm_patterns(llama_vocabularies)
    )
    folder = model_for(len(tokens))
    reference.save(str(folder / "tokenizer.json"))
    for model in (file, converted(folder)):
        assert_ids(model, ALL_TEXTS, lambda text: reference.encode(text).ids)
    assert read_keys("converted.gguf")["tokenizer.ggml.pre"] == name
