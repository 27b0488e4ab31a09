"""Each family of tokenizer against `tokenizers` and `sentencepiece`."""

import functools
import json
import random
import unicodedata
from pathlib import Path

import gguf
import pytest
import sentencepiece
import vocabularies
from gguf_files import llama_tensors, write_llama
from program import complaint, lockstep, lockstep_json, token_list
from texts import MIXTURE, TEXTS, assigned_characters, random_texts
from tokenizing import assert_ids, converted
from vocabularies import BOS, PATTERNS, SPACE_RULES, write_folder

WORDS = [*vocabularies.CONTROLS[1:], "<think>", "<late>", " ", " ", "\n", "the", "e", "\u0338"]
AROUND_ADDED = ["".join(random.Random(seed).choices(WORDS, k=12)) for seed in range(12)]
ALL_TEXTS = [*TEXTS.values(), MIXTURE, *AROUND_ADDED]

train_sentencepiece = functools.cache(vocabularies.train_sentencepiece)


@functools.cache
def tokenizer_of(family):
    if family in PATTERNS:
        return vocabularies.byte_level(family)
    return vocabularies.from_sentencepiece(train_sentencepiece(), family)


def tokenize(model, text):
    Path("text.txt").write_bytes(text.encode())
    return lockstep_json("tokenize", "-m", model, "-f", "text.txt", "--raw-text")["tokens"]


def write_scored_gguf(processor, prefix=None):
    """As llama.cpp's converter writes a tokenizer.model, less the keys that have a default."""
    tokens = range(len(processor))
    kinds = {
        gguf.TokenType.UNKNOWN: processor.is_unknown,
        gguf.TokenType.CONTROL: processor.is_control,
        gguf.TokenType.BYTE: processor.is_byte,
        gguf.TokenType.NORMAL: lambda token: True,
    }

    def add_keys(writer):
        writer.add_tokenizer_model("llama")
        writer.add_token_list([processor.id_to_piece(token) for token in tokens])
        writer.add_token_scores([processor.get_score(token) for token in tokens])
        writer.add_token_types([next(k for k in kinds if kinds[k](token)) for token in tokens])
        if prefix is not None:
            writer.add_add_space_prefix(prefix)

    return write_llama("scored.gguf", llama_tensors(len(processor)), add_keys)


@pytest.mark.parametrize("family", [*PATTERNS, *SPACE_RULES])
def test_ids_are_those_of_tokenizers(family):
    reference = tokenizer_of(family)
    folder = write_folder("model", reference)
    for model in (folder, converted(folder)):
        for text in ALL_TEXTS:
            assert tokenize(model, text) == reference.encode(text).ids, (model, text[:80])
        assert_ids(model, random_texts(WORDS), lambda text: reference.encode(text).ids)
    if family in PATTERNS:
        assert gguf.GGUFReader(model).fields["tokenizer.ggml.pre"].contents() == family


def test_the_texts_tell_every_family_from_every_other():
    cuts = [
        [tokenizer_of(family).pre_tokenizer.pre_tokenize_str(text) for text in ALL_TEXTS]
        for family in PATTERNS
    ]
    ids = [
        [tokenizer_of(family).encode(text).ids for text in ALL_TEXTS]
        for family in SPACE_RULES
        if family not in {"replace", "gemma"}  # They are "metaspace-never" by other names.
    ]
    assert len({str(result) for result in cuts + ids}) == len(cuts + ids)


@pytest.mark.parametrize(
    "options",
    [{}, {"add_dummy_prefix": False}, {"byte_fallback": False}, {"split_by_whitespace": False}],
    ids=str,
)
def test_ids_are_those_of_sentencepiece(options):
    proto = train_sentencepiece(**options)
    reference = sentencepiece.SentencePieceProcessor(model_proto=proto)
    folder = write_folder("model", proto)
    scored = write_scored_gguf(reference, options.get("add_dummy_prefix"))
    for model in (folder, converted(folder), scored):
        for text in [*TEXTS.values(), MIXTURE]:
            assert tokenize(model, text) == reference.encode(text, add_bos=True), (model, text[:80])


def test_a_folder_with_tokenizer_model_has_its_added_tokens_and_framing():
    proto = train_sentencepiece()
    reference = sentencepiece.SentencePieceProcessor(model_proto=proto)
    first = len(reference)
    folder = write_folder("model", proto)
    listed = {str(first): {"content": "<|im_end|>", "special": True}}
    config = {"add_bos_token": False, "add_eos_token": True, "added_tokens_decoder": listed}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "added_tokens.json").write_text(json.dumps({"<|im_end|>": first, "<x>": first + 1}))
    expected = [*reference.encode("a"), first, first + 1, *reference.encode("b", add_eos=True)]
    assert tokenize(folder, "a<|im_end|><x>b") == expected


@pytest.mark.parametrize(
    "family", ["qwen2", "qwen35", "tekken", "kimi-k2", "deepseek-v3", "deepseek-coder"]
)
def test_all_of_unicode_is_composed_and_cut_alike(family):
    characters = assigned_characters()
    if family == "qwen2":
        apart = (unicodedata.normalize("NFD", one) for one in characters)
        text = "".join(f"a\u0345{one}\u0334{one}" for one in characters) + "".join(apart)
    else:
        text = "".join(f"e{one}eT{one}Te!{one}!" for one in characters)
    reference = vocabularies.byte_level(family, merges_around="eT!")
    ours, theirs = tokenize(write_folder("model", reference), text), reference.encode(text).ids
    differs = next((at for at, id_ in enumerate(theirs) if ours[at] != id_), None)
    assert differs is None, ascii(reference.decode(theirs[differs - 8 : differs + 8]))
    assert len(ours) == len(theirs)


@pytest.mark.parametrize("family", ["llama-bpe", "prepend"])
def test_a_text_that_begins_with_bos_gets_no_second(family):
    reference = tokenizer_of(family)
    doubled = reference.encode(f"{BOS}the tea").ids
    assert doubled[0] == doubled[1]
    assert tokenize(write_folder("model", reference), f"{BOS}the tea") == doubled[1:]


@pytest.mark.parametrize("family", ["tekken", "prepend", "metaspace-first"])
def test_generated_text_is_what_tokenizers_decodes(family):
    """A random model emits stray bytes, which decoders replace in runs of different lengths."""
    reference = tokenizer_of(family)
    prompt = token_list(reference.encode("the tea").ids)
    words = ("generate", "-m", write_folder("model", reference), "--tokens", prompt, "-n", 100)
    result = lockstep_json(*words, "--ignore-eos")
    streamed = lockstep(*words, "--ignore-eos").stdout

    def letters(text):
        return "".join(one for one in text if one.isascii() and one.isprintable())

    # Token by token, or one stray byte would make `tokenizers` replace its neighbours too.
    expected = "".join(reference.decode([token], False) for token in result["tokens"])
    assert " " in expected
    assert letters(result["text"]) == letters(streamed) == letters(expected)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model_type": "unigram"}, "only BPE is supported"),
        ({"normalization_rule_name": "nmt_nfkc"}, "normalization rule"),
        ({"remove_extra_whitespaces": True}, "remove_extra_whitespaces"),
        ({"treat_whitespace_as_suffix": True}, "treat_whitespace_as_suffix"),
    ],
)
def test_another_kind_of_sentencepiece_is_refused(options, cause):
    folder = write_folder("model", train_sentencepiece(**options))
    assert cause in complaint("tokenize", "-m", folder, "-p", "a")


def test_a_tokenizer_model_that_is_cut_short_is_refused():
    folder = write_folder("model", train_sentencepiece()[:-3])
    assert "tokenizer.model: not a SentencePiece" in complaint("tokenize", "-m", folder, "-p", "a")


@pytest.mark.parametrize(
    ("model", "known"),
    [("t5", "(known: gpt2, llama"), ("gpt2", "(known: gpt-2, smollm, llama-bpe, smaug-bpe")],
)
def test_an_unknown_tokenizer_is_refused_and_its_model_runs_on_ids(model, known):
    def add_keys(writer):
        writer.add_tokenizer_model(model)
        writer.add_tokenizer_pre("chameleon")
        writer.add_token_list(["a", "b"])

    file = write_llama("model.gguf", llama_tensors(2), add_keys)
    assert known in complaint("tokenize", "-m", file, "-p", "a")
    lockstep("logits", "-m", file, "--tokens", "0,1")
